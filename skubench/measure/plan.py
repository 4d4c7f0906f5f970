"""Finding the benchmarks, and working out what each will run and where. Nothing here imports torch.

A benchmark is a module or package in benchmarks/ whose name does not start with `_`, or a user's own that
the command line names. It has:

- a docstring, whose first line `list` shows;
- `METRIC`, the name of its headline metric;
- `Config`, a dataclass with a default for each field and a method `cases(machine)`. Its annotations
  (`Literal`, `Count`, ...) are enforced. `cases` raises `InputError` for a bad setting, and `Unsupported`
  if the benchmark cannot run on this machine at all;
- `run(config, case, ctx)`, which measures one case in a worker process through a `Context`.

It may also have:

- `TRAITS`, which tell the judge what its figures are: a `Traits`, or a function of a case and a metric;
- `CPU_DEFAULTS` and `MPS_DEFAULTS`, dicts that replace defaults of `Config` on those platforms;
- `TAKES_MODELS = True`, if it runs the models chosen with `model=`;
- `Config.placement(case, machine)`, if a case is not to run on every selected device at once;
- `Config.needs_triton(case, machine)`, if on a GPU a case is to be skipped where Triton cannot work;
- `AcrossNodes` as a base of `Config`, if its ranks can be spread over the nodes of a job;
- `INCLUDES`, the benchmarks whose tests it also makes, and which a suite leaves out when it spans nodes;
- `Config.time_limit_s(machine)`, if the benchmark may need more than ten minutes;
- `get_ready(config, cases, ctx)` and `Config.footprint(machine)`, if its worker can load its libraries and
  kernels ahead of its turn;
- `derive(measurements)`, which returns further measurements worked out from several cases.

Every module is imported at start-up, so torch is imported inside `run`.
"""

import functools
import importlib
import itertools
import pkgutil
from dataclasses import dataclass, field
from types import ModuleType
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta

from skubench.errors import Unsupported
from skubench.kernels.toolchain import require_triton
from skubench.measure import own
from skubench.measure.rails import Rail
from skubench.results import Case, Gap, Measurement
from skubench.system.description import Device, Platform
from skubench.traits import Kind

Item = TypeVar("Item", bound=Measurement | Gap)

Count = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0, le=7 * 24 * 3600)]


@dataclass(frozen=True)
class Span:
    """The ranks that torchrun or srun brought together, for a benchmark that joins them."""

    nodes: int
    ranks: int
    shares_device: bool = False  # some ranks have the same GPU
    pair: str = ""  # the two nodes, in a run pair by pair
    rail: str = ""  # in a run rail by rail, its number and the port at each end
    ports: str = ""


@dataclass(frozen=True)
class Machine:
    """What a benchmark may plan by."""

    platform: Platform
    devices: list[Device]  # those selected for this run
    usable_cpus: int = 1
    models: dict[str, dict[str, Any]] = field(default_factory=dict)  # those chosen with model=
    span: Span | None = None
    rails: list[Rail] = field(default_factory=list)  # the network ports of the selected GPUs


@dataclass(frozen=True)
class Placement:
    """The worker processes of a case: one for each of `devices`, all running at once."""

    devices: tuple[str, ...]  # ids; one may repeat
    ranks: bool = False  # the workers form one torch.distributed group and give one result
    env: dict[str, str] = field(default_factory=dict)
    env_by_rank: tuple[dict[str, str], ...] = ()  # what each worker has besides
    own_groups: bool = False  # the ranks' default group is on the host, and the benchmark makes the GPUs'
    attempt_s: float | None = None  # if set, cases that break or take longer are skipped, with the reason

    @property
    def labels(self) -> list[str]:
        """The `device` of each result that a case gives."""
        return [",".join(dict.fromkeys(self.devices))] if self.ranks else list(self.devices)


@dataclass(frozen=True)
class Footprint:
    """The most memory that a benchmark takes on one GPU, in bytes."""

    ready: float  # in `get_ready`
    peak: float  # in any of its cases
    kept: float = 0  # from the end of `get_ready` until its turn
    launches: int = 1  # how many of its launches get ready at once; the sizes cover them all


@dataclass(frozen=True)
class Launch:
    """Consecutive cases that one set of workers runs."""

    placement: Placement
    cases: list[Case]


@dataclass
class AcrossNodes:
    """A base for the `Config` of a benchmark whose ranks can be spread over the nodes of a job.

    Each device then has one rank, and each case gains the keys `ranks` and `nodes`. In pairs it also gains
    `pair`, and in rails `rail` and `ports`.
    """

    # Under torchrun or srun: all ranks as one `job`, the nodes in `pairs`, those pairs port by port in
    # `rails`, or each `node` by itself. `auto` is job if all benchmarks can span nodes, and otherwise node.
    span: Literal["auto", "job", "pairs", "rails", "node"] = "auto"
    rounds: Count = 7  # of pairs and rails; in each, every node meets a new partner

    def placement(self, case: Case, machine: Machine) -> Placement:
        """Under a launcher, only its `env` counts."""
        return Placement(tuple(device.id for device in machine.devices), ranks=True)

    def check_sharing(self) -> None:
        """Called if some ranks would have the same GPU."""
        raise Unsupported("The launcher started more processes than there are GPUs. Start one for each node.")


@functools.cache
def built_in_names() -> list[str]:
    modules = pkgutil.iter_modules([str(own.BUILT_IN)])
    return sorted(module.name for module in modules if not module.name.startswith("_"))


def benchmark_names() -> list[str]:
    return sorted({*built_in_names(), *own.paths()})


def load_built_in(name: str) -> ModuleType:
    return importlib.import_module(f"skubench.benchmarks.{name}")


def load_benchmark(name: str) -> ModuleType:
    """A user's own benchmark takes the place of a built-in one of the same name."""
    return importlib.import_module(f"{own.__name__}.{name}") if name in own.paths() else load_built_in(name)


def is_watched(name: str) -> bool:
    """Whether this benchmark calls `Context.allow` before a long wait, so that any other wait is a hang.

    A user's need not. One in benchmarks/ without TRAITS is a user's too, written for release 1.
    """
    return name not in own.paths() and hasattr(load_benchmark(name), "TRAITS")


def with_traits(item: Item) -> Item:
    """Give a measurement or a gap the traits that its benchmark declares, if it declares any."""
    benchmark = load_benchmark(item.benchmark)
    if item.traits is None and hasattr(benchmark, "TRAITS"):
        kind = Kind(item.benchmark, benchmark.METRIC, benchmark.TRAITS)
        item.traits = kind.describe(item.case, item.metric, item.device)
    return item


def needs_triton(config: Any, case: Case, machine: Machine) -> bool:
    return (
        machine.platform == "cuda" and hasattr(config, "needs_triton") and config.needs_triton(case, machine)
    )


def plan_launches(config: Any, machine: Machine) -> list[Launch]:
    everywhere = Placement(tuple(device.id for device in machine.devices))

    def placement(case: Case) -> Placement:
        return config.placement(case, machine) if hasattr(config, "placement") else everywhere

    def with_span(case: Case, place: Placement) -> Case:
        if not isinstance(config, AcrossNodes):
            return case
        span = machine.span or Span(nodes=1, ranks=len(place.devices) if place.ranks else 1)
        keys: Case = {"ranks": span.ranks, "nodes": span.nodes}
        names = {"pair": span.pair, "rail": span.rail, "ports": span.ports}
        return case | keys | {key: name for key, name in names.items() if name}

    if machine.span and machine.span.shares_device and isinstance(config, AcrossNodes):
        config.check_sharing()
    cases = {tuple(case.items()): case for case in config.cases(machine)}.values()
    if cases and all(needs_triton(config, case, machine) for case in cases):
        require_triton()
    groups = itertools.groupby(cases, placement)
    return [Launch(place, [with_span(case, place) for case in group]) for place, group in groups]
