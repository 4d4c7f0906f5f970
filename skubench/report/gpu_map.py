"""A fleet's pictures: the map of its nodes and GPUs, and the distributions of its main figures."""

from collections.abc import Sequence
from typing import NamedTuple

from skubench.judge.nodes import Node
from skubench.judge.policy import USUAL
from skubench.judge.spread import Distribution
from skubench.report import words
from skubench.report.model import Tile, tone_of
from skubench.text import labels
from skubench.text.hostlist import natural

_PALE, _DEEP = 10, 60  # percent of a tile's colour
_DEEPEST_LOSS = 0.3


class GpuMap(NamedTuple):
    gpus: list[str]
    rows: list[tuple[Node, list[Tile]]]


class Histogram(NamedTuple):
    title: str
    caption: str
    bars: list[tuple[int, float]]  # a count, and its height in percent
    median_at: float  # in percent of the width
    ends: tuple[str, str]


def _tile(node: Node, gpu: str) -> Tile:
    """Only a finding colours a tile, so that the map accuses no GPU which the verdict does not."""
    found = [each for each in node.findings if each.device == gpu and each.severity != "info"]
    worst = min(found, key=lambda each: (each.severity != "fail", bool(each.cause)), default=None)
    own = node.gpus.get(gpu)
    loss = min(max(1 - own.share, 0) / _DEEPEST_LOSS, 1) if own else 0
    depth = round(_PALE + (_DEEP - _PALE) * max(loss, 0.4 * bool(worst)))
    text = labels.format_share(own.share) if own else "-"
    if worst:  # colour alone is lost on paper
        return Tile(f"{text} {worst.severity}", worst.cause or worst.code, tone_of(worst.severity), depth)
    if own and own.share < USUAL.warn:
        return Tile(text, own.benchmark, "muted", depth)
    return Tile(text, "", "pass" if own else "muted", depth)


def gpu_map(nodes: Sequence[Node]) -> GpuMap:
    measured = [node for node in nodes if node.gpus]
    gpus = sorted({gpu for node in measured for gpu in node.gpus}, key=natural)
    return GpuMap(gpus, [(node, [_tile(node, gpu) for gpu in gpus]) for node in measured])


def histograms(distributions: Sequence[Distribution]) -> list[Histogram]:
    several = len({each.device for each in distributions}) > 1
    found = []
    for each in distributions:
        title = words.name_figure(each.benchmark, each.case) + f" on {each.device}" * several
        caption = (
            f"The median of {sum(each.counts):,} is {labels.format_figure(each.metric, each.median)}. "
            f"The slowest is {each.slowest_on}, at {labels.format_metric(each.metric, each.slowest)}."
        )
        bars = [(count, round(100 * count / max(each.counts), 1)) for count in each.counts]
        median_at = round(100 * (each.median - each.low) / (each.high - each.low), 1)
        ends = labels.format_metric(each.metric, each.low), labels.format_metric(each.metric, each.high)
        found.append(Histogram(title[0].upper() + title[1:], caption, bars, median_at, ends))
    return found
