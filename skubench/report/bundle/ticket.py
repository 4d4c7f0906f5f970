"""ticket.txt: what to tell a provider, as plain text that survives any ticket form."""

import statistics
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from skubench.judge.verdict import Row, Verdict
from skubench.report import facts, summary
from skubench.report.bundle.stock import stock_command
from skubench.report.columns import lay_out
from skubench.report.exports import csv_file
from skubench.report.layouts import arrange
from skubench.report.model import Table, number_column, text_column
from skubench.report.points import (
    collect,
    common_settings,
    grouped,
    in_trouble,
    is_believable,
    source_of,
    worst_first,
)
from skubench.report.tables import figure_table, merge_siblings, omission_note, worst_lines
from skubench.results import Results, device_ids
from skubench.system import description
from skubench.system.description import Telemetry, vendor_of
from skubench.text import labels
from skubench.traits.format1 import traits_of

_WIDTH = 110
_READINGS = ("power_w", "sm_clock_mhz", "memory_clock_mhz", "temperature_c", "throttle_reasons")
_EVENTS = {
    description.CLOCK_SETTING: "clock setting",
    description.POWER_CAP: "power cap",
    description.HW_SLOWDOWN: "hardware slowdown",
    description.SW_THERMAL: "software thermal",
    description.HW_THERMAL: "hardware thermal",
    description.POWER_BRAKE: "power brake",
}


def _shortfalls(verdict: Verdict) -> list[Row]:
    """The worst measured row in trouble of each benchmark, the worst of them first."""
    rows = sorted((row for row in verdict.rows if in_trouble(row) and row.value is not None), key=worst_first)
    return [alike[0] for alike in grouped(rows, lambda row: row.benchmark).values()]


def _sentence(text: str) -> str:
    return text.strip().removesuffix(".") + "."


def _shortfall_sentence(row: Row) -> str:
    text = (
        f"On {labels.describe_devices([row.device])}, {row.benchmark} ({labels.describe_case(row.case)}) "
        f"gave {labels.format_figure(row.metric, row.value, row.unit)}"
    )
    if row.reference is not None and is_believable(row):
        expected = labels.format_figure(row.metric, row.reference, row.unit)
        ratio = labels.format_ratio(row.ratio, row.status)
        words = "a floor of" if row.basis == "floor" else "an expected"
        source = f"{row.basis}: {row.source}" if row.basis in ("recorded", "published") else row.source
        text += f" against {words} {expected} (ratio {ratio}; {source})"
    elif is_believable(row) and row.findings:
        text += ", which no reference judges and which is behind the other GPUs of the node"
    return _sentence(f"{text}. {row.note[0].upper()}{row.note[1:]}" if row.note else text)


def _identities(results: Results, verdict: Verdict) -> Iterator[str]:
    """The serials of the GPUs that the findings name. If they name none, of the GPUs that fell short."""
    grave = [each for each in verdict.findings if each.severity != "info" and each.owner != "user"]
    blamed = [each.device for each in grave if each.device and each.device != each.node]
    ids = {
        part for label in blamed or [row.device for row in _shortfalls(verdict)] for part in device_ids(label)
    }
    for device in results.system.devices:
        marks = {"serial": device.serial, "PCI address": device.pci_address}
        if device.id in ids and (known := [f"{name} {value}" for name, value in marks.items() if value]):
            yield f"{device.id} has {' and '.join(known)}"


def paragraph(results: Results, verdict: Verdict) -> str:
    """The paragraph to paste into a ticket. It asks the provider to act only on what is its fault."""
    driver = results.system.versions.get("driver")
    machine = ", ".join(filter(None, [labels.describe_machine(results), driver and f"driver {driver}"]))
    who = (labels.describe_hosts(results.system.hostname) or "this machine") + (
        f" ({machine})" if machine else ""
    )
    when = f" at {results.started}" if results.started else ""
    did = "measured" if results.benchmarks else "checked"
    sku = f", as SKU {verdict.sku}" * (verdict.sku != "generic")
    parts = [
        f"We {did} {who} with {results.tool or 'skubench'}{when}{sku}.",
        f"The verdict is {verdict.verdict.upper()}.",
    ]
    for problem in summary.problems_of(verdict.findings):
        if problem.severity != "info":
            side = "On our side" if problem.owner == "user" else "Finding"
            parts.append(_sentence(f"{side}, {problem.title}: {problem.evidence[0]}"))
    shortfalls = _shortfalls(verdict)[:2]
    parts += map(_shortfall_sentence, shortfalls)
    if any(row.basis == "floor" for row in shortfalls):
        parts.append("A floor is no measurement: it is derived from the hardware's physical peak.")
    if not shortfalls:
        parts += map(_sentence, summary.reasons(results, verdict, codes=False))
    if identities := list(_identities(results, verdict)):
        parts.append(_sentence("; ".join(identities)))
    if "provider" in (blamed := summary.blame(verdict)):
        parts.append("Please look into this, and repair or replace what is at fault.")
    elif "unknown" in blamed:
        parts.append("We cannot tell whose side this is on. Please help us to find the cause.")
    held = "the figures, telemetry and logs, and the commands that repeat them"
    parts.append(f"The attached archive has {held if results.benchmarks else 'the whole output'}.")
    return labels.printable(" ".join(parts))


def _traces(results: Results) -> Iterator[tuple[str, str, Telemetry]]:
    for one in results.measurements:
        for trace in one.telemetry:
            yield one.benchmark, labels.describe_case(one.case), trace


def telemetry_csv(results: Results) -> bytes:
    """A line for each reading."""
    lines: list[list[object]] = [["benchmark", "case", "device", "time_s", *_READINGS]]
    for benchmark, case, trace in _traces(results):
        columns = [getattr(trace, name) for name in _READINGS]
        for index, seconds in enumerate(trace.time_s):
            readings = [column[index] if index < len(column) else None for column in columns]
            lines.append([benchmark, case, trace.device, seconds, *readings])
    return csv_file(lines)


def _telemetry_table(results: Results, benchmarks: Sequence[str]) -> Table:
    chosen = [(name, trace) for name, _, trace in _traces(results) if name in benchmarks]
    groups = grouped(chosen, lambda pair: (pair[0], pair[1].device))

    def readings(name: str) -> list[list[int]]:
        return [[value for _, trace in group for value in getattr(trace, name)] for group in groups.values()]

    def medians(name: str) -> list[str]:
        return [f"{statistics.median(values):,.0f}" if values else "" for values in readings(name)]

    events = [
        ", ".join(word for bit, word in _EVENTS.items() if any(bits & bit for bits in seen))
        for seen in readings("throttle_reasons")
    ]
    columns = [
        text_column("benchmark", [name for name, _ in groups]),
        text_column("device", [device for _, device in groups]),
        number_column("median W", medians("power_w")),
        number_column("median MHz", medians("sm_clock_mhz")),
        number_column("highest °C", [str(max(values, default="")) for values in readings("temperature_c")]),
        text_column("clocks held back by", events, "main"),
    ]
    return Table(columns)


def wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, break_on_hyphens=False, break_long_words=False)


def table_lines(table: Table) -> Iterator[str]:
    yield from wrapped(table.caption)
    for line in lay_out(table.columns, _WIDTH):
        yield "".join(cell.text for cell in line)
    for note in table.notes:
        yield from wrapped(note.text)
    yield ""


def _expected_against_measured(results: Results, verdict: Verdict) -> Iterator[str]:
    """The rows in trouble with their healthy siblings; if there are none, the judged rows."""
    any_trouble = any(map(in_trouble, verdict.rows))
    for name, points in collect(results, verdict).items():
        rows = [point.only(metric) for point in arrange(name, points) for metric in point.rows]
        alike = grouped(
            rows, lambda point: (point.headline.metric, labels.describe_case(point.case))
        ).values()
        wanted = in_trouble if any_trouble else lambda row: row.reference is not None
        if lines := merge_siblings(
            [point for some in alike if any(wanted(p.headline) for p in some) for point in some]
        ):
            shown = worst_lines(lines, 20)
            in_heading = common_settings([line[0].case for line in shown])
            table = figure_table(
                shown, in_heading, f"{name} {labels.describe_case(in_heading)}", name_devices=True
            )
            yield from table_lines(replace(table, notes=table.notes + omission_note(lines, shown)))


def _largest_like(row: Row, results: Results, verdict: Verdict) -> Row:
    """The row for a stock tool to repeat. On a small case, such a tool mostly times its launches."""
    if traits_of(source_of(row, results)).steadiness not in ("small", "brief", "erratic"):
        return row
    kind = attrgetter("benchmark", "device", "metric", "status")
    return max(
        (other for other in verdict.rows if kind(other) == kind(row)), key=lambda other: other.value or 0
    )


def _without(overrides: Sequence[str], key: str) -> list[str]:
    return [override for override in overrides if not override.lstrip("+").startswith(f"{key}=")]


def _commands(results: Results, verdict: Verdict) -> Iterator[str]:
    shortfalls = _shortfalls(verdict)
    overrides = results.command or ([] if results.config else [f"+sku={verdict.sku}"])
    overrides = _without(overrides, "output_dir")  # a folder of ours is of no use to the provider
    yield "# The whole run, with skubench"
    yield facts.command_line(overrides)
    if shortfalls and len(shortfalls) < len(results.benchmarks):
        others = _without(overrides, "benchmarks")
        yield "# Only what fell short"
        yield facts.command_line([*others, f"benchmarks=[{','.join(row.benchmark for row in shortfalls)}]"])
    judged = sorted((row for row in verdict.rows if row.ratio is not None), key=worst_first)
    for row in shortfalls or [alike[0] for alike in grouped(judged, lambda row: row.benchmark).values()]:
        if stock := stock_command(_largest_like(row, results, verdict), results):
            yield f"# {row.benchmark}, with {stock[0]}"
            yield stock[1]
    if any(vendor_of(device) == "nvidia" for device in results.system.devices):
        yield "# The state of the GPUs, with NVIDIA's own tool"
        yield "nvidia-smi -q"


def problem_lines(problems: Iterable[summary.Problem]) -> Iterator[str]:
    for problem in problems:
        yield f"{problem.severity.upper()} {problem.title} (owner: {problem.owner})"
        for text in [*problem.evidence, problem.action]:
            yield from wrapped(text)
        yield ""


def _findings(verdict: Verdict) -> Iterator[str]:
    yield from problem_lines(summary.problems_of(verdict.findings))
    for reason in verdict.reasons:
        yield from wrapped(reason)


def ticket_text(results: Results, verdict: Verdict) -> bytes:
    loaded = [row.benchmark for row in _shortfalls(verdict)[:3]] or list(results.benchmarks)[:1]
    versions = ", ".join(f"{name} {version}" for name, version in results.system.versions.items())
    parts = {
        "Expected against measured": _expected_against_measured(results, verdict),
        "Findings": _findings(verdict),
        "Devices": [*table_lines(facts.device_table(results)), *wrapped(versions)],
        "Telemetry under load": table_lines(_telemetry_table(results, loaded)),
        "To repeat it": _commands(results, verdict),
    }
    return in_blocks(paragraph(results, verdict), parts)


def in_blocks(opening: str, parts: Mapping[str, Iterable[str]]) -> bytes:
    """The opening paragraph, and each part that has any lines under its title."""
    blocks = [opening]
    for title, lines in parts.items():
        if body := "\n".join(map(labels.printable, lines)).strip("\n"):
            blocks.append(f"{title}\n{'-' * len(title)}\n{body}")
    return ("\n\n".join(blocks) + "\n").encode()
