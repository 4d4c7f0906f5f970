"""What differs between two runs besides their figures: versions, system and config."""

import fnmatch
import math
from collections.abc import Iterator
from typing import Any

import msgspec

from skubench.results import Results, is_log

# Readings that differ from one minute to the next, and where a run was saved.
_VOLATILE = (
    "devices.*.health.*",
    "devices.*.health_before.*",
    "host.shm_free_bytes",
    "host.xids",
    "driver.hidden",
    "output_dir",
    "host.infiniband.*.errors*",
)
_LASTING = ("pcie_width", "remap_pending", "remap_failed", "remapped_rows", "fabric")  # of a GPU's health


class Change(msgspec.Struct):
    section: str  # versions, system or config
    key: str  # a dotted path, such as devices.cuda:0.power_limit_w
    old: Any  # None where a run does not state it
    new: Any


def _flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and prefix.count(".") < 8:
        for key, inner in value.items():
            yield from _flatten(inner, f"{prefix}{key}.")
    elif value not in (None, "", []):
        yield prefix.removesuffix("."), value


def _sections(results: Results) -> dict[str, dict[str, Any]]:
    system = msgspec.to_builtins(results.system)
    versions = {"tool": results.tool, "commit": results.commit} | system.pop("versions", {})
    system["device_count"] = len(system["devices"])
    system["devices"] = {device.pop("id"): device for device in system["devices"]}
    system.pop("nodes", None)
    host = system.get("host", {})
    host["infiniband"] = {port.pop("name"): port for port in host.get("infiniband", [])}
    config = {"sku": {"name": results.sku}} | results.config
    sections = {"versions": versions, "system": system, "config": config}
    return {name: dict(_flatten(section)) for name, section in sections.items()}


def _is_volatile(key: str) -> bool:
    lasting = key.endswith(_LASTING) and ".health_before." not in key  # the later reading has it too
    return not lasting and any(fnmatch.fnmatchcase(key, pattern) for pattern in _VOLATILE)


def _alike(key: str, old: Any, new: Any) -> bool:
    if key == "host.memory_bytes" and old and new:  # the kernel keeps a few pages more or less at each boot
        return math.isclose(old, new, rel_tol=1e-3)
    return bool(old == new)


def changes_between(old: Results, new: Results) -> list[Change]:
    before, after = _sections(old), _sections(new)
    unlike = is_log(old) != is_log(new)  # what a log does not say has not changed
    # Settings of a benchmark that neither run holds moved no figure.
    used = {"sku", "models", *old.benchmarks, *new.benchmarks}
    changes = []
    for section, was in before.items():
        now = after[section]
        for key in was | now:
            if _alike(key, was.get(key), now.get(key)) or _is_volatile(key):
                continue
            if section == "config" and "." in key and key.partition(".")[0] not in used:
                continue
            if unlike and (key not in was or key not in now or section == "config"):
                continue
            # Another SKU, or a device that came or went, is one change and not one for each of its fields.
            owner = ".".join(key.split(".")[: 2 if key.startswith("devices.") else 1])
            name = f"{owner}.name"
            replaced = was.get(name) != now.get(name) if owner == "sku" else (name in was) != (name in now)
            if key == name or not replaced:
                changes.append(Change(section, key, was.get(key), now.get(key)))
    return changes
