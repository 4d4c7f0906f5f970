"""From a run's results to its verdict."""

import dataclasses
from pathlib import Path

from skubench.catalogue import card_named
from skubench.errors import InputError
from skubench.judge.completeness import shortfalls, skips
from skubench.judge.diagnosis import examine
from skubench.judge.diagnosis.notices import TOO_LITTLE
from skubench.judge.hardware import Subject, devices_of, subject_of
from skubench.judge.matching import index_for
from skubench.judge.network import fabric_of
from skubench.judge.own_reference import audit_reference, unused_entries
from skubench.judge.pairs import blame_pairs
from skubench.judge.parts import judge_parts
from skubench.judge.policy import ROUNDING, status_of
from skubench.judge.rails import blame_rails
from skubench.judge.rows import MAX_LOOKUPS, NOT_JUDGED, Judged, judge_figures
from skubench.judge.verdict import Row, Verdict, word_for
from skubench.references import Reference, device_key, load_reference
from skubench.results import Results, is_log
from skubench.skus import Sku, detect_sku, load_sku, parse_sku, with_network
from skubench.system.description import vendor_of

__all__ = ["MAX_LOOKUPS", "NOT_JUDGED", "ROUNDING", "Subject", "devices_of", "status_of", "subject_of"]
__all__ += ["judge", "judge_saved", "judge_with_figures", "reference_of", "sku_of"]

_NO_REFERENCE = "No stored reference applies to these figures. `record` makes one from runs that you trust."


def judge(results: Results, sku: Sku, reference: Reference | None = None) -> Verdict:
    """Judge a run, or another tool's log. A `reference` replaces the SKU's stored ones."""
    return judge_with_figures(results, sku, reference, in_full=True)[0]


def judge_with_figures(
    results: Results, sku: Sku, reference: Reference | None = None, *, in_full: bool = False
) -> tuple[Verdict, list[Judged]]:
    """The verdict, and each row with its measurement and traits. `in_full` adds what only reports need."""
    sku = with_network(sku, results.config.get("network"))
    figures, index, expected = judge_figures(results, sku, reference), index_for(sku, reference), sku
    names = {device_key(device.name) for device in results.system.devices}
    if reference and names - {"", device_key(reference.device)}:  # as wrong as a mismatch with the SKU
        expected = dataclasses.replace(sku, name="the reference", device=reference.device)
    recorded_with = index.torch or index_for(sku, None).torch
    diagnosis = examine(results, expected, figures, recorded_with)
    findings = blame_pairs(figures) + blame_rails(results, sku, figures, diagnosis.findings)
    findings += diagnosis.findings
    if reference:
        findings += audit_reference(reference, index, results, figures)
    rows = [each.row for each in figures]
    lacking, skipped = shortfalls(results, sku, figures), skips(results, index.for_any_machine)
    statuses = {row.status for row in rows if row.reason != "zero"} | {each.severity for each in findings}
    # Right answers alone make a pass only if the run set out to check nothing else.
    if "pass" not in statuses and rows and _only_checks(rows):
        statuses.add("pass")
    of_health = None if results.benchmarks else results.system.logged  # a file that holds no figure
    if of_health and of_health.clears:
        statuses.add("pass")
    word = word_for(statuses, incomplete=bool(lacking))
    said = skipped | lacking
    ports = _unknown_network(results, sku, figures)
    basis = [text for text in _basis(results, sku, reference, rows) if not (ports and text == _NO_REFERENCE)]
    reasons = [*said.values(), *basis, *_uncatalogued(results, rows)]
    reasons += [TOO_LITTLE] * bool(of_health and word == "unjudged") + ports
    if reference:
        reasons += unused_entries(index, figures)
        if word == "pass" and not any(row.basis in ("recorded", "published") for row in rows):
            word = "unjudged"  # floors alone do not show that the user's reference is met
    verdict = Verdict(
        verdict="warn" if word == "pass" and skipped else word,
        sku=sku.name,
        reference=(reference.source.title or "untitled") if reference else "",
        rows=rows,
        findings=findings,
        reasons=reasons,
    )
    if in_full:
        verdict.parts = judge_parts(results, sku, figures, diagnosis._replace(findings=findings), lacking)
        left_out = (name for name, outcome in results.benchmarks.items() if outcome.status == "skipped")
        verdict.skipped = [name for name in left_out if name in said]
        verdict.context_sources = sorted({each.expected.match.context_title for each in figures} - {""})
    return verdict, figures


def _only_checks(rows: list[Row]) -> bool:
    return {row.benchmark for row in rows} == {row.benchmark for row in rows if row.reason == "zero"}


def only_ports(results: Results, rows: list[Row]) -> bool:
    """Whether a log does no more than list ports, with their states and rates."""
    kinds = {(row.part, row.reason) for row in rows}
    return is_log(results) and kinds == {("network", "descriptive")}


def _basis(results: Results, sku: Sku, reference: Reference | None, rows: list[Row]) -> list[str]:
    """What the reader should know about which references applied."""
    expected = reference.device if reference else sku.device
    unnamed = is_log(results) and not any(device.name.strip() for device in results.system.devices)
    if reference and rows and not any(row.basis in ("recorded", "published") for row in rows):
        return ["No entry of the reference applies: the device and each key of an entry's case must agree."]
    if any(row.reference is not None for row in rows):
        return [f"This log names no GPU. It is judged as if measured on {expected}."] if unnamed else []
    if not results.measurements or _only_checks(rows):
        return []
    if only_ports(results, rows):
        return ["To have the network's speed judged, add a log of perftest or nccl-tests."]
    if unnamed and not expected:
        return ["This log names no GPU. Give --sku or --reference to say what it should be judged against."]
    if expected and all(row.reason == "barred" for row in rows):
        return []  # the rows say why
    if any(row.context is not None for row in rows):
        return [
            f"{sku.name} has figures only for other settings or for a whole node, so they are context. "
            "Use those settings, or name the node's SKU, to be judged by them."
        ]
    if not expected and (known := _detected(results)) != "generic":
        return [f"{sku.name} has no references. Give --sku {known} to judge this device by the stored ones."]
    return [_NO_REFERENCE]


def _unknown_network(results: Results, sku: Sku, figures: list[Judged]) -> list[str]:
    waiting = any(
        each.row.reason == "no_entry" and each.row.part == "network" and each.traits.floor for each in figures
    )
    if not waiting or fabric_of(results, sku).ports:
        return []
    return ["The network's ports are not known. Give them to `compare` or `fleet`, as in `--network 8x400`."]


def _uncatalogued(results: Results, rows: list[Row]) -> list[str]:
    names = {device.name for device in results.system.devices if vendor_of(device) == "nvidia"}
    unknown = sorted(name for name in names if name.strip() and not card_named(name.partition(" MIG")[0]))
    judged = {row.part for row in rows if row.basis} if unknown else set()
    if not judged or "compute" in judged:
        return []
    return [
        f"{unknown[0]} is not in the catalogue, so its compute was not judged. Its memory and PCIe link are "
        "held against the peaks that the driver gives. `record` makes a reference from runs that you trust."
    ]


def _detected(results: Results) -> str:
    names = [device.name for device in results.system.devices if device.name]
    # A report on health lists every card of a machine, such as the one that drives its screen.
    unlike = results.system.logged and len(set(map(device_key, names))) > 1
    return detect_sku(names[0]) if names and not unlike else "generic"


def sku_of(results: Results) -> Sku:
    """The SKU that a run was started with; for a log, the one that its GPU's name gives."""
    if isinstance(section := results.config.get("sku"), dict):
        return parse_sku(section, "the run's saved config")
    if is_log(results) and results.sku == "generic":
        return load_sku(_detected(results))
    try:
        return load_sku(results.sku)
    except InputError as error:
        raise InputError(f"{error} Mend `sku` in the results, or give `compare` one with --sku.") from error


def reference_of(results: Results) -> Reference | None:
    """The user's reference that a run was started with, if any."""
    path = results.config.get("reference")
    if not path or not isinstance(path, str):
        return None
    try:
        return load_reference(Path(path))
    except InputError as error:
        raise InputError(
            f"This run was judged against its own reference. {error} "
            "Put the file back, or give `compare` another with --reference or --sku."
        ) from error


def judge_saved(results: Results) -> Verdict:
    """Judge saved results as their run did."""
    return judge(results, sku_of(results), reference_of(results))
