"""Training steps of a language model under FSDP2, on one GPU, one node or many, in TFLOPS for each GPU."""

import itertools
from dataclasses import dataclass, field

from skubench.errors import InputError, Unsupported
from skubench.measure.context import Context
from skubench.measure.plan import AcrossNodes, Count, Machine, Placement, Seconds
from skubench.models import Architecture, chosen
from skubench.results import Case
from skubench.traits import Settings, Traits

from .sizing import Step, room_for, usual_length

METRIC = "tflops"
TAKES_MODELS = True
CPU_DEFAULTS = {"layers": 2, "seq_len": [64], "warmup_s": 0.2, "duration_s": 1.0}

_DEFAULT_MODELS = {"cuda": "llama3_8b", "cpu": "smollm2_135m"}
_MOST_SHARING = 8
_SHARING = "pretrain.share_gpu=true lets ranks share a GPU, which tests the software and is never judged."


def _traits(case: Settings, metric: str) -> Traits:
    return Traits(
        role=None if metric == METRIC else "detail",  # the others follow from it, or describe it
        parts=("workloads", "compute", "memory"),
        steadiness="steady" if case.get("nodes", 1) == 1 else "shared",
        limit="{dtype}_tflops" * (metric == METRIC),
        siblings=metric == METRIC and case.get("ranks") == 1,
        library=True,
        fitted=("layers",) * (metric == METRIC),
    )


TRAITS = _traits


@dataclass
class Config(AcrossNodes):
    """Every combination of the lists is a case, for each model chosen with `model=`."""

    ranks: list[Count] = field(default_factory=list)  # on one node; empty: each device alone, then all
    batch: list[Count] = field(default_factory=lambda: [1])  # sequences on each rank
    seq_len: list[Count] = field(default_factory=list)  # empty: 8,192, or the most that the model attends to
    layers: Count | None = None  # by default as many of the model's as fit
    compile: bool = False  # torch.compile, for the layers and the optimiser
    warmup_s: Seconds = 2.0  # a GPU's power limiter takes this long to settle
    duration_s: Seconds = 3.0
    share_gpu: bool = False  # lets ranks outnumber the GPUs, to test the software; never judged

    def cases(self, machine: Machine) -> list[Case]:
        if machine.platform == "mps":
            raise Unsupported("FSDP2 does not run on an Apple GPU. platform=cpu gives a small form.")
        if not self.batch:
            raise InputError("pretrain.batch needs at least one value.")
        if 1 in self.seq_len:
            raise InputError("Attention needs a pretrain.seq_len of 2 or more.")
        cases, obstacles = [], []
        for ranks, (name, model) in itertools.product(self._rank_counts(machine), _models(machine).items()):
            for batch, length in itertools.product(self.batch, self.seq_len or [usual_length(model)]):
                step = Step(model, min(self.layers or model.layers, model.layers), batch, length, ranks)
                if not self.layers:
                    step = step.within(room_for(machine, ranks))
                obstacles.append(step.obstacle(name, machine))
                cases.append(self._case(name, step, machine))
        if all(obstacles):
            raise Unsupported(obstacles[-1])
        return cases

    def _case(self, name: str, step: Step, machine: Machine) -> Case:
        return {
            "model": name,
            "layers": step.layers,
            "seq_len": step.seq_len,
            "batch": step.batch,
            "dtype": "bf16" if machine.platform == "cuda" else "fp32",  # most CPUs only emulate bf16
            "compiled": self.compile,
            "ranks": step.ranks,
        }

    def _rank_counts(self, machine: Machine) -> list[int]:
        selected = len(machine.devices)
        if machine.span:
            if self.ranks not in ([], [machine.span.ranks]):
                raise InputError(
                    "Under torchrun or srun, each device has one rank. Use devices=, not pretrain.ranks."
                )
            return [machine.span.ranks]
        counts = sorted(set(self.ranks or [1, selected]))
        if counts[-1] > selected and machine.platform == "cuda" and not self.share_gpu:
            raise InputError(
                f"pretrain.ranks asks for {counts[-1]} GPUs, and this run has {selected}. {_SHARING}"
            )
        if counts[-1] > (most := _MOST_SHARING * selected):
            raise InputError(
                f"At most {_MOST_SHARING} ranks can share a device. Lower pretrain.ranks to {most}."
            )
        return counts

    def check_sharing(self) -> None:
        if not self.share_gpu:
            raise Unsupported(f"The launcher started more processes than there are GPUs. {_SHARING}")

    def placement(self, case: Case, machine: Machine) -> Placement:
        ids, ranks = [device.id for device in machine.devices], int(case["ranks"])
        if ranks == 1:
            return Placement(tuple(ids))
        return Placement(tuple(itertools.islice(itertools.cycle(ids), ranks)), ranks=True)

    def needs_triton(self, case: Case, machine: Machine) -> bool:
        return self.compile

    def time_limit_s(self, machine: Machine) -> float:
        """Enough for twenty steps of 15 s, as on a slow network."""
        return len(self.cases(machine)) * (2 * (self.warmup_s + self.duration_s) + 300 * (1 + self.compile))


def _models(machine: Machine) -> dict[str, Architecture]:
    return chosen(machine.models, [_DEFAULT_MODELS[machine.platform]])


def run(config: Config, case: Case, ctx: Context) -> None:
    from .measure import measure  # imports torch

    name = str(case["model"])
    sizes = (int(case[key]) for key in ("layers", "batch", "seq_len", "ranks"))
    step = Step(_models(ctx.machine)[name], *sizes)
    if obstacle := step.obstacle(name, ctx.machine):
        raise Unsupported(obstacle)
    measure(step, case, ctx, config.warmup_s, config.duration_s)
