"""Findings from what the saved output of other tools says: a kernel's log, DCGM, and nvidia-smi's table."""

from collections.abc import Iterator

from skubench.judge.diagnosis.facts import Draft, Explanation, Facts, Gpu, on_gpu, went_badly
from skubench.judge.verdict import Owner, Severity
from skubench.results import device_ids
from skubench.system.logged import NoticeKind

TOO_LITTLE = (
    "No fault shows in this file, but it says little about health: add the output of `nvidia-smi -q`."
)
_LOW_POWER_SHARE = 0.85
_RESET = "Reset the GPU (`nvidia-smi -r` as root) or reboot the node; replace the GPU if this comes back."
_REBOOT = "Reboot the node, and replace it if this comes back."
_PAST = "If this has happened more than once, have the hardware replaced."
_CATALOGUE = "It needs no reset. If it keeps coming back, look the code up in NVIDIA's Xid catalogue."
_PROGRAM = "Such an Xid usually comes from a program that crashed or was stopped on this GPU."
_INFOROM = "The card may still compute, but its record of errors cannot be trusted. Ask for another GPU."
_DIAGNOSTIC = "Reset the GPU and run the test again. If it fails again, send this file to the provider."
_SETUP = "This is about how the machine was set up or used, not its hardware. Mend it, and test again."
_MEANINGS: dict[NoticeKind, tuple[str, Severity, Owner, str]] = {
    "grave_xid": ("xid_errors", "fail", "provider", _RESET),
    "past_xid": ("xid_errors", "warn", "provider", _PAST),
    "program_xid": ("xid_errors", "info", "unknown", _PROGRAM),
    "other_xid": ("xid_errors", "info", "unknown", _CATALOGUE),
    "switch_fault": ("nvswitch_errors", "fail", "provider", _REBOOT),
    "past_switch_fault": ("nvswitch_errors", "warn", "provider", _PAST),
    "switch_event": ("nvswitch_errors", "info", "provider", "Nothing to do unless it keeps coming back."),
    "inforom": ("inforom_corrupt", "warn", "provider", _INFOROM),
    "unresponsive": ("gpu_lost", "fail", "provider", _RESET),
    "sensor": ("sensor_unread", "warn", "unknown", "Run `nvidia-smi` again. If it stays, tell the provider."),
    "lost": ("gpu_lost", "fail", "provider", _REBOOT),
    "no_driver": ("gpu_lost", "fail", "provider", _REBOOT),
    "tool_failed": ("not_checked", "warn", "unknown", "Make `nvidia-smi` work where the benchmark runs."),
    "test_failed": ("dcgm_failed", "fail", "provider", _DIAGNOSTIC),
    "test_warned": ("dcgm_failed", "warn", "unknown", _DIAGNOSTIC),
    "software_failed": ("dcgm_failed", "fail", "unknown", "Mend the driver's installation, and test again."),
    "setup_failed": ("dcgm_failed", "warn", "user", _SETUP),
    "no_kernel": ("kernels_unavailable", "warn", "unknown", "Run `doctor` on the node, for the details."),
    "untested": ("not_checked", "warn", "user", "No GPU was loaded. Run skubench, which tests any card."),
    "left_out": ("not_checked", "info", "user", "A run of skubench checks more."),
}


def findings(facts: Facts) -> Iterator[Explanation]:
    system = facts.results.system
    if not system.logged:
        return
    for notice in system.logged.notices:
        if facts.system is system or notice.node == facts.system.hostname:
            code, severity, owner, action = _MEANINGS[notice.kind]
            explained = [
                each
                for each in facts.figures
                if severity == "fail"
                and went_badly(each)
                and on_gpu(each)
                and notice.device in (None, *device_ids(each.row.device))
            ]
            yield (
                Draft(code, severity, owner, notice.text, action).finding(severity, notice.device),
                explained,
            )
    for gpu in facts.gpus:
        if draft := _low_power_limit(facts, gpu):
            yield draft.finding("warn", gpu.device.id), []


def _low_power_limit(facts: Facts, gpu: Gpu) -> Draft | None:
    """nvidia-smi's table gives the limit and not its default, so its twins or its usual one must stand in."""
    device, card = gpu.device, gpu.card
    if not (limit := device.power_limit_w) or device.default_power_limit_w or not card or card.desktop:
        return None
    twins = max(other.device.power_limit_w or 0 for other in facts.gpus if other.card is card)
    if limit >= _LOW_POWER_SHARE * max(twins, card.power_w):
        return None
    usual = (
        f"another GPU of this node has {twins:,.0f}"
        if twins > limit
        else f"its usual one is {card.power_w:,}"
    )
    evidence = f"The power limit is {limit:,.0f} W, and {usual} W."
    action = "Some variants have a lower default. `nvidia-smi -q` shows whether the limit was lowered."
    return Draft("power_limit_lowered", "warn", "unknown", evidence, action)
