"""The result of `diff` on standard output: what changed around the runs, then a table for each benchmark."""

import json
import re
import statistics
from collections import Counter

from skubench.judge.changes import Change
from skubench.judge.diff import Diff, DiffRow
from skubench.report.model import Cell, Column, Section, Table, Tone, number_column, text_column
from skubench.report.points import common_settings, grouped, without
from skubench.report.terminal import Screen
from skubench.results import case_key
from skubench.text import labels

_TONES: dict[str, Tone] = {
    "wrong": "fail",
    "slower": "fail",
    "missing": "warn",
    "inconclusive": "warn",
    "faster": "pass",
    "same": "muted",
}  # the most urgent first
_MAX_LINES = 24  # of one benchmark
_DEVICE_KEY = re.compile(r"devices\.(.*?:\d+)\.(.*)")


def _word(row: DiffRow) -> str:
    return "wrong" if row.wrong else row.status


def _setting(value: object, other: object) -> str:
    """A setting in a few characters. Of a long list, it gives only the items that `other` lacks."""
    if isinstance(value, list) and isinstance(other, list) and len(json.dumps([value, other])) > 80:
        own = [item for item in value if item not in other]
        value = f"{len(value)} items" + (f", with {', '.join(map(str, own))}" if own else "")
    text = "-" if value is None else value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 48 else f"{text[:45]}..."


def _changes(changes: list[Change]) -> Section:
    """A change that several GPUs share is one line."""
    lines: dict[tuple[str, str, str], list[str]] = {}
    for change in changes:
        device = _DEVICE_KEY.fullmatch(change.key) if change.section == "system" else None
        key = f"{change.section}.{device[2] if device else change.key}"
        lines.setdefault(
            (key, _setting(change.old, change.new), _setting(change.new, change.old)), []
        ).append(device[1] if device else "")
    if not lines:
        return Section("changes", notes=[Cell("None in versions, system or config.", "muted")])
    columns = [
        text_column("what", [key for key, _, _ in lines]),
        text_column("on", [labels.describe_devices(devices) for devices in lines.values()]),
        text_column("old", [old for _, old, _ in lines], "main"),
        text_column("new", [new for _, _, new in lines], "main"),
    ]
    return Section("changes", tables=[Table(columns)])


def _headlines(rows: list[DiffRow]) -> list[DiffRow]:
    """For each case, its first metric, and one more for each other status. The rest would repeat them."""
    chosen = []
    for metrics in grouped(rows, lambda row: (case_key(row.case), row.device)).values():
        firsts = [found[0] for found in grouped(metrics, _word).values()]
        chosen += [row for row in firsts if row.metric == metrics[0].metric or row.status != "same"]
    return chosen


def _regions(rows: list[DiffRow]) -> list[list[DiffRow]]:
    """Rows that share a line: neighbours on a curve with one status."""
    regions: list[list[DiffRow]] = []
    curves = grouped(rows, lambda row: (case_key(without(row.case, [row.curve])), row.device, row.metric))
    for curve in curves.values():
        previous = ""
        for row in sorted(curve, key=lambda row: int(row.case.get(row.curve, 0))):
            if _word(row) != previous:
                regions.append([])
            regions[-1].append(row)
            previous = _word(row)
    return regions


def _describe(region: list[DiffRow], shared: list[str]) -> str:
    plain = region[0].case.get("peer") in ("host", region[0].device)  # the test's name says so
    first, last = without(region[0].case, [*shared, *["peer"] * plain]), region[-1].case
    ranges = {
        key: value
        if last[key] == value
        else "..".join(labels.format_setting(key, v) for v in (value, last[key]))
        for key, value in first.items()
    }
    return labels.describe_case(ranges)


def _typical(region: list[DiffRow]) -> DiffRow:
    """The row with the median ratio."""
    middle = statistics.median_low(row.ratio or 0 for row in region)
    return next(row for row in region if (row.ratio or 0) == middle)


def _is_idle(row: DiffRow) -> bool:
    """A lone GPU's copies to itself cross no link, so they are listed only if they moved."""
    to_itself = row.case.get("peer") == row.device and "to_device" in str(row.case.get("test"))
    return to_itself and _word(row) == "same"


def _section(name: str, rows: list[DiffRow]) -> Section:
    rows = [row for row in rows if not _is_idle(row)] or rows
    shared = common_settings([row.case for row in rows])
    regions = _regions(_headlines(rows))
    order = list(_TONES)
    regions.sort(key=lambda region: order.index(_word(region[0])))
    shown = regions[:_MAX_LINES]
    typical = [_typical(region) for region in shown]
    notes = list(dict.fromkeys(row.note for row in typical if row.note))
    columns = [
        text_column("case", [_describe(region, list(shared)) for region in shown]),
        text_column("device", [labels.describe_devices([row.device]) for row in typical]),
        text_column("metric", [labels.metric_title(row.metric, row.unit) for row in typical]),
        number_column(
            "points", [str(len(region)) if len(region) > 1 else "" for region in shown], "optional"
        ),
        number_column("old", [labels.format_metric(row.metric, row.old) or "-" for row in typical]),
        number_column("new", [labels.format_metric(row.metric, row.new) or "-" for row in typical]),
        number_column("ratio", [labels.format_ratio(row.ratio) for row in typical]),
        number_column("margin", [labels.format_share(row.margin, 1) for row in typical], "optional"),
        Column(
            "status",
            [
                Cell(_word(row) + (f" [{notes.index(row.note) + 1}]" if row.note else ""), _TONES[_word(row)])
                for row in typical
            ],
            numeric=False,
        ),
    ]
    remarks = [Cell(f"[{number}] {note}", "muted") for number, note in enumerate(notes, 1)]
    if any(len(region) > 1 for region in shown):
        remarks.append(Cell("A line for several points shows the one with the median ratio.", "muted"))
    if rest := regions[_MAX_LINES:]:
        hidden = _tally([row for region in rest for row in region])
        remarks.append(Cell(f"Not shown: {hidden}. --json lists every row.", "muted"))
    return Section(name, settings=labels.describe_case(shared), tables=[Table(columns, notes=remarks)])


def _tally(rows: list[DiffRow]) -> str:
    counts = Counter(map(_word, rows))
    return ", ".join(f"{counts[word]:,} {word}" for word in _TONES if counts[word])


def _is_another_model(change: Change) -> bool:
    device = _DEVICE_KEY.fullmatch(change.key)
    return bool(device and device[2] == "name" and change.old and change.new)


def print_diff(diff: Diff, old: str, new: str, *, of_reference: bool = False) -> None:
    screen = Screen()
    screen.line(("OLD", "bold"), (old, ""), wrap=False)
    screen.line(("NEW", "bold"), (new, ""), wrap=False)
    screen.console.print()
    if diff.changes or not of_reference:  # which says nothing of versions or config
        screen.section(_changes(diff.changes))
    for name, rows in grouped(diff.rows, lambda row: row.benchmark).items():
        screen.section(_section(name, rows))
    if any(_is_another_model(change) for change in diff.changes):
        screen.notes([Cell("These are different devices. `versus` sets them side by side, with costs.")])
    passed = "Nothing is slower than the reference" if of_reference else "Nothing got slower"
    screen.verdict(diff.verdict, " ".join(diff.reasons) or f"{passed}: {_tally(diff.rows)}.")
