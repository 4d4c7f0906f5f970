"""Recognising a file by what it holds, not by its name, and handing it to its tool's reader."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from skubench.errors import InputError
from skubench.readers import (
    anemll,
    babelstream,
    cuda_samples,
    fio,
    gpu_burn,
    ibstat,
    nccl,
    nccl_text,
    nvbandwidth,
    perftest,
    superbench,
    vllm,
)
from skubench.readers.documents import Documents, parse
from skubench.readers.health import HealthText
from skubench.readers.lines import Cleaner, blocks
from skubench.readers.run import CUT_SHORT, Run, TextReader, merge
from skubench.results import Results, load_results

FORMATS = (
    "a skubench run, `doctor --json`, nccl-tests (text or JSON), NCCL's INFO log, "
    "nvbandwidth (text or JSON), "
    "BabelStream (text or CSV), perftest, ibstat, fio (text or JSON), SuperBench's summaries, "
    "vLLM's w8a8 tables, anemll-bench (text or JSON), gpu-burn, bandwidthTest, "
    "p2pBandwidthLatencyTest, `dcgmi diag` (text or JSON), kernel logs, and nvidia-smi (its table, `-q`, "
    "`-q -x`, `topo -m` and `nvlink -s`)"
)


class _JsonFormat(NamedTuple):
    tool: str
    benchmark: str
    mark: re.Pattern[str]  # found in the document's text, even if it is cut off
    read: Callable[[dict[str, Any]], Run]


_JSON_FORMATS = (
    _JsonFormat("nvbandwidth", "nvbandwidth", re.compile(r'"nvbandwidth"\s*:\s*\{'), nvbandwidth.read_json),
    _JsonFormat("fio", "storage", re.compile(r'"fio version"\s*:'), fio.read_json),
    _JsonFormat("nccl-tests", "nccl", nccl.MARK, nccl.read_json),
    _JsonFormat("anemll-bench", "ane", anemll.MARK, anemll.read_json),
    _JsonFormat("SuperBench", "superbench", superbench.MARK, superbench.read_json),
)
_TEXT_FORMATS = (
    nccl_text.Text,
    nvbandwidth.Text,
    perftest.Text,
    ibstat.Text,
    babelstream.Text,
    fio.Text,
    vllm.Text,
    anemll.Text,
    gpu_burn.Text,
    cuda_samples.Bandwidth,
    cuda_samples.PeerToPeer,
)
_OWN_FILE = re.compile(r'"(?:format"\s*:\s*\d|measurements"\s*:)')
_MAX_TEXT_LINE = 20_000  # a row of a matrix of a thousand GPUs is half as long


def load_file(path: Path) -> Results:
    """Open a results.json, or the output of another tool."""
    runs = load_runs(path)
    return merge(runs) if runs else load_results(path)


def load_runs(path: Path) -> list[Run]:
    """Each run of another tool in a file; none for one of skubench's own files."""
    log, health = _Log(path), HealthText(path)
    for number, block in enumerate(blocks(path)):
        if number == 0 and block.lstrip().startswith("{") and _OWN_FILE.search(block):
            return []
        log.read(block)
        health.read(block)
    runs = [run for run in log.finish() if run.measurements or run.gaps or run.errors or run.transports]
    runs += [Run("health", [], each.host, machine=each) for each in health.machines(alone=not runs)]
    if runs:
        return runs
    problem = "is in no format that skubench reads" if path.stat().st_size else "is empty"
    raise InputError(f"{path} {problem}. These are read: {FORMATS}.")


class _Streams:
    """One tool's readers. Tasks that run side by side mix their lines, so each label gets its own."""

    def __init__(self, kind: type[TextReader], runs: list[Run]) -> None:
        self._kind, self._runs = kind, runs
        self._latest = kind(runs)
        self._readers = {"": self._latest}

    def feed(self, label: str, host: str, line: str) -> None:
        reader = self._readers.get(label)
        if reader is None and self._kind.START.search(line):
            reader = self._readers[label] = self._kind(self._runs, host)
        # A task that starts no run of its own is a rank of the job that is printing.
        self._latest = reader or self._latest
        self._latest.feed(line)

    def finish(self) -> None:
        for reader in self._readers.values():
            reader.finish()


class _Log:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._runs: list[Run] = []
        self._streams: dict[type[TextReader], _Streams] = {}
        self._cleaner = Cleaner([kind.START for kind in _TEXT_FORMATS])
        self._documents = Documents()
        self._broken: list[Run] = []

    def read(self, block: str) -> None:
        for kind in _TEXT_FORMATS:
            if kind not in self._streams and kind.wakes(block):
                self._streams[kind] = _Streams(kind, self._runs)
        if not self._streams and not self._documents.open and "{" not in block:
            return
        for label, host, line in self._cleaner.lines(block):
            if self._documents.open or "{" in line:
                for text in self._documents.feed(label, line):
                    self._document(text)
            if len(line) <= _MAX_TEXT_LINE:
                for streams in self._streams.values():
                    streams.feed(label, host, line)

    def _document(self, text: str) -> None:
        if kind := next((kind for kind in _JSON_FORMATS if kind.mark.search(text)), None):
            try:
                self._runs.extend(map(kind.read, parse(text)))
            except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
                problem = f"the JSON of {kind.tool} cannot be read: {cause[:200]}. {CUT_SHORT}"
                self._broken.append(Run(kind.tool, [], errors={kind.benchmark: f"In this file, {problem}"}))

    def finish(self) -> list[Run]:
        for line in self._cleaner.rest():
            for streams in self._streams.values():
                streams.feed(*line)
        for streams in self._streams.values():
            streams.finish()
        for text in self._documents.rest():
            self._document(text)
        if self._broken and not any(run.measurements for run in self._runs):
            (problem,) = self._broken[0].errors.values()
            raise InputError(problem.replace("this file", str(self._path), 1))
        if not any(run.measurements or run.gaps or run.errors for run in self._runs):
            for run in [run for run in self._runs if run.transports][:1]:
                run.fail(
                    "nccl", "This log has NCCL's messages and no figures. Run nccl-tests to measure speed."
                )
        superbench.mark_absences([run for run in self._runs if run.tool == superbench.TOOL])
        return self._runs + self._broken
