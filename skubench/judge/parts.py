"""The verdict of each part of a machine, so that a pass never silently covers a part that nothing judged."""

import math
from collections import defaultdict
from collections.abc import Container
from typing import Literal, get_args

from skubench.judge.diagnosis import Diagnosis
from skubench.judge.diagnosis.rules import GPU_CHECKS
from skubench.judge.rows import Judged
from skubench.judge.verdict import PartVerdict, word_for
from skubench.results import Results
from skubench.skus import Sku
from skubench.system.description import split_by_node
from skubench.system.ids import platform_of
from skubench.system.ports import compute_ports
from skubench.traits import Part

# Any other finding belongs to `health`. Each also counts for the parts of the slow figures that it explains.
_CODES = {
    "host_link": "pcie_degraded numa_remote host_copy_unsteady",
    "gpu_links": "nvlink_down nvlink_errors fabric_manager iommu_enabled acs_enabled nvls_off slow_link "
    "nvswitch_errors",
    "network": "infiniband_down infiniband_slow port_errors bad_node bad_link "
    "slow_rail dead_rail slow_fabric port_not_checked nccl_sockets gpudirect_off nccl_ports",
    "host": "cpu_quota shm_small host_memory_low nccl_env low_power_mode rosetta on_battery input_bound",
    "integrity": "wrong_result slow_sm memory_errors not_covered",
    "": "slow_sibling other_software reference_unmatched reference_implausible reference_gpu_count",
}
_PART_OF_CODE = {code: part for part, codes in _CODES.items() for code in codes.split()}
_PARTS: tuple[Part | Literal["health"], ...] = (*get_args(Part), "health")
_GRAVITY = {"suspect": 3, "fail": 3, "warn": 2, "pass": 1}


def _parts_present(results: Results, sku: Sku) -> set[str]:
    nodes = split_by_node(results.system).values()
    gpus = max(sum(platform_of(device.id) == "cuda" for device in node.devices) for node in nodes)
    ports = [port for node in nodes if node.host for port in compute_ports(node.host.infiniband)]
    present = {
        "host_link": gpus > 0,
        "gpu_links": max(gpus, sku.gpus or 0) > 1,
        "network": len(nodes) > 1 or bool(sku.infiniband_ports) or any(p.state == "ACTIVE" for p in ports),
    }
    return {part for part in _PARTS if present.get(part, True)}


def _gravity(each: Judged) -> int:
    """A figure that a finding calls slow needs a look, even if it meets its reference."""
    return max(_GRAVITY.get(each.row.status, 0), _GRAVITY["warn"] * each.slow)


def _standing_for(figures: list[tuple[int, Judged]]) -> int | None:
    """The worst row. Among healthy ones it is the slowest GPU's in the case that comes nearest its peak."""
    measured = [(i, each) for i, each in figures if each.row.value is not None]
    gravity = max((_gravity(each) for _, each in measured), default=0)
    shown = [(i, each) for i, each in measured if _gravity(each) == gravity]
    shown = [(i, each) for i, each in shown if each.traits.role == "headline"] or shown
    if shown and (gravity <= _GRAVITY["pass"] or not any(each.row.ratio for _, each in shown)):
        main = max((each for _, each in shown), key=_prominence).expected.setting
        shown = [(i, each) for i, each in shown if each.expected.setting == main]
    return min(shown, key=lambda pair: _speed(pair[1]))[0] if shown else None


def _prominence(each: Judged) -> tuple[float, float]:
    """Without a peak, the largest message or the largest product says the most."""
    sizes = (each.row.case.get(key, 1) for key in ("bytes", "m", "n", "k"))
    return each.row.peak_share or 0, math.prod(size for size in sizes if not isinstance(size, str))


def _speed(each: Judged) -> tuple[float, float]:
    """A count of errors sorts as a time does: more is worse."""
    return each.row.ratio or 0, (each.traits.sign or -1) * (each.row.value or 0)


def _has_no_peer(results: Results) -> bool:
    devices = results.system.devices
    return bool(devices) and sum(platform_of(device.id) == "cuda" for device in devices) <= 1


def judge_parts(
    results: Results, sku: Sku, figures: list[Judged], diagnosis: Diagnosis, unfinished: Container[str]
) -> list[PartVerdict]:
    """`unfinished` holds the benchmarks that leave the run incomplete."""
    by_part: dict[str | None, list[tuple[int, Judged]]] = defaultdict(list)
    for pair in enumerate(figures):
        by_part[pair[1].row.part].append(pair)
    grave = [finding for finding in diagnosis.findings if finding.severity != "info"]
    present, verdicts = _parts_present(results, sku), []
    # Checks that were read, and found nothing, clear the host and the GPUs' health.
    read = {"host"} if results.system.host and results.system.host.cpus else set()
    logged = results.system.logged
    if logged.clears if logged else not {check.topic for check in GPU_CHECKS}.isdisjoint(diagnosis.checked):
        read.add("health")
    for part in _PARTS:
        rows = [each.row for _, each in by_part[part]]
        explaining = {code for _, each in by_part[part] if each.slow for code in each.row.findings}
        findings = [f for f in grave if f.code in explaining or _PART_OF_CODE.get(f.code, "health") == part]
        if not (part in present or rows or findings):
            continue
        # Right answers say nothing of a part's speed.
        statuses: set[str] = {row.status for row in rows if row.reason != "zero" or part == "integrity"}
        statuses |= {finding.severity for finding in findings}
        if part in read:
            statuses.add("pass")
        incomplete = any(name in unfinished for name in {row.benchmark for row in rows})
        codes = list(dict.fromkeys(finding.code for finding in findings))
        status = word_for(statuses, incomplete=incomplete)
        row = _standing_for(by_part[part])
        if part == "gpu_links" and status in ("unjudged", "incomplete") and _has_no_peer(results):
            row = None  # a lone GPU's copies to itself cross no link
            if status == "unjudged" and part not in present:
                continue
        verdicts.append(PartVerdict(part=part, status=status, row=row, findings=codes))
    return verdicts
