"""Greedy generation for a static batch. All its state is on the device, so a CUDA graph can replay it."""

import functools
import time
from collections.abc import Callable

import torch
from torch import Tensor

from .decoder import Decoder
from .reporting import Repetition
from .workload import PREFILL_TOKENS, Workload


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.get_device_module(device).synchronize()


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def replayable(
    call: Callable[[], None], decoder: Decoder, rehearse: Callable[[], None] | None = None
) -> Callable[[], None]:
    """`call` as a CUDA graph if that can be made, or else `call` itself. It or `rehearse` has run once."""
    device, rehearse = decoder.weights.embedding.device, rehearse or call
    if device.type != "cuda" or not decoder.capturable:
        rehearse()
        return call
    stream, graph = _side_stream(device), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        rehearse()  # compiles the kernels and sets up the libraries, which a capture may not do
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):  # NCCL has a watchdog
        call()
    replay: Callable[[], None] = graph.replay
    return replay


class Generation:
    """The two phases. There is no end-of-text token: every row gets exactly `output_len` tokens."""

    def __init__(self, decoder: Decoder, work: Workload) -> None:
        self.decoder, self.input_len, self.output_len = decoder, work.input_len, work.output_len
        self.device = decoder.weights.embedding.device
        self.caches = decoder.caches(work.batch, work.length, fp8=work.kv_cache == "fp8")
        self.tokens = torch.zeros(work.batch, work.length, dtype=torch.long, device=self.device)
        self.position = torch.zeros(1, dtype=torch.long, device=self.device)  # of the newest token
        self.logits = torch.empty(0)  # those that chose it
        size = max(1, PREFILL_TOKENS // work.input_len)
        self.passes = [slice(first, first + size) for first in range(0, work.batch, size)]  # of the prefill

    def _pass(self, rows: slice) -> Tensor:
        caches = self.caches if len(self.passes) == 1 else [each.rows(rows) for each in self.caches]
        return self.decoder.forward(self.tokens[rows, : self.input_len], caches)

    def prefill(self) -> None:
        self._begin([self._pass(rows) for rows in self.passes])

    def rehearse(self) -> None:
        """Run every kernel of the prefill. The first pass stands in for all but the last."""
        alike = [self._pass(self.passes[0])] * (len(self.passes) - 1) if len(self.passes) > 1 else []
        self._begin([*alike, self._pass(self.passes[-1])])

    def _begin(self, states: list[Tensor]) -> None:
        with self.decoder.span("tokens", None):
            self.position.fill_(self.input_len - 1)
            state = torch.cat(states)
        self._append(state)

    def step(self) -> None:
        with self.decoder.span("tokens", None):
            ids = self.tokens.index_select(1, self.position)
        self._append(self.decoder.forward(ids, self.caches, self.position))

    def _append(self, state: Tensor) -> None:
        self.logits = self.decoder.logits(state)
        chosen = self.decoder.greedy(self.logits)
        with self.decoder.span("tokens", None):
            self.position += 1
            self.tokens[:, self.position] = chosen

    def experts_used(self) -> float:
        """How many of a layer's experts a step of the last batch used, on average. 0 for a dense model."""
        experts, length = self.decoder.model.experts, self.tokens.shape[1]
        if not experts:
            return 0.0
        first = min(self.input_len, length - 2)  # without a step, the prompts' last tokens stand in
        counts = []
        for cache in self.caches:
            chosen = cache.choices[:, first:-1].transpose(0, 1).flatten(1).long()
            counts.append(chosen.new_zeros(len(chosen), experts).scatter_(1, chosen, 1).sum(1))
        return float(torch.cat(counts).float().mean())


class Batches:
    """Runs whole batches, and times them as their caller would: from prompts on the host to tokens there."""

    def __init__(self, generation: Generation) -> None:
        self.generation = generation
        self._prefill = replayable(generation.prefill, generation.decoder, generation.rehearse)
        self._step = replayable(generation.step, generation.decoder) if generation.output_len > 1 else None

    def rehearse(self) -> float:
        """Load the device with a little of the prefill. Returns the seconds that it took."""
        began, replayed = time.perf_counter(), self.generation.logits
        self.generation.rehearse()
        self.generation.logits = replayed  # a graph writes where it did when it was captured
        synchronize(self.generation.device)
        return time.perf_counter() - began

    def run(self, prompts: Tensor) -> tuple[Tensor, Repetition]:
        """The generated tokens, (batch, output_len), and when they came."""
        generation, input_len = self.generation, self.generation.input_len
        # Whatever this batch leaves unwritten must not pass for its output.
        generation.tokens.fill_(-1)
        generation.logits.fill_(float("nan"))
        synchronize(generation.device)
        began = time.perf_counter()
        generation.tokens[:, :input_len] = prompts.to(generation.device)
        self._prefill()
        synchronize(generation.device)
        first_token_s = time.perf_counter() - began
        if self._step:
            for _ in range(generation.output_len - 1):
                self._step()
        output = generation.tokens[:, input_len:].to("cpu", copy=True)
        return output, Repetition(first_token_s, time.perf_counter() - began)
