"""Saved output of `doctor --json`. It holds the whole description of the machine, which is judged again."""

import contextlib
import re
from pathlib import Path

import msgspec
from msgspec import Struct

from skubench.errors import InputError
from skubench.results import FORMAT, Results
from skubench.system.description import System
from skubench.system.logged import Logged, Notice
from skubench.text import files

_HEAD_BYTES = 2**16
_START = re.compile(r'\s*\{\s*"verdict"\s*:\s*"\w+",\s*"findings"')
_INSIDE = re.compile(r'"(?:not_)?checked"\s*:\s*\[')
OF_FIGURES = "This file also holds figures, which `compare` judges."


class _Finding(Struct):
    code: str
    severity: str
    evidence: str


class _Saved(Struct, kw_only=True):
    verdict: str
    findings: list[_Finding]
    reasons: list[str]
    started: str = ""
    sku: str = "generic"
    system: System


def _head(path: Path) -> str:
    """Only a plain file can be read twice."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
            return head.decode(files.encoding_of(head), errors="replace")
    return ""


def is_checkup(path: Path) -> bool:
    """Whether `doctor --json` wrote it, even if it is cut off."""
    return bool(_START.match(_head(path)))


def holds_checkups(path: Path) -> bool:
    """The same, for a file that may also have other text, or a launcher's label on each line."""
    head = _head(path)
    return bool(_START.match(head) or _INSIDE.search(head))


def load_checkup(path: Path) -> Results:
    try:
        saved = msgspec.json.decode(files.read_text(path, files.MAX_JSON_BYTES), type=_Saved)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not the whole output of one `doctor --json`: {error}. Save it again. "
            "`fleet` also reads a file with the output of many nodes."
        ) from error
    grave = [each for each in saved.findings if each.severity != "info"]
    if OF_FIGURES in saved.reasons:  # its findings may rest on figures that it lacks
        raise InputError(f"{path} is what `doctor` said of a run or a log. Name that run or log instead.")
    system = saved.system
    system.logged = system.logged or Logged(
        notices=[Notice(kind="no_kernel", text=f.evidence) for f in grave if f.code == "kernels_unavailable"],
        gaps=saved.reasons if saved.verdict == "incomplete" else [],
        clears=saved.verdict == "pass",
        counted=True,
    )
    return Results(
        format=FORMAT,
        tool="the health check of skubench",
        sku=saved.sku,
        started=saved.started,
        system=system,
        benchmarks={},
        measurements=[],
    )
