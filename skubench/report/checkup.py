"""What `doctor` prints: the machine, its topology, the findings and what was left unchecked."""

from collections.abc import Callable

from skubench.judge.diagnosis.checkup import Checkup
from skubench.judge.diagnosis.facts import gigabytes
from skubench.report.model import Table, number_column, text_column
from skubench.report.summary import problems_of
from skubench.report.terminal import Screen, print_findings
from skubench.system.description import Device, Health, Host, System
from skubench.system.ids import platform_of
from skubench.system.sysfs import format_cpus
from skubench.text.labels import plural

_MEANINGS = {
    "pass": "the checks that could be made found no fault. Speed was not checked.",
    "warn": "no check failed, but the warnings need a look.",
    "fail": "a health check failed.",
}
_PATHS = "NV#: that many NVLinks. PIX, PXB: PCIe switches. PHB, NODE: through a CPU. SYS: between NUMA nodes."


def _format_reading(value: float | None, of: float | None = None, prefix: str = "") -> str:
    if value is None:
        return ""
    return f"{prefix}{value:g}" + (f"/{of:g}" if of and of != value else "")


def _device_table(devices: list[Device]) -> Table:
    figures: dict[str, Callable[[Device, Health], str]] = {
        "memory": lambda d, _: gigabytes(d.memory_bytes) if d.memory_bytes else "",
        "GPU cores": lambda d, _: _format_reading(d.gpu_cores),
        "°C": lambda _, h: _format_reading(h.temperature_c),
        "SM MHz": lambda d, h: _format_reading(h.sm_clock_mhz, d.max_sm_clock_mhz),
        "limit W": lambda d, _: _format_reading(d.power_limit_w, d.default_power_limit_w),
        "PCIe": lambda d, h: " ".join(
            (
                _format_reading(h.pcie_generation, d.pcie_max_generation, "Gen"),
                _format_reading(h.pcie_width, d.pcie_max_width, "x"),
            )
        ).strip(),
        "NVLinks": lambda d, _: _format_reading(d.nvlinks),
    }
    return Table(
        [
            text_column("device", [device.id for device in devices]),
            text_column("name", [device.name for device in devices], "main"),
            text_column("address", [device.pci_address or "" for device in devices], "extra"),
            *(
                number_column(title, [cell(device, device.health or Health()) for device in devices])
                for title, cell in figures.items()
            ),
        ]
    )


def _topology_table(devices: list[Device]) -> Table:
    own = [device.id for device in devices]
    peers = dict.fromkeys([*own, *(peer for device in devices for peer in device.links)])
    return Table(
        [
            text_column("device", own),
            *(
                text_column(peer, ["X" if d.id == peer else d.links.get(peer, "?") for d in devices], "main")
                for peer in peers
            ),
            text_column("NUMA", [_format_reading(device.numa_node) for device in devices], "main"),
            text_column("CPUs", [format_cpus(device.local_cpus or ()) for device in devices], "main"),
        ]
    )


def _describe_host(host: Host) -> list[str]:
    usable = f" ({host.usable_cpus:.4g} usable)" if host.usable_cpus and host.usable_cpus != host.cpus else ""
    states = {
        "virtual machine": host.virtual,
        "Low Power Mode": host.low_power_mode,
        "on battery": host.on_battery,
        "Rosetta": host.rosetta,
    }
    parts = [
        host.model,
        host.os,
        host.cpu,
        plural(host.cpus, "CPU") + usable if host.cpus else "",
        plural(host.numa_nodes, "NUMA node") if host.numa_nodes else "",
        f"{gigabytes(host.memory_bytes)} of RAM" if host.memory_bytes else "",
        *(name for name, state in states.items() if state),
    ]
    return [part for part in parts if part]


def print_checkup(system: System, checkup: Checkup) -> None:
    screen = Screen()
    if about := list(filter(None, [system.hostname, *_describe_host(system.host or Host())])):
        screen.line((" · ".join(about), "bold"))
    if system.versions:
        screen.line((" · ".join(f"{name} {version}" for name, version in system.versions.items()), ""))
    if system.devices:
        screen.console.print()
        screen.table(_device_table(system.devices))
    if gpus := [device for device in system.devices if platform_of(device.id) == "cuda"]:
        screen.console.print()
        screen.line(("Topology", "bold cyan"))
        if any(gpu.links for gpu in gpus):
            screen.table(_topology_table(gpus))
            screen.line((_PATHS, "dim"), indent=2)
        elif len(gpus) > 1:
            screen.line(
                ("Not known. 'nvidia-smi topo -m' prints it, and doctor reads that too.", ""), indent=2
            )
        else:
            node, cpus = gpus[0].numa_node, format_cpus(gpus[0].local_cpus or ())
            place = "; its NUMA node is not known" if node is None else f" on NUMA node {node}, CPUs {cpus}"
            screen.line((f"One GPU{place}.", ""), indent=2)
    for port in (system.host.infiniband if system.host else None) or ():
        rate = f"{port.gbit_per_s:g} Gb/s" if port.gbit_per_s else ""
        words = [port.link_layer, port.state, rate, _format_reading(port.numa_node, prefix="NUMA node ")]
        screen.line((port.name, ""), (", ".join(filter(None, words)), "dim"), indent=2)
    screen.console.print()
    print_findings(checkup.findings)
    for title, topics in (("Checked:", checkup.checked), ("Not checked:", checkup.not_checked)):
        if topics:
            screen.line((title, "bold"), (f"{', '.join(topics)}.", ""))
    meaning = _MEANINGS.get(checkup.verdict, "")
    deciding = (each for each in problems_of(checkup.findings) if each.severity == checkup.verdict)
    if named := dict.fromkeys(each.title for each in deciding):
        meaning = f"{meaning.removesuffix('.')}: {', '.join(named)}."
    screen.verdict(checkup.verdict, " ".join([meaning, *checkup.reasons]).strip())
