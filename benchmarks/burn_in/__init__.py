"""Hours of load on all devices at once, with every product, memory pass and transfer checked."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, get_args

from msgspec import Meta

from skubench.errors import InputError
from skubench.measure.context import Context
from skubench.measure.plan import AcrossNodes, Machine, Placement, Seconds
from skubench.results import Case
from skubench.traits import Settings, Traits
from skubench.units import Size, parse_size

from ..gemm.product import Dtype
from .phases import BETWEEN_DEVICES, PhaseName, plan_phases

METRIC = "mismatches"
INCLUDES = ("integrity",)  # as the phases memory and sm
CPU_DEFAULTS = {"size": 1024, "memory_bytes": "256M", "transfer_bytes": "4M"}
MPS_DEFAULTS = {"size": 4096, "memory_bytes": "1G", "transfer_bytes": "16M"}

_LEAST_BYTES, _MOST_TRANSFER_BYTES = 2**21, 2**32


def _traits(case: Settings, metric: str) -> Traits:
    if metric == METRIC:
        return Traits(parts=("integrity",), siblings=False, each_gpu=True)
    if metric == "gb_per_s":
        return Traits(role="headline", parts=("memory",), limit="memory_gb_per_s", floor="checked_stream")
    if metric == "tflops" and case.get("phase") == "gemm":
        # cuBLASLt's first choice for int8 can be a third slower than the best one, which the floor assumes.
        floor = "" if case.get("dtype") == "int8" else "checked_product"
        return Traits(role="headline", parts=("compute",), limit="{dtype}_tflops", floor=floor)
    # Products that run beside other work get whatever time it leaves them.
    return Traits(role="detail", parts=("integrity",), steadiness="contended", siblings=False)


TRAITS = _traits


@dataclass
class Config(AcrossNodes):
    span: Literal["auto", "job", "pairs", "node"] = "node"  # with job, the collectives cross the network
    duration_s: Seconds = 3600
    stop_on_fault: bool = False
    phases: list[PhaseName] = field(default_factory=lambda: list(get_args(PhaseName)))
    dtype: list[Dtype] = field(default_factory=lambda: ["auto"])  # auto: those that load the card most
    # The side of the matrices in FP8. The other formats take half of it.
    size: Annotated[int, Meta(ge=256, le=16384, multiple_of=256)] = 16384
    memory_bytes: Size | None = None  # the most that the memory phase takes; by default all that is free
    transfer_bytes: Size = "256M"

    def cases(self, machine: Machine) -> list[Case]:
        if self.span not in ("auto", "job", "node"):
            raise InputError(f"burn_in.span={self.span} is not valid. Choose from: node, job.")
        if not _LEAST_BYTES <= parse_size(self.transfer_bytes) <= _MOST_TRANSFER_BYTES:
            raise InputError(f"burn_in.transfer_bytes={self.transfer_bytes} is not valid. Give 2M to 4G.")
        if self.memory_bytes is not None and parse_size(self.memory_bytes) < _LEAST_BYTES:
            raise InputError(f"burn_in.memory_bytes={self.memory_bytes} is not valid. Give 2M or more.")
        ranks = machine.span.ranks if machine.span else len(machine.devices)
        plan_phases(self.phases, self.dtype, machine, ranks)
        return [{"duration_s": int(self.duration_s) if self.duration_s % 1 == 0 else self.duration_s}]

    def placement(self, case: Case, machine: Machine) -> Placement:
        together = len(machine.devices) > 1 and not BETWEEN_DEVICES.isdisjoint(self.phases)
        return Placement(tuple(device.id for device in machine.devices), ranks=together)

    def time_limit_s(self, machine: Machine) -> float:
        return self.duration_s + 600


def run(config: Config, case: Case, ctx: Context) -> None:
    from .loop import burn_in  # imports torch

    burn_in(config, case, ctx)
