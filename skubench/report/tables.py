"""The table that suits any benchmark: a line for each case, with its reference and status."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from skubench.judge.policy import USUAL
from skubench.judge.verdict import Row
from skubench.report.model import Cell, Column, Role, Table, number_column, text_column, tone_of
from skubench.report.points import (
    TROUBLE,
    WORST_FIRST,
    DataPoint,
    T,
    common_settings,
    group_by_case,
    grouped,
    in_trouble,
    row_key,
    slowest_first,
    without,
    worst_first,
)
from skubench.results import Case, Measurement
from skubench.system.ids import is_joint, parse_id, short_id
from skubench.text import labels

Line = list[DataPoint]  # the points of one case on several devices that share a line, the slowest first

MAX_LINES = 40
_DERIVATION = re.compile(", derived from [^;]*")
_ENDS = {"zero": ("most", "fewest"), "none": ("lowest", "highest")}  # of figures that are no speeds


def status_cell(status: str) -> Cell:
    return Cell("no ref" if status == "no_reference" else status, tone_of(status))


def merge_siblings(points: Sequence[DataPoint]) -> list[Line]:
    """Siblings share a line if they are healthy, or if all or many of them have the same trouble."""
    lines: list[Line] = []
    for siblings in group_by_case(points):
        kinds = grouped(
            siblings, lambda p: (p.headline.metric, p.headline.status, tuple(p.headline.findings))
        )
        for (_, status, _), alike in kinds.items():
            if status not in TROUBLE or len(kinds) == 1 or len(alike) > 2:
                lines.append(slowest_first(alike))
            else:
                lines.extend([point] for point in alike)
    return lines


def evenly_spaced(lines: Sequence[T], count: int) -> list[T]:
    """At most `count` lines, the first and the last among them."""
    if len(lines) <= count:
        return list(lines)
    return [lines[round(step * (len(lines) - 1) / (count - 1))] for step in range(count)]


def worst_lines(lines: Sequence[Line], count: int) -> list[Line]:
    """The `count` worst lines, in their old order."""
    kept = sorted(range(len(lines)), key=lambda index: worst_first(lines[index][0].headline))[:count]
    return [lines[index] for index in sorted(kept)]


def omission_note(lines: Sequence[Line], shown: Sequence[Line]) -> list[Cell]:
    """A note that counts the figures of `lines` which are not `shown`, if there are any."""
    counts = Counter(point.headline.status for line in lines for point in line)
    counts -= Counter(point.headline.status for line in shown for point in line)
    words = {"no_reference": "without a reference"}
    hidden = ", ".join(f"{counts[s]:,} {words.get(s, s)}" for s in WORST_FIRST if counts[s])
    return (
        [Cell(f"Not listed here: {hidden}. The JSON and CSV hold every figure.", "muted")] if hidden else []
    )


def key_columns(cases: Sequence[Case]) -> list[Column]:
    """A column for each setting, with a matrix product's three sizes in one."""
    keys = list(dict.fromkeys(key for case in cases for key in case))
    shape = [key for key in keys if key in ("m", "n", "k")]
    columns = []
    for key in keys:
        parts = shape if len(shape) == 3 and key in shape else [key]
        if key == parts[0]:
            texts = ["×".join(labels.format_setting(p, c[p]) for p in parts if p in c) for c in cases]
            numeric = len(parts) == 1 and all(type(case.get(key, 0)) in (int, float) for case in cases)
            columns.append((number_column if numeric else text_column)("×".join(parts), texts, "key"))
    return columns


def _gpu_name(device: str) -> str:
    """A GPU's number, or its whole id in a job across nodes."""
    return device if parse_id(device).node else short_id(device)


def describe_line(line: Line) -> str:
    """Where a line's figures were measured."""
    ends = list(dict.fromkeys((point.device, point.peer) for point in line))
    if len(ends) > 1 and line[0].peer:
        shared = set.intersection(*map(set, ends))
        return f"{len(ends)} " + (f"with GPU {_gpu_name(shared.pop())}" if len(shared) == 1 else "pairs")
    places = [f"{device} peer {_gpu_name(peer)}" if peer else device for device, peer in ends]
    runs = f" ({len(line) // len(places)} runs)" if len(line) >= 2 * len(places) else ""
    return labels.describe_devices(places) + runs


def remarks_of(row: Row) -> list[str]:
    remarks = [row.note]
    if row.reference is not None and row.source:
        remarks.append(row.source if row.basis == "floor" else f"Reference: {row.source}")
    if row.context is not None and row.context_source:
        remarks.append(f"Context, which decides nothing: {row.context_source}")
    return [remark for remark in remarks if remark]


def _shortened(point: DataPoint) -> Row:
    """The headline, less the limits and the derivation of a floor where nobody would ask for them."""
    row, source = point.headline, point.sources[point.headline.metric]
    if row.reason != "meets_reference" or in_trouble(row) or not isinstance(source, Measurement):
        return row
    short = replace(row, source=_DERIVATION.sub("", row.source) if row.basis == "floor" else row.source)
    if (row.ratio or 0) >= USUAL.warn:
        short.note = source.note if source.note.removesuffix(".") in row.note else ""
    return short


def _remarks_of_point(point: DataPoint) -> list[str]:
    """The headline's remarks, and those of other metrics that are judged, each under its metric's name."""
    remarks = remarks_of(_shortened(point))
    first = next(iter(point.sources.values()))  # a benchmark's note on the whole case comes with this one
    if (
        first.metric != point.headline.metric
        and isinstance(first, Measurement)
        and first.note not in ("", *remarks)
    ):
        remarks.append(first.note)
    for row in list(point.rows.values())[1:]:
        if row.status != "no_reference":
            own = (remark for remark in remarks_of(row) if remark not in remarks)
            remarks += [f"{labels.metric_title(row.metric, row.unit)}: {remark}" for remark in own]
    return remarks


def _footnotes(lines: Sequence[Line]) -> tuple[Column, list[Cell]]:
    """A column of footnote numbers, and the footnotes. A note that holds for all lines gets no number."""
    remarks = [_remarks_of_point(line[0]) for line in lines]
    counts = Counter(remark for some in remarks for remark in some)
    numbers = {r: n for n, r in enumerate((r for r, count in counts.items() if count < len(lines)), 1)}
    marks = [",".join(map(str, sorted(numbers[r] for r in some if r in numbers))) for some in remarks]
    notes = [Cell(f"[{numbers[r]}] {r}" if r in numbers else r, "muted") for r in counts]
    return Column("", [Cell(mark and f"[{mark}]", "muted") for mark in marks], numeric=False), notes


def _other_metrics(lines: Sequence[Line]) -> list[Column]:
    others = [dict(list(line[0].rows.items())[1:]) for line in lines]
    units = {metric: row.unit for rows in others for metric, row in rows.items()}
    if all(line[0].headline.peak_share for line in lines):
        units.pop("roofline_share", None)  # the column "of peak" shows the same figure
    return [
        Column(labels.metric_title(metric, unit), [value_cell(rows.get(metric)) for rows in others], "extra")
        for metric, unit in units.items()
    ]


def value_cell(row: Row | None) -> Cell:
    """A value without its unit, coloured if it is in trouble."""
    if row is None:
        return Cell("")
    tone = tone_of(row.status) if row.status in TROUBLE else ""
    return Cell("missing" if row.value is None else labels.format_metric(row.metric, row.value), tone)


def figure_table(
    lines: Sequence[Line], in_heading: Case, caption: str = "", *, name_devices: bool = False
) -> Table:
    """`in_heading` holds the settings that the heading above the table has given already."""
    heads = [line[0].headline for line in lines]
    cases = [without(line[0].case, in_heading) for line in lines]
    common = common_settings(cases) if len(lines) > 1 else {}
    titles = [labels.metric_title(head.metric, head.unit) for head in heads]
    mixed = len(set(titles)) > 1
    places = [describe_line(line) for line in lines]
    folded = any(len(line) > 1 and line[0].headline.value is not None for line in lines)
    worst, best = _ENDS.get(lines[0][0].traits.direction or "", ("slowest", "fastest"))
    keys = key_columns([without(case, common) for case in cases])
    marks, notes = _footnotes(lines)
    others = _other_metrics(lines)
    # A narrow terminal moves the context column among the other metrics, so its title needs the unit.
    context = f"context {heads[0].unit}".strip() if others and not mixed else "context"

    def figures(title: str, values: list[float | None], role: Role = "main") -> Column:
        pairs = zip(heads, values, strict=True)
        return number_column(title, [labels.format_metric(head.metric, value) for head, value in pairs], role)

    # If all lines were measured on the same devices, the caption names them and no column does.
    one_place = len(set(places)) == 1 and bool(keys)
    columns = [
        *keys,
        text_column("device", [""] * len(lines) if one_place else places),
        text_column("metric", titles if mixed else [""] * len(lines)),
        figures(
            (f"{worst} " if folded else "") + ("value" if mixed else titles[0]), [h.value for h in heads]
        ),
        figures(best, [line[-1].headline.value if len(line) > 1 else None for line in lines], "optional"),
        number_column("spread", [labels.format_share(head.spread, 1) for head in heads]),
        figures("reference", [head.reference for head in heads]),
        number_column("ratio", [labels.format_ratio(head.ratio, head.status) for head in heads]),
        number_column("of peak", [labels.format_share(head.peak_share) for head in heads]),
        figures(context, [head.context for head in heads], "extra"),
        Column("status", [status_cell(head.status) for head in heads], numeric=False),
        marks,
        *others,
        text_column("findings", [" ".join(head.findings) for head in heads], "remark"),
    ]
    several = one_place and (name_devices or len(lines[0]) > 1 or is_joint(lines[0][0].device))
    parts = [caption, labels.describe_case(common), f"on {places[0]}" if several else ""]
    shown_rows = [point.headline for line in lines for point in line]
    return Table(columns, " ".join(filter(None, parts)), notes, shown_rows=shown_rows)


def plain_tables(points: Sequence[DataPoint], in_heading: Case) -> list[Table]:
    """A table for each headline metric. If it leaves out a line in trouble, `trouble_table` lists it."""
    tables = []
    for alike in grouped(points, lambda point: point.headline.metric).values():
        lines = merge_siblings(alike)
        shown = lines if len(lines) <= MAX_LINES else evenly_spaced(lines, MAX_LINES // 2)
        tables.append(figure_table(shown, in_heading))
        tables[-1].notes += omission_note(lines, shown)
    return tables


def trouble_table(points: Sequence[DataPoint], in_heading: Case, tables: Sequence[Table]) -> list[Table]:
    """The rows in trouble that `tables` do not show with their reference, so that no summary hides one."""
    covered = {row_key(row) for table in tables for row in table.shown_rows}
    troubled = []
    for point in points:
        # One slow kernel lowers all the metrics of its case, so only the worst of them is listed.
        row = min(point.rows.values(), key=lambda row: (WORST_FIRST.index(row.status), not in_trouble(row)))
        if in_trouble(row) and row_key(row) not in covered:
            troubled.append(point.only(row.metric))
    if not troubled:
        return []
    lines = merge_siblings(troubled)
    shown = worst_lines(
        lines, 4 if any(in_trouble(row) for table in tables for row in table.shown_rows) else 12
    )
    table = figure_table(shown, in_heading, "Needs attention:", name_devices=True)
    table.notes += omission_note(lines, shown)
    return [table]
