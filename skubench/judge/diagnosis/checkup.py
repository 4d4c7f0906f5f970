"""The verdict of the health checks alone. It is a pass only if every GPU could be read."""

from msgspec import Struct

from skubench.judge.diagnosis import Diagnosis, examine
from skubench.judge.diagnosis.notices import TOO_LITTLE
from skubench.judge.diagnosis.presence import unmeasurable
from skubench.judge.rows import judge_figures
from skubench.judge.verdict import Finding, Word, word_for
from skubench.readers.checkup import OF_FIGURES
from skubench.results import FORMAT, Gap, Measurement, Results, is_log
from skubench.skus import Sku
from skubench.system.description import System, vendor_of
from skubench.system.logged import Logged
from skubench.traits.format1 import traits_of

_XIDS = "Xid errors"


class Checkup(Struct, kw_only=True):
    """What `doctor --json` prints."""

    verdict: Word
    findings: list[Finding]
    checked: list[str]
    not_checked: list[str]
    reasons: list[str]  # why the verdict is incomplete or unjudged
    hostname: str = ""  # this and the next are empty if a saved file does not give them
    started: str = ""  # ISO 8601, UTC
    sku: str = "generic"
    tool: str = ""  # what read the machine, as in the results
    system: System | None = None


def _why_unjudged(results: Results) -> str:
    if is_log(results):
        return TOO_LITTLE
    if any(vendor_of(device) == "apple" for device in results.system.devices):
        return "macOS gives no health counters for the chip. A run measures it."
    return "There is no GPU to check."


def _tests(results: Results) -> set[str]:
    """The benchmarks that check for right answers, as gpu-burn does."""
    items: list[Measurement | Gap] = [*results.measurements, *results.gaps]
    return {item.benchmark for item in items if traits_of(item).direction == "zero"}


def shows_health(results: Results) -> bool:
    system = results.system
    return not is_log(results) or bool(
        system.logged or _tests(results) or (system.host and system.host.infiniband)
    )


def _coverage(results: Results) -> tuple[bool, list[str]]:
    """Whether enough was read for a pass, and what leaves the check incomplete."""
    system = results.system
    if is_log(results):
        logged, tests = system.logged or Logged(), _tests(results)
        unfinished = [results.benchmarks[name].reason for name in sorted(tests)]
        return logged.clears or bool(tests), [*logged.gaps, *filter(None, unfinished)]
    if why := unmeasurable(results):
        return False, [why]
    gpus = [device for device in system.devices if vendor_of(device) == "nvidia"]
    if blind := [gpu.id for gpu in gpus if not gpu.health or gpu.health.throttle_reasons is None]:
        why = f" ({system.driver.nvml_error})" if system.driver and system.driver.nvml_error else ""
        return False, [f"The clock events of {', '.join(blind)} could not be read{why}."]
    return bool(gpus), []


def unmeasured(system: System, tool: str = "", started: str = "") -> Results:
    return Results(format=FORMAT, tool=tool, started=started, system=system, benchmarks={}, measurements=[])


def check_up(results: Results, sku: Sku, trial: Diagnosis | None = None) -> Checkup:
    """`trial` is what came of trying a kernel, on a live machine. Figures count only through findings."""
    diagnosis = examine(results, sku, judge_figures(results, sku, None))
    if trial:
        diagnosis.findings.extend(trial.findings)
        diagnosis.findings.sort(key=lambda finding: ("fail", "warn", "info").index(finding.severity))
        diagnosis.checked.extend(trial.checked)
        diagnosis.not_checked.extend(trial.not_checked)
    if logged := results.system.logged:
        diagnosis.checked.extend([*[_XIDS] * logged.has_xids, *(f"DCGM's {test}" for test in logged.passed)])
        diagnosis.not_checked[:] = [
            topic for topic in diagnosis.not_checked if topic not in diagnosis.checked
        ]
    enough, reasons = _coverage(results)
    severities = {finding.severity for finding in diagnosis.findings}
    verdict = word_for([*severities, *["pass"] * enough], incomplete=bool(reasons))
    if verdict == "unjudged":
        reasons.append(_why_unjudged(results))
    if results.measurements:
        reasons.append(OF_FIGURES)
    return Checkup(
        verdict=verdict,
        reasons=reasons,
        hostname=results.system.hostname,
        started=results.started,
        sku=sku.name,
        tool=results.tool,
        system=results.system,
        **diagnosis._asdict(),
    )
