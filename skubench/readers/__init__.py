"""Other tools' output, turned into results."""

import contextlib
import re
from pathlib import Path

from skubench.readers.checkup import is_checkup, load_checkup
from skubench.results import Results, load_results


def _saved_by_us(path: Path) -> bool:
    """Whether the file starts as skubench writes it. Only a plain file can be read twice."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(re.match(rb'\{\s*"format": ?\d', file.read(32)))
    return False


def load(path: Path) -> Results:
    """Open a run's folder, its results.json, a saved `doctor --json`, or the output of another tool."""
    if path.is_dir() or _saved_by_us(path):
        return load_results(path)
    if is_checkup(path):
        return load_checkup(path)
    from skubench.readers.recognise import load_file  # the readers' patterns take long to compile

    return load_file(path)
