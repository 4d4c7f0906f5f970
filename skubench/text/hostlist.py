"""Host lists as Slurm writes them: `gpu[01-03,07],login`.

The libraries for this, python-hostlist and ClusterShell, are under the GPL and LGPL, and pass unsafe names.
"""

import itertools
import math
import re
from collections.abc import Iterable
from typing import Any

from skubench.errors import InputError

MAX_HOSTS = 100_000
HOST = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")  # safe on a command line and as a file's name

_ITEM = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+|[\[\]]")
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def _refusal(item: str) -> InputError:
    return InputError(f"{item[:80]!a} is not a list of hosts. Write it like this: gpu[01-16,20],spare")


def _numbers(ranges: str, item: str) -> list[tuple[range, int]]:
    """Each range of one bracket, and the width that its numbers are padded to."""
    found = []
    for text in ranges.split(","):
        match = _RANGE.fullmatch(text.strip())
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise _refusal(item)
        found.append((range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])))
    return found


def expand_hosts(text: str) -> list[str]:
    """The hosts of a list, in order. Commas, spaces or line ends separate its items."""
    hosts: list[str] = []
    for item in _ITEM.findall(text):
        pieces = re.split(r"\[([^\[\]]*)\]", item)
        brackets = [_numbers(ranges, item) for ranges in pieces[1::2]]
        if len(hosts) + math.prod(sum(len(span) for span, _ in each) for each in brackets) > MAX_HOSTS:
            raise InputError(f"The list names more than {MAX_HOSTS:,} hosts. Check its ranges.")
        padded = [[f"{number:0{width}}" for span, width in each for number in span] for each in brackets]
        for numbers in itertools.product(*padded):
            pieces[1::2] = numbers
            if not HOST.fullmatch(host := "".join(pieces)):
                raise _refusal(item)
            hosts.append(host)
    return list(dict.fromkeys(hosts))


def fold_hosts(hosts: Iterable[str]) -> str:
    """The reverse of `expand_hosts`, for the last number of each name."""
    numbers: dict[tuple[str, int, str], list[int]] = {}
    for host in sorted(set(hosts), key=natural):
        match = re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", host)
        key = (match[1], len(match[2]), match[3]) if match else (host, 0, "")
        numbers.setdefault(key, []).append(int(match[2]) if match else 0)
    items = []
    for (start, width, end), own in numbers.items():
        runs = ([n for _, n in run] for _, run in itertools.groupby(enumerate(own), lambda p: p[1] - p[0]))
        ranges = ",".join("-".join(f"{n:0{width}}" for n in sorted({run[0], run[-1]})) for run in runs)
        items.append(start + (f"[{ranges}]" if len(own) > 1 else ranges * bool(width)) + end)
    return ",".join(items)


def natural(text: str) -> list[Any]:
    """A key that sorts node9 before node10."""
    return [(len(piece), piece) if i % 2 else piece for i, piece in enumerate(re.split("([0-9]+)", text))]
