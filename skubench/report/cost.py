"""What work costs at `price_per_hour`, the price of the whole machine."""

import math
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from skubench.report.model import Cell, Section, Table, number_column
from skubench.report.points import DataPoint, common_settings, group_by_case, grouped, is_believable, without
from skubench.report.tables import key_columns
from skubench.results import Case, CaseKey, Results, case_key, device_ids
from skubench.text import labels
from skubench.traits.format1 import reads_high

TOKENS, PFLOP = "cost_per_million_tokens", "cost_per_pflop"
TITLES = {TOKENS: "cost per million tokens", PFLOP: "cost per PFLOP"}
UNITS = "Tokens are output tokens, and a PFLOP is 10^15 operations."
NOTHING = (
    "Nothing to price: run llm for the cost per million tokens, or gemm for the cost per PFLOP, with no less "
    "than the usual load."
)

_RATES = {TOKENS: "output_tokens_per_s", PFLOP: "tflops"}
_AMOUNTS = {TOKENS: 1e6, PFLOP: 1e3}  # in the unit of the rate, times a second


class Cost(Struct, frozen=True):
    benchmark: str
    case: Case
    metric: str  # TOKENS or PFLOP
    value: float
    rate_per_device: float


def price_of(results: Results) -> float | None:
    price = results.config.get("price_per_hour")
    if isinstance(price, bool) or not isinstance(price, int | float) or not 0 < price < math.inf:
        return None
    return price


def devices_bought(results: Results) -> int:
    return max(1, len(results.system.devices))


def hidden_devices(results: Results) -> str:
    """A caution if the price is shared among fewer GPUs than the machine has. Else empty."""
    driver, seen = results.system.driver, devices_bought(results)
    if not driver or not driver.hidden or driver.visible_devices is None:
        return ""
    return (
        f"CUDA_VISIBLE_DEVICES left this run {seen} of the machine's {seen + len(driver.hidden)} GPUs, so "
        "the costs are right only if the price is that of this share."
    )


def recipe_of(case: Case) -> CaseKey:
    """What matrix products of different sizes have in common."""
    return case_key(without(case, [*"mnk", "duration_s"]))


def _priced(points: Sequence[DataPoint], hourly: float, metric: str) -> Iterator[Cost]:
    """Each case's cost, at `hourly` for a device. A wrong, impossible or flattered figure sets no price."""
    usable = [
        point
        for point in points
        if point.headline.value
        and is_believable(point.headline)
        and not point.wrong
        and not point.case.get("share_gpu")
        and not any(map(reads_high, point.measurements))
    ]
    for siblings in group_by_case(usable):
        devices = sum(len(device_ids(point.device)) for point in siblings)
        rate = sum(point.headline.value or 0 for point in siblings) / devices
        row = siblings[0].headline
        yield Cost(row.benchmark, row.case, metric, hourly / 3600 * _AMOUNTS[metric] / rate, rate)


def _is_gemm(point: DataPoint) -> bool:
    """Whether it is one matrix product, whose speed is the card's and not a library's."""
    return point.headline.metric == "tflops" and point.case.keys() >= set("mnk") and point.traits.is_basic


def costs_of(results: Results, points: Mapping[str, Sequence[DataPoint]]) -> list[Cost]:
    """The cost of each case that generates tokens or multiplies matrices; none if the run has no price."""
    if not (price := price_of(results)):
        return []
    hourly, tokens = price / devices_bought(results), _RATES[TOKENS]
    costs: list[Cost] = []
    for own in points.values():
        costs += _priced([p.only(tokens) for p in own if tokens in p.rows and not p.wrong], hourly, TOKENS)
        costs += _priced(list(filter(_is_gemm, own)), hourly, PFLOP)
    return costs


def _table(costs: Sequence[Cost], caption: str) -> Table:
    metric = costs[0].metric
    cases = [without(cost.case, ["duration_s"] * (metric == PFLOP)) for cost in costs]
    common = common_settings(cases)
    columns = [
        *key_columns([without(case, common) for case in cases]),
        number_column(
            f"{labels.metric_title(_RATES[metric])} per device",
            [labels.format_number(cost.rate_per_device) for cost in costs],
        ),
        number_column(TITLES[metric], [labels.format_number(cost.value) for cost in costs]),
    ]
    return Table(columns, f"{caption} {labels.describe_case(common)}".strip())


def cost_sections(results: Results, points: Mapping[str, Sequence[DataPoint]]) -> list[Section]:
    """One section, or none if the run has no price."""
    if not (price := price_of(results)):
        return []
    costs = grouped(costs_of(results, points), lambda cost: cost.metric)
    section = Section("cost", settings=f"price_per_hour={labels.format_setting('', price)}")
    for name, own in grouped(costs.get(TOKENS, []), lambda cost: cost.benchmark).items():
        section.tables.append(_table(own, name))
    recipes = grouped(costs.get(PFLOP, []), lambda cost: recipe_of(cost.case))
    if cheapest := [min(alike, key=lambda cost: cost.value) for alike in recipes.values()]:
        section.tables.append(_table(cheapest, "The fastest GEMM:"))
    bought = labels.plural(devices_bought(results), "device")
    note = f"In the price's currency, at full load; the price buys {bought}. {UNITS}" if costs else NOTHING
    section.notes.append(Cell(note, "muted"))
    if costs and (caution := hidden_devices(results)):
        section.notes.append(Cell(caution, "warn"))
    return [section]
