"""Timing one step whole, and then operation by operation."""

import contextlib
import dataclasses
import json
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity

from skubench.measure.context import Context, Observation
from skubench.measure.timing import Schedule
from skubench.models import alteration
from skubench.text import files

from ..llm import verify
from ..llm.engine import prepare
from ..llm.generation import Generation, replayable, synchronize
from ..llm.workload import Workload
from . import timeline
from .costs import step_costs
from .timeline import Event, Operation

_CLOSE = 0.1  # how far a GPU's operations may add up from the whole step without a remark


def _step(generation: Generation) -> None:
    """The last step of `generation`, which can be run again and again."""
    if generation.output_len == 1:
        generation.prefill()
        return
    with generation.decoder.span("tokens", None):
        generation.position.fill_(generation.input_len)
    generation.step()


def _operations(generation: Generation) -> list[Operation]:
    """One step, with each operation marked for the profiler and timed by the host's clock."""
    operations: list[Operation] = []
    usual, device = generation.decoder, generation.device

    @contextlib.contextmanager
    def span(op: str, layer: int | None) -> Iterator[None]:
        with (
            torch.profiler.record_function(timeline.MARK)
            if device.type == "cuda"
            else contextlib.nullcontext()
        ):
            began = time.perf_counter()
            yield
            synchronize(device)
            operations.append(Operation(op, layer, ms=(time.perf_counter() - began) * 1e3))

    generation.decoder = dataclasses.replace(usual, span=span)
    synchronize(device)
    _step(generation)
    generation.decoder = usual
    return operations


@contextlib.contextmanager
def _trace() -> Iterator[list[Event]]:
    """What the GPU and its driver did within the block. The list is filled when the block ends."""
    events: list[Event] = []
    with torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        time.sleep(0.005)  # records are dropped if the GPU's clock puts them outside the session
        yield events
        torch.cuda.synchronize()
        time.sleep(0.005)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.json"
        profiler.export_chrome_trace(str(path))
        events += json.loads(path.read_text(errors="replace"))["traceEvents"]


def _replays(replay: Callable[[], None], operations: list[Operation], count: int) -> list[list[float]]:
    with _trace() as events:
        for _ in range(count + 1):
            replay()
    return timeline.replay_times(operations, events)[-count:]  # the first starts on an idle GPU


def profile(work: Workload, backend: str, warmup_s: float, repetitions: int, ctx: Context) -> None:
    generation = Generation(prepare(work, ctx, backend), work)
    generation.tokens.copy_(torch.randint(work.model.vocab, generation.tokens.shape))
    if work.output_len > 1:
        generation.prefill()
    on_gpu = ctx.device.type == "cuda"
    if on_gpu:
        _step(generation)  # compiles
        with _trace() as events:
            operations = _operations(generation)
        timeline.assign_kernels(operations, events)
    step = replayable(lambda: _step(generation), generation.decoder)

    # The plain pass comes last, so that the profile follows the timing with the clocks still where they were.
    def check_tokens() -> None:
        verify.expect_whole(generation.tokens[:, work.input_len :], work)

    schedule = Schedule(warmup_s=warmup_s, max_warmup_s=warmup_s, max_s=0.5, graph=False)
    seen = ctx.time(
        step, check=check_tokens, outputs=[generation.tokens[:, -1], generation.logits], schedule=schedule
    )
    if on_gpu:
        runs = _replays(step, operations, repetitions)
    else:
        passes = [_operations(generation) for _ in range(repetitions)]
        operations, runs = passes[0], [[operation.ms for operation in each] for each in passes]
    for operation, times in zip(operations, zip(*runs, strict=True), strict=True):
        operation.ms = statistics.median(times)
    agreement = verify.compare_with_plain(generation, torch.Generator())
    seen.check(lambda: agreement.expect_within_rounding(work))
    _report(dataclasses.replace(work, experts_used=generation.experts_used()), backend, operations, seen, ctx)


def _save_trace(operations: Sequence[Operation], ctx: Context) -> str:
    title = " ".join(f"{key}={value}" for key, value in ctx.case.items() if key != "op")
    name = re.sub(r"[^\w]+", "-", "-".join(str(value) for key, value in ctx.case.items() if key != "op"))
    path = ctx.folder / "traces" / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    files.write_atomically(path, files.to_json(timeline.perfetto_trace(operations, title), indent=0))
    return str(path.relative_to(ctx.folder))


def _report(
    work: Workload, backend: str, operations: list[Operation], seen: Observation, ctx: Context
) -> None:
    step_ms, sum_ms = [seconds * 1e3 for seconds in seen.seconds], sum(each.ms for each in operations)
    trace, unjudged = _save_trace(operations, ctx), alteration(work.name, work.model) or work.routing_doubt()
    note = "Perfetto opens the files in the run's traces/ folder."
    if ctx.device.type != "cpu" and abs(sum_ms / statistics.median(step_ms) - 1) > _CLOSE:
        note += " Timing the operations changed their speed, so take their shares as rough."
    listed = [{"name": each.name, "op": each.op, "ms": round(each.ms, 6)} for each in operations]
    details = {"sum_ms": round(sum_ms, 6), "trace": trace, "ops": listed}
    if work.experts_used and work.output_len > 1:
        details["used_experts"] = round(work.experts_used, 2)
    ctx.report(seen, {"total_ms": step_ms, "count": 1}, details=details, note=note, unjudged=unjudged)

    costs = step_costs(work, backend, joined=all(each.op != "swiglu" for each in operations))
    checked = Observation(verified=seen.verified, problem=seen.problem)
    for op in dict.fromkeys(each.op for each in operations):
        times = [each.ms for each in operations if each.op == op]
        metrics: dict[str, float | Sequence[float]] = {"total_ms": sum(times), "count": len(times)}
        if op in costs and (seconds := sum(times) / 1e3):
            if costs[op].flops:
                metrics["tflops"] = costs[op].flops / seconds / 1e12
            metrics["gb_per_s"] = costs[op].bytes / seconds / 1e9
        summary = {"mean_ms": statistics.fmean(times), "max_ms": max(times), "share": sum(times) / sum_ms}
        details = {key: round(value, 6) for key, value in summary.items()}
        ctx.report(checked, metrics, case={"op": op}, details=details, unjudged=unjudged)
