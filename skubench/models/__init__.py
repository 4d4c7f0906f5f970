"""Language models as data: the sizes of a Llama-family decoder, from conf/model/ or from a checkpoint."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta, Struct

from skubench import ROOT
from skubench.errors import InputError, unknown
from skubench.models import checkpoints
from skubench.skus import MAX_YAML_BYTES
from skubench.text import files

FOLDER = ROOT / "conf" / "model"
SIZES: tuple[str, ...] = ("hidden", "intermediate", "layers", "heads", "kv_heads", "head_dim", "vocab")
SIZES += ("experts", "active_experts")
EXPERT_ROLES = ("gate_up", "down")

_Size = Annotated[int, Meta(gt=0, lt=2**31)]
_Positive = Annotated[float, Meta(gt=0, lt=1e30)]
_Experts = Annotated[int, Meta(ge=0, le=4096)]
_MIXTURES = ("mixtral", "qwen3_moe")


class RopeScaling(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a model stretches its rotary frequencies past the length that it was first trained on."""

    kind: Literal["linear", "llama3", "longrope"]
    factor: _Positive = 1.0
    original_positions: _Size = 8192
    low_freq_factor: _Positive = 1.0  # llama3
    high_freq_factor: _Positive = 4.0
    short_factor: tuple[_Positive, ...] = ()  # longrope: one for each pair of a head's channels
    long_factor: tuple[_Positive, ...] = ()
    attention_factor: _Positive | None = None


class Architecture(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A decoder with RMSNorm, rotary positions, grouped-query attention, and SwiGLU or experts of it."""

    hidden: _Size
    intermediate: _Size  # in a mixture, that of one expert
    layers: _Size
    heads: _Size
    kv_heads: _Size
    head_dim: _Size
    vocab: _Size
    family: Literal["llama", "mistral", "phi3", "qwen2", "qwen3", "mixtral", "qwen3_moe"] = "llama"
    experts: _Experts = 0  # in each layer
    active_experts: _Experts = 0  # for each token
    normalised_shares: bool = True  # whether the shares of a token's experts are scaled to add up to 1
    max_positions: _Size = 8192
    rope_theta: _Positive = 10000.0
    rope_scaling: RopeScaling | None = None
    sliding_window: _Size | None = None
    full_attention_layers: tuple[Annotated[int, Meta(ge=0)], ...] = ()  # those that see past the window
    norm_eps: _Positive = 1e-5
    tied_embeddings: bool = False
    source: str = ""  # the Hub id or the folder of its real weights
    unsupported: str = ""  # why only another engine can run this checkpoint; its sizes then say nothing

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads:
            raise ValueError(f"heads ({self.heads}) must be a multiple of kv_heads ({self.kv_heads})")
        if self.head_dim % 2:
            raise ValueError(f"head_dim ({self.head_dim}) must be even")
        if self.family in _MIXTURES and not 0 < self.active_experts <= self.experts:
            raise ValueError(f"active_experts must be from 1 to experts ({self.experts})")
        if self.family not in _MIXTURES and (self.experts or self.active_experts):
            raise ValueError(f"a model with experts must have the family {' or '.join(_MIXTURES)}")
        if any(layer >= self.layers for layer in self.full_attention_layers):
            raise ValueError(f"full_attention_layers count from 0, and must be below layers ({self.layers})")
        if (scaling := self.rope_scaling) is None:
            return
        if scaling.kind == "llama3" and scaling.high_freq_factor <= scaling.low_freq_factor:
            raise ValueError("high_freq_factor must be above low_freq_factor")
        lengths = {len(scaling.short_factor), len(scaling.long_factor)}
        if scaling.kind == "longrope" and lengths != {self.head_dim // 2}:
            raise ValueError(f"short_factor and long_factor must each have {self.head_dim // 2} values")

    @property
    def qkv_bias(self) -> bool:
        return self.family == "qwen2"

    @property
    def head_norms(self) -> bool:
        """Whether each head's query and key pass through an RMSNorm before they are rotated."""
        return self.family.startswith("qwen3")

    def window(self, layer: int, length: int) -> int:
        """How many of `length` tokens the last one sees in a layer, itself included."""
        return length if layer in self.full_attention_layers else min(length, self.sliding_window or length)

    @property
    def parameters(self) -> int:
        embeddings = self.vocab * self.hidden * (1 if self.tied_embeddings else 2)
        vectors = 2 * self.hidden + 2 * self.head_dim * self.head_norms
        vectors += self.linear_shapes()["qkv"][1] * self.qkv_bias
        matrices = self.linear_parameters() + self.router_parameters
        return matrices + embeddings + self.layers * vectors + self.hidden

    @property
    def router_parameters(self) -> int:
        return self.layers * self.experts * self.hidden

    def copies(self, role: str) -> int:
        """How many matrices a layer has in one of the roles of `linear_shapes`."""
        return self.experts if self.experts and role in EXPERT_ROLES else 1

    def linear_parameters(self, tp: int = 1) -> int:
        """The weights that one rank holds in the layers' matrices, with all experts and without routers."""
        return self.layers * sum(k * n * self.copies(role) for role, (k, n) in self.linear_shapes(tp).items())

    def used_parameters(self, tp: int, experts: float) -> float:
        """The part of `linear_parameters` that is used if each layer uses so many of its experts."""
        shapes = self.linear_shapes(tp)
        each = sum(shapes[role][0] * shapes[role][1] for role in EXPERT_ROLES)
        return self.linear_parameters(tp) - self.layers * (self.experts - experts) * each

    def experts_reached(self, tokens: int) -> float:
        """How many of a layer's experts so many tokens use, on average, if the router favours none."""
        return self.experts * (1 - (1 - self.active_experts / self.experts) ** tokens) if self.experts else 0

    def tp_problem(self, tp: int) -> str:
        """Why the model cannot be split among `tp` ranks; empty if it can, or if only its engine knows."""
        if self.unsupported:
            return ""
        if self.heads % tp:
            return f"its {self.heads} attention heads do not divide by tp={tp}"
        if self.kv_heads % tp and tp % self.kv_heads:
            return f"its {self.kv_heads} KV heads can be neither divided among nor repeated across tp={tp}"
        if self.intermediate % tp:
            return f"its intermediate size {self.intermediate} does not divide by tp={tp}"
        return ""

    def tp_degrees(self) -> list[int]:
        return [tp for tp in range(1, min(self.heads, 256) + 1) if not self.tp_problem(tp)]

    def split_heads(self, tp: int) -> tuple[int, int]:
        """The query heads and KV heads of one rank. With more ranks than KV heads, those are repeated."""
        if problem := self.tp_problem(tp):
            degrees = ", ".join(map(str, self.tp_degrees()))
            raise InputError(f"This model cannot be split: {problem}. Choose tp from: {degrees}.")
        return self.heads // tp, max(1, self.kv_heads // tp)

    def linear_shapes(self, tp: int = 1) -> dict[str, tuple[int, int]]:
        """(K, N), that is (inputs, outputs), of each linear layer or expert on one of `tp` ranks."""
        tp = 1 if self.unsupported else tp
        heads, kv_heads = self.split_heads(tp)
        return {
            "qkv": (self.hidden, (heads + 2 * kv_heads) * self.head_dim),
            "o": (heads * self.head_dim, self.hidden),
            "gate_up": (self.hidden, 2 * self.intermediate // tp),
            "down": (self.intermediate // tp, self.hidden),
        }


def parse_model(name: str, section: Mapping[str, Any], *, any_engine: bool = False) -> Architecture:
    """A section of the config's `models`. One that gives only `source` takes its sizes from there.

    A checkpoint whose architecture skubench does not implement is refused, unless `any_engine` is set.
    """
    if not isinstance(section, Mapping):
        raise InputError(f"models.{name} must be a set of fields, like the files in conf/model/.")
    for key in section:
        if key not in Architecture.__struct_fields__:
            raise unknown(f"field of models.{name}", key, Architecture.__struct_fields__)
    if set(section) == {"source"}:
        section = checkpoints.read_sizes(str(section["source"]))
    try:
        # Not strict, since plain YAML reads 1e-5 as text.
        model = msgspec.convert(dict(section), Architecture, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"The model {name} is not valid: {error}. docs/llm.md lists the fields.") from error
    if model.unsupported and not any_engine:
        raise InputError(refusal(model))
    return model


def refusal(model: Architecture) -> str:
    problem = checkpoints.cannot_run(model.source, model.unsupported)
    return f"{problem} Try benchmarks=llm llm.engine=tensorrt_llm."


def model_names() -> list[str]:
    return files.yaml_names(FOLDER)


def load_model(name: str) -> Architecture:
    """One of the models in conf/model/."""
    if name not in model_names():
        raise unknown("model", name, model_names())
    path = FOLDER / f"{name}.yaml"
    try:
        return parse_model(name, yaml.safe_load(files.read_text(path, MAX_YAML_BYTES)))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not a valid model file: {error}") from error


def chosen(
    models: Mapping[str, Mapping[str, Any]], default_names: Iterable[str], *, any_engine: bool = False
) -> dict[str, Architecture]:
    """The models picked with `model=`, or else the named ones from conf/model/."""
    if models:
        return {name: parse_model(name, section, any_engine=any_engine) for name, section in models.items()}
    return {name: load_model(name) for name in default_names}


def alteration(name: str, model: Architecture) -> str:
    """Why no reference for `name` may judge `model`: it differs from the built-in one. Else empty."""
    if name not in model_names():
        return ""
    built_in = load_model(name)
    shaping = (*SIZES, "sliding_window", "full_attention_layers", "qkv_bias", "head_norms")
    changed = [key for key in shaping if getattr(model, key) != getattr(built_in, key)]
    return f"This {name} is not the built-in one: its {', '.join(changed)} changed." if changed else ""
