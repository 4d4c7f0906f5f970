"""A long load whose phases took turns: its course over time, its events, and what it covered."""

import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from skubench.report.chart import Chart, Curve, Curves, Panel
from skubench.report.model import Cell, Column, Role, Table, Tone, number_column, text_column
from skubench.report.points import (
    TROUBLE,
    DataPoint,
    group_by_case,
    grouped,
    in_trouble,
    rows_of,
    without,
    worst_status,
)
from skubench.report.tables import plain_tables, status_cell
from skubench.results import FAULTS, Case, CaseKey, Event, Measurement, Timeline, case_key
from skubench.text import events, labels

_MAX_EVENTS = 20  # in the short table; the page lists up to `_MAX_LISTED`
_MAX_LISTED = 300
_MAX_NAMED = 8  # devices that get a colour of their own
_MAX_DRAWN = 32
_BREAK_STEPS = 4  # a gap of this many usual steps lies between two of a phase's turns
_MOMENT_S = 1.0  # healthy cards show a software thermal slowdown for less than this
_COUNTERS = ("ecc_correctable", "remapped_rows", "pcie_replays", "nvlink_errors", "xid")
_PHASE_COLUMNS: dict[str, Role] = {
    "phase": "key",
    "speed": "main",
    "slowest": "main",
    "fastest": "optional",
    "reference": "optional",
    "floor": "optional",
    "power W": "main",
    "highest °C": "optional",
    "mismatches": "main",
    "status": "main",
}
_NO_PROOF = (
    "A clean run cannot prove that there is no rare fault. Some show only once in weeks, or with other work."
)


class _Course(NamedTuple):
    """One phase on one device."""

    point: DataPoint
    source: Measurement
    timeline: Timeline

    @property
    def phase(self) -> str:
        case = self.point.case
        name = str(case.get("phase", ""))
        return f"{name} {case['dtype']}" if name == "gemm" and "dtype" in case else name


def _courses(points: Sequence[DataPoint]) -> list[_Course]:
    return [_Course(p, m, m.timeline) for p in points for m in p.measurements if m.timeline]


def has_timelines(points: Sequence[DataPoint]) -> bool:
    return any(m.timeline for point in points for m in point.measurements)


def _phase_line(own: list[_Course]) -> dict[str, Cell]:
    """All devices in one phase. `trouble_table` then lists each that is in trouble."""
    rows = rows_of(each.point for each in own)
    speeds = sorted(
        (each.point.rows[each.source.metric] for each in own if each.source.samples),
        key=lambda row: row.value or 0,
    )
    wrong = sum(row.value or 0 for row in rows if row.metric.endswith("mismatches"))
    watts = [row.value for row in rows if row.metric == "power_w" and row.value]
    line = {"phase": Cell(own[0].phase)}
    if speeds:
        slowest = speeds[0]
        line |= {
            "slowest" if len(speeds) > 1 else "speed": Cell(
                labels.format_figure(slowest.metric, slowest.value)
            ),
            "fastest": Cell(labels.format_number(speeds[-1].value) if len(speeds) > 1 else ""),
            slowest.basis if slowest.basis == "floor" else "reference": Cell(
                labels.format_number(slowest.reference)
            ),
        }
    status = worst_status(rows)
    cut_short = status not in TROUBLE and any(each.source.unfinished for each in own)
    return line | {
        "power W": Cell(f"{statistics.fmean(watts):,.0f}" if watts else ""),
        "highest °C": Cell(str(max((heat for each in own for heat in each.timeline.hottest_c), default=""))),
        "mismatches": Cell(f"{wrong:,.0f}", "fail" if wrong else ""),
        "status": Cell("cut short", "warn") if cut_short else status_cell(status),
    }


def _phase_table(courses: Sequence[_Course]) -> Table:
    lines = [_phase_line(own) for own in grouped(courses, lambda course: course.phase).values()]
    columns = [
        Column(title, [line.get(title, Cell("")) for line in lines], role, title not in ("phase", "status"))
        for title, role in _PHASE_COLUMNS.items()
    ]
    devices = list(dict.fromkeys(course.point.device for course in courses))
    return Table(columns, f"on {labels.describe_devices(devices)}" if len(devices) > 1 else "")


def _events(courses: Sequence[_Course]) -> list[tuple[_Course, Event]]:
    """Each with the phase in which it began."""
    found = []
    for own in grouped(courses, lambda course: course.point.device).values():
        began = {(e.kind, e.time_s): course for course in own for e in course.timeline.events}
        joined = events.joined(event for course in own for event in course.timeline.events)
        found += [(began[event.kind, event.time_s], event) for event in joined]
    shown = [pair for pair in found if pair[1].kind != "sw_thermal" or pair[1].amount >= _MOMENT_S]
    return sorted(shown, key=lambda pair: pair[1].time_s)


def _event_table(listed: list[tuple[_Course, Event]], most: int, caption: str) -> Table:
    """Where not all fit, the faults come first."""
    kept = sorted(range(len(listed)), key=lambda index: listed[index][1].kind not in FAULTS)[:most]
    shown = [listed[index] for index in sorted(kept)]
    tones: list[Tone] = ["fail" if event.kind in FAULTS else "" for _, event in shown]
    titles = [Cell(events.TITLES[e.kind], tone) for (_, e), tone in zip(shown, tones, strict=True)]
    columns = [
        text_column("time", [events.when(event) for _, event in shown]),
        text_column("device", [course.point.device for course, _ in shown]),
        text_column("phase", [course.phase for course, _ in shown], "optional"),
        Column("event", titles, numeric=False),
        number_column("amount", [events.how_much(event.kind, event.amount) for _, event in shown]),
        text_column("first", [event.text for _, event in shown], "remark"),
    ]
    left_out = len(listed) - len(shown)
    notes = [Cell(f"{left_out:,} more are in results.json.", "muted")] * bool(left_out)
    return Table(columns, caption, notes)


def _size(count: float) -> str:
    power, unit = next((p, u) for p, u in ((15, "PB"), (12, "TB"), (9, "GB")) if count >= 10**p or p == 9)
    return f"{labels.format_number(count / 10**power)} {unit}"


def _minutes(seconds: Sequence[float]) -> str:
    low, high = (f"{each / 60:,.{1 if max(seconds) >= 60 else 2}f}" for each in (min(seconds), max(seconds)))
    return f"{low if low == high else f'{low} to {high}'} minutes"


def _coverage(courses: Sequence[_Course]) -> list[Cell]:
    timelines = [course.timeline for course in courses]
    by_device = [
        [each.timeline for each in own] for own in grouped(courses, lambda c: c.point.device).values()
    ]
    checked = [labels.plural(sum(each.products for each in timelines), "product")]
    for phase, own in grouped(courses, lambda course: course.phase).items():
        shares = [share for each in own if (share := each.point.value("coverage_share")) is not None]
        reach = f" (reaching {labels.format_share(min(shares))} of it)" if shares else ""
        if count := sum(each.timeline.bytes for each in own):
            checked.append(
                f"{_size(count)} of {phase.replace('_copies', ' copies').replace('_', '-')}{reach}"
            )
    if rounds := sum(each.sm_tests for each in timelines):
        checked.append(f"{labels.plural(rounds, 'round')} of the SM test")
    load = f"{_minutes([sum(each.seconds for each in own) for own in by_device])} under load"
    if any(course.source.telemetry and course.source.telemetry[0].power_limit_w for course in courses):
        full = _minutes([sum(each.full_power_s for each in own) for own in by_device])
        load += f", and {full} at full power (95% of its limit or more)"
    subject = "Each device" if len(by_device) > 1 else "The device"
    notes = [Cell(f"Checked: {', '.join(checked)}. {subject} spent {load}.")]
    if unread := [
        events.TITLES[k]
        for k in events.TITLES
        if k in _COUNTERS and any(k not in t.watched for t in timelines)
    ]:
        notes.append(Cell(f"Not watched, since they cannot be read here: {', '.join(unread)}.", "muted"))
    return [*notes, Cell(_NO_PROOF, "muted")]


def tables(points: Sequence[DataPoint], in_heading: Case) -> list[Table]:
    courses = _courses(points)
    found, listed = [_phase_table(courses)], _events(courses)
    gaps = [p.with_case(without(p.case, ("ranks", "nodes"))) for p in points if not has_timelines([p])]
    found += plain_tables(gaps, in_heading)
    if listed:
        found.append(_event_table(listed, _MAX_EVENTS, f"Events since {courses[0].timeline.started}"))
    if len(listed) > _MAX_EVENTS:
        found.append(_event_table(listed, _MAX_LISTED, "More events"))
        found[-1].page_only = True
    return [*found, Table([], notes=[*[Cell("No events.")] * (not listed), *_coverage(courses)])]


def _device_curves(
    courses: Sequence[_Course], read: Callable[[_Course], Sequence[float]], unit_s: float
) -> list[Curve]:
    """One curve for each device, through all its phases. In a large job, those in trouble come first."""
    by_device = grouped(courses, lambda course: course.point.device)
    troubled = [
        device
        for device, own in by_device.items()
        if any(in_trouble(c.point.headline) or _events([c]) for c in own)
    ]
    many, curves = len(by_device) > _MAX_NAMED, []
    for device in list(dict.fromkeys([*troubled * many, *by_device]))[:_MAX_DRAWN]:
        own = by_device[device]
        pairs = sorted(pair for each in own for pair in zip(each.timeline.time_s, read(each), strict=False))
        x, y = [time / unit_s for time, _ in pairs], [value for _, value in pairs]
        if many and device in troubled:
            curves.append(Curve("with events", x, y, "trouble"))
        else:
            curves.append(Curve("other devices" if many else device, x, y))
    return [curve for curve in curves if curve.x]


def _marks(courses: Sequence[_Course], unit_s: float) -> dict[str, list[float]]:
    marks: dict[str, list[float]] = {}
    for _, event in _events(courses):
        slowed = event.kind in events.IN_SECONDS
        name = "fault" if event.kind in FAULTS else "slowdown" if slowed else "counter rose"
        marks.setdefault(name, []).extend({event.time_s / unit_s, event.last_s / unit_s})
    return marks


def _speed_curves(courses: Sequence[_Course], unit_s: float) -> Iterator[Curve]:
    """For each format, the device that was slowest overall. Its line is broken where other phases ran."""
    products = [each for each in courses if each.point.traits.is_basic and each.source.metric == "tflops"]
    for phase, own in grouped(products, lambda course: course.phase).items():
        slowest = min(own, key=lambda course: course.source.value)
        times, speeds = slowest.timeline.time_s[: len(slowest.source.samples)], slowest.source.samples
        steps = [later - earlier for earlier, later in itertools.pairwise(times)]
        longest = _BREAK_STEPS * statistics.median(steps or [0])
        starts = [index for index, step in enumerate(steps, 1) if step > longest]
        for start, stop in itertools.pairwise([0, *starts, len(times)] if times else []):
            x = [time / unit_s for time in times[start:stop]]
            yield Curve(phase.partition(" ")[2] or phase, x, speeds[start:stop])


def charts(points: Sequence[DataPoint]) -> list[Chart]:
    """Each point shows the worst second of its stretch, so that a short event stays in sight."""
    courses = _courses(points)
    longest = max((time for each in courses for time in each.timeline.time_s), default=0)
    unit_s, unit = (
        (3600, "hours") if longest > 3 * 3600 else (60, "minutes") if longest > 300 else (1, "seconds")
    )
    usual: dict[CaseKey, float] = {}
    for siblings in group_by_case(point for point in points if point.traits.is_basic):
        alike = _courses(siblings)
        if samples := [sample for each in alike for sample in each.source.samples]:
            usual[case_key(siblings[0].case)] = statistics.median(samples)

    def speed(course: _Course) -> list[float]:
        median = usual.get(case_key(course.point.case))
        return [100 * slowest / median for slowest in course.timeline.slowest] if median else []

    readings: dict[str, Callable[[_Course], Sequence[float]]] = {
        "speed %": speed,
        "power W": lambda course: course.timeline.lowest_power_w,
        "°C": lambda course: course.timeline.hottest_c,
    }
    panels = [Panel(title, _device_curves(courses, read, unit_s)) for title, read in readings.items()]
    found: list[Chart] = []
    if panels := [panel for panel in panels if panel.curves]:
        found.append(
            Curves("Lowest speed and power, highest temperature", unit, panels, marks=_marks(courses, unit_s))
        )
    if curves := list(_speed_curves(courses, unit_s)):
        several = len({course.point.device for course in courses}) > 1
        found.append(
            Curves("Checked products" + " on the slowest device" * several, unit, [Panel("TFLOPS", curves)])
        )
    return found
