"""The answer on one screen: a line for each part of the machine, and the causes of what is wrong."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from skubench.judge.verdict import PartVerdict, Row, Verdict
from skubench.report import summary, words
from skubench.report.model import Cell, Column, Table, Tone, number_column, text_column, tone_of
from skubench.report.points import grouped, in_trouble, is_believable, source_of, without, worst_first
from skubench.report.summary import Problem
from skubench.results import Results, case_key, is_log
from skubench.system.ids import is_joint, platform_of, short_id
from skubench.text import labels
from skubench.traits.format1 import traits_of

_MEASURED_BY = {
    "compute": "gemm",
    "memory": "hbm",
    "host_link": "nvbandwidth",
    "gpu_links": "nccl",
    "storage": "storage",
    "integrity": "integrity",
    "workloads": "llm",
}
_LONGEST_FIGURE = 30  # characters, so that a line fits 100 columns
_AGAIN = "Run it again, and if it stays, send a `bundle`."


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str
    tone: Tone
    remark: str = ""


@dataclass(frozen=True)
class BarChart:
    """One figure on several GPUs, or in several runs."""

    title: str
    caption: str
    bars: list[Bar]
    reference: float | None = None

    def width(self, value: float) -> float:
        """In percent of the chart's."""
        longest = max(self.reference or 0, *(bar.value for bar in self.bars))
        return round(95 * value / longest, 1) if longest else 0


@dataclass(frozen=True)
class PartLine:
    name: str
    status: str
    figure: str
    measured: str = ""
    expected: str = ""
    ratio: float | None = None
    percent: str = ""
    slowest: str = ""
    row: Row | None = None

    @property
    def badge(self) -> Cell:
        return Cell("not judged" if self.status == "unjudged" else self.status, tone_of(self.status))


def _peer(row: Row) -> str:
    peer = str(row.case.get("peer", "host"))
    return peer if platform_of(peer) and peer != row.device else ""


def _siblings(row: Row, verdict: Verdict) -> list[Row]:
    """The same figure on every GPU, or between every two."""
    case = without(row.case, ["peer"])
    alike = (each for each in verdict.rows if (each.benchmark, each.metric) == (row.benchmark, row.metric))
    return [each for each in alike if each.value is not None and without(each.case, ["peer"]) == case]


def _name(row: Row, results: Results) -> str:
    name = words.name_figure(row.benchmark, row.case)
    if traits_of(source_of(row, results)).role != "headline" or name == row.benchmark:
        name = f"{name}, {labels.metric_title(row.metric, row.unit)}"
    return name if len(name) <= _LONGEST_FIGURE else f"{name[: _LONGEST_FIGURE - 3]}..."


def _where(row: Row) -> str:
    return labels.describe_devices([row.device]) + (f" → {short_id(_peer(row))}" if _peer(row) else "")


def _without_a_figure(part: PartVerdict, results: Results) -> str:
    if part.findings:
        return f"{labels.plural(len(part.findings), 'finding')}, see below"
    if part.status == "pass":
        return {"host": "CPU and memory limits", "health": "clocks, errors and links"}.get(part.part, "")
    if part.part == "network":
        return "needs suite=cluster"
    benchmark = _MEASURED_BY.get(part.part)
    on_a_gpu = any(platform_of(device.id) == "cuda" for device in results.system.devices)
    if benchmark and on_a_gpu and benchmark not in results.benchmarks:
        return f"needs benchmarks={benchmark}"
    return "not measured" if benchmark else "not read"


def _line(part: PartVerdict, results: Results, verdict: Verdict) -> PartLine:
    name = words.PARTS[part.part]
    if part.row is None:
        clear = "no fault" if part.status == "pass" else ""
        return PartLine(name, part.status, _without_a_figure(part, results), clear)
    row = verdict.rows[part.row]
    several = len({each.device for each in _siblings(row, verdict)}) > 1
    if traits_of(source_of(row, results)).direction == "zero":
        counts = [each for each in verdict.rows if (each.part, each.metric) == (row.part, row.metric)]
        tests = labels.plural(len({(each.benchmark, case_key(each.case)) for each in counts}), "test")
        wrong = f"{sum(each.value or 0 for each in counts):,.0f}"
        where = _where(row) if several and row.value else ""
        return PartLine(name, part.status, f"{tests} for right answers", f"{wrong} wrong", "0", slowest=where)
    measured = labels.format_figure(row.metric, row.value, row.unit)
    if not is_believable(row):
        measured, expected = ("wrong output", "") if row.status == "fail" else (measured, "below peak")
        return PartLine(name, part.status, _name(row, results), measured, expected, slowest=_where(row))
    return PartLine(
        name,
        part.status,
        _name(row, results),
        measured,
        "floor " * (row.basis == "floor") + labels.format_metric(row.metric, row.reference),
        row.ratio,
        labels.format_percent(row.ratio, row.status),
        _where(row) if several else "",
        row,
    )


def part_lines(results: Results, verdict: Verdict) -> list[PartLine]:
    """Another tool's log gets lines only for the parts of which it says something."""
    parts = (p for p in verdict.parts if not is_log(results) or p.status != "unjudged" or p.row is not None)
    return [_line(part, results, verdict) for part in parts]


def shortened(lines: Sequence[PartLine]) -> tuple[list[PartLine], list[str]]:
    """If a run left most parts alone, one sentence names those in place of a line for each."""
    idle = [line for line in lines if line.status == "unjudged" and not line.measured]
    if 2 * len(idle) <= len(lines) or len(idle) == 1:
        return list(lines), []
    return [line for line in lines if line not in idle], [
        f"Not measured in this run: {', '.join(line.name for line in idle)}."
    ]


def part_table(lines: Sequence[PartLine]) -> Table:
    return Table(
        [
            text_column("part", [line.name for line in lines]),
            Column(
                "figure",
                [Cell(line.figure, "" if line.measured else "muted") for line in lines],
                numeric=False,
            ),
            number_column("measured", [line.measured for line in lines]),
            number_column("expected", [line.expected for line in lines]),
            number_column("ratio", [line.percent for line in lines]),
            text_column("slowest", [line.slowest for line in lines], "main"),
            Column("status", [line.badge for line in lines], numeric=False),
        ]
    )


def _unexplained(results: Results, verdict: Verdict) -> Iterator[Problem]:
    """For each part, the figures in trouble that no finding accounts for."""
    codes = {finding.code for finding in verdict.findings if finding.severity != "info"}
    odd = [row for row in verdict.rows if row.status in ("warn", "fail", "suspect")]
    odd = [row for row in odd if row.reason != "wrong_output" and codes.isdisjoint(row.findings)]
    # A verdict that release 1 saved does not give a row's part.
    kinds = grouped(odd, lambda row: (traits_of(source_of(row, results)).parts[:1], row.status == "suspect"))
    for (parts, suspect), rows in kinds.items():
        row = min(rows, key=worst_first)
        measured = labels.format_figure(row.metric, row.value, row.unit)
        text = f"{summary.describe_row(row, verdict)} gives {measured}"
        if not suspect:
            expected = labels.format_figure(row.metric, row.reference, row.unit)
            bar = "its floor of" if row.basis == "floor" else "the expected"
            text += f", {labels.format_percent(row.ratio, row.status)} of {bar} {expected}"
        else:
            text += f", which is {row.note.removesuffix('.')}" * bool(row.note)
        more = f" ({labels.plural(len(rows), 'figure')} in all)" if len(rows) > 1 else ""
        name = words.PARTS[parts[0]] if parts else row.benchmark
        yield Problem(
            code="",
            severity="warn" if row.status == "warn" else "fail",
            where=labels.describe_devices(each.device for each in rows),
            evidence=[f"{text}{more}."],
            owner="provider" if row.status == "fail" else "unknown",
            action=_AGAIN,
            name=f"{name}: {'a figure that cannot be true' if suspect else 'slow, with no known cause'}",
        )


def causes(results: Results, verdict: Verdict) -> list[Problem]:
    """What makes the run warn or fail, the gravest first."""
    found = [problem for problem in summary.problems_of(verdict.findings) if problem.severity != "info"]
    return sorted([*found, *_unexplained(results, verdict)], key=lambda problem: problem.severity != "fail")


def asides(verdict: Verdict) -> list[Problem]:
    """The findings that do not count against the machine."""
    return [problem for problem in summary.problems_of(verdict.findings) if problem.severity == "info"]


def tone_of_row(row: Row) -> Tone:
    """A figure that meets its reference may still be behind its siblings."""
    return "warn" if in_trouble(row) and tone_of(row.status) in ("pass", "muted") else tone_of(row.status)


def _bar(device: str, rows: Sequence[Row]) -> Bar:
    """One slow GPU lowers a link of every other, so a GPU's bar is the median of its links."""
    middle = statistics.median_low(row.value or 0 for row in rows)
    row = next(row for row in rows if (row.value or 0) == middle)
    slow = sum(map(in_trouble, rows)) if _peer(row) else 0
    remark = labels.plural(slow, "slow link") if slow else ""
    return Bar(device, middle, labels.format_metric(row.metric, middle), tone_of_row(row), remark)


def caption_of(row: Row) -> str:
    title = labels.metric_title(row.metric, row.unit)
    if row.reference is None:
        return title
    bar = "floor" if row.basis == "floor" else "reference"
    return f"{title}; the line is the {bar}, {labels.format_metric(row.metric, row.reference)}"


def sibling_charts(lines: Sequence[PartLine], verdict: Verdict) -> list[BarChart]:
    """Each part's figure on every GPU."""
    charts = []
    for line in lines:
        if not (row := line.row) or is_joint(row.device):
            continue
        rows = grouped(filter(is_believable, _siblings(row, verdict)), lambda each: each.device)
        if len(rows) > 1:
            caption = "The median of each GPU's links, in " * bool(_peer(row)) + caption_of(row)
            bars = [_bar(device, own) for device, own in rows.items()]
            charts.append(BarChart(f"{line.name}: {line.figure}", caption, bars, row.reference))
    return charts
