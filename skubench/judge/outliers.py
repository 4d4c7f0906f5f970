"""Holding each node's figures against the median of the nodes with the same device, or of the fastest."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from skubench.judge import policy
from skubench.judge.nodes import Causes, Column, Digest, as_symptom, finding
from skubench.judge.verdict import Finding, Severity
from skubench.results import case_key
from skubench.system.ids import platform_of
from skubench.text.labels import describe_case, describe_devices, format_figure, plural
from skubench.traits import Traits

MAD_TO_SIGMA = 1.4826
_LEAST_LEAD = 2 / (1 + policy.USUAL.warn)  # over a median that lies halfway across the smallest gap

Floats = NDArray[np.float64]


def outlier_limit(scatter: Floats, comparisons: int) -> Floats:
    """The share of the median below which a figure is an outlier, given its relative standard deviation.

    Among a million figures, noise alone goes five deviations deep, so the limit follows their number.
    """
    deviations = -NormalDist().inv_cdf(policy.FALSE_ALARMS / max(comparisons, 1))
    return np.clip(1 - deviations * scatter, policy.ALWAYS_AN_OUTLIER, policy.USUAL.warn)


def _columns(nodes: Sequence[Digest]) -> tuple[list[Column], dict[bytes, NDArray[np.intp]]]:
    """The figures that most nodes have, and for each layout, the column of each of its own; -1 for none."""
    layouts = Counter(node.layout for node in nodes)
    numbers: dict[Hashable, int] = {}
    figures: list[Column] = []
    own = {}
    for layout in layouts:
        found = []
        for figure in msgspec.json.decode(layout, type=list[Column]):
            found.append(numbers.setdefault((*figure[:3], case_key(figure.case)), len(figures)))
            if found[-1] == len(figures):
                figures.append(figure)
        own[layout] = np.array(found, dtype=np.intp)
    counts = np.zeros(len(figures), dtype=np.intp)
    for layout, count in layouts.items():
        counts[own[layout]] += count
    kept = counts >= min(policy.MIN_NODES, len(nodes) // 2 + 1)
    column = np.where(kept, np.cumsum(kept) - 1, -1)
    return [f for f, keep in zip(figures, kept, strict=True) if keep], {k: column[v] for k, v in own.items()}


class _FastGroup(NamedTuple):
    size: int
    level: float  # its median speed
    limit: float  # the share of that below which the other nodes lie


def _fast_group(
    speeds: Floats, met: NDArray[np.bool_], traits: Traits, noise: float, comparisons: int
) -> _FastGroup | None:
    """The nodes above a clear gap, if half or more of the nodes are below it and no reference clears them."""
    order = np.argsort(-speeds)
    speeds, limits = speeds[order], policy.limits_of(traits)
    sizes = np.arange(math.ceil(policy.FASTEST_WARN_SHARE * len(speeds)), len(speeds) // 2 + 1)
    # One node alone may be the odd one, and the more so the more nodes disagree with it.
    alone = limits.fail if policy.FASTEST_FAIL_SHARE * len(speeds) <= 1 else policy.ALWAYS_AN_OUTLIER
    gaps = speeds[sizes] <= np.where(sizes > 1, limits.warn, alone) * speeds[sizes - 1]
    for size in reversed(sizes[gaps].tolist()):
        fast, level = speeds[:size], float(np.median(speeds[:size]))
        # The slow nodes may be slow in different degrees, so only the fast ones tell the scatter. A few
        # of them tell it badly, which the last factor allows for.
        scatter = max(noise, float(np.std(fast, ddof=1)) / level * size / (size - 1) if size > 1 else 0)
        limit = float(outlier_limit(np.array(scatter), comparisons))
        if speeds[size] <= limit * level and 2 * met[order[size:]].sum() <= len(speeds) - size:
            return _FastGroup(size, level, (speeds[size] + speeds[size - 1]) / 2 / level)
    return None


def compare_with_median(nodes: Sequence[Digest]) -> None:
    """Add to these nodes, which have one kind of device, their outliers and the figures that they lack."""
    figures, columns = _columns(nodes)
    if not figures:
        return
    values, spreads = (np.full((len(nodes), len(figures)), np.nan) for _ in range(2))
    passed = np.zeros(values.shape, dtype=bool)
    for index, node in enumerate(nodes):
        kept = columns[node.layout] >= 0
        at = index, columns[node.layout][kept]
        values[at], spreads[at] = np.asarray(node.values)[kept], np.asarray(node.spreads)[kept]
        passed[at] = np.frombuffer(node.passed, dtype=bool)[kept]
    absent = np.isnan(values)
    counts = len(nodes) - absent.sum(axis=0)
    medians = np.nanmedian(values, axis=0)
    scale = np.where(medians > 0, medians, np.inf)
    deviation = MAD_TO_SIGMA * np.nanmedian(np.abs(values - medians), axis=0) / scale
    # A few nodes can agree by chance more closely than one node agrees with itself.
    least = [
        policy.least_scatter(figure.traits, platform_of(figure.device) == "cpu", count)
        for figure, count in zip(figures, counts.tolist(), strict=True)
    ]
    noise, comparisons = np.maximum(np.nanmedian(spreads, axis=0), least), int(counts.sum())
    limits = outlier_limit(np.maximum(deviation, noise), comparisons)
    with np.errstate(divide="ignore", over="ignore"):
        ratios = (values / scale) ** np.array([figure.traits.sign for figure in figures])
    ratios[absent | (counts < 2) | (medians <= 0)] = np.inf
    fastest = np.zeros(len(figures), dtype=np.intp)
    # The gap lies between the median and the best, so few figures need a closer look.
    for i in np.flatnonzero(np.where(np.isinf(ratios), 0, ratios).max(axis=0) > _LEAST_LEAD):
        has, traits = np.isfinite(ratios[:, i]), figures[i].traits
        if group := _fast_group(ratios[has, i], passed[has, i], traits, noise[i], comparisons):
            fastest[i], limits[i] = group.size, group.limit
            medians[i] *= group.level**traits.sign
            ratios[:, i] /= group.level
            passed[:, i] |= group.size < max(2, policy.FASTEST_FAIL_SHARE * counts[i])
    sizes = Counter((figure.benchmark, figure.device) for figure in figures)

    for digest, own, ratio, met, lacks in zip(nodes, values, ratios, passed, absent, strict=True):
        if np.isfinite(lowest := ratio.min()):
            digest.node.lowest_of_median = float(lowest)
        low = [
            _Low(figures[i], own[i], medians[i], ratio[i], met[i], fastest[i])
            for i in np.flatnonzero(ratio < limits)
        ]
        digest.node.findings += _below_median(low, sizes, digest.causes)
        if lacking := [figures[i] for i in np.flatnonzero(lacks & (2 * counts > len(nodes)))]:
            digest.node.findings.append(_lacking(lacking))


class _Low(NamedTuple):
    figure: Column
    value: float
    median: float
    ratio: float
    met: bool  # its reference, or too few nodes are faster; either way it never fails
    fastest: int  # how many nodes the median is of, if not of all


def _severity(low: list[_Low], compared: int) -> tuple[Severity, _Low]:
    """For the `low` ones of a benchmark's `compared` figures on one device; with the one to show."""
    failed = [
        each
        for each in low
        if not each.met
        and each.ratio < policy.limits_among_equals(each.figure.traits, len(low), compared).fail
    ]
    shown = min(failed or low, key=lambda each: each.ratio)
    points = compared if shown.figure.traits.sweep else 1
    if policy.by_chance(len(low), points):
        return "info", shown
    return "warn" if policy.by_chance(len(failed), points) else "fail", shown


def _below_median(low: list[_Low], sizes: Counter[tuple[str, str]], causes: Causes) -> Iterator[Finding]:
    groups = defaultdict(list)
    for each in low:
        groups[each.figure.benchmark, each.figure.device].append(each)
    for (benchmark, device), group in groups.items():
        severity, (figure, value, median, ratio, _, fastest) = _severity(group, sizes[benchmark, device])
        whose = "the fleet's median of"
        if fastest:
            whose = f"the {fastest} fastest nodes' median of" if fastest > 1 else "the fastest node's"
        others = f" ({plural(len(group), 'figure')} in all)" if len(group) > 1 else ""
        found = Finding(
            code="below_median",
            severity=severity,
            device=device,
            evidence=f"{benchmark} {describe_case(figure.case)}: {format_figure(figure.metric, value)}, "
            f"{ratio:.1%} of {whose} {format_figure(figure.metric, median)}{others}.",
            owner="unknown",
            action="Run `diff` on a healthy node's run and this one's, to see what else differs.",
        )
        yield as_symptom(found, causes.get((benchmark, device)))


def _lacking(figures: list[Column]) -> Finding:
    benchmarks = ", ".join(dict.fromkeys(figure.benchmark for figure in figures))
    return finding(
        "fewer_figures",
        "warn",
        f"It lacks {plural(len(figures), 'figure')} that most nodes have: {benchmarks} on "
        f"{describe_devices(figure.device for figure in figures)}.",
        "Check that all its devices are there, and run it with the command that the others ran.",
    )
