"""The decoder's operations on an NVIDIA GPU: cuBLASLt's products, flash attention and Triton between them.

Kernels compile once for a model and precision, with no tuning at run time. Q, K and V are one matrix, and
gate and up another. FP8 is e4m3 with fast accumulation and one static scale for each matrix and each input;
the router and all else stay in bf16. An FP8 cache has no scale, and saturates at 448.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton import JITFunction, cdiv, next_power_of_2

from . import expert_kernels, gated_kernel, kernels
from .cache import Cache
from .plain import Plain, Routing, split_heads
from .weights import FP8, Linear

_BLOCK = 2048  # values for each program of an elementwise kernel: 16 a thread
_NORMED_HEADS = 16  # for each program
_MAX_SPLITS = 32
_KEYS_A_SPLIT = 256  # a shorter stretch saves less than the merging kernel costs
_BAND = 8  # tiles of experts' queues that run side by side
_GATED_TILE = 128  # rows, inputs and outputs
_GATED_BAND = 32  # tiles of rows that run side by side
_GATED_ROWS = 256  # with fewer, reading the weights takes the time, and cuBLASLt is as fast

Launch = Callable[[JITFunction, tuple[int, ...]], Callable[..., object]]
_Ops = TypeVar("_Ops", bound="Fused")


def _input_of(layer: Linear, like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=like.dtype if layer.input_scale is None else FP8)


@dataclass(frozen=True)
class _Queued(Routing):
    queues: Tensor  # (experts, tokens): the numbers of each expert's choices
    lengths: Tensor


def _step_tile(fp8: bool) -> dict[str, int]:
    """For attention over the cache: the winners of a sweep on an H100."""
    return {"BLOCK_KEYS": 64, "num_warps": 2 if fp8 else 4, "num_stages": 3 if fp8 else 2}


def _expert_tile(queue: float, weight_size: int, gated: bool) -> dict[str, int]:
    """For experts whose queues have the length `queue` on average. Most queues should fit in one tile."""
    choices = min(128, max(16, next_power_of_2(int(1.5 * queue))))
    tile = {
        "BLOCK_CHOICES": choices,
        "BLOCK_OUTPUTS": 64 if gated else 128,
        "BLOCK_INPUTS": 128 // weight_size,
    }
    return tile | {"num_warps": 4, "num_stages": 3}


def _expert_product(
    launch: Launch, x: Tensor, layer: Linear, routing: Routing, into: Linear | None
) -> Tensor:
    """The gated product that feeds `into`, or without one the down projection."""
    assert isinstance(routing, _Queued)
    (tokens, active), (experts, outputs, inputs) = routing.chosen.shape, layer.weight.shape
    choices, outputs = tokens * active, outputs // 2 if into else outputs
    dtype = x.dtype if into or x.dtype != FP8 else torch.bfloat16
    out = x.new_empty(choices, outputs, dtype=dtype)
    tile = _expert_tile(choices / experts, layer.weight.element_size(), gated=into is not None)
    tiles = min(choices, choices // tile["BLOCK_CHOICES"] + experts)  # each queue may end in a partial one
    programs = cdiv(tiles, _BAND) * _BAND * cdiv(outputs, tile["BLOCK_OUTPUTS"])
    launch(expert_kernels.expert_product, (programs,))(
        x, layer.weight, out, routing.queues, routing.lengths, None if into else routing.shares,
        layer.input_scale, layer.weight_scale, into.input_scale if into else None, tokens,
        experts, active, inputs, outputs, next_power_of_2(experts), _BAND, **tile,
    )  # fmt: skip
    return out


class Fused(Plain):
    routes_on_host = False

    def __init__(self, multiprocessors: int, generation: int = 0) -> None:
        """`generation` is the first number of the compute capability."""
        self._multiprocessors = multiprocessors
        self._has_gated_kernel = generation == 9 and bool(find_spec("triton.tools.tensor_descriptor"))

    @classmethod
    def on(cls: type[_Ops], device: torch.device) -> _Ops:
        card = torch.cuda.get_device_properties(device)
        return cls(card.multi_processor_count, card.major)

    def _launch(self, kernel: JITFunction, grid: tuple[int, ...]) -> Callable[..., object]:
        launch: Callable[..., object] = kernel[grid]
        return launch

    def add_norm(
        self, x: Tensor, residual: Tensor, weight: Tensor, eps: float, into: Linear
    ) -> tuple[Tensor, Tensor]:
        rows, width = x.shape
        out, block = _input_of(into, x, rows, width), next_power_of_2(width)
        warps = min(16, max(1, block // 512))
        self._launch(kernels.add_norm, (rows,))(
            x, residual, weight, out, into.input_scale, eps, width, block, num_warps=warps
        )
        return out, residual

    def linear(self, x: Tensor, layer: Linear) -> Tensor:
        if layer.weight_scale is None:
            return functional.linear(x, layer.weight, layer.bias)
        return torch._scaled_mm(
            x,
            layer.weight.t(),
            layer.input_scale,
            layer.weight_scale,
            bias=layer.bias,
            out_dtype=torch.bfloat16,
            use_fast_accum=True,
        )

    def norm_heads(self, qkv: Tensor, gains: Tensor, kv_heads: int, eps: float) -> None:
        batch, tokens, all_heads, dim = qkv.shape
        self._launch(kernels.norm_heads, (batch * tokens, cdiv(all_heads - kv_heads, _NORMED_HEADS)))(
            qkv, gains, eps, all_heads - 2 * kv_heads, kv_heads, dim, _NORMED_HEADS, next_power_of_2(dim)
        )

    def rotate_prompt(self, qkv: Tensor, cache: Cache) -> tuple[Tensor, Tensor, Tensor]:
        batch, tokens, all_heads, dim = qkv.shape
        _, kv_heads, capacity, _ = cache.keys.shape
        sizes = (all_heads - 2 * kv_heads, kv_heads, dim // 2)
        self._launch(kernels.rotate_prompt, (batch * tokens,))(
            qkv, cache.keys, cache.values, cache.cos, cache.sin, tokens, capacity,
            *sizes, *map(next_power_of_2, sizes),
        )  # fmt: skip
        q, k, v = split_heads(qkv, cache)
        if cache.keys.dtype == FP8:  # the prompt attends to its keys and values before they are rounded
            return q, k, v
        return q, cache.keys[:, :, :tokens], cache.values[:, :, :tokens]

    def attend_prompt(self, q: Tensor, k: Tensor, v: Tensor, cache: Cache) -> Tensor:
        if q.shape[2] > cache.window:  # torch's fused attention takes no window
            return super().attend_prompt(q, k, v, cache)
        # cuDNN is faster. The references of the 16-bit cache were recorded without it.
        backends = [SDPBackend.CUDNN_ATTENTION] * (cache.keys.dtype == FP8) + [SDPBackend.FLASH_ATTENTION]
        with sdpa_kernel(backends, set_priority=True):
            return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    def attend_step(self, qkv: Tensor, cache: Cache, position: Tensor, into: Linear) -> Tensor:
        batch, kv_heads, capacity, dim = cache.keys.shape
        heads, block_dim = qkv.shape[2] - 2 * kv_heads, max(16, next_power_of_2(dim))
        # A small batch has too few (row, KV head) pairs to fill the GPU, so a long context is split.
        wanted = 4 * self._multiprocessors // (batch * kv_heads)
        splits = max(1, min(wanted, cache.window // _KEYS_A_SPLIT, _MAX_SPLITS))
        out = _input_of(into, qkv, batch, heads, dim)
        partial = qkv.new_empty(batch * heads, splits, dim + 4, dtype=torch.float32) if splits > 1 else None
        self._launch(kernels.attend_step, (batch * kv_heads, splits))(
            qkv, cache.keys, cache.values, cache.cos, cache.sin, position, out, into.input_scale, partial,
            capacity, cache.window, heads, kv_heads, dim,
            BLOCK_GROUP=max(16, next_power_of_2(heads // kv_heads)), BLOCK_DIM=block_dim,
            **_step_tile(cache.keys.dtype == FP8),
        )  # fmt: skip
        if splits > 1:
            self._launch(kernels.merge_splits, (batch * heads,))(
                partial, out, into.input_scale, splits, dim, block_dim, _MAX_SPLITS
            )
        return out

    def quantise(self, x: Tensor, into: Linear) -> Tensor:
        if into.input_scale is None:
            return x
        out = _input_of(into, x, *x.shape)
        self._launch(kernels.quantise, (cdiv(x.numel(), _BLOCK),))(
            x.contiguous(), out, into.input_scale, x.numel(), _BLOCK
        )
        return out

    def swiglu(self, gate_up: Tensor, into: Linear) -> Tensor:
        rows, width = gate_up.shape[0], gate_up.shape[1] // 2
        out = _input_of(into, gate_up, rows, width)
        self._launch(kernels.swiglu, (rows * cdiv(width, _BLOCK),))(
            gate_up, out, into.input_scale, width, _BLOCK
        )
        return out

    def joins_swiglu(self, x: Tensor, cache: Cache) -> bool:
        """The references of the 16-bit cache were recorded with two kernels."""
        return self._has_gated_kernel and x.dtype == cache.keys.dtype == FP8 and len(x) >= _GATED_ROWS

    def linear_swiglu(self, x: Tensor, gate_up: Linear, into: Linear) -> Tensor:
        from triton.tools.tensor_descriptor import TensorDescriptor

        (rows, inputs), outputs, tile = x.shape, len(gate_up.weight) // 2, [_GATED_TILE] * 2
        out, tiles = x.new_empty(rows, outputs), cdiv(rows, _GATED_TILE) * cdiv(outputs, _GATED_TILE)
        self._launch(gated_kernel.gated_product, (min(tiles, self._multiprocessors),))(
            TensorDescriptor.from_tensor(x, tile),
            TensorDescriptor.from_tensor(gate_up.weight.view(2, outputs, inputs), [2, *tile]),
            TensorDescriptor.from_tensor(out, tile),
            gate_up.input_scale, gate_up.weight_scale, into.input_scale, rows,
            inputs, outputs, _GATED_TILE, _GATED_BAND, num_warps=8, num_stages=4,
        )  # fmt: skip
        return out

    def route(self, logits: Tensor, active: int, normalise: bool) -> Routing:
        tokens, experts = logits.shape
        routing = _Queued(
            chosen=logits.new_empty(tokens, active, dtype=torch.int16),
            shares=logits.new_empty(tokens, active, dtype=torch.float32),
            queues=logits.new_empty(experts, tokens, dtype=torch.int32),
            lengths=logits.new_zeros(experts, dtype=torch.int32),
        )
        self._launch(expert_kernels.route, (tokens,))(
            logits, routing.chosen, routing.shares, routing.queues, routing.lengths, tokens,
            experts, active, normalise, next_power_of_2(experts), next_power_of_2(active), num_warps=1,
        )  # fmt: skip
        return routing

    def experts_swiglu(self, x: Tensor, gate_up: Linear, routing: Routing, into: Linear) -> Tensor:
        return _expert_product(self._launch, x, gate_up, routing, into)

    def experts_down(self, x: Tensor, down: Linear, routing: Routing) -> Tensor:
        return _expert_product(self._launch, x, down, routing, None)
