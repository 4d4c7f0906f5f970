"""From a config.json of transformers to the fields of `models.Architecture`."""

import json
from typing import Any

# What transformers assumes where a family's config.json is silent. A null is not silence.
_QWEN = {"num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {},
    "mistral": {"num_key_value_heads": 8, "sliding_window": 4096},
    "phi3": {"rms_norm_eps": 1e-5},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
    "mixtral": {
        "num_key_value_heads": 8,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
        "num_experts": 8,
        "num_experts_per_tok": 2,
    },
    "qwen3_moe": {
        "num_key_value_heads": 4,
        "sliding_window": 4096,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
    },
}
FAMILIES = tuple(_DEFAULTS)

_SCALINGS = ("default", "linear", "llama3", "longrope", "su")
_ANY_SIZE = 16  # stands for one that is not known, and suits every precision


def fields(config: dict[str, Any]) -> dict[str, Any]:
    """A model that the torch engine cannot run gets only what a prompt needs, and the reason."""
    if config.get("model_type") == "ministral":  # the name under which a Mistral with layer_types is saved
        config = config | {"model_type": "mistral"}
    config = _DEFAULTS.get(str(config.get("model_type")), {}) | config
    # transformers 5 moved rope_theta and rope_scaling into rope_parameters, which a rope_scaling replaces.
    rope = config | (config.get("rope_scaling") or config.get("rope_parameters") or {})
    if problem := _problem(config, rope):
        return _for_another_engine(config | (config.get("text_config") or {}), problem)
    sizes = _sizes(config) | _experts(config)
    return (
        sizes
        | _windows(config)
        | {
            "family": config["model_type"],
            "rope_theta": rope.get("rope_theta", 10000.0),
            "rope_scaling": _rope_scaling(rope, sizes["max_positions"]),
            "norm_eps": config.get("rms_norm_eps", 1e-6),
            "tied_embeddings": config.get("tie_word_embeddings", False),
        }
    )


def _for_another_engine(config: dict[str, Any], problem: str) -> dict[str, Any]:
    """Other families leave sizes out, or vary them from layer to layer, so none is read."""
    if not config.get("vocab_size"):
        raise ValueError(f"{problem}, and for another engine its config.json would have to give vocab_size")
    positions = config.get("max_position_embeddings") or 2**31 - 1
    unknown = dict.fromkeys(("hidden", "intermediate", "layers", "heads", "kv_heads", "head_dim"), _ANY_SIZE)
    return unknown | {"vocab": config["vocab_size"], "max_positions": positions, "unsupported": problem}


def _problem(config: dict[str, Any], rope: dict[str, Any]) -> str:
    if config.get("model_type") not in FAMILIES:
        return f"its model_type is {config.get('model_type')!r}"
    for feature in ("attention_bias", "mlp_bias"):
        if config.get(feature) and (config["model_type"], feature) != ("qwen2", "attention_bias"):
            return f"its config.json sets {feature}"
    # ModelOpt leaves the architecture as it was, so its sizes serve for random weights.
    quantisation = config.get("quantization_config") or {}
    makers = (quantisation.get("quant_method"), (quantisation.get("producer") or {}).get("name"))
    if quantisation and "modelopt" not in makers:
        return "its config.json sets quantization_config"
    if config.get("hidden_act", "silu") != "silu":
        return f"its activation is {config['hidden_act']!r}"
    if rope.get("partial_rotary_factor", 1) != 1:
        return "it rotates only part of each head"
    if _rope_kind(rope) not in _SCALINGS:
        return f"its rope scaling is {_rope_kind(rope)!r}"
    if others := set(config.get("layer_types") or ()) - {"full_attention", "sliding_attention"}:
        return f"its layer_types include {min(others)!r}"
    if config.get("mlp_only_layers") or config.get("decoder_sparse_step", 1) != 1:
        return "only some of its layers have experts"
    return ""


def _experts(config: dict[str, Any]) -> dict[str, Any]:
    if config["model_type"] not in ("mixtral", "qwen3_moe"):
        return {}
    counts = {
        "experts": config.get("num_local_experts", config["num_experts"]),  # it has two names
        "active_experts": config["num_experts_per_tok"],
    }
    if config["model_type"] == "mixtral":
        return counts
    normalised = config.get("norm_topk_prob", False)
    return counts | {"intermediate": config["moe_intermediate_size"], "normalised_shares": normalised}


def _sizes(config: dict[str, Any]) -> dict[str, Any]:
    def count(key: str) -> float:
        if not isinstance(value := config[key], int | float) or not value > 0:
            raise ValueError(f"its {key} is {json.dumps(value)[:40]}, and must be a number above 0")
        return value

    heads, hidden = count("num_attention_heads"), count("hidden_size")
    return {
        "hidden": hidden,
        "intermediate": count("intermediate_size"),
        "layers": count("num_hidden_layers"),
        "heads": heads,
        "kv_heads": config.get("num_key_value_heads") or heads,
        "head_dim": config.get("head_dim") or hidden // heads,
        "vocab": count("vocab_size"),
        "max_positions": count("max_position_embeddings"),
    }


def _windows(config: dict[str, Any]) -> dict[str, Any]:
    """The sliding window, and the layers that see past it."""
    family, layers, kinds = config["model_type"], config["num_hidden_layers"], config.get("layer_types")
    switched_off = family.startswith("qwen") and not config.get("use_sliding_window")
    if family == "llama" or switched_off or config.get("sliding_window") is None:
        return {}
    full: list[int] = []
    if kinds and family in ("mistral", "qwen2", "qwen3"):  # the others do not read it
        if len(kinds) != layers:
            raise ValueError(f"its layer_types name {len(kinds)} layers, and it has {layers}")
        full = [index for index, kind in enumerate(kinds) if kind == "full_attention"]
    elif family in ("qwen2", "qwen3"):
        full = list(range(min(layers, config["max_window_layers"])))
    if len(full) == layers:
        return {}
    return {"sliding_window": config["sliding_window"], "full_attention_layers": full}


def _rope_kind(rope: dict[str, Any]) -> str:
    return str(rope.get("rope_type") or rope.get("type") or "default")


def _rope_scaling(rope: dict[str, Any], positions: int) -> dict[str, Any] | None:
    kind = _rope_kind(rope)
    if kind == "default":
        return None
    original = rope.get("original_max_position_embeddings") or positions
    same = (
        "factor",
        "low_freq_factor",
        "high_freq_factor",
        "short_factor",
        "long_factor",
        "attention_factor",
    )
    return {
        "kind": "longrope" if kind == "su" else kind,  # Phi-3's first name for it
        "original_positions": original,
        "factor": positions / original,
    } | {key: rope[key] for key in same if rope.get(key) is not None}
