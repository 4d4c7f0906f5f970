"""The fused and FP8 paths, and tensor parallelism over NCCL, on a real GPU."""

import json
import os

import pytest
import torch

from skubench.benchmarks.llm import verify
from skubench.benchmarks.llm.generation import Batches
from skubench.benchmarks.llm.plain import Plain
from skubench.errors import WrongResult
from support import skubench
from support.llm import (
    compare_experts,
    compare_gated_product,
    compare_operations,
    generate,
    generate_on_ranks,
    mixture,
    prompts_for,
    tiny,
    workload,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

SIZES = {"hidden": 768, "intermediate": 2304, "layers": 4, "heads": 12, "kv_heads": 4, "head_dim": 64}
MODEL = tiny(**SIZES, vocab=4001)
MIXTURE = mixture(**SIZES | {"intermediate": 208}, vocab=4001, experts=12)
HAS_FP8 = torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 9)
NARROW = "fp8" if HAS_FP8 else "auto"
VISIBLE = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}


@pytest.fixture(params=["bf16", "fp8"])
def precision(request):
    if torch.cuda.get_device_capability() < ((8, 9) if request.param == "fp8" else (8, 0)):
        pytest.skip(f"this GPU has no {request.param}")
    return request.param


@pytest.fixture
def fused():
    from skubench.benchmarks.llm.fused import Fused

    return Fused.on(torch.device("cuda:0"))


@pytest.mark.parametrize(("length", "window"), [(37, None), (700, None), (700, 600)])
def test_each_fused_operation_matches_its_plain_twin(fused, precision, length, window):
    model = tiny(**SIZES, sliding_window=window)
    compare_operations(fused, model, torch.bfloat16, "cuda", fp8=precision == "fp8", length=length)


@pytest.mark.skipif(not HAS_FP8, reason="this GPU has no FP8")
@pytest.mark.parametrize(("length", "window"), [(37, None), (700, None), (700, 600)])
def test_attention_over_an_fp8_cache_matches_its_plain_twin(fused, length, window):
    model = tiny(**SIZES, sliding_window=window)
    compare_operations(fused, model, torch.bfloat16, "cuda", fp8=False, length=length, fp8_cache=True)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(300, 208, 336), (4500, 1024, 2304)])
def test_the_gated_product_matches_its_plain_twin(fused, rows, inputs, outputs):
    if torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("this kernel is for Hopper")
    compare_gated_product(fused, "cuda", rows, inputs, outputs)


@pytest.mark.parametrize("tokens", [1, 70, 900])
def test_the_experts_match_their_plain_twins(fused, precision, tokens):
    compare_experts(fused, MIXTURE, precision, "cuda", tokens=tokens)


@pytest.mark.parametrize(("model", "kv_cache"), [(MODEL, "auto"), (MODEL, NARROW), (MIXTURE, NARROW)])
def test_replayed_generation_matches_the_plain_path(fused, precision, model, kv_cache):
    sizes = {"batch": 70, "input_len": 130, "output_len": 20}  # two prefill passes
    work = workload(model, precision=precision, kv_cache=kv_cache, **sizes)
    generation, _ = generate(work, ops=fused, device="cuda")
    batches = Batches(generation)
    batches.rehearse()  # the warm-up of a large batch
    output, _ = batches.run(prompts_for(work))
    verify.expect_whole(output, work)
    verify.compare_with_plain(generation, torch.Generator()).expect_within_rounding(work)
    assert len(output.unique()) > 200


def test_the_check_sees_a_step_that_attends_to_the_wrong_tokens(fused, precision):
    attend = fused.attend_step
    fused.attend_step = lambda qkv, cache, position, into: attend(qkv, cache, position // 2, into)
    work = workload(MODEL, precision=precision, input_len=64)
    generation, _ = generate(work, ops=fused, device="cuda")
    with pytest.raises(WrongResult):
        verify.compare_with_plain(generation, torch.Generator()).expect_within_rounding(work)


def test_two_ranks_over_nccl_match_one(fused, tmp_path):
    work = workload(MODEL, precision="fp16", tp=2, input_len=33)
    ((tokens, logits),) = generate_on_ranks([work], tmp_path, "cuda")
    # One rank is given the same tokens, so that a near-tie cannot part the two.
    alone = workload(MODEL, precision="fp16", input_len=work.length - 1, output_len=1)
    generation, _ = generate(alone, tokens[:, :-1], Plain(), "cuda")
    expected = generation.logits.float().cpu()
    assert (logits - expected).norm() / expected.norm() < 0.01


def test_the_profile_gives_each_kernel_to_its_operation(tmp_path):
    small = ["model=smollm2_135m", "models.smollm2_135m.layers=3", "op_profile.warmup_s=0.05"]
    done = skubench("benchmarks=op_profile", "platform=cuda", *small, f"output_dir={tmp_path}", env=VISIBLE)
    traces = list(tmp_path.rglob("traces/*.json"))
    assert len(traces) == 2, done.stdout + done.stderr
    for trace in traces:
        events = {event["name"]: event for event in json.loads(trace.read_text())["traceEvents"]}
        assert events["layer 2 · swiglu"]["args"]["kernels"] == ["swiglu"]
        assert events["layer 2 · view"]["dur"] == 0 < events["layer 2 · qkv"]["dur"]
