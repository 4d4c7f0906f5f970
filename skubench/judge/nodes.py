"""Finding the runs of a fleet, and boiling each down to the little that the fleet's verdict needs."""

import functools
import gc
import hashlib
import multiprocessing
import os
import sys
import threading
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skubench.errors import InputError
from skubench.judge.compare import judge_with_figures, sku_of
from skubench.judge.rows import Expectation
from skubench.judge.stated import Stated
from skubench.judge.verdict import Finding, Owner, Row, Severity, Word
from skubench.readers.skim import skim_results
from skubench.references import Reference, load_reference
from skubench.results import RESULTS_FILE, Case, Results, device_ids
from skubench.skus import Sku
from skubench.system.description import System
from skubench.text.labels import describe_case, format_figure, plural
from skubench.traits import Traits

STEPS_FILE, STEPS_FOLDER = "steps.json", "steps"  # in the folder of a cluster's acceptance
_POOL_FROM = 64  # runs; below that, starting processes costs more than it saves
_MAX_PROCESSES = 8
_REMEASURE = "Run this node again alone. If the figure stays, send its `bundle` to the provider."

Causes = dict[tuple[str, str], Finding]  # of slow figures, by benchmark and device


class Trend(Struct, kw_only=True):
    """A node's speed in each of its runs, the oldest first."""

    subject: str  # "all figures", or the benchmark and device that decline the most
    started: list[str]
    shares: list[float]  # of its speed in the first of them


class GpuShare(Struct):
    """A GPU's lowest steady figure, against the median GPU of the fleet."""

    share: float
    benchmark: str


class Node(Struct, kw_only=True):
    hostname: str
    verdict: Word
    findings: list[Finding] = []
    path: str = ""  # of its run; empty if it has none
    sku: str = ""
    device: str = ""
    devices: int = 0
    versions: dict[str, str] = {}
    started: str = ""
    lowest_ratio: float | None = None  # of its figures against their references
    lowest_of_median: float | None = None  # and against the fleet's medians
    gpus: dict[str, GpuShare] = {}
    trend: Trend | None = None  # if it has earlier runs


class Column(NamedTuple):
    """One of the figures by which nodes are compared."""

    benchmark: str
    metric: str
    device: str
    case: Case
    traits: Traits


@dataclass
class Digest:
    """A node, and those of its figures that other nodes may be held against."""

    node: Node
    readable: bool = True
    joint: bool = False  # a job across several nodes, which says nothing of this one alone
    uuids: frozenset[str] = frozenset()
    layout: bytes = b"[]"  # its columns as JSON, which most nodes have in common
    values: Sequence[float] = ()
    spreads: Sequence[float] = ()
    passed: bytes = b""  # whether each cannot fail: it met its reference, or other tenants can lower it
    names: list[str] = field(default_factory=list)  # what a list of hosts may call it; Slurm's name first
    fingerprint: bytes = b""  # equal for copies of one run
    causes: Causes = field(default_factory=dict)
    earlier: list["Digest"] = field(default_factory=list)  # if it is the newest run of its node


def finding(code: str, severity: Severity, evidence: str, action: str, owner: Owner = "unknown") -> Finding:
    return Finding(code=code, severity=severity, device=None, evidence=evidence, owner=owner, action=action)


def find_runs(paths: Sequence[Path]) -> list[Path]:
    """Each results.json at or below `paths`, once, and where one is lacking from a run's folder."""
    found: dict[str, Path] = {}
    seen: set[str] = set()

    def unlisted(error: OSError) -> None:
        found[error.filename] = Path(error.filename, RESULTS_FILE)

    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give the folders that hold the nodes' runs.")
        if not path.is_dir():
            found.setdefault(os.path.realpath(path), path)
            continue
        for folder, below, names in os.walk(path, onerror=unlisted, followlinks=True):
            known = (real := os.path.realpath(folder)) in seen
            seen.add(real)
            is_run = RESULTS_FILE in names or ("config.yaml" in names and "logs" in below)
            if is_run and not known:
                found.setdefault(os.path.realpath(run := Path(folder, RESULTS_FILE)), run)
            below[:] = [] if known or is_run else sorted(name for name in below if name[0] != ".")
            if STEPS_FILE in names and STEPS_FOLDER in below and Path(folder) == path:  # these are no nodes
                below.remove(STEPS_FOLDER)
    return list(found.values())


_reference = functools.lru_cache(maxsize=4)(load_reference)


def off_reference(rows: Sequence[Row], causes: Causes | None = None) -> Iterator[Finding]:
    """One finding for each benchmark and device with figures below their references, or beyond belief."""
    groups: dict[tuple[str, str, bool], list[Row]] = defaultdict(list)
    for row in rows:
        if row.reason in ("below_reference", "beyond_peak"):
            groups[row.benchmark, row.device, row.status == "suspect"].append(row)
    for (benchmark, device, suspect), group in groups.items():
        row = min(group, key=lambda row: (row.status != "fail", row.ratio or 0))
        bar = "floor" if row.basis == "floor" else "reference"
        held = f"{row.ratio or 0:.1%} of the {bar}'s {format_figure(row.metric, row.reference)}"
        others = f" ({plural(len(group), 'figure')} in all)" if len(group) > 1 else ""
        found = Finding(
            code="beyond_peak" if suspect else "below_reference",
            severity="warn" if row.status == "warn" else "fail",
            device=device,
            evidence=f"{benchmark} {describe_case(row.case)}: {format_figure(row.metric, row.value)}, "
            f"{row.note if suspect else held}{others}.",
            owner="unknown",
            action=_REMEASURE,
        )
        yield as_symptom(found, causes.get((benchmark, device)) if causes and not suspect else None)


def _causes(rows: Sequence[Row], findings: Sequence[Finding]) -> Causes:
    """The finding, if there is one, that explains all the slow figures of a benchmark on a device."""
    slow: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        if row.reason == "below_reference":
            slow[row.benchmark, row.device].append(row)
    roots = [each for each in findings if each.severity != "info" and not each.cause and not each.node]
    return {
        (benchmark, device): root
        for (benchmark, device), own in slow.items()
        for root in reversed(roots)  # the gravest comes first, and so wins
        if root.device in (None, *device_ids(device)) and all(root.code in row.findings for row in own)
    }


def as_symptom(found: Finding, cause: Finding | None) -> Finding:
    """With a cause, a finding is listed under it, and has its owner and its next step."""
    return replace(found, cause=cause.code, owner=cause.owner, action=cause.action) if cause else found


@functools.lru_cache(maxsize=4)
def _layout(kinds: tuple[Expectation, ...], devices: tuple[str, ...]) -> bytes:
    """One object for equal layouts, which a process then sends once for a whole chunk of runs."""
    pairs = zip(kinds, devices, strict=True)
    return msgspec.json.encode(
        [Column(k.benchmark, k.metric, device, k.case, k.traits) for k, device in pairs]
    )


def _fingerprint(results: Results, hostname: str) -> bytes:
    """Where the GPUs have UUIDs, a copy is also known under another host's name."""
    machine = [device.uuid for device in results.system.devices if device.uuid] or hostname
    figures = [measurement.value for measurement in results.measurements]
    run = machine, results.started, results.seconds, results.benchmarks, figures
    return hashlib.sha256(msgspec.msgpack.encode(run)).digest()


def node_of(
    system: System, hostname: str, word: Word, findings: list[Finding], path: Path, sku: str, started: str
) -> Node:
    bioses = sorted({device.vbios for device in system.devices if device.vbios})
    return Node(
        hostname=hostname,
        verdict=word,
        findings=findings,
        path=str(path.parent if path.name == RESULTS_FILE else path),
        sku=sku,
        device=", ".join(sorted({device.name for device in system.devices if device.name.strip()})),
        devices=len(system.devices),
        versions=system.versions | ({"vbios": ", ".join(bioses)} if bioses else {}),
        started=started,
    )


def digest_of(results: Results, path: Path, sku: Sku | None, reference: Reference | None) -> Digest:
    saved = results.config.get("reference")
    if sku is None and reference is None and saved and isinstance(saved, str):
        reference = _reference(Path(saved))
    verdict, figures = judge_with_figures(results, sku or sku_of(results), reference)
    system = results.system
    causes = _causes(verdict.rows, verdict.findings)
    findings = [*verdict.findings, *off_reference(verdict.rows, causes)]
    if verdict.verdict == "incomplete":
        findings.append(finding("node_incomplete", "warn", " ".join(verdict.reasons), "Run this node again."))
    elif verdict.verdict == "warn" and all(each.severity == "info" for each in findings):
        findings.append(finding("node_skipped", "warn", " ".join(verdict.reasons), "See this node's report."))
    hostname = system.hostname or path.resolve().parent.name
    node = node_of(system, hostname, verdict.verdict, findings, path, verdict.sku, results.started)
    node.lowest_ratio = min([row.ratio for row in verdict.rows if row.ratio is not None], default=None)
    # Like nodes may call their ports by other names, and a port is already held against its node's others.
    speeds = [each for each in figures if each.expected.is_speed and "ports" not in each.row.case]
    rows = [each.row for each in speeds]
    return Digest(
        node,
        joint="," in system.hostname or bool({row.case.get("nodes", 1) for row in verdict.rows} - {1}),
        uuids=frozenset(device.uuid for device in system.devices if device.uuid),
        layout=_layout(tuple([each.expected for each in speeds]), tuple([row.device for row in rows])),
        values=array("d", [row.value or 0.0 for row in rows]),
        spreads=array("d", [row.spread or 0.0 for row in rows]),
        passed=bytes(
            [
                each.expected.warn_only
                or (each.row.reason == "meets_reference" and each.row.basis != "floor")
                for each in speeds
            ]
        ),
        names=[path.parent.name, node.hostname],
        fingerprint=_fingerprint(results, node.hostname),
        causes=causes,
    )


def _read(path: Path, sku: Sku | None, reference: Reference | None, stated: Stated) -> Digest:
    gc.disable()  # a run is thousands of short-lived objects, and scanning them is a fifth of the time
    try:
        return digest_of(stated.apply(skim_results(path)), path, sku, reference)
    except (InputError, OSError, ArithmeticError, TypeError, ValueError, msgspec.DecodeError) as error:
        said = str(error) if isinstance(error, InputError) else f"{path} cannot be judged: {error!r}."
        name = path.absolute().parent.name if path.name == RESULTS_FILE else path.stem
        problem = finding("unreadable", "warn", said, "Copy the run again, or run this node again.", "user")
        node = Node(hostname=name, verdict="incomplete", findings=[problem], path=str(path))
        return Digest(node, readable=False, names=[name])
    finally:
        gc.enable()


def pool_size() -> int:
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(_MAX_PROCESSES, cpus or 1)


def _start_method() -> str:
    """A forked process need not import everything again, but forking is safe only without other threads."""
    alone = sys.platform == "linux" and threading.active_count() == 1 and "torch" not in sys.modules
    return "fork" if alone else "spawn"


def read_nodes(
    paths: Sequence[Path], sku: Sku | None, reference: Reference | None, stated: Stated
) -> list[Digest]:
    """Judge each run. Only the digests are kept, so that memory does not grow with the size of the runs."""
    read = functools.partial(_read, sku=sku, reference=reference, stated=stated)
    processes = pool_size()
    layouts: dict[bytes, bytes] = {}

    def shared(digest: Digest) -> Digest:
        digest.layout = layouts.setdefault(digest.layout, digest.layout)
        return digest

    if len(paths) < _POOL_FROM or processes < 2:
        return [shared(read(path)) for path in paths]
    with ProcessPoolExecutor(processes, multiprocessing.get_context(_start_method())) as pool:
        return [shared(digest) for digest in pool.map(read, paths, chunksize=16)]
