"""From a resolved config and a machine to a checked plan. Whatever is wrong with the input shows here."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from skubench.config.schema import Settings, convert
from skubench.errors import InputError, Unsupported, unknown
from skubench.measure.dispatch import Task
from skubench.measure.plan import AcrossNodes, Machine, Span, benchmark_names, load_benchmark, plan_launches
from skubench.measure.rails import rails_of
from skubench.models import parse_model
from skubench.references import Reference, load_reference, parse_tolerance, stored_references
from skubench.skus import parse_sku, with_network
from skubench.system.description import Device, Platform, System
from skubench.system.ids import parse_id
from skubench.text import files

TIME_LIMIT_S = 600

Chosen = tuple[Settings, dict[str, Any]]  # with the Config of each benchmark that is to run


@dataclass
class Job:
    config: dict[str, Any]
    settings: Settings
    command: list[str]
    system: System
    machine: Machine
    reference: Reference | None
    tasks: list[Task]

    @property
    def chosen(self) -> Chosen:
        return self.settings, {task.name: task.config for task in self.tasks if not task.skipped}


def platform_of(system: System) -> Platform:
    kind = parse_id(system.devices[0].id).platform
    return "cuda" if kind == "cuda" else "mps" if kind == "mps" else "cpu"


def select_devices(settings: Settings, system: System) -> tuple[System, list[Device]]:
    """The system as this run sees it, and the devices to measure."""
    indices = list(dict.fromkeys(settings.devices or []))
    if settings.platform == "cpu":  # each index is one worker, with its share of the cores
        name = (system.host and system.host.cpu) or "CPU"
        cpu = Device(id="cpu:0", name=name, memory_bytes=system.host.memory_bytes if system.host else None)
        first = system.devices[0] if platform_of(system) == "cpu" else cpu
        workers = [msgspec.structs.replace(first, id=f"cpu:{index}") for index in indices or [0]]
        return msgspec.structs.replace(system, devices=workers), workers
    if settings.platform != platform_of(system):
        raise InputError(
            f"platform={settings.platform}, but this machine shows no such device. Leave the key out, or see "
            "what `doctor` says."
        )
    if missing := [index for index in indices if index >= len(system.devices)]:
        visible = ", ".join(device.id for device in system.devices)
        raise InputError(
            f"There is no device {missing[0]}. Choose `devices` among the visible ones: {visible}."
        )
    return system, [system.devices[index] for index in indices] or system.devices


def _check_output_dir(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        problem = "cannot be written" if nearest.is_dir() else "is not a folder"
        raise InputError(f"Cannot save the run in {folder}: {nearest} {problem}. Choose another output_dir=.")


def spans_nodes(config: dict[str, Any]) -> bool:
    """Whether a launcher's processes join their ranks for this config, or each node runs it alone."""
    names = config["benchmarks"] if isinstance(config["benchmarks"], list) else [config["benchmarks"]]
    return not config.get("steps") and all(
        name in benchmark_names()
        and issubclass(load_benchmark(name).Config, AcrossNodes)
        and config[name]["span"] != "node"
        for name in names
    )


def _rounds(name: str, config: Any, span: Span | None) -> int:
    """At most how often the benchmark's cases are run. Refuses a `span` setting that cannot be met."""
    if not isinstance(config, AcrossNodes) or config.span in ("auto", "node"):
        return 1
    if span is None or (config.span != "job" and span.nodes < 2):
        raise InputError(
            f"{name}.span={config.span} needs a job on several nodes, with no benchmark that keeps to one: "
            f"srun -N 4 python runner.py benchmarks={name} {name}.span={config.span}"
        )
    return min(config.rounds, span.nodes) if config.span != "job" else 1


def time_limit_s(name: str, config: Any, settings: Settings, machine: Machine) -> float:
    needed = config.time_limit_s(machine) if hasattr(config, "time_limit_s") else 0
    return settings.timeout_s or max(TIME_LIMIT_S, _rounds(name, config, machine.span) * needed)


def _task(name: str, config: Any, settings: Settings, machine: Machine, requested: bool) -> Task:
    device = settings.sku.device or ""
    if device and machine.platform == "cpu" and not device.startswith("Apple"):
        reason = f"No GPU is visible, and {settings.sku.name} has the {device}. `doctor` shows what is here."
        return Task(name, config, [], 0, requested, reason)
    _rounds(name, config, machine.span)
    try:
        launches = plan_launches(config, machine)
    except Unsupported as error:
        return Task(name, config, [], 0, requested, str(error))
    if not launches:
        raise InputError(f"The settings of {name} leave no case to run. `list {name}` shows the defaults.")
    limit_s = time_limit_s(name, config, settings, machine)
    return Task(name, config, launches, limit_s, requested, hang_s=settings.hang_s or math.inf)


def check_config(config: dict[str, Any]) -> tuple[Settings, dict[str, Any], Reference | None]:
    """All that can be checked on any machine. Gives the settings, each benchmark's Config, the reference."""
    settings = convert(config, Settings)
    if not settings.benchmarks:
        raise InputError("No benchmark is chosen. Name some, as in benchmarks=[gemm,hbm].")
    parse_sku(config["sku"], f"sku={settings.sku.name}")
    settings.sku = with_network(settings.sku, settings.network)
    parse_tolerance(settings.tolerance)
    for name in (*settings.benchmarks, *settings.sku.required):
        if name not in benchmark_names():
            raise unknown("benchmark", name, benchmark_names())
    sections = {n: convert(config[n], load_benchmark(n).Config, f"{n}.") for n in benchmark_names()}
    for name in () if spans_nodes(config) else settings.benchmarks:
        _rounds(name, sections[name], None)
    for name, section in settings.models.items():
        parse_model(name, section, any_engine=True)  # each benchmark refuses what it cannot run
    reference = load_reference(Path(files.at_home(settings.reference))) if settings.reference else None
    for folder in settings.sku.references:
        stored_references(folder)
    _check_output_dir(Path(settings.output_dir))
    return settings, sections, reference


def chosen_in(config: dict[str, Any]) -> Chosen:
    """For a job that will run on another machine, so that it is not known what will be skipped."""
    settings, sections, _ = check_config(config)
    return settings, {name: sections[name] for name in settings.benchmarks}


def idle_settings(keys: list[str], jobs: list[Settings]) -> list[str]:
    """A sentence for each benchmark that `keys` set up and that no job runs."""
    running = list(dict.fromkeys(name for job in jobs for name in job.benchmarks))
    sentences = []
    for name in benchmark_names():
        own = list(dict.fromkeys(key for key in keys if key.partition(".")[0] == name))
        if own and name not in running:
            sentences.append(
                f"{', '.join(own)} {'has' if len(own) == 1 else 'have'} no effect, since {name} is not in "
                f"this run. Give benchmarks={name}, or 'benchmarks=[{','.join([*running, name])}]' for all."
            )
    takers = [name for name in benchmark_names() if getattr(load_benchmark(name), "TAKES_MODELS", False)]
    if "model" in keys and not set(running) & set(takers):
        sentences.append(f"model is for {', '.join(takers)}, and this run has none. Give benchmarks=llm.")
    return sentences


def short_limits(jobs: list[Chosen]) -> list[str]:
    """A sentence for each benchmark whose time limit will end it before its own duration has passed."""
    sentences = (
        f"timeout_s will end {name} after {settings.timeout_s:g} s, and {name}.duration_s is "
        f"{duration_s:g}, so the run will be incomplete. Leave timeout_s out, or raise it."
        for settings, configs in jobs
        for name, config in configs.items()
        if isinstance(duration_s := getattr(config, "duration_s", None), int | float)
        if settings.timeout_s and duration_s >= settings.timeout_s
    )
    return list(dict.fromkeys(sentences))


def prepare(config: dict[str, Any], command: list[str], system: System, span: Span | None = None) -> Job:
    settings, sections, reference = check_config(config)
    if settings.reference:  # saved as an absolute path, so that the run can be judged again from anywhere
        config = config | {"reference": str(Path(files.at_home(settings.reference)).absolute())}
    system, devices = select_devices(settings, system)
    usable_cpus = (system.host and system.host.usable_cpus) or os.cpu_count() or 1
    ids = {device.id for device in devices if settings.platform == "cuda"}
    rails = [rail for rail in rails_of(system, settings.sku) if rail.device in ids]
    machine = Machine(settings.platform, devices, max(1, int(usable_cpus)), settings.models, span, rails)
    requested = any(word.startswith("benchmarks=") for word in command)
    names = list(dict.fromkeys(settings.benchmarks))
    tasks = [_task(name, sections[name], settings, machine, requested) for name in names]
    config = config | {"benchmarks": names, "devices": settings.devices}
    return Job(config, settings, command, system, machine, reference, tasks)
