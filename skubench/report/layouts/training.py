"""`training`: how throughput scales, and where each step's time goes."""

from collections.abc import Sequence
from dataclasses import replace

from skubench.report.chart import Bars, Chart, Curve, Curves, Panel
from skubench.report.layouts.curves import curve_of, reference_curve
from skubench.report.model import Table, number_column
from skubench.report.points import DataPoint, group_by_case, number_at, without
from skubench.report.tables import key_columns, plain_tables
from skubench.results import Case
from skubench.text import labels

_SHARES = {
    "compute_share": "compute",
    "data_wait_share": "waiting for data",
    "communication_share": "communication",
}
_LOSSES = {f"lost_to_{part}_share": f"lost to {part}" for part in ("compute", "data", "communication")}


def tables(points: Sequence[DataPoint], in_heading: Case) -> list[Table]:
    """Throughput and scaling, then the shares of a step and of the lost scaling in a table of their own."""
    apart = [*_SHARES, *_LOSSES]
    split = [point for point in points if "compute_share" in point.rows]
    if all(point.case["gpus"] == 1 for point in points):  # nothing scales, and nothing is communicated
        apart, split = [*_LOSSES, "communication_share", "speedup", "scaling_efficiency"], []
    rates = [replace(p, rows={m: row for m, row in p.rows.items() if m not in apart}) for p in points]
    columns = key_columns([without(point.case, in_heading) for point in split])
    for metric, title in (_SHARES | _LOSSES).items():
        texts = [labels.format_metric(metric, point.value(metric)) for point in split]
        columns.append(number_column(title, texts, "main" if metric in _SHARES else "extra"))
    losses = ", and of the ideal throughput" if any("lost_to_data_share" in p.rows for p in split) else ""
    return plain_tables(rates, in_heading) + ([Table(columns, f"Shares of a step{losses}:")] if split else [])


def _scaling(points: Sequence[DataPoint], in_heading: Case) -> list[Chart]:
    curves = []
    for alike in group_by_case(points, "gpus"):
        curve = curve_of(alike, "gpus", lambda point: point.headline.value)
        if len(set(curve.x)) > 1:
            label = labels.describe_case(without(alike[0].case, ["gpus", *in_heading])) or "measured"
            curves += [Curve(label, curve.x, curve.y), *reference_curve(alike, "gpus", "images_per_s")]
    if not curves:
        return []
    best = max((curve for curve in curves if curve.kind == "measured"), key=lambda c: c.y[0] / c.x[0])
    ideal = Curve("ideal", best.x, [best.y[0] * gpus / best.x[0] for gpus in best.x], "guide")
    return [Curves("Scaling", "devices", [Panel("images/s", [*curves, ideal])], "counts")]


def _split(points: Sequence[DataPoint], in_heading: Case) -> list[Chart]:
    ordered = [
        p
        for alike in group_by_case(points, "gpus")
        for p in sorted(alike, key=lambda p: number_at(p, "gpus"))
    ]
    split = [point for point in ordered if "compute_share" in point.rows]
    if len(split) < 2:
        return []
    names = [labels.describe_case(without(point.case, [*in_heading, "dtype", "compiled"])) for point in split]
    shares = {name: [100 * (p.value(metric) or 0) for p in split] for metric, name in _SHARES.items()}
    return [Bars("Where a step's time goes", "% of a step", names, shares, stacked=True)]


def charts(points: Sequence[DataPoint], in_heading: Case) -> list[Chart]:
    return _scaling(points, in_heading) + _split(points, in_heading)
