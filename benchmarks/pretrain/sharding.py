"""Spreading the decoder over the ranks with FSDP2."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor

from skubench.errors import Unsupported

from .model import Decoder


def _require_recent_fsdp(device: torch.device) -> None:
    runs_here = device.type != "cpu" or hasattr(torch.cpu.Stream, "record_event")
    if not (runs_here and hasattr(FSDPModule, "set_custom_all_gather")):
        raise Unsupported(
            f"The FSDP2 of torch {torch.__version__} is too old for pretrain. Install torch 2.11 or later."
        )


def shard(decoder: Decoder, device: torch.device, dtype: torch.dtype) -> None:
    """The master weights and the averaging of gradients stay in fp32, and all else is in `dtype`."""
    _require_recent_fsdp(device)
    if not dist.is_initialized():  # a device that trains alone
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    mesh = DeviceMesh.from_group(dist.group.WORLD, device.type)
    alone = mesh.size() == 1
    policy = MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=None if alone else torch.float32)
    for layer in decoder.layers:
        fully_shard(layer, mesh=mesh, mp_policy=policy, reshard_after_forward=not alone)
    # The head is needed again at once, and the embedding's backward pass does not read its weights.
    for module in [decoder] if decoder.tied else [decoder.embedding, decoder.head, decoder]:
        fully_shard(module, mesh=mesh, mp_policy=policy, reshard_after_forward=False)
    if alone:  # there is nothing to average, so the gradients stay where the backward pass puts them
        for unit in _units(decoder):
            unit.set_requires_gradient_sync(False)
            unit.set_reshard_after_backward(False)


def _units(decoder: Decoder) -> list[FSDPModule]:
    return [module for module in decoder.modules() if isinstance(module, FSDPModule)]


def take_gradients(decoder: Decoder) -> dict[str, Tensor]:
    """Call this after each backward pass. The decoder is left with its master weights and no gradients."""
    gradients = {name: weight.grad for name, weight in decoder.named_parameters() if weight.grad is not None}
    decoder.zero_grad()
    for unit in _units(decoder):
        unit.reshard()
    return gradients


def own_part(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Any) -> Tensor:
    """A master weight or a gradient from all of its shards. All ranks call this."""
    return tensor.full_tensor() if dist.get_world_size() > 1 else own_part(tensor)


def cut_off(decoder: Decoder) -> None:
    """From here on, this rank does the same work but waits for no other. That spoils its weights."""
    for unit in _units(decoder):
        unit.set_custom_all_gather(_RepeatOwnShard())
        unit.set_custom_reduce_scatter(_KeepOwnShard())


class _Local:
    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(size, dtype=dtype, device=device)


class _RepeatOwnShard(_Local):
    """An all-gather. It fills the whole output, since the values decide a GPU's power and so its clock."""

    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, group: Any, **_: Any) -> None:
        shards, own = output_tensor.view(group.size(), -1), group.rank()
        shards[:own] = input_tensor  # which is itself the row `own`
        shards[own + 1 :] = input_tensor


class _KeepOwnShard(_Local):
    """A reduce-scatter."""

    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, group: Any, **_: Any) -> None:
        output_tensor.copy_(input_tensor.view(group.size(), -1)[group.rank()])
