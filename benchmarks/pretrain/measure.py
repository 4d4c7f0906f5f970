"""Measuring one case on one rank.

A rank's time alone is that of the same shard and kernels, with local copies in place of FSDP's collectives.
One GPU could not be the baseline, since it holds fewer layers and all of the optimiser.
"""

import gc
import socket
import statistics
from collections.abc import Sequence
from typing import Any

import torch

from skubench.catalogue import card_named
from skubench.errors import CaseError
from skubench.measure.context import Context, Observation
from skubench.measure.timing import Schedule, Timer
from skubench.models import alteration
from skubench.results import Case

from .sharding import cut_off
from .sizing import Step, ranks_on_a_device
from .trainer import Trainer

_DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}
_SAMPLES = 10  # at most, since each has one step or more
_LONGEST_CALL_S = 300  # for compiling, or for a step that waits on a slow network
_NOTABLE_LAG = 1.1  # healthy GPUs of one node differ by 5% or more


def _schedule(warmup_s: float, duration_s: float) -> Schedule:
    return Schedule(
        warmup_s=warmup_s,
        max_warmup_s=warmup_s,
        min_s=duration_s,
        max_s=duration_s,
        sample_s=duration_s / _SAMPLES,
        graph=False,
    )


def _prepare(step: Step, case: Case, ctx: Context) -> Trainer:
    """A trainer that has made its first step, which compiles and picks kernels."""
    if len({*ctx.group.gather(step.layers)}) > 1:
        raise CaseError("The nodes' GPUs differ in memory. Set pretrain.layers to what the smallest holds.")
    gc.collect()  # FSDP's hooks form cycles, which hold the last case's model
    if ctx.device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    if case["compiled"]:
        torch.compiler.reset()  # torch compiles one function for a few shapes only
        if ctx.group.rank == 0:
            ctx.say(f"Compiling a layer of {case['model']}.")
    trainer = Trainer(step, ctx.device, _DTYPES[str(case["dtype"])], ctx.group, bool(case["compiled"]))
    trainer.step()
    return trainer


def _seconds_alone(trainer: Trainer, seen: Observation, ctx: Context, schedule: Schedule) -> float:
    """This rank's time for a step if it waits for no other. The trainer is of no use afterwards."""
    cut_off(trainer.decoder)
    timer = Timer([trainer.step], ctx.device, schedule)
    timer.warm_up()
    samples, _ = timer.sample()
    seen.check(trainer.check_losses)
    return statistics.fmean(sample.per_call for sample in samples)


def scaling(step_s: float, alone_s: Sequence[float]) -> dict[str, float]:
    """From the time of a step together, and each rank's time for the same step without communication."""
    usual, slowest = statistics.median_low(alone_s), max(alone_s)
    return {
        "scaling_efficiency": usual / step_s,
        "communication_share": max(0.0, 1 - slowest / step_s),
        "slowest_rank_ratio": slowest / usual,
    }


def measure(step: Step, case: Case, ctx: Context, warmup_s: float, duration_s: float) -> None:
    ctx.allow(_LONGEST_CALL_S)
    trainer, cuda = _prepare(step, case, ctx), ctx.device.type == "cuda"
    seen = ctx.time(trainer.step, check=trainer.check, schedule=_schedule(warmup_s, duration_s))
    step_s = statistics.fmean(seen.seconds)
    metrics: dict[str, float | Sequence[float]] = {
        "tflops": seen.rate(step.flops / 1e12),
        "tokens_per_s": seen.rate(step.ranks * step.tokens),
    }
    details: dict[str, Any] = {
        "step_ms": round(step_s * 1e3, 2),
        "flops_per_token": step.flops // step.tokens,
        "parameters": step.parameters,
        "layers_of_model": step.model.layers,
    }
    if cuda:
        details["peak_memory_gb"] = round(torch.cuda.max_memory_reserved() / 1e9, 1)
        if (card := card_named(ctx.info.name)) and (peak := card.peaks.get("bf16_tflops")):
            metrics["mfu_share"], details["peak_tflops"] = step.flops / 1e12 / step_s / peak, peak
    notes = []
    if step.layers < step.model.layers:
        notes.append(f"tokens/s is for {step.layers} of the model's {step.model.layers} layers")
    if step.ranks > 1:
        own_s = _seconds_alone(trainer, seen, ctx, _schedule(warmup_s, duration_s / 2))
        alone_s, places = zip(
            *ctx.group.gather((own_s, f"{socket.gethostname()} {ctx.info.id}")), strict=True
        )
        slowest, figures = alone_s.index(max(alone_s)), scaling(step_s, alone_s)
        metrics |= figures
        details |= {"slowest_rank": slowest, "slowest_device": places[slowest]}
        details["alone_ms"] = [round(seconds * 1e3, 2) for seconds in alone_s]
        if (lag := figures["slowest_rank_ratio"]) >= _NOTABLE_LAG:
            notes.append(f"rank {slowest} ({places[slowest]}) takes {lag:.2f} times as long as the median")
    shared = cuda and ranks_on_a_device(ctx.machine, step.ranks) > 1
    unjudged = "ranks shared a GPU" if shared else alteration(str(case["model"]), step.model)
    unjudged = unjudged or ctx.unsettled(warmup_s, duration_s)
    ctx.report(seen, metrics, details=details, note="; ".join(notes), unjudged=unjudged, overall=True)
