"""The decoder's operations in ordinary torch: the engine off NVIDIA GPUs, and the yardstick on them."""

import contextlib
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from .cache import Cache
from .weights import Linear


@dataclass(frozen=True)
class Routing:
    """Both are (tokens, active experts). Each entry is one choice."""

    chosen: Tensor
    shares: Tensor  # of the chosen experts in the token's result, in fp32


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.float().chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(heads.dtype)


def split_heads(qkv: Tensor, cache: Cache) -> tuple[Tensor, ...]:
    """(batch, tokens, all heads, dim) as queries, keys and values, each (batch, heads, tokens, dim)."""
    kv_heads = cache.keys.shape[1]
    parts: tuple[Tensor, ...] = qkv.transpose(1, 2).split(
        [qkv.shape[2] - 2 * kv_heads, kv_heads, kv_heads], 1
    )
    return parts


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
    # On a GPU, not the kernel that the fused path uses: a check must not share what it checks.
    backends = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with sdpa_kernel(backends) if q.is_cuda else contextlib.nullcontext():
        return functional.scaled_dot_product_attention(q, k, v, attn_mask=mask, is_causal=mask is None)


def _norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)


class Plain:
    """`into` is the layer that reads a result. The fused operations round to its FP8 format; these do not."""

    routes_on_host = True  # so that a mixture's steps cannot be captured in a graph

    def add_norm(
        self, x: Tensor, residual: Tensor, weight: Tensor, eps: float, into: Linear
    ) -> tuple[Tensor, Tensor]:
        """The RMSNorm of `residual + x`, and that sum. `residual` may be overwritten."""
        residual = residual + x
        return _norm(residual, weight, eps), residual

    def linear(self, x: Tensor, layer: Linear) -> Tensor:
        if layer.weight_scale is None:
            return functional.linear(x, layer.weight, layer.bias)
        x = functional.linear(x, layer.weight.to(x.dtype)).mul_(layer.weight_scale)
        return x if layer.bias is None else x.add_(layer.bias)

    def norm_heads(self, qkv: Tensor, gains: Tensor, kv_heads: int, eps: float) -> None:
        """The RMSNorm of each query and key in (batch, tokens, all heads, dim), in place."""
        q, k, _ = qkv.split([qkv.shape[2] - 2 * kv_heads, kv_heads, kv_heads], 2)
        for heads, gain in zip((q, k), gains, strict=True):
            heads.copy_(_norm(heads, gain, eps))

    def rotate_prompt(self, qkv: Tensor, cache: Cache) -> tuple[Tensor, Tensor, Tensor]:
        """Put whole prompts in the cache. Their queries, keys and values are (batch, heads, tokens, dim)."""
        q, k, v = split_heads(qkv, cache)
        tokens = q.shape[2]
        cos, sin = cache.cos[:tokens], cache.sin[:tokens]
        q, k = _rotate(q, cos, sin), _rotate(k, cos, sin)
        cache.put(slice(tokens), k, v)
        return q, k, v

    def attend_prompt(self, q: Tensor, k: Tensor, v: Tensor, cache: Cache) -> Tensor:
        """Causal attention, in the shape of `q`."""
        tokens, group = q.shape[2], q.shape[1] // k.shape[1]
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
        mask = None
        if tokens > cache.window:
            mask = q.new_ones(tokens, tokens, dtype=torch.bool).tril_().triu_(1 - cache.window)
        return _attend(q, k, v, mask)

    def attend_step(self, qkv: Tensor, cache: Cache, position: Tensor, into: Linear) -> Tensor:
        """Rotate, store and attend for each row's token at `position`; the result is (batch, heads, dim)."""
        q, k, v = split_heads(qkv, cache)
        batch, kv_heads, capacity, dim = cache.keys.shape
        cos, sin = cache.cos[position], cache.sin[position]
        cache.put(position, _rotate(k, cos, sin), v)
        age = position - torch.arange(capacity, device=q.device)
        mask = ((age >= 0) & (age < cache.window)).view(1, 1, 1, capacity)
        grouped = _rotate(q, cos, sin).reshape(batch, kv_heads, -1, dim)  # a group's heads stand in as tokens
        keys, values = cache.keys.to(q.dtype), cache.values.to(q.dtype)
        return _attend(grouped, keys, values, mask).reshape(batch, -1, dim)

    def quantise(self, x: Tensor, into: Linear) -> Tensor:
        return x

    def swiglu(self, gate_up: Tensor, into: Linear) -> Tensor:
        gate, up = gate_up.chunk(2, -1)
        return functional.silu(gate).mul_(up)

    def joins_swiglu(self, x: Tensor, cache: Cache) -> bool:
        """Whether `linear_swiglu` is faster than its two parts."""
        return False

    def linear_swiglu(self, x: Tensor, gate_up: Linear, into: Linear) -> Tensor:
        return self.swiglu(self.linear(x, gate_up), into)

    def choose(self, logits: Tensor, active: int) -> Tensor:
        return logits.topk(active).indices

    def route(self, logits: Tensor, active: int, normalise: bool) -> Routing:
        chosen = self.choose(logits, active)
        shares = logits.float().softmax(1).gather(1, chosen)
        return Routing(chosen.short(), shares / shares.sum(1, keepdim=True) if normalise else shares)

    def expert_linear(self, x: Tensor, layer: Linear, routing: Routing) -> Tensor:
        """Each choice's row of `x` through the expert that it chose."""
        experts = routing.chosen.flatten().long()
        out, queues = x.new_empty(len(x), layer.weight.shape[1]), experts.argsort()
        for expert, queue in enumerate(queues.split(experts.bincount().tolist())):
            if len(queue):
                scale = None if layer.weight_scale is None else layer.weight_scale[expert]
                out[queue] = self.linear(x[queue], Linear(layer.weight[expert], scale, layer.input_scale))
        return out

    def experts_swiglu(self, x: Tensor, gate_up: Linear, routing: Routing, into: Linear) -> Tensor:
        """From a row for each token to a row for each choice."""
        x = x.repeat_interleave(routing.chosen.shape[1], 0)
        return self.swiglu(self.expert_linear(x, gate_up, routing), into)

    def experts_down(self, x: Tensor, down: Linear, routing: Routing) -> Tensor:
        """Each choice's part of its token's result."""
        return self.expert_linear(x, down, routing).mul_(routing.shares.view(-1, 1))
