"""The verdict and the findings, in words."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from skubench.judge.compare import only_ports
from skubench.judge.tolerance import describe_tolerance, tolerance_of
from skubench.judge.verdict import Finding, Owner, Row, Verdict, cause_of
from skubench.report import words
from skubench.report.points import common_settings, grouped, is_believable, without
from skubench.results import Results, device_ids, is_log
from skubench.system.ids import platform_of
from skubench.text import labels

_SEVERITIES = ("fail", "warn", "info")
_OF_HEALTH = {  # the verdicts of a file that holds no figure
    "pass": "is healthy, as far as this file goes",
    "warn": "did not fail, but needs a look",
    "fail": "failed a check of its health",
    "incomplete": "cannot be cleared, since the file is not complete",
    "unjudged": "was not judged, since this file says little about it",
}
# An owner is whose fault it is. The step may still be the reader's, as in "Ask for another GPU".
_OWNERS = {"provider": "The provider should mend this", "unknown": "This may be yours or the provider's"}


@dataclass(frozen=True)
class Problem:
    """One finding, on all the devices that have it. Its symptoms are part of its evidence and severity."""

    code: str
    severity: str
    where: str
    evidence: list[str]
    owner: str
    action: str
    name: str  # in plain words

    @property
    def title(self) -> str:
        return f"{self.code} on {self.where}" if self.where else self.code

    @property
    def addressee(self) -> str:
        """What stands before the action, and a colon."""
        if self.owner == "user":
            return "For you"
        return "Next step" if self.severity == "info" else f"{_OWNERS[self.owner]}. Next step"

    @property
    def label(self) -> str:
        """What follows the name: the code that programs see, and the devices."""
        return self.title if self.code else self.where and f"on {self.where}"


def problems_of(findings: Sequence[Finding]) -> list[Problem]:
    """The findings, the gravest first, with those that differ only in device and evidence together."""
    caused = [(each, cause_of(each, findings) if each.cause else None) for each in findings]
    symptoms = grouped([pair for pair in caused if pair[1]], lambda pair: _kind(pair[1]))
    problems = []
    for kind, alike in grouped([each for each, cause in caused if not cause], _kind).items():
        first, evidence, shown = alike[0], _evidence(alike), [each for each, _ in symptoms.get(kind, [])]
        for code, some in grouped(shown, lambda symptom: symptom.code).items():
            evidence += [f"As a result, {code}: {text}" for text in _evidence(some)]
        severity = min((each.severity for each in (first, *shown)), key=_SEVERITIES.index)
        name = words.name_finding(first.code)
        problems.append(
            Problem(first.code, severity, _where(alike), evidence, first.owner, first.action, name)
        )
    return sorted(problems, key=lambda problem: _SEVERITIES.index(problem.severity))


def _kind(finding: Finding | None) -> Hashable:
    return finding and (finding.code, finding.severity, finding.owner, finding.action)


def _evidence(findings: Sequence[Finding]) -> list[str]:
    texts = grouped(findings, lambda finding: finding.evidence)
    differ = len(set(map(_where, texts.values()))) > 1
    return [
        f"{where}: {text}" if differ and (where := _where(some)) and where not in text else text
        for text, some in texts.items()
    ]


def _where(findings: Sequence[Finding]) -> str:
    return labels.describe_devices(finding.device for finding in findings if finding.device)


def describe_run(results: Results, verdict: Verdict) -> str:
    """`node-a · 8 × NVIDIA H100 80GB HBM3 · SKU nd_h100_v5`."""
    hosts = labels.describe_hosts(results.system.hostname)
    parts = [hosts, labels.describe_machine(results), f"SKU {verdict.sku}"]
    if (tolerance := tolerance_of(results)) is not None:
        parts.append(f"tolerance {describe_tolerance(tolerance)}")
    return " · ".join(filter(None, parts))


def describe_row(row: Row, verdict: Verdict) -> str:
    """A row by its benchmark, the settings that tell it from the others there, and its device."""
    common = common_settings([other.case for other in verdict.rows if other.benchmark == row.benchmark])
    where = f"on {labels.describe_devices([row.device])}" if row.device else ""
    return " ".join(filter(None, [row.benchmark, labels.describe_case(without(row.case, common)), where]))


def _tolerance(rows: Sequence[Row]) -> str:
    floors = {row.basis == "floor" for row in rows}
    return (
        "the reference's tolerance"
        if True not in floors
        else "the floor's tolerance"
        if False not in floors
        else "the tolerance of their reference or floor"
    )


def _judged(verdict: Verdict) -> tuple[list[Row], list[Row], Row | None]:
    """The rows that have a ratio, those of them that fell short, and the worst."""
    judged = [row for row in verdict.rows if row.ratio is not None and is_believable(row)]
    low = [row for row in judged if row.status in ("fail", "warn")]
    # Rows have different limits, so the lowest ratio may only warn while a higher one fails.
    failed = [row for row in low if row.status == "fail"]
    return judged, low, min(failed or low or judged, key=lambda row: row.ratio or 0, default=None)


def tally(verdict: Verdict) -> list[str]:
    """One short sentence on all the figures that have a reference or a floor, if any has."""
    judged, low, worst = _judged(verdict)
    if not worst:
        return []
    where = f" on {labels.describe_devices([worst.device])}" * any(r.device != worst.device for r in judged)
    count = f"{len(low):,} too slow. Worst" if low else "none too slow. Lowest"
    name, percent = (
        words.name_figure(worst.benchmark, worst.case),
        labels.format_percent(worst.ratio, worst.status),
    )
    return [f"{labels.plural(len(judged), 'figure')} judged, {count}, at {percent}: {name}{where}."]


def _against_references(verdict: Verdict) -> list[str]:
    judged, low, lowest = _judged(verdict)
    if not lowest:
        return []
    detail = f"{labels.format_percent(lowest.ratio, lowest.status)}: {describe_row(lowest, verdict)}"
    total = labels.plural(len(judged), "judged figure")
    if low:
        word = "lowest" if all((row.ratio or 0) >= (lowest.ratio or 0) for row in low) else "failing at"
        return [f"{len(low):,} of {total} below {_tolerance(low)} ({word} {detail})"]
    passed = sum(row.status == "pass" for row in judged)
    return [f"{passed:,} of {total} within {_tolerance(judged)} (lowest {detail})"]


def _slow_parts(verdict: Verdict) -> list[str]:
    """The parts with slow figures, where no finding of the verdict's weight speaks for them."""
    named = {problem.severity for problem in problems_of(verdict.findings)}
    if verdict.verdict not in {"warn", "fail"} - named:
        return []
    slow = (row for row in verdict.rows if row.status == verdict.verdict and is_believable(row))
    names = dict.fromkeys(words.name_part(row.part) if row.part else row.benchmark for row in slow)
    return [f"Slow: {', '.join(names)}"] if names else []


def reasons(results: Results, verdict: Verdict, *, brief: bool = False, codes: bool = True) -> list[str]:
    """What the verdict rests on, the gravest first. `brief` leaves the figures to the overview."""
    problems = problems_of(verdict.findings) if codes else []
    parts = []
    for severity, word in (("fail", "Failed"), ("warn", "Warning")):
        named = dict.fromkeys(p.title for p in problems if p.severity == severity)
        if named:
            parts.append(f"{word}: {', '.join(named)}")
    failed = [problem for problem in problems if problem.severity == "fail"]
    if not brief and len(failed) == 1 and len(failed[0].evidence[0]) <= 80:
        parts[0] += f" ({failed[0].evidence[0].removesuffix('.')})"
    if wrong := dict.fromkeys(row.benchmark for row in verdict.rows if row.reason == "wrong_output"):
        parts.append(f"Wrong output in {', '.join(wrong)}")
    missing = [row for row in verdict.rows if row.status == "missing" and row.reason != "absent"]
    broken = [
        name
        for name, outcome in results.benchmarks.items()
        if outcome.status in ("error", "timeout") or (outcome.status == "skipped" and outcome.requested)
    ]
    skipped = {name for name, outcome in results.benchmarks.items() if outcome.status == "skipped"}
    if unfinished := dict.fromkeys([*broken, *(r.benchmark for r in missing if r.benchmark not in skipped)]):
        parts.append(f"Not fully measured: {', '.join(unfinished)}")
    if verdict.verdict == "warn" and verdict.skipped:
        parts.append(f"Skipped: {', '.join(verdict.skipped)}")
    if suspect := [row for row in verdict.rows if row.status == "suspect"]:
        parts.append(f"{labels.plural(len(suspect), 'figure')} above the physical peak")
    judged = _against_references(verdict)
    if judged and brief:
        judged, parts = [], _slow_parts(verdict) + parts
    if verdict.verdict == "incomplete" and not unfinished and verdict.reasons:
        parts.append(verdict.reasons[0].split(". ")[0].removesuffix("."))
    unjudged = [words.name_part(each.part) for each in verdict.parts if each.status == "unjudged"]
    if (
        unjudged
        and verdict.rows
        and verdict.verdict != "unjudged"
        and not (brief and verdict.verdict == "fail")
    ):
        judged.append(f"Not judged: {', '.join(unjudged)}")
    if (logged := results.system.logged) and not results.benchmarks:
        judged += [f"DCGM passed: {', '.join(logged.passed)}"] * bool(logged.passed) + [
            "Speed was not measured"
        ]
    return [*parts, *judged] or ["Nothing was measured"] * (not verdict.rows)


def _coverage(results: Results) -> str:
    """A remark on the machine's name if not all of it was measured, so that a pass claims no more."""
    known = {device.id for device in results.system.devices}
    if known and all(platform_of(id_) == "cpu" for id_ in known):
        return " (CPU only)"
    used = known & {id_ for label in {m.device for m in results.measurements} for id_ in device_ids(label)}
    partly = 0 < len(used) < len(known) and not is_log(results)
    return f" ({len(used)} of its {len(known)} GPUs measured)" if partly else ""


def _only_suspect(verdict: Verdict) -> bool:
    seen = {row.status for row in verdict.rows} | {finding.severity for finding in verdict.findings}
    return "suspect" in seen and "fail" not in seen


def blame(verdict: Verdict) -> set[Owner]:
    """Whom the evidence names. A failure that nothing explains is the provider's, and a warning nobody's."""
    grave = [finding for finding in verdict.findings if finding.severity != "info"]
    codes = {finding.code for finding in grave}
    short = (row for row in verdict.rows if row.status in ("fail", "warn") and codes.isdisjoint(row.findings))
    unexplained: set[Owner] = {"provider" if row.status == "fail" else "unknown" for row in short}
    return unexplained | {finding.owner for finding in grave}


def headline(results: Results, verdict: Verdict) -> str:
    """What the verdict means for this machine."""
    hosts = labels.describe_hosts(results.system.hostname) or "This machine"
    who = "The group of " * ("," in results.system.hostname) + hosts + _coverage(results)
    if _only_suspect(verdict):
        return f"{who} cannot be cleared, since it gave figures that cannot be true"
    if verdict.verdict == "unjudged" and only_ports(results, verdict.rows):
        return f"{who} shows no fault in its ports, but no traffic was measured"
    if results.system.logged and not results.benchmarks:
        return f"{who} {_OF_HEALTH[verdict.verdict]}"
    by_sku = verdict.sku != "generic" and not verdict.reference
    bar = f"the reference '{verdict.reference}'" if verdict.reference else "its reference"
    if {row.basis for row in verdict.rows} - {None} == {"floor"}:
        bar = "the floors for hardware of its kind"
    passed = f"delivers what {verdict.sku} should" if by_sku else f"meets {bar}"
    if {row.reason for row in verdict.rows if row.status == "pass"} == {"zero"}:
        passed = "gave only right answers"
    failed = f"does not deliver what {verdict.sku if by_sku else 'it'} should"
    if blame(verdict) <= {"user"}:
        failed += ", but check your own side first"
    return {
        "pass": f"{who} {passed}" + (", as far as this log goes" if is_log(results) else ""),
        "warn": f"{who} did not fail, but needs a look",
        "fail": f"{who} {failed}",
        "incomplete": f"{who} cannot be cleared, since the run is not complete",
        "unjudged": f"{who} was not judged, since no reference applies",
    }[verdict.verdict]


def verdict_line(results: Results, verdict: Verdict, *, brief: bool = False) -> str:
    return ". ".join([headline(results, verdict), *reasons(results, verdict, brief=brief)]) + "."
