"""The `torch` engine: load a model, time whole batches, check the last of them, and report."""

import dataclasses
import math
import resource
import sys

import torch

from skubench.measure.context import Context
from skubench.measure.limiter import settle

from . import reporting, verify
from .config import Config
from .decoder import Decoder, load_decoder
from .generation import Batches, Generation
from .plain import Plain
from .workload import Workload

_REHEARSED = 4  # cases
_LONG_PREFILL = 16  # passes. A batch with more takes longer than the warm-up needs to.
_SHARED = "Several ranks shared a device: this shows that tensor parallelism works, not how fast."


def _operations(backend: str, device: torch.device) -> Plain:
    if backend == "plain":
        return Plain()
    # Without Triton this must fail: the plain path's figure would blame the machine for a missing package.
    from .fused import Fused

    return Fused.on(device)


def prepare(work: Workload, ctx: Context, backend: str) -> Decoder:
    """The decoder for `work`. Its weights are kept for the next case."""
    ops = _operations(backend, ctx.device)

    def load() -> Decoder:
        torch.cuda.empty_cache()  # the last model's memory
        return load_decoder(work, ctx.device, ctx.group.rank)

    decoder = ctx.keep("decoder", (work.model, work.precision, work.tp, work.weights), load)
    if ctx.device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    return dataclasses.replace(decoder, ops=ops)


def _peak_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.max_memory_reserved())
    if device.type == "mps":
        return int(torch.mps.driver_allocated_memory())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _batches(work: Workload, ctx: Context) -> Batches:
    def make() -> Batches:
        decoder = prepare(work, ctx, work.best_backend(ctx.machine))
        return Batches(Generation(decoder, work))

    return ctx.keep("batches", work, make)


def _precompile(work: Workload, ctx: Context) -> None:
    from .precompile import precompiling

    with precompiling(ctx.device) as ops:
        generation = Generation(dataclasses.replace(prepare(work, ctx, "plain"), ops=ops), work)
        generation.rehearse()
        if work.output_len > 1:
            generation.step()


def load_kernels(works: list[Workload], ctx: Context) -> None:
    """Make the first model's weights, and compile for its first cases. The very first stays ready to run."""
    shared = [work for work in works if (work.name, work.precision) == (works[0].name, works[0].precision)]
    if shared and works[0].best_backend(ctx.machine) == "fused":
        _precompile(works[0], ctx)
    for work in reversed(shared[:_REHEARSED]):
        batches = _batches(work, ctx)
        if work is not works[0]:
            verify.compare_with_plain(batches.generation, torch.Generator())
        del batches  # before the next one is made


def run(config: Config, work: Workload, ctx: Context) -> None:
    backend, batches = work.best_backend(ctx.machine), _batches(work, ctx)
    random = torch.Generator().manual_seed(1)  # the same on every rank, and not the calibration's

    def repeat(seconds: float, at_least: int) -> tuple[list[torch.Tensor], list[reporting.Repetition]]:
        outputs: list[torch.Tensor] = []
        times, spent = [], 0.0
        while spent < seconds or len(outputs) < at_least:
            prompts = torch.randint(work.model.vocab, (work.batch, work.input_len), generator=random)
            output, took = batches.run(prompts)
            outputs.append(output)
            times.append(reporting.Repetition(*map(ctx.group.slowest, dataclasses.astuple(took))))
            spent += times[-1].last_token_s
        return outputs, times

    def warm_up(seconds: float) -> float:
        if len(batches.generation.passes) <= _LONG_PREFILL:
            return sum(each.last_token_s for each in repeat(seconds, 1)[1])
        spent = 0.0
        while spent < seconds:
            spent += ctx.group.slowest(batches.rehearse())
        return spent

    ctx.align()
    settle(ctx, warm_up, config.warmup_s)
    with ctx.observe() as seen:
        outputs, times = repeat(config.duration_s, config.repetitions)
    peak_memory_bytes = _peak_memory_bytes(ctx.device)

    agreement = verify.compare_with_plain(batches.generation, random)

    def check() -> None:
        for output in outputs:
            verify.expect_whole(output, work)
        agreement.expect_within_rounding(work)

    seen.check(check)
    ranks = ctx.group.gather((ctx.info.id, sum(t.energy_j or 0.0 for t in seen.telemetry), peak_memory_bytes))
    joules = {device: energy_j for device, energy_j, _ in ranks}
    found = dataclasses.asdict(agreement) | {"limit": verify.error_limit(work)}
    checked = {k: round(v, 5) for k, v in found.items() if v is not None and math.isfinite(v)}
    reporting.report(
        ctx,
        seen,
        dataclasses.replace(work, experts_used=batches.generation.experts_used()),
        times,
        peak_memory_bytes=max(peak for _, _, peak in ranks),
        energy_j=sum(joules.values()) if all(joules.values()) else None,
        details={"backend": backend, "check": checked},
        unjudged=_SHARED if len(joules) < work.tp else ctx.unsettled(config.warmup_s, config.duration_s),
    )
