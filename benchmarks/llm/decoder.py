"""A Llama-family decoder on one rank of a tensor-parallel group."""

import contextlib
import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from skubench.models import Architecture

from .cache import Cache, make_caches
from .plain import Plain, Routing
from .weights import Layer, Linear, Weights, fp8_scale, load_weights
from .workload import Workload

Span = Callable[[str, int | None], AbstractContextManager[object]]

_CALIBRATION_SHAPE = (8, 64)
_HEADROOM = 2.0  # other prompts give larger values than the calibration's; beyond this they saturate


def _untimed(op: str, layer: int | None) -> AbstractContextManager[object]:
    return contextlib.nullcontext()


@dataclass(frozen=True)
class Decoder:
    model: Architecture
    weights: Weights
    ops: Plain
    rank: int = 0
    tp: int = 1
    span: Span = _untimed  # entered around each operation, for the profile

    def caches(self, batch: int, length: int, *, keep: bool = True, fp8: bool = False) -> list[Cache]:
        return make_caches(self.model, self.tp, batch, length, self.weights.embedding, keep=keep, fp8=fp8)

    @property
    def capturable(self) -> bool:
        """Whether the host only launches its work, and never waits for a result."""
        return not (self.model.experts and self.ops.routes_on_host)

    def forward(
        self, ids: Tensor, caches: list[Cache], position: Tensor | None = None, last: int = 1
    ) -> Tensor:
        """The final state of each row's `last` tokens, (batch × last, hidden).

        `ids` is (batch, tokens): whole prompts, or one token a row that stands at `position`.
        """
        ops, span, eps = self.ops, self.span, self.model.norm_eps
        batch, tokens = ids.shape
        with span("embedding", None):
            x = functional.embedding(ids.reshape(-1), self.weights.embedding)
            residual = torch.zeros_like(x)
        for index, (layer, cache) in enumerate(zip(self.weights.layers, caches, strict=True)):
            with span("norm", index):
                x, residual = ops.add_norm(x, residual, layer.attention_norm, eps, layer.qkv)
            with span("qkv", index):
                x = ops.linear(x, layer.qkv)
            with span("view", index):
                x = x.view(batch, tokens, -1, self.model.head_dim)
            if layer.head_norms is not None:
                with span("head_norm", index):
                    ops.norm_heads(x, layer.head_norms, cache.keys.shape[1], eps)
            x = self._attend(x, cache, position, layer.o, index)
            with span("o", index):
                x = ops.linear(x, layer.o)
            self._sum_ranks(x, index)
            with span("norm", index):
                x, residual = ops.add_norm(x, residual, layer.mlp_norm, eps, layer.router or layer.gate_up)
            if layer.router:
                x = self._experts(x, layer, self._route(x, layer.router, cache, position, index), index)
            else:
                x = self._mlp(x, layer, cache, index)
            self._sum_ranks(x, index)
        with span("final_norm", None):
            x, residual = (each.view(batch, tokens, -1)[:, -last:].flatten(0, 1) for each in (x, residual))
            weight, head = self.weights.final_norm, self.weights.head
            return ops.add_norm(x.contiguous(), residual.contiguous(), weight, eps, head)[0]

    def _attend(self, qkv: Tensor, cache: Cache, position: Tensor | None, into: Linear, index: int) -> Tensor:
        ops, span = self.ops, self.span
        if position is not None:
            with span("attention", index):
                x = ops.attend_step(qkv, cache, position, into)
            with span("reshape", index):
                return x.flatten(1)
        with span("rotary", index):
            q, k, v = ops.rotate_prompt(qkv, cache)
        with span("attention", index):
            x = ops.attend_prompt(q, k, v, cache)
        with span("reshape", index):
            x = x.transpose(1, 2).reshape(qkv.shape[0] * qkv.shape[1], -1)
        if into.input_scale is None:
            return x
        with span("quantise", index):
            return ops.quantise(x, into)

    def _mlp(self, x: Tensor, layer: Layer, cache: Cache, index: int) -> Tensor:
        ops, span = self.ops, self.span
        joined = ops.joins_swiglu(x, cache)
        with span("gate_up", index):
            x = ops.linear_swiglu(x, layer.gate_up, layer.down) if joined else ops.linear(x, layer.gate_up)
        if not joined:
            with span("swiglu", index):
                x = ops.swiglu(x, layer.down)
        with span("down", index):
            return ops.linear(x, layer.down)

    def _route(self, x: Tensor, router: Linear, cache: Cache, position: Tensor | None, index: int) -> Routing:
        """Every rank has the same `x` and the whole router, so all choose alike."""
        ops, active = self.ops, self.model.active_experts
        with self.span("router", index):
            routing = ops.route(ops.linear(x, router), active, self.model.normalised_shares)
            chosen = routing.chosen.view(len(cache.choices), -1, active)
            cache.choices[:, slice(chosen.shape[1]) if position is None else position] = chosen
        return routing

    def _experts(self, x: Tensor, layer: Layer, routing: Routing, index: int) -> Tensor:
        """Each rank has a slice of every expert, as it has of a dense layer."""
        ops, span = self.ops, self.span
        if layer.gate_up.input_scale is not None:
            with span("quantise", index):
                x = ops.quantise(x, layer.gate_up)
        with span("gate_up", index):
            x = ops.experts_swiglu(x, layer.gate_up, routing, layer.down)
        with span("down", index):
            x = ops.experts_down(x, layer.down, routing)
        with span("combine", index):
            return x.view(*routing.chosen.shape, -1).sum(1)

    def _sum_ranks(self, x: Tensor, layer: int | None = None) -> None:
        if self.tp > 1:
            with self.span("all_reduce", layer):
                torch.distributed.all_reduce(x)

    def logits(self, state: Tensor) -> Tensor:
        """For this rank's part of the vocabulary."""
        with self.span("lm_head", None):
            return self.ops.linear(state, self.weights.head)

    def whole_vocabulary(self, logits: Tensor) -> Tensor:
        """Every rank's logits side by side, in fp32."""
        first = self.weights.first_token
        whole = functional.pad(logits.float(), (first, self.model.vocab - first - logits.shape[1]))
        self._sum_ranks(whole)
        return whole

    def greedy(self, logits: Tensor) -> Tensor:
        """Each row's likeliest token, (batch, 1). Ranks exchange only their own best, not their logits."""
        with self.span("sample", None):
            if self.tp == 1:
                return logits.argmax(1, keepdim=True)
            best, token = logits.max(1)
            offers = logits.new_zeros(2, len(logits), self.tp, dtype=torch.float32)  # exact for ids below 2²⁴
            offers[0, :, self.rank] = best
            offers[1, :, self.rank] = token + self.weights.first_token
            torch.distributed.all_reduce(offers)
            return offers[1].gather(1, offers[0].argmax(1, keepdim=True)).long()


class _Calibration(Plain):
    """Sets each FP8 layer's input scale from the values that reach it."""

    def linear(self, x: Tensor, layer: Linear) -> Tensor:
        if layer.weight_scale is not None and layer.input_scale is None:
            layer.input_scale = fp8_scale(x, _HEADROOM)
        return super().linear(x, layer)

    def expert_linear(self, x: Tensor, layer: Linear, routing: Routing) -> Tensor:
        layer.input_scale = fp8_scale(x, _HEADROOM)  # one for all experts, since some get no token here
        return super().expert_linear(x, layer, routing)


def load_decoder(work: Workload, device: torch.device, rank: int = 0) -> Decoder:
    """The model with plain operations, calibrated if it is in FP8."""
    decoder = Decoder(work.model, load_weights(work, device, rank), Plain(), rank, work.tp)
    if work.precision == "fp8":
        ids = torch.randint(work.model.vocab, _CALIBRATION_SHAPE, generator=torch.Generator().manual_seed(0))
        caches = decoder.caches(*_CALIBRATION_SHAPE, keep=False)
        dataclasses.replace(decoder, ops=_Calibration()).forward(ids.to(device), caches)
    return decoder
