import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skubench import models
from skubench.errors import InputError
from skubench.models import checkpoints
from support.llm import TINY

CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 99,
    "max_position_embeddings": 512,
}
PARAMETERS = {
    "mistral_7b": 7_241_732_096,
    "llama3_8b": 8_030_261_248,
    "llama3_1_8b": 8_030_261_248,
    "llama3_70b": 70_553_706_496,
    "llama3_1_405b": 405_853_388_800,
    "llama2_7b": 6_738_415_616,
    "llama2_70b": 68_976_648_192,
    "phi3_medium": 13_960_238_080,
    "qwen2_5_7b": 7_615_616_512,
    "qwen3_8b": 8_190_735_360,
    "qwen3_32b": 32_762_123_264,
    "qwen3_30b_a3b": 30_532_122_624,
    "mixtral_8x7b": 46_702_792_704,
    "smollm2_135m": 134_515_008,
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_each_built_in_model_has_its_parameter_count(name):
    assert models.load_model(name).parameters == PARAMETERS[name]
    assert (models.FOLDER / f"{name}.yaml").read_text().startswith(f"# @package models.{name}\n")


def test_tensor_parallel_shapes():
    shapes = {"qkv": (4096, 6144), "o": (2048, 4096), "gate_up": (4096, 11008), "down": (5504, 4096)}
    assert models.load_model("llama2_7b").linear_shapes(2) == shapes
    assert models.load_model("llama3_70b").linear_shapes(16)["qkv"] == (8192, (4 + 2) * 128)  # KV repeated
    with pytest.raises(InputError, match=r"10 KV heads.*Choose tp from: 1, 2, 5, 10, 20, 40"):
        models.load_model("phi3_medium").linear_shapes(4)


@given(st.sampled_from(sorted(PARAMETERS)), st.data())
def test_the_ranks_hold_every_weight_and_repeat_only_kv_heads(name, data):
    model = models.load_model(name)
    tp = data.draw(st.sampled_from(model.tp_degrees()))
    repeated = max(0, tp - model.kv_heads) * 2 * model.head_dim * model.hidden * model.layers
    assert tp * model.linear_parameters(tp) == model.linear_parameters() + repeated


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hiden": 1}, "Did you mean 'hidden'"),
        ({"layers": 0}, "layers"),
        ({"layers": True}, "layers"),
        ({"vocab": "many"}, "vocab"),
        ({"kv_heads": 3}, "multiple of kv_heads"),
        ({"full_attention_layers": [2]}, "count from 0"),
        ({"experts": 4, "active_experts": 2}, "family mixtral or qwen3_moe"),
        ({"family": "mixtral", "experts": 4, "active_experts": 5}, "from 1 to experts"),
        ({"head_dim": 15}, "even"),
        ({"rope_theta": float("nan")}, "rope_theta"),
        ({"rope_scaling": {"kind": "longrope"}}, "8 values"),
        ({"rope_scaling": {"kind": "llama3", "facter": 2}}, "facter"),
    ],
)
def test_a_bad_field_is_named(change, message):
    with pytest.raises(InputError, match=message):
        models.parse_model("mine", TINY | change)


def test_chosen_models_replace_the_defaults():
    assert list(models.chosen({}, ["llama3_8b"])) == ["llama3_8b"]
    assert models.chosen({"mine": TINY | {"norm_eps": "1e-6"}}, ["llama3_8b"])["mine"].norm_eps == 1e-6


def test_an_altered_built_in_model_is_not_judged_under_its_name():
    assert "layers" in models.alteration("llama3_8b", models.parse_model("x", TINY))
    assert not models.alteration("llama3_8b", models.load_model("llama3_8b"))
    assert not models.alteration("mine", models.parse_model("mine", TINY))


def folder_model(folder, config):
    (folder / "config.json").write_text(config if isinstance(config, str) else json.dumps(config))
    return models.parse_model("mine", {"source": str(folder)})


def test_a_config_in_the_older_spelling(tmp_path):
    scaling = {"type": "su", "short_factor": [1.0] * 8, "long_factor": [2.0] * 8}
    older = {"model_type": "phi3", "original_max_position_embeddings": 128, "rope_scaling": scaling}
    model = folder_model(tmp_path, CONFIG | older | {"rope_theta": 5e5})
    assert (model.kv_heads, model.head_dim, model.rope_theta) == (4, 16, 5e5)
    assert (model.rope_scaling.kind, model.rope_scaling.factor) == ("longrope", 4)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "JSON object"),
        ({"model_type": "llama"}, "lacks the field 'num_attention_heads'"),
        (CONFIG | {"model_type": "gpt2"}, "'gpt2'"),
        (CONFIG | {"attention_bias": True}, "attention_bias"),
        (CONFIG | {"quantization_config": {"bits": 4}}, "quantization_config"),
        (CONFIG | {"rope_scaling": {"rope_type": "yarn"}}, "yarn"),
        (CONFIG | {"rope_scaling": {"type": "yarn"}, "rope_parameters": {"rope_type": "default"}}, "yarn"),
        (CONFIG | {"layer_types": ["linear_attention"] * 2}, "linear_attention"),
        (CONFIG | {"model_type": "mistral", "layer_types": ["full_attention"]}, "name 1 layers"),
        (CONFIG | {"model_type": "qwen3_moe", "mlp_only_layers": [0]}, "only some of its layers"),
        (CONFIG | {"num_attention_heads": 0}, "num_attention_heads is 0"),
        (CONFIG | {"hidden_size": None}, "hidden_size is null"),
        ({"model_type": "gemma3", "text_config": {"hidden_size": 64}}, "'gemma3'.*vocab_size"),
    ],
)
def test_a_checkpoint_that_would_be_run_wrongly_is_refused(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        folder_model(tmp_path, config)


def test_a_modelopt_checkpoint_can_be_planned(tmp_path):
    assert folder_model(tmp_path, CONFIG | {"quantization_config": {"quant_method": "modelopt"}}).layers == 2


def test_missing_files_are_named(tmp_path):
    for source in (tmp_path / "nowhere", tmp_path / ("x" * 300), "~no-such-user/model"):
        with pytest.raises(InputError, match="neither a folder nor a Hub id"):
            checkpoints.read_sizes(str(source))
    with pytest.raises(InputError, match=r"no model\.safetensors"):
        checkpoints.weight_files(str(tmp_path))
    index = tmp_path / "model.safetensors.index.json"
    index.write_text('{"weight_map": {"a": "part-2.safetensors"}}')
    with pytest.raises(InputError, match="no part-2"):
        checkpoints.weight_files(str(tmp_path))
    index.write_text('{"weight_map": {"a": "../elsewhere"}}')
    with pytest.raises(InputError, match="files beside it"):
        checkpoints.weight_files(str(tmp_path))
