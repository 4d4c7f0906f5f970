"""`nvbandwidth`: a line for each test, and a matrix for each test between GPUs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from skubench.report.chart import Chart, HeatMap
from skubench.report.model import Cell, Column, Table, text_column
from skubench.report.points import DataPoint, group_by_case, grouped, in_trouble, without
from skubench.report.tables import plain_tables, value_cell
from skubench.results import Case
from skubench.system.ids import parse_id, platform_of, short_id
from skubench.text import labels


def arrange(points: Sequence[DataPoint]) -> list[DataPoint]:
    """Take the peer out of the case, so that the pairs of a test can share a line."""
    arranged = []
    for point in points:
        peer = str(point.case.get("peer", "host"))
        paired = platform_of(peer) and peer != point.device  # "host" and "all" are no device's id
        arranged.append(replace(point, case=without(point.case, ["peer"]), peer=peer if paired else ""))
    return arranged


class _Matrix(NamedTuple):
    """One test between GPUs."""

    names: list[str]  # of its rows, and of its columns
    cells: dict[tuple[int, int], DataPoint]
    legend: str  # which numbers belong to which node, if there are several


def _matrix(pairs: Sequence[DataPoint]) -> _Matrix:
    """The GPUs of several nodes are numbered in one sequence, as nvbandwidth numbers them."""
    ends = {end for pair in pairs for end in (pair.device, pair.peer)}
    gpus = sorted(ends, key=lambda gpu: (parse_id(gpu).node, parse_id(gpu).number or 0, gpu))
    index = {gpu: number for number, gpu in enumerate(gpus)}
    cells = {(index[pair.device], index[pair.peer]): pair for pair in pairs}
    nodes = grouped(gpus, lambda gpu: parse_id(gpu).node)
    if len(nodes) == 1:
        return _Matrix(list(map(short_id, gpus)), cells, "")
    spans = [f"{index[own[0]]}-{index[own[-1]]} are on {node}" for node, own in nodes.items()]
    return _Matrix(list(map(str, index.values())), cells, f"GPUs {'; '.join(spans)}.")


def _matrices(points: Sequence[DataPoint]) -> list[_Matrix]:
    return [_matrix(pairs) for pairs in group_by_case(point for point in points if point.peer)]


def _title(point: DataPoint, in_heading: Case) -> str:
    return f"{point.case['test']} {labels.describe_case(without(point.case, ['test', *in_heading]))}".strip()


def _worth_a_line(points: Sequence[DataPoint]) -> Sequence[DataPoint]:
    """A lone GPU's copies to itself cross no link, and its copies of "all GPUs at once" repeat its own."""
    tests = {point.case["test"] for point in points}
    lone = len({point.device for point in points}) == 1

    def repeats(point: DataPoint) -> bool:
        alone = str(point.case["test"]).replace("all", "device")
        unjudged = point.headline.status == "no_reference" and not in_trouble(point.headline)
        return lone and unjudged and alone != point.case["test"] and alone in tests

    return [point for point in points if not point.is_to_itself and not repeats(point)] or points


def tables(points: Sequence[DataPoint], in_heading: Case) -> list[Table]:
    found = plain_tables(_worth_a_line(points), in_heading)
    for index, (names, cells, legend) in enumerate(_matrices(points)):
        columns = [text_column("GPU", names)]
        for column, name in enumerate(names):
            pairs = [cells.get((row, column)) for row in range(len(names))]
            columns.append(Column(name, [value_cell(p.headline) if p else Cell("-", "muted") for p in pairs]))
        caption = f"{_title(next(iter(cells.values())), in_heading)}, GB/s by GPU and peer"
        # A healthy matrix adds little to its line in the table, so the terminal shows only the first.
        healthy = not any(in_trouble(pair.headline) for pair in cells.values())
        notes = [Cell(legend, "muted")] if legend else []
        found.append(Table(columns, caption, notes, plotted=True, page_only=healthy and index > 0))
    return found


def charts(points: Sequence[DataPoint], in_heading: Case) -> list[Chart]:
    found: list[Chart] = []
    for names, cells, _ in _matrices(points):
        first = next(iter(cells.values()))
        values = {place: pair.headline.value or 0.0 for place, pair in cells.items()}
        troubled = {place for place, pair in cells.items() if in_trouble(pair.headline)}
        found.append(
            HeatMap(
                _title(first, in_heading),
                "GPU that copies",
                "peer",
                names,
                values,
                first.headline.reference,
                troubled,
            )
        )
    return found
