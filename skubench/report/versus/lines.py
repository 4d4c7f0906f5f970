"""Pairing the headline figures and the costs of several runs."""

import math
import string
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from skubench.judge.verdict import Verdict, Word
from skubench.report import cost, summary
from skubench.report.points import DataPoint, collect, group_by_case, grouped, is_believable, without
from skubench.report.privacy import without_secrets
from skubench.results import Case, CaseKey, Gap, Results, case_key
from skubench.text import labels
from skubench.traits import Traits, ratio_to

LABELS = string.ascii_uppercase

_PLACES = ("peer", "pair", "rail", "ports")  # case keys that say where work ran, and not what it was


class Run(NamedTuple):
    path: str
    results: Results
    verdict: Verdict


class Machine(Struct, kw_only=True):
    label: str
    path: str
    hostname: str
    devices: str
    device_count: int
    sku: str
    versions: dict[str, str]
    verdict: Word
    grounds: str  # of the verdict
    price_per_hour: float | None
    price_note: str  # why its costs may mislead


class Figure(Struct, kw_only=True):
    """What one machine has on a line."""

    value: float | None = None
    ratio: float | None = None  # to the first machine; above 1 is better, for times and costs too
    comparable: bool = False
    fitted: Case = {}  # the settings in which its case differs from those of the others
    note: str = ""


class Line(Struct, kw_only=True):
    benchmark: str
    case: Case
    metric: str
    unit: str = ""
    figures: list[Figure]  # one for each machine
    main: bool = True  # it belongs in the short tables

    @property
    def compared(self) -> int:
        return sum(figure.comparable for figure in self.figures)


class Versus(Struct, kw_only=True):
    machines: list[Machine]
    rows: list[Line]
    costs: list[Line]

    @property
    def comparable(self) -> bool:
        return any(line.compared > 1 for line in self.rows)


class _Entry(NamedTuple):
    run: int
    benchmark: str
    case: Case
    metric: str
    unit: str
    traits: Traits
    figure: Figure
    fills_memory: bool = False  # its batch is the largest that fits

    def key(self, ignored: Sequence[str] = ()) -> Hashable:
        return self.benchmark, self.metric, case_key(without(self.case, ignored))


def _objection(point: DataPoint) -> str:
    """Why a point says nothing about speed; empty if it does."""
    source = point.sources[point.headline.metric]
    if isinstance(source, Gap):
        return f"Not measured: {source.reason}"
    if point.wrong:
        return "The output was wrong."
    return "" if is_believable(point.headline) else "The figure was above the physical peak."


def _caveat(point: DataPoint) -> str:
    """Why a point's figure is not like that of the same case elsewhere; empty if it is."""
    return next((m.unjudged for m in point.measurements if m.metric == point.headline.metric), "")


def _figure(siblings: Sequence[DataPoint]) -> Figure:
    """The mean of the devices, or the groups of devices, that ran one case."""
    objection = next(filter(None, map(_objection, siblings)), "")
    sound = [point for point in siblings if not _objection(point)]
    if not sound:
        return Figure(note=objection)
    value = sum((point.headline.value or 0) / len(sound) for point in sound)
    if caveat := next(filter(None, map(_caveat, sound)), ""):
        return Figure(value=value, note=f"Not compared: {caveat}")
    note = objection and f"The mean leaves out {len(siblings) - len(sound)} of {len(siblings)}. {objection}"
    return Figure(value=value, comparable=value > 0, note=note)


def _entries(index: int, points: dict[str, list[DataPoint]]) -> Iterator[_Entry]:
    for own in points.values():
        speeds = [p for p in own if p.traits.role == "headline" and p.traits.is_speed]
        for alike in grouped(speeds, lambda point: point.headline.metric).values():
            for siblings in group_by_case(alike, *_PLACES):
                row, traits = siblings[0].headline, siblings[0].traits
                case, unit = without(row.case, _PLACES), max(point.headline.unit for point in siblings)
                yield _Entry(index, row.benchmark, case, row.metric, unit, traits, _figure(siblings))


def _cost_entries(index: int, results: Results, points: dict[str, list[DataPoint]]) -> Iterator[_Entry]:
    usable = {name: [point for point in own if not _caveat(point)] for name, own in points.items()}
    for each in cost.costs_of(results, usable):
        figure = Figure(value=each.value, comparable=0 < each.value < math.inf)
        yield _Entry(index, each.benchmark, each.case, each.metric, "", Traits(direction="less"), figure)


def _largest_batches(entries: Sequence[_Entry], results: Results) -> Iterator[tuple[str, CaseKey]]:
    """One run's cases that `batch=max` or the end of a sweep gave. A case holds only the number."""
    batched = [entry for entry in entries if isinstance(entry.case.get("batch"), int)]
    for alike in grouped(batched, lambda entry: entry.key(["batch"])).values():
        if isinstance(settings := results.config.get(alike[0].benchmark), dict):
            asked = batch if isinstance(batch := settings.get("batch"), list) else [batch]
            if "max" in asked or (settings.get("sweep") is True and len(alike) > len(asked)):
                largest = max(alike, key=lambda entry: int(entry.case["batch"]))
                yield largest.benchmark, case_key(largest.case)


def _loose_keys(entries: Sequence[_Entry]) -> list[str]:
    """A benchmark's case keys that follow the memory, and those that one of the tools does not state."""
    unstated = (key for key in entries[0].traits.optional if any(key not in entry.case for entry in entries))
    return [*{key for entry in entries for key in entry.traits.fitted}, *unstated]


def _pair(entries: Sequence[_Entry]) -> list[list[_Entry]]:
    """The entries of each line. The machines' largest batches share one, though they differ."""
    filling = grouped((entry for entry in entries if entry.fills_memory), lambda entry: entry.key(["batch"]))
    largest = [alike for alike in filling.values() if len({entry.case["batch"] for entry in alike}) > 1]
    moved = [entry for alike in largest for entry in alike]
    return [alike for alike in _pair_alike(entries) if len(alike) > 1 or alike[0] not in moved] + largest


def _pair_alike(entries: Sequence[_Entry]) -> Iterator[list[_Entry]]:
    """Equal cases share a line. So do those that differ only in loose keys, if no run has several."""
    loose: dict[Hashable, list[_Entry]] = defaultdict(list)
    keys = {name: _loose_keys(own) for name, own in grouped(entries, lambda entry: entry.benchmark).items()}
    for entry in entries:
        loose[entry.key(keys[entry.benchmark])].append(entry)
    for alike in loose.values():
        if len({entry.run for entry in alike}) == len(alike):
            yield alike
        else:
            yield from grouped(alike, _Entry.key).values()


def _own_model(run: Run, case: Case) -> object:
    """The sizes of a case's model, if the user chose it."""
    models = run.results.config.get("models")
    sizes = models.get(case.get("model")) if isinstance(models, dict) else None
    return without(sizes, ["source"]) if isinstance(sizes, dict) else None


def _line(entries: Sequence[_Entry], runs: Sequence[Run]) -> Line:
    first, figures = entries[0], [Figure() for _ in runs]
    case = {key: value for key, value in first.case.items() if all(e.case.get(key) == value for e in entries)}
    model = _own_model(runs[first.run], case)
    for entry in entries:
        figure = figures[entry.run] = replace(entry.figure, fitted=without(entry.case, case))
        if figure.comparable and model and (own := _own_model(runs[entry.run], case)) and own != model:
            figure.comparable, figure.note = False, "Not compared: the models share a name, and differ."
    base = figures[0]
    for figure in figures[1:] if base.comparable else ():
        if figure.comparable:
            ratio = ratio_to(base.value or 0, figure.value or 0, first.traits.sign)
            figure.ratio = ratio if math.isfinite(ratio) else None
    if first.fills_memory and "batch" not in case:
        case = {key: case.get(key, "max") for key in first.case if key in case or key == "batch"}
    line = Line(benchmark=first.benchmark, case=case, metric=first.metric, unit=first.unit, figures=figures)
    line.main = len(entries) > 1 and not first.traits.sweep
    return line


def _rows(entries: Sequence[_Entry], runs: Sequence[Run]) -> list[Line]:
    """Of a curve, only the largest point that the most machines have stays a main line."""
    lines, curves = [], defaultdict(list)
    for alike in _pair(entries):
        lines.append(line := _line(alike, runs))
        if line.main and (axes := alike[0].traits.axes):
            sizes = [size for axis in axes if not isinstance(size := line.case.get(axis, ""), str)]
            curves[alike[0].key(axes)].append(((line.compared, sizes), line))
            line.main = False
    for curve in curves.values():
        max(curve, key=lambda point: point[0])[1].main = True
    return lines


def _costs(entries: Sequence[_Entry], runs: Sequence[Run]) -> list[Line]:
    """Of each recipe of products, the main line is the size that most machines have, and that costs least."""
    lines = [_line(alike, runs) for alike in _pair(entries)]
    priced = len({entry.run for entry in entries})
    for line in lines:
        line.main = line.metric == cost.TOKENS  # in one run only too: more memory holds larger batches
    products = [line for line in lines if line.metric == cost.PFLOP and line.compared >= min(2, priced)]
    for sizes in grouped(products, lambda line: cost.recipe_of(line.case)).values():
        best = min(sizes, key=lambda line: (-line.compared, math.prod(f.value or 1 for f in line.figures)))
        best.main = True
    return lines


def _machine(label: str, run: Run) -> Machine:
    results = run.results
    return Machine(
        label=label,
        path=run.path,
        hostname=labels.describe_hosts(results.system.hostname),
        devices=labels.describe_machine(results),
        device_count=cost.devices_bought(results),
        sku=run.verdict.sku,
        versions=results.system.versions,
        verdict=run.verdict.verdict,
        grounds=summary.verdict_line(results, run.verdict),
        price_per_hour=cost.price_of(results),
        price_note=cost.hidden_devices(results) if cost.price_of(results) else "",
    )


def side_by_side(runs: Sequence[Run]) -> Versus:
    figures: list[_Entry] = []
    costs: list[_Entry] = []
    for index, run in enumerate(runs):
        points = collect(run.results, run.verdict)
        own = list(_entries(index, points))
        largest = set(_largest_batches(own, run.results))
        for found, entries in ((figures, own), (costs, _cost_entries(index, run.results, points))):
            found += (e._replace(fills_memory=(e.benchmark, case_key(e.case)) in largest) for e in entries)
    machines = list(map(_machine, LABELS, runs))
    return without_secrets(Versus(machines=machines, rows=_rows(figures, runs), costs=_costs(costs, runs)))
