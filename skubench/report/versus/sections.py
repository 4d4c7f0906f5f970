"""The tables of `versus`, which the terminal and the page share."""

from collections.abc import Sequence

from skubench.report import cost
from skubench.report.model import Cell, Column, Role, Section, Table, number_column, text_column, tone_of
from skubench.report.points import common_settings, grouped, without
from skubench.report.tables import key_columns
from skubench.report.versus.lines import Figure, Line, Machine, Versus
from skubench.text import labels

_VERSIONS = ("driver", "cuda", "torch")
_ALIKE = 0.03  # two healthy cards of one kind differ by this much
_ABREAST = 4  # machines that a terminal is sure to have room for


def _machines(machines: Sequence[Machine]) -> Section:
    prices = [machine.price_per_hour for machine in machines]
    shares = [price and price / machine.device_count for price, machine in zip(prices, machines, strict=True)]
    columns = [
        text_column("", [machine.label for machine in machines]),
        text_column("devices", [machine.devices for machine in machines], "main"),
        text_column("host", [machine.hostname for machine in machines], "extra"),
        Column("verdict", [Cell(m.verdict, tone_of(m.verdict)) for m in machines], numeric=False),
        number_column("price per hour", [labels.format_setting("", price or "") for price in prices]),
        number_column("per device", [labels.format_number(share) for share in shares]),
        *(
            text_column(name, versions, "extra")
            for name in _VERSIONS
            if len({*(versions := [machine.versions.get(name, "") for machine in machines])}) > 1
        ),
        text_column("run", [machine.path for machine in machines], "remark"),
    ]
    notes = [
        Cell(f"{machine.label}: {machine.grounds}", tone_of(machine.verdict))
        for machine in machines
        if machine.verdict not in ("pass", "unjudged")
    ]
    return Section("machines", tables=[Table(columns, notes=notes)])


def _ratio(figure: Figure) -> Cell:
    if figure.ratio is None:
        return Cell("")
    better, worse = figure.ratio > 1 + _ALIKE, figure.ratio < 1 - _ALIKE
    return Cell(labels.format_ratio(figure.ratio), "pass" if better else "warn" if worse else "")


def _remark(figure: Figure) -> str:
    fitted = f"It ran with {labels.describe_case(figure.fitted)}." if figure.fitted else ""
    return " ".join(filter(None, [fitted, figure.note]))


def _table(lines: Sequence[Line], machines: Sequence[Machine], title: str, *, folded: bool = False) -> Table:
    common = common_settings([line.case for line in lines])
    remarks = list(dict.fromkeys(text for line in lines for text in map(_remark, line.figures) if text))

    def value(line: Line, figure: Figure) -> str:
        mark = f"[{remarks.index(remark) + 1}] " if (remark := _remark(figure)) else ""
        return mark + (labels.format_metric(line.metric, figure.value) or "-")

    columns = key_columns([without(line.case, common) for line in lines])
    for index, machine in enumerate(machines):
        role: Role = "main" if index < _ABREAST else "extra"
        columns += [
            number_column(machine.label, [value(line, line.figures[index]) for line in lines], role),
            Column(f"{machine.label}:{machines[0].label}", [_ratio(x.figures[index]) for x in lines], role),
        ]
    notes = [Cell(f"[{number}] {remark}", "muted") for number, remark in enumerate(remarks, 1)]
    return Table(columns, f"{title} {labels.describe_case(common)}".strip(), notes, page_only=folded)


def _section(name: str, titled: dict[str, list[Line]], machines: Sequence[Machine]) -> Section:
    section = Section(name)
    for title, lines in titled.items():
        if main := [line for line in lines if line.main]:
            section.tables.append(_table(main, machines, title))
        if len(main) < len(lines):
            section.tables.append(_table(lines, machines, f"Every case: {title}", folded=True))
    return section


def _costs(versus: Versus) -> Section:
    def title(line: Line) -> str:
        return cost.TITLES[line.metric] + f", {line.benchmark}" * (line.metric == cost.TOKENS) + ":"

    lines = sorted(versus.costs, key=lambda line: line.metric)
    section = _section("cost", grouped(lines, title), versus.machines)
    unpriced = [machine.label for machine in versus.machines if not machine.price_per_hour]
    notes = [f"No price is known for {', '.join(unpriced)}. Give one for each run, as in --price 2.5,3.2."]
    notes = notes if unpriced else [] if lines else [cost.NOTHING]
    if lines:
        notes.append(
            f"In the prices' currency, at full load. {cost.UNITS} "
            "A ratio of 1.25 is a quarter more work for the same money."
        )
    section.notes = [Cell(note, "muted") for note in notes]
    section.notes += [Cell(f"{m.label}: {m.price_note}", "warn") for m in versus.machines if m.price_note]
    return section


def build_sections(versus: Versus) -> list[Section]:
    sections = [_machines(versus.machines)]
    for name, lines in grouped(versus.rows, lambda line: line.benchmark).items():
        titled = grouped(lines, lambda line: f"{labels.metric_title(line.metric, line.unit)}:")
        sections.append(_section(name, titled, versus.machines))
    return [*sections, _costs(versus)]


def closing_notes(versus: Versus) -> list[Cell]:
    base = versus.machines[0].label
    usual = (
        "A figure is the mean for one device, or for one group that worked together. "
        f"Ratios are to {base}, and above 1 is better."
    )
    notes = [Cell(usual, "muted")]
    if rest := [line.benchmark for line in versus.rows if not line.main]:
        text = (
            f"The page and the CSV hold {labels.plural(len(rest), 'more case')}, from sweeps or in one run "
            f"only ({', '.join(dict.fromkeys(rest))})."
        )
        notes.append(Cell(text, "muted"))
    if not versus.comparable:
        text = "These runs have no figure in common that can be compared. Run the same suite on each machine."
        notes.append(Cell(text, "warn"))
    return notes
