"""Whether the GPUs that should be here are here, and whether CUDA can use them."""

from collections import Counter
from collections.abc import Iterator

from skubench.catalogue import Card, card_named, measurable_cards
from skubench.judge.diagnosis.facts import Draft, Facts, gigabytes, is_mig, is_vgpu, some, whole_name
from skubench.judge.diagnosis.links import FABRIC_ACTION
from skubench.judge.verdict import Finding
from skubench.references import device_key
from skubench.results import Results, is_log
from skubench.skus import Sku, detect_sku, load_sku, sku_names
from skubench.system.description import Device, Driver, vendor_of
from skubench.system.ids import platform_of

_STUB, _NO_DEVICE, _NOT_READY = 34, 100, 802  # CUresult
_MISMATCHES = (803, 804)


def findings(facts: Facts) -> Iterator[Finding]:
    for device in facts.system.devices:
        if (draft := _wrong_name(facts, device) or _wrong_silicon(device)) and not is_vgpu(device):
            yield draft.finding("fail", device.id)
    for rule in (_device_count, _cuda, _hidden, _lost):
        if (draft := rule(facts)) and draft.severity:
            yield draft.finding(draft.severity, None)


def mismatches(results: Results, sku: Sku) -> list[str]:
    """What already shows, before anything is measured, that the machine will not pass."""
    found = findings(Facts(results, results.system, sku, []))
    said = [f"{each.evidence} {each.action}" for each in found if each.severity == "fail"]
    return list(filter(None, dict.fromkeys([*said, unmeasurable(results)])))


def _cpu_asked_for(results: Results) -> bool:
    """A platform that was only detected is not in the command."""
    visible = (results.system.driver or Driver()).visible_devices
    hid_all = visible is not None and visible.strip() in ("", "-1")
    return hid_all or any(word.lstrip("+") == "platform=cpu" for word in results.command)


def unmeasurable(results: Results) -> str:
    """Why the machine's GPUs cannot be measured; empty if they can, or if it has none."""
    system = results.system
    names = [device.name for device in system.devices if vendor_of(device) not in ("", "nvidia", "apple")]
    on_cpu = all(platform_of(device.id) == "cpu" for device in system.devices) and not _cpu_asked_for(results)
    cards = Counter((system.driver or Driver()).other_gpus if on_cpu else [] if is_log(results) else names)
    has = some([f"{count} x {name}" for name, count in cards.items()])
    if not has and not (on_cpu and "rocm" in system.versions.get("torch", "")):
        return ""
    return (
        f"This machine has {has or 'a ROCm build of torch, for GPUs of AMD'}, which skubench cannot measure "
        "or check." + " To measure the CPU on purpose, give platform=cpu." * on_cpu
    )


def _skus_that_fit(facts: Facts, name: str) -> list[str]:
    """The device's own SKU, and then those of whole nodes with as many of it."""
    own = detect_sku(name)
    nodes = (sku for sku in map(load_sku, sku_names()) if sku.gpus == len(facts.devices) > 1)
    whole = [sku.name for sku in nodes if device_key(sku.device or "") == device_key(name)]
    return [own, *whole]


def _wrong_name(facts: Facts, device: Device) -> Draft | None:
    name, wanted = whole_name(device), facts.sku.device
    if not wanted or not name.strip() or device_key(name) == device_key(wanted):
        return None
    if platform_of(device.id) == "cpu":
        evidence = f"No GPU is in use, only the CPU ({name}); {facts.sku.name} has {wanted}."
        action = "Run it on a node where `nvidia-smi` shows the GPUs. For a CPU, choose the SKU generic."
        return Draft("wrong_device", "fail", "unknown", evidence, action)
    own, *nodes = _skus_that_fit(facts, name)
    fits = own + (f", or that of the whole node: {some(nodes, 8)}" if nodes else "")
    action = f"If this is the machine that you ordered, choose the SKU {fits}. If not, ask for the right one."
    evidence = f"This is {device.name}; {facts.sku.name} has {wanted}."
    return Draft("wrong_device", "fail", "provider", evidence, action)


def _lesser_chip(card: Card, capability: str, sms: int, fitting: list[Card]) -> bool:
    """Whether another compute capability comes with a second sign that the chip is a lesser one."""
    if capability == card.architecture:
        return False
    alike = [other for other in fitting if other.architecture == capability]
    if float(capability) < float(card.architecture):
        return sms != card.sms or bool(alike)
    return any(other.peaks["memory_gb_per_s"] < card.peaks["memory_gb_per_s"] for other in alike)


def _wrong_silicon(device: Device) -> Draft | None:
    """A card may have more than the catalogue says, as variants and rebuilt cards do, but never less."""
    if not (card := card_named(device.name)) or card.vendor != "nvidia" or is_mig(device):
        return None
    sms, memory = device.multiprocessors or 0, device.memory_bytes or 0
    capability = ".".join(str(abs(n)) for n in device.compute_capability or ()) or card.architecture
    fitting = [
        other
        for other in measurable_cards().values()
        if other.sms == sms and other.least_memory_bytes <= memory <= other.memory_gb * 2**30
    ]
    other_chip = _lesser_chip(card, capability, sms, fitting)
    if not (other_chip or 0 < sms < card.sms or 0 < memory < card.least_memory_bytes):
        return None
    has = [f"{sms} SMs"] * bool(sms) + [f"{gigabytes(memory)} of memory"] * bool(memory)
    should = [f"{card.sms} SMs", f"{card.memory_gb} GB"]
    if other_chip:
        has.append(f"compute capability {capability}")
        should.append(f"compute capability {card.architecture}")
    evidence = f"It is named {device.name} and has {' and '.join(has)}; that card has {' and '.join(should)}."
    if fitting:
        evidence += f" Those are the figures of {' or '.join(other.name for other in fitting)}."
    action = "Unless you limit it yourself, as with MPS, ask for a whole card of the right kind."
    return Draft("wrong_device", "fail", "provider", evidence, action)


def _kept_from_the_job(driver: Driver, count: int, wanted: int) -> str:
    """What shows that the GPUs which are lacking are there, and were only not given to this run."""
    variable = f"CUDA_VISIBLE_DEVICES='{driver.visible_devices}'"
    hidden = 0 if driver.visible_devices is None else len(driver.hidden)
    if count + hidden >= wanted:
        return f"{variable} hides {hidden}."
    if count + hidden + driver.withheld >= wanted:
        return f"A scheduler or a container keeps {driver.withheld} from this job."
    # A scheduler names its job's GPUs there and hides the others from NVML. Release 1 did not read the bus.
    named = len(driver.visible_devices.split(",")) if driver.visible_devices else None
    return f"{variable} names only those." if named == count and not hidden and not driver.pci_gpus else ""


def _device_count(facts: Facts) -> Draft | None:
    wanted, count, driver = facts.sku.gpus, len(facts.devices), facts.driver
    if not wanted or count == wanted:
        return None
    logged = facts.results.system.logged
    if is_log(facts.results) and not (facts.passive and logged and logged.counted):
        return None  # a log shows only the GPUs that it used
    if count > wanted:
        evidence = f"{count} GPUs are visible, and {facts.sku.name} has {wanted}."
        return Draft("device_count", "warn", "user", evidence, "Check that this is the SKU that you meant.")
    evidence = f"Found {count} of {wanted} GPUs that {facts.sku.name} has."
    gone = driver.lost or driver.unstarted or 0 < count <= (driver.pci_gpus or 0) < wanted
    if not gone and (why := _kept_from_the_job(driver, count, wanted)):
        action = f"Give the job or container all {wanted} GPUs, and do not narrow CUDA_VISIBLE_DEVICES."
        return Draft("device_count", "fail", "user", f"{evidence} {why}", action)
    action = "Check that the job or container was given every GPU. If it was, ask for a complete node."
    if driver.pci_gpus:
        evidence += f" The PCI bus shows {driver.pci_gpus}."
    if gone:
        action = "If this is the SKU that you ordered, ask for a complete node."
    return Draft("device_count", "fail", "provider", evidence, action)


def _cuda(facts: Facts) -> Draft | None:
    """A GPU machine that falls back on its CPU must not look like a CPU machine."""
    driver = facts.driver
    if facts.devices or not facts.probed:
        return None
    seen = len(driver.hidden) + len(driver.lost)
    evidence = f"CUDA cannot be used: {driver.cuda_error or 'libcuda.so.1 was not found'}."
    evidence += f" GPUs that NVML shows: {seen}." if seen else ""
    evidence += f" NVML says: {driver.nvml_error}." if driver.nvml_error else ""
    evidence += f" NVIDIA GPUs on the PCI bus: {driver.pci_gpus}." if driver.pci_gpus else ""
    if driver.visible_devices is not None and driver.visible_devices.strip() in ("", "-1"):
        return None  # the CPU was asked for
    if driver.cuda_status == _NOT_READY:
        return Draft("fabric_manager", "fail", "provider", evidence, FABRIC_ACTION)
    if driver.cuda_status in _MISMATCHES:
        action = "libcuda and the kernel's driver differ. Reboot after an upgrade, or remove cuda-compat."
        return Draft("cuda_unavailable", "fail", "unknown", evidence, action)
    if driver.cuda_status == _NO_DEVICE and driver.visible_devices is not None and seen:
        evidence += f" CUDA_VISIBLE_DEVICES is '{driver.visible_devices}'."
        return Draft(
            "cuda_unavailable", "fail", "user", evidence, "Unset CUDA_VISIBLE_DEVICES, or correct it."
        )
    action = (
        "Check `nvidia-smi`, and start a container with `--gpus all`. To measure the CPU on purpose, set "
        "CUDA_VISIBLE_DEVICES to nothing."
    )
    if seen or (driver.cuda_error and driver.cuda_status not in (_STUB, _NO_DEVICE)):
        return Draft("cuda_unavailable", "fail", "unknown", evidence, action)
    # The bus also shows a GPU that belongs to another container; libraries alone show none.
    unasked = driver.pci_gpus and not _cpu_asked_for(facts.results)
    return Draft("cuda_unavailable", "warn", "unknown", evidence, action) if unasked else None


def _hidden(facts: Facts) -> Draft | None:
    driver = facts.driver
    if not driver.hidden:
        return None
    total = len(facts.devices) + (hidden := len(driver.hidden))
    if driver.visible_devices is not None:
        evidence = f"CUDA_VISIBLE_DEVICES='{driver.visible_devices}' hides {hidden} of the {total} GPUs."
        return Draft("gpu_hidden", "info", "user", evidence, "Unset it to check them too.")
    if not facts.devices:
        return None
    names = some([gpu.pci_address or gpu.id for gpu in driver.hidden])
    evidence = f"NVML shows {total} GPUs and CUDA only {len(facts.devices)}; it lacks {names}."
    action = "Check MIG mode and the permissions of /dev/nvidia*; then reset those GPUs, or replace the node."
    return Draft("gpu_hidden", "fail", "provider", evidence, action)


def _lost(facts: Facts) -> Draft | None:
    driver, action = facts.driver, "Reboot the node, and replace it if this comes back."
    if driver.lost:
        evidence = f"The driver cannot reach every GPU: {some(driver.lost)}."
        return Draft("gpu_lost", "fail", "provider", evidence, action)
    if driver.unstarted:
        evidence = (
            f"The driver has not started {driver.unstarted} of the {driver.pci_gpus} GPUs on the PCI bus."
        )
        return Draft("gpu_lost", "warn", "provider", evidence, action)
    return None
