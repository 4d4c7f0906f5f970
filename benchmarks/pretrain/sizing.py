"""What a training step computes, how much memory it takes, and whether it can run. Nothing imports torch."""

import bisect
from dataclasses import dataclass, replace

import psutil
from msgspec import structs

from skubench.catalogue import card_named
from skubench.measure.plan import Machine
from skubench.models import SIZES, Architecture
from skubench.system.description import Device

LOSS_CHUNK = 2048  # tokens whose logits exist at once
CHECKED_TOKENS = 1024  # the start of a sequence that is computed again in fp32

_USUAL_LENGTH = 8192
_FAMILIES = ("llama", "mistral", "phi3")
_UNDERSTOOD = {
    *SIZES,
    *("family", "max_positions", "rope_theta", "rope_scaling", "sliding_window", "norm_eps"),
    *("tied_embeddings", "source"),
}
_STATE_BYTES = 12  # of a weight: its master and AdamW's two moments, all in fp32
_GPU_RESERVE_BYTES = 3e9  # for CUDA's context, the libraries' workspaces and NCCL's buffers
_USABLE = 0.95  # of the memory; the allocator cannot fill the rest


@dataclass(frozen=True)
class Step:
    """One step of training on each of `ranks` ranks, with `layers` of the model's layers."""

    model: Architecture
    layers: int
    batch: int
    seq_len: int
    ranks: int = 1

    @property
    def tokens(self) -> int:
        """On one rank."""
        return self.batch * self.seq_len

    @property
    def _layer_weights(self) -> int:
        return sum(inputs * outputs for inputs, outputs in self.model.linear_shapes().values())

    @property
    def parameters(self) -> int:
        return structs.replace(self.model, layers=self.layers).parameters

    @property
    def flops(self) -> int:
        """What one rank must compute: the matrices and causal attention, forward and twice that backward.

        The embedding's lookup, the masked half of attention and whatever is computed again do not count.
        """
        model = self.model
        matrices = self.layers * self._layer_weights + model.vocab * model.hidden
        attention = self.layers * model.heads * model.head_dim * self.seq_len
        return 6 * self.tokens * (matrices + attention)

    def needed_bytes(self, item_bytes: int = 2) -> float:
        """The most that one rank holds, if its arithmetic has numbers of `item_bytes`."""
        model, table = self.model, self.model.vocab * self.model.hidden
        attention = 2 * (model.heads + model.kv_heads) * model.head_dim
        layer_activations = 4 * model.hidden + attention + 4 * model.intermediate
        # The backward pass of one layer needs about as much again as that layer kept.
        activations = self.tokens * ((self.layers + 1) * layer_activations + model.vocab)
        passing = item_bytes * (activations + min(self.tokens, LOSS_CHUNK) * model.vocab)
        if self.ranks == 1:
            # Every weight has a cast copy and a gradient, and the largest a spare one. The gradients are
            # widened to fp32 once the copies and the activations are gone.
            copies = 2 * item_bytes * (self.parameters + max(table, self._layer_weights))
            return _STATE_BYTES * self.parameters + copies + max(passing, 2 * self.parameters)
        # Both tables and two layers are whole, each with FSDP's buffers in either direction.
        copies = (3 * item_bytes + 4) * 2 * (table + self._layer_weights)
        return (_STATE_BYTES + 4) * self.parameters / self.ranks + copies + passing

    def _fits(self, room: "Room") -> bool:
        return self.needed_bytes(room.item_bytes) <= room.bytes

    def within(self, room: "Room") -> "Step":
        """This step with as many of its layers as fit, and at least one."""
        counts = range(1, self.layers + 1)
        fitting = bisect.bisect_left(counts, True, key=lambda n: not replace(self, layers=n)._fits(room))
        return replace(self, layers=max(1, fitting))

    def obstacle(self, name: str, machine: Machine) -> str:
        """Why this step cannot run here; empty if it can."""
        model, room = self.model, room_for(machine, self.ranks)
        if extras := _extras(model):
            return (
                f"pretrain trains dense Llama, Mistral and Phi-3 models, and {name} has {extras}. "
                "Choose another, such as model=llama3_8b."
            )
        if self.seq_len > (longest := _longest(model)):
            return (
                f"{name} attends to {longest:,} tokens at most, and pretrain has no sliding window. "
                f"Lower pretrain.seq_len to {longest}."
            )
        if machine.platform == "cuda":
            for device in machine.devices:
                if device.compute_capability and device.compute_capability < (8, 0):
                    return f"The {device.name} has no bf16, which pretrain needs."
            if model.head_dim % 8 or model.head_dim > 256:
                return f"Fused attention needs a head_dim of 8, 16 ... 256, and {name} has {model.head_dim}."
        if not self._fits(room):
            fewer = "pretrain.layers, " * (self.layers > 1)
            return (
                f"Training {self.layers} of the layers of {name} needs "
                f"{self.needed_bytes(room.item_bytes) / 1e9:,.1f} GB for each rank, and "
                f"{max(0, room.bytes) / 1e9:,.1f} GB can be used. Lower {fewer}pretrain.seq_len or "
                "pretrain.batch, or choose a smaller model, such as model=smollm2_135m."
            )
        return ""


def _extras(model: Architecture) -> str:
    """What a model has beyond the decoder that is trained here."""
    if model.family not in _FAMILIES:
        return f"family={model.family}"
    fields = [field for field in structs.fields(model) if field.name not in _UNDERSTOOD]
    return ", ".join(field.name for field in fields if getattr(model, field.name) != field.default)


def _longest(model: Architecture) -> int:
    return min(model.max_positions, model.sliding_window or model.max_positions)


def usual_length(model: Architecture) -> int:
    return min(_USUAL_LENGTH, _longest(model))


@dataclass(frozen=True)
class Room:
    bytes: float  # for one rank
    item_bytes: int  # of the numbers that it computes with


def _memory_bytes(device: Device) -> float:
    """The size that a card is sold as, so that all of its kind get the same case, whatever their drivers."""
    card, seen = card_named(device.name), device.memory_bytes or 0
    return card.memory_gb * 1e9 if card and seen >= card.least_memory_bytes else seen


def ranks_on_a_device(machine: Machine, ranks: int) -> int:
    if machine.span:
        return ranks if machine.span.shares_device else 1
    return -(-ranks // len(machine.devices))


def room_for(machine: Machine, ranks: int) -> Room:
    if machine.platform != "cuda":  # all ranks share the host's memory, which others need too
        here = -(-ranks // machine.span.nodes) if machine.span else max(ranks, len(machine.devices))
        return Room(psutil.virtual_memory().total / 2 / here, 4)
    memory = min(map(_memory_bytes, machine.devices)) / ranks_on_a_device(machine, ranks)
    return Room(_USABLE * memory - _GPU_RESERVE_BYTES, 2)
