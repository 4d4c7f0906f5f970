"""The ports that join a node to the others: their state and their rate."""

from skubench.judge.diagnosis.facts import CLEAR, IRRELEVANT, UNREAD, Answer, Draft, Facts, some
from skubench.judge.verdict import Owner, Severity
from skubench.results import is_log
from skubench.system.description import InfinibandPort
from skubench.system.ports import KIND_NAMES, compute_ports, is_up, kind_of, nearest_ports, usual_rate

_USUAL_COUNTS = (4, 8, 16, 32)  # of a fabric with the same ports for each GPU, which has none to spare
_REPAIR = {
    "infiniband": "Check the cables, the switch ports and the subnet manager, or replace the node.",
    "roce": "Check the cables and the switch ports, and that each interface is up, or replace the node.",
    "efa": "Launch the instance with all its EFA interfaces attached, and pass them all to a container.",
}


def ports_of(facts: Facts) -> list[InfinibandPort]:
    sku = facts.sku
    return compute_ports(facts.host.infiniband, sku.network, sku.infiniband_ports)


def names_of(facts: Facts) -> dict[str, str]:
    """Each compute port's name, with the GPU that it serves if its place on the bus shows that."""
    ports = ports_of(facts)
    names = {port.name: port.name for port in ports}
    addresses = {device.id: device.pci_address for device in facts.devices}
    for device, own in nearest_ports(facts.devices, ports).items():
        names |= {p.name: f"{p.name} (beside {device})" for p in own if addresses[device] in p.nearest_gpus}
    return names


def _no_ports(facts: Facts) -> Answer:
    """Without the SKU, nothing says that one GPU, or a machine that shows no adapter, should have a port."""
    if facts.sku.network == "tcp":  # its adapters are no RDMA devices
        return IRRELEVANT
    wanted = facts.sku.infiniband_ports or (facts.host.infiniband is None and len(facts.devices) > 1)
    return UNREAD if wanted else IRRELEVANT


def _none_visible(facts: Facts) -> Answer:
    sku = facts.sku
    if not sku.infiniband_ports or sku.network == "tcp" or not (facts.probed or facts.host.infiniband):
        return _no_ports(facts)
    kind = KIND_NAMES.get(sku.network or "", "RDMA")
    evidence = f"No {kind} port can be seen, and this node should have {sku.infiniband_ports}."
    action = "In a container, pass the adapters in. On the host, check `ibv_devinfo` and their driver."
    return Draft("infiniband_down", "warn", "unknown", evidence, action)


def _stand_out(odd: list[InfinibandPort], ports: list[InfinibandPort]) -> bool:
    return len(ports) in _USUAL_COUNTS and 2 * len(odd) < len(ports)


def _unsure(ports: list[InfinibandPort], wanted: int, states: str) -> Draft:
    """A saved list may be an excerpt, and does not tell the compute ports from others of their model."""
    evidence = f"The file lists {len(ports)} ports like those of which this node should have {wanted}"
    evidence += f", and {states}." if states else "."
    action = "Run `doctor` on the node, which sees all its ports and knows those of the GPUs."
    return Draft("infiniband_down", "warn", "unknown", evidence, action)


def infiniband_down(facts: Facts) -> Answer:
    if not (ports := ports_of(facts)):
        return _none_visible(facts)
    kind, wanted = kind_of(ports[0]), facts.sku.infiniband_ports
    down = [port for port in ports if not is_up(port)]
    names = names_of(facts) if down else {}
    states = some([f"{names[port.name]} is {port.state} ({port.physical_state})" for port in down])
    active = len(ports) - len(down)
    partial = is_log(facts.results) and not facts.probed
    if wanted and partial and (active >= wanted if down else active < wanted):
        return _unsure(ports, wanted, states)
    if wanted and active < wanted:
        evidence = f"{active} of the {wanted} {KIND_NAMES[kind]} ports that this node should have are active"
        evidence += f": {states}." if down else "."
        owner: Owner = "user" if kind == "efa" and not down else "provider"
        return Draft("infiniband_down", "fail", owner, evidence, _REPAIR[kind])
    if wanted or not down:
        return CLEAR
    # A port without a cable is usual. One that has a link and was never brought up is not.
    broken = any(port.physical_state == "LinkUp" or port.state == "GONE" for port in down)
    severity: Severity = "warn" if broken or _stand_out(down, ports) else "info"
    evidence = f"{active} of {len(ports)} {KIND_NAMES[kind]} ports are active: {states}."
    return Draft("infiniband_down", severity, "provider", evidence, _REPAIR[kind], if_explains="warn")


def infiniband_slow(facts: Facts) -> Answer:
    sku = facts.sku
    if not (ports := ports_of(facts)):
        return _no_ports(facts)
    if kind_of(ports[0]) == "efa":  # an older driver says 100 Gb/s for every adapter
        return IRRELEVANT
    if not (rated := [port for port in ports if is_up(port) and port.gbit_per_s]):
        return UNREAD
    wanted = sku.infiniband_gbit_per_s or usual_rate(rated)
    slow = [port for port in rated if (port.gbit_per_s or 0) < wanted]
    if not slow or len(rated) - len(slow) >= (sku.infiniband_ports or len(rated)):
        return CLEAR  # the rest are for storage or management
    severity: Severity = (
        "fail" if sku.infiniband_gbit_per_s else "warn" if _stand_out(slow, ports) else "info"
    )
    names = names_of(facts)
    rates = some([f"{names[port.name]} runs at {port.gbit_per_s:g} Gb/s" for port in slow])
    expected = (
        "this node's ports should reach" if sku.infiniband_gbit_per_s else "ports of the same model reach"
    )
    evidence = f"{rates}; {expected} {wanted:g} Gb/s."
    action = "Check the cable, its transceivers and the switch port."
    return Draft("infiniband_slow", severity, "provider", evidence, action, if_explains="warn")
