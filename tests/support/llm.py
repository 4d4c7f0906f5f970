"""Tiny models, and the comparison of each fused operation with its plain twin."""

import dataclasses
import os

import torch

from skubench.benchmarks.llm.cache import make_caches
from skubench.benchmarks.llm.decoder import load_decoder
from skubench.benchmarks.llm.generation import Batches, Generation
from skubench.benchmarks.llm.plain import Plain
from skubench.benchmarks.llm.weights import FP8, Linear
from skubench.benchmarks.llm.workload import Workload
from skubench.measure import ranks
from skubench.measure.checks import expect_close
from skubench.models import Architecture

TINY = {
    "hidden": 64,
    "intermediate": 96,
    "layers": 2,
    "heads": 4,
    "kv_heads": 2,
    "head_dim": 16,
    "vocab": 211,
}


def tiny(**changes):
    return Architecture(**TINY | changes)


def mixture(**changes):
    return tiny(**{"family": "qwen3_moe", "experts": 6, "active_experts": 3} | changes)


def workload(model=None, **changes):
    usual = {"precision": "fp32", "batch": 3, "input_len": 7, "output_len": 6}
    return Workload("tiny", model or tiny(), **usual | changes)


def prompts_for(work, seed=5):
    random = torch.Generator().manual_seed(seed)
    return torch.randint(work.model.vocab, (work.batch, work.input_len), generator=random)


def generate(work, prompts=None, ops=None, device="cpu", rank=0):
    """The finished `Generation`, and its output."""
    decoder = load_decoder(work, torch.device(device), rank)
    decoder = dataclasses.replace(decoder, ops=ops or decoder.ops)
    generation = Generation(decoder, work)
    output, _ = Batches(generation).run(prompts_for(work) if prompts is None else prompts)
    return generation, output


def compare_operations(fused, model, dtype, device, *, fp8, length, batch=2, tolerance=0.02, fp8_cache=False):
    """Raises WrongResult if a fused operation differs from the plain one on the same random input."""
    torch.manual_seed(0)
    plain = Plain()
    into = Linear(torch.empty(0), input_scale=torch.tensor(2.0**-4, device=device) if fp8 else None)

    def random(*shape):
        return torch.randn(shape, device=device).to(dtype)

    def expect_input(actual, expected, what):
        assert actual.dtype == (torch.float8_e4m3fn if fp8 else dtype)
        actual = actual.float() * (2.0**-4 if fp8 else 1)
        expect_close(actual, expected, tolerance + (1 / 16 if fp8 else 0), what)  # FP8 has three bits

    x, residual, weight = random(5, model.hidden), random(5, model.hidden), random(model.hidden)
    expected = plain.add_norm(x, residual, weight, 0.1, into)
    actual = fused.add_norm(x, residual.clone(), weight, 0.1, into)
    expect_input(actual[0], expected[0], "the norm")
    expect_close(actual[1], expected[1], tolerance, "the residual")
    gate_up = random(3, 2 * model.intermediate)
    expect_input(fused.swiglu(gate_up, into), plain.swiglu(gate_up, into), "swiglu")
    expect_input(fused.quantise(x, into), x, "quantise")

    ours, theirs = (
        make_caches(model, 1, batch, length + 3, x, keep=False, fp8=fp8_cache)[0] for _ in range(2)
    )
    qkv = random(batch, length, model.heads + 2 * model.kv_heads, model.head_dim)
    normed, gains = [qkv.clone(), qkv.clone()], random(2, model.head_dim)
    for ops, heads in zip((fused, plain), normed, strict=True):
        ops.norm_heads(heads, gains, model.kv_heads, 0.1)
    expect_close(*normed, tolerance, "the normed heads")
    heads = fused.rotate_prompt(qkv.clone(), ours)
    for actual, expected in zip(heads, plain.rotate_prompt(qkv, theirs), strict=True):
        expect_close(actual, expected, tolerance, "the rotated heads")
    expected = plain.attend_prompt(*heads, theirs)
    expect_close(fused.attend_prompt(*heads, ours), expected, 2 * tolerance, "attention")
    for position in (length, 1):
        at, qkv = torch.tensor([position], device=device), random(batch, 1, *qkv.shape[2:])
        if fp8_cache:  # the kernel takes the new token as it is, so it gets one that FP8 holds exactly
            qkv = qkv.to(FP8).to(dtype)
            ours.cos[position], ours.sin[position], theirs.cos[position], theirs.sin[position] = 0, 1, 0, 1
            expect_close(ours.keys.float(), theirs.keys.float(), 1 / 8, "the FP8 keys")
            theirs.keys.copy_(ours.keys)
        expected = plain.attend_step(qkv, theirs, at, into)
        expect_input(fused.attend_step(qkv, ours, at, into), expected, f"attention at {position}")
        expect_close(ours.keys.float(), theirs.keys.float(), tolerance, "the keys")
        assert torch.equal(ours.values.float(), theirs.values.float())


def compare_gated_product(fused, device, rows, inputs, outputs):
    """The same for the product that includes its SwiGLU. The output's scale makes some values saturate."""
    torch.manual_seed(0)
    x, weight = (torch.randn(size, inputs, device=device).to(FP8) for size in (rows, 2 * outputs))
    scales = [torch.tensor(each, device=device) for each in (2 * inputs**-0.5, 0.5, 2.0**-7)]
    gate_up, into = Linear(weight, *scales[:2]), Linear(torch.empty(0), input_scale=scales[2])
    expected = Plain().linear_swiglu(x.float() * scales[1], gate_up, into) / scales[2]
    assert expected.abs().max() > 448
    actual = fused.linear_swiglu(x, gate_up, into)
    expect_close(actual.float(), expected.clamp(-448, 448), 0.02 + 1 / 16, "the gated product")


def compare_experts(fused, model, precision, device, *, tokens, tolerance=0.02):
    """The same for a mixture's operations. One expert is chosen by every token, and one by none."""
    torch.manual_seed(0)
    decoder = load_decoder(workload(model, precision=precision), torch.device(device))
    plain, layer, dtype = RoundedToFp8(), decoder.weights.layers[0], decoder.weights.embedding.dtype
    x = torch.randn(tokens, model.hidden, device=device).to(dtype)
    logits = (torch.rand(tokens, model.experts, device=device).argsort(1) / 16).to(dtype)  # no ties
    logits[:, 1], logits[:, 2] = model.experts / 16, -1
    for normalise in (False, True):
        ours, theirs = (ops.route(logits, model.active_experts, normalise) for ops in (fused, plain))
        assert torch.equal(ours.chosen, theirs.chosen)
        expect_close(ours.shares, theirs.shares, 1e-4, "the shares")
    actual = fused.experts_swiglu(fused.quantise(x, layer.gate_up), layer.gate_up, ours, layer.down)
    widened = actual.to(dtype) * (layer.down.input_scale if precision == "fp8" else 1)
    expected = plain.experts_swiglu(x, layer.gate_up, theirs, layer.down)
    expect_close(widened, expected, 2 * tolerance + (precision == "fp8") / 16, "the experts' SwiGLU")
    expected = plain.experts_down(widened, layer.down, theirs)
    expect_close(
        fused.experts_down(actual, layer.down, ours), expected, 2 * tolerance, "the experts' results"
    )
    lost = fused.route(logits * float("nan"), model.active_experts, True)
    assert int(lost.lengths.max()) <= tokens and int(lost.lengths.sum()) == lost.chosen.numel()


def _one_rank(rank, works, folder, platform):
    torch.set_num_threads(1)
    device, ops = torch.device("cpu"), None
    if platform == "cuda":
        from skubench.benchmarks.llm.fused import Fused

        # NCCL lets ranks share a GPU if it takes them for different hosts.
        os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
        os.environ["NCCL_RAS_ENABLE"] = "0"
        device, ops = torch.device("cuda:0"), Fused(100)
    group = ranks.join(ranks.Rendezvous(rank, works[0].tp, f"file://{folder}/ranks"), device)
    found = []
    for work in works:
        generation, _ = generate(work, ops=ops, device=device, rank=rank)
        found.append((generation.tokens.cpu(), generation.decoder.whole_vocabulary(generation.logits).cpu()))
    torch.save(found, folder / f"rank{rank}.pt")
    group.gather(None)
    os._exit(0)  # an orderly exit can hang after a graph has captured NCCL


def generate_on_ranks(works, folder, platform="cpu"):
    """For each of `works`, all tokens and the last logits, from real processes that must agree."""
    size = works[0].tp
    torch.multiprocessing.spawn(_one_rank, (works, folder, platform), nprocs=size)
    first, *others = (torch.load(folder / f"rank{rank}.pt") for rank in range(size))
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)
    return first


class RoundedToFp8(Plain):
    """The fused path's arithmetic on a CPU: each FP8 layer's input is rounded as the kernels round it."""

    def linear(self, x, layer):
        if layer.input_scale is not None:
            rounded = (x / layer.input_scale).clamp(-448, 448).to(torch.float8_e4m3fn)
            x = rounded.to(x.dtype) * layer.input_scale
        return super().linear(x, layer)
