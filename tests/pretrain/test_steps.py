"""A step computes what it should, and the checks notice one that does not."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from skubench.benchmarks.pretrain import model as decoder_module
from skubench.benchmarks.pretrain.optimiser import AdamW
from skubench.benchmarks.pretrain.sizing import Step
from skubench.errors import Unsupported, WrongResult
from support.llm import tiny
from support.pretrain import LENGTH, gradients_of, load, tokens_for, train_on_ranks, trainer_for, weights_of

MODELS = [tiny(), tiny(tied_embeddings=True, kv_heads=4, head_dim=8, rope_theta=500.0)]
_THEIR_NAMES = {
    "attention_norm": "input_layernorm",
    "mlp_norm": "post_attention_layernorm",
    "o": "self_attn.o_proj",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
}


def as_transformers(ours, model):
    theirs = {"model.embed_tokens.weight": ours["embedding.weight"], "model.norm.weight": ours["head.norm"]}
    if not model.tied_embeddings:
        theirs["lm_head.weight"] = ours["head.weight"]
    rows = [heads * model.head_dim for heads in (model.heads, model.kv_heads, model.kv_heads)]
    for layer in (f"layers.{index}" for index in range(model.layers)):
        theirs |= {f"model.{layer}.{to}.weight": ours[f"{layer}.{name}"] for name, to in _THEIR_NAMES.items()}
        for name, part in zip("qkv", ours[f"{layer}.qkv"].split(rows), strict=True):
            theirs[f"model.{layer}.self_attn.{name}_proj.weight"] = part
    return theirs


@pytest.mark.parametrize("model", MODELS, ids=["grouped", "tied"])
def test_the_loss_and_every_gradient_match_transformers(model, monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.setattr(decoder_module, "LOSS_CHUNK", 20)  # three chunks, the last one short
    config = transformers.LlamaConfig(
        hidden_size=model.hidden,
        intermediate_size=model.intermediate,
        num_hidden_layers=model.layers,
        num_attention_heads=model.heads,
        num_key_value_heads=model.kv_heads,
        head_dim=model.head_dim,
        vocab_size=model.vocab,
        rope_theta=model.rope_theta,
        rms_norm_eps=model.norm_eps,
        tie_word_embeddings=model.tied_embeddings,
    )
    trainer, theirs, tokens = trainer_for(model), transformers.LlamaForCausalLM(config), tokens_for(2)
    torch.manual_seed(0)
    load(trainer, {name: w + 0.05 * torch.randn_like(w) for name, w in weights_of(trainer).items()})
    theirs.load_state_dict(as_transformers(weights_of(trainer), model), strict=not model.tied_embeddings)
    expected = theirs(tokens, labels=tokens).loss
    expected.backward()
    torch.testing.assert_close(trainer.find_gradients(tokens).mean(), expected)
    gradients = {name: weight.grad for name, weight in theirs.named_parameters()}
    torch.testing.assert_close(as_transformers(gradients_of(trainer), model), gradients, rtol=1e-3, atol=1e-6)


def test_two_ranks_match_one(tmp_path):
    for model, (before, gradients, after) in zip(MODELS, train_on_ranks(2, MODELS, tmp_path), strict=True):
        trainer = trainer_for(model, batch=2)
        load(trainer, before)
        for seed in (1, 2):
            trainer.train_on(tokens_for(2, seed))
        torch.testing.assert_close(gradients_of(trainer), gradients, rtol=1e-3, atol=1e-6)
        torch.testing.assert_close(weights_of(trainer), after, rtol=0, atol=5e-5)  # a step moves them by 8e-4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_loss_falls_on_a_repeated_batch_and_the_master_weights_stay_in_fp32(dtype):
    trainer = trainer_for(dtype=dtype)
    trainer.step()
    assert (trainer.check() > 1e-3) == (dtype == torch.bfloat16)
    losses = [float(trainer.train_on(tokens_for(2)).mean()) for _ in range(10)]
    assert losses == sorted(losses, reverse=True) and losses[-1] < 0.8 * losses[0]
    assert {weight.dtype for weight in weights_of(trainer).values()} == {torch.float32}


@pytest.mark.parametrize("compiled", [False, True])
def test_the_optimiser_matches_that_of_torch(compiled, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    torch.manual_seed(0)
    ours = {"matrix": torch.randn(5, 7), "gains": torch.randn(9)}
    theirs = {name: weight.clone() for name, weight in ours.items()}
    optimiser = AdamW(ours, 0.01, compiled)
    yardstick = torch.optim.AdamW(theirs.values(), 0.01, (0.9, 0.95), weight_decay=0.1)
    for _ in range(4):
        gradients = {name: torch.randn_like(weight, dtype=torch.bfloat16) for name, weight in ours.items()}
        optimiser.step(ours, gradients)
        for name, weight in theirs.items():
            weight.grad = gradients[name].float()
        yardstick.step()
    torch.testing.assert_close(ours, theirs)


def test_the_stated_flops_are_those_that_torch_counts_less_the_masked_half():
    model = tiny()
    trainer = trainer_for(model)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        trainer.find_gradients(tokens_for(2))
    counts = counter.get_flop_counts()["Global"]
    matrices, attention = counts[torch.ops.aten.mm], counts[torch.ops.aten.bmm]
    assert Step(model, model.layers, 2, LENGTH).flops == matrices + attention // 2


def test_an_old_torch_is_named(monkeypatch):
    monkeypatch.delattr(torch.cpu.Stream, "record_event")
    with pytest.raises(Unsupported, match="too old for pretrain"):
        trainer_for()


def _wrong_layer(trainer):
    trainer.decoder.layers[1]._run = lambda *arguments: 1.05 * decoder_module.run_layer(*arguments)
    trainer.decoder.layers[0]._run = lambda *arguments: 1.05 * decoder_module.run_layer(*arguments)


def _not_a_number(trainer):
    trainer.decoder.layers[0].down.to_local().data[3, 5] = float("nan")


def _frozen(trainer):
    trainer.decoder.layers[1].up.requires_grad_(False)


def _climbing(trainer):
    trainer._optimiser.rate *= -1


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (_wrong_layer, "losses are off by"),
        (_not_a_number, "not finite"),
        (_frozen, "gradient of layers.1.up was zero"),
        (_climbing, "on a repeated batch"),
    ],
)
def test_each_check_can_fail(spoil, said):
    trainer = trainer_for()
    spoil(trainer)
    trainer.step()
    with pytest.raises(WrongResult, match=said):
        trainer.check()
