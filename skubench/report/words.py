"""Plain names for the parts of a machine, for the figures that stand for them, and for the findings."""

import re
from collections.abc import Callable

from skubench.results import Case
from skubench.text import labels

PARTS = {
    "compute": "Compute",
    "memory": "Memory",
    "host_link": "Host link",
    "gpu_links": "GPU links",
    "network": "Network",
    "storage": "Storage",
    "host": "Host",
    "integrity": "Integrity",
    "workloads": "Workloads",
    "health": "Health",
}
_COMMAND = re.compile(r"(?<![^\s(])`([^`\s][^`]*)`(?![\w`])")
_DTYPES = {"fp8e4m3": "FP8", "fp8e5m2": "FP8 E5M2"}

_FINDINGS = {
    "acs_enabled": "ACS redirects traffic between GPUs",
    "bad_link": "A slow path between two nodes",
    "bad_node": "A node that is slow on the network",
    "below_median": "Slower than the other nodes",
    "below_reference": "Slower than its reference",
    "beyond_peak": "A figure that cannot be true",
    "clocks_limited": "The clocks are held down",
    "copied_run": "A copy of another node's run",
    "cpu_quota": "Few CPUs may be used",
    "cuda_unavailable": "CUDA does not start",
    "dcgm_failed": "A test of DCGM did not pass",
    "dead_rail": "A network rail carries nothing",
    "device_count": "The number of GPUs is wrong",
    "device_drift": "Other GPUs than most nodes have",
    "driver_drift": "Another driver than most nodes have",
    "ecc_disabled": "ECC is off",
    "ecc_errors": "ECC errors in memory",
    "errors_rose": "Errors under load",
    "fabric_manager": "The NVLink fabric is not ready",
    "failed_before": "An earlier run failed",
    "fewer_figures": "Fewer figures than most nodes have",
    "gpu_hidden": "A GPU is hidden from CUDA",
    "gpu_lost": "The driver cannot reach a GPU",
    "gpu_shared": "Another process is on the GPU",
    "gpudirect_off": "GPUDirect RDMA is not used",
    "host_copy_unsteady": "Copies to or from the host are unsteady",
    "host_memory_low": "The host has little memory",
    "hot_gpu": "A GPU runs hotter than its siblings",
    "hw_slowdown": "The hardware slows the GPU down",
    "infiniband_down": "A network port is down",
    "infiniband_slow": "A network port runs slowly",
    "inforom_corrupt": "A corrupt infoROM",
    "input_bound": "Training waits for its data",
    "iommu_enabled": "The IOMMU translates transfers",
    "kernels_unavailable": "The test kernels do not run",
    "low_power_mode": "Low Power Mode is on",
    "memory_errors": "Errors during the memory test",
    "mig_enabled": "MIG splits the GPU",
    "nccl_drift": "Another NCCL than most nodes have",
    "nccl_env": "A setting holds NCCL back",
    "nccl_ports": "NCCL uses too few ports",
    "nccl_sockets": "NCCL uses TCP sockets",
    "node_incomplete": "The node's run did not finish",
    "node_lost": "A node dropped out",
    "node_missing": "A node has no run",
    "node_skipped": "The node's run skipped cases",
    "not_checked": "Some checks could not be made",
    "not_cleared": "The node could not be cleared",
    "not_covered": "Not all of the GPU was tested",
    "numa_remote": "The CPUs are far from the GPU",
    "nvlink_down": "NVLinks are down or slow",
    "nvlink_errors": "NVLink errors",
    "nvls_off": "NVLS is not in use",
    "nvswitch_errors": "NVSwitch errors",
    "on_battery": "It runs on its battery",
    "other_software": "Other software than the reference's",
    "pcie_degraded": "A degraded PCIe link",
    "port_errors": "Errors on a network port",
    "port_not_checked": "A network port was not checked",
    "power_brake": "The power brake was on",
    "power_limit_lowered": "The power limit is lowered",
    "reference_gpu_count": "The reference is for more GPUs",
    "reference_implausible": "An entry of the reference cannot be right",
    "reference_unmatched": "An entry of the reference matches nothing",
    "repair_needed": "A GPU needs a repair",
    "reset_required": "A GPU needs a reset",
    "rosetta": "Python runs under Rosetta",
    "row_remap": "Faulty rows of memory",
    "sagged": "The speed fell under a steady load",
    "sensor_unread": "A sensor cannot be read",
    "shm_small": "Shared memory is small",
    "slow_fabric": "The whole network is slow",
    "slow_link": "A slow link between GPUs",
    "slow_rail": "A slow network rail",
    "slow_sibling": "A GPU is slower than its siblings",
    "slow_sm": "One SM is slower than the others",
    "slow_spells": "Slow spells under load",
    "stale_run": "The run is old",
    "steady_decline": "It gets slower from run to run",
    "thermal_throttle": "Heat slows the GPU down",
    "triton_unavailable": "Triton does not work",
    "unreadable": "A run cannot be read",
    "vbios_drift": "Another VBIOS than most nodes have",
    "vgpu": "A virtual slice of a GPU",
    "wrong_device": "Not the expected GPU",
    "wrong_result": "A wrong result",
    "xid_errors": "The driver logged Xid errors",
}


def name_finding(code: str) -> str:
    return _FINDINGS.get(code) or code.replace("_", " ").capitalize()


def name_part(part: str) -> str:
    """A part's name within a sentence."""
    name = PARTS[part]
    return name if name.startswith("GPU") else name.lower()


def split_commands(text: str) -> list[str]:
    """Prose and commands in turn. Our sentences put a command in backticks, which no reader should see."""
    return _COMMAND.split(text)


def _dtype(case: Case) -> str:
    return _DTYPES.get(name := str(case["dtype"]), name.upper())


def _product(case: Case) -> str:
    m, n, k = (case[key] for key in "mnk")
    return f"{_dtype(case)} GEMM, " + (f"{m}³" if m == n == k else f"{m}×{n}×{k}")


def _copy(case: Case) -> str:
    words = str(case["test"]).split("_")
    if "local" in words:
        return "copy within the GPU"
    if "bidirectional" in words:
        return f"two-way copy {'with the host' if 'host' in words else 'between GPUs'}"
    if "host" in words:
        return "copy from the host" if words[0] == "host" else "copy to the host"
    return "copy between GPUs"


def _size(case: Case, key: str) -> str:
    return labels.format_setting(key, case[key])


_FIGURES: dict[str, Callable[[Case], str]] = {
    "burn_in": lambda c: _product(c) if c["phase"] == "gemm" else f"{c['phase']} under load",
    "flash_attention": lambda c: f"attention, {c['backend']}",
    "gemm": _product,
    "gemm_power": lambda c: f"long {_product(c)}",
    "gemm_shmoo": _product,
    "hbm": lambda c: f"bandwidth, {c['kernel']} kernel",
    "llm": lambda c: f"{c['model']}, batch {c['batch']}",
    "nccl": lambda c: f"{str(c['collective']).replace('_', '-')}, {_size(c, 'bytes')}",
    "nvbandwidth": _copy,
    "pretrain": lambda c: f"pretraining {c['model']}",
    "storage": lambda c: f"{c['pattern']}, blocks of {_size(c, 'block_bytes')}",
    "tp_gemm": lambda c: f"{_dtype(c)} {c['layer']} layer",
    "training": lambda c: f"training {c['model']}",
}


def name_figure(benchmark: str, case: Case) -> str:
    """What a case measures, in a few words. One that is not known here goes by its benchmark's name."""
    try:
        return _FIGURES[benchmark](case)
    except KeyError:  # another tool's log may also lack a setting
        return benchmark
