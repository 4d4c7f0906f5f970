"""The check that each run makes must pass rounding and nothing else."""

import dataclasses

import pytest
import torch

from skubench.benchmarks.llm import verify
from skubench.benchmarks.llm.generation import Batches
from skubench.benchmarks.llm.plain import Plain
from skubench.errors import WrongResult
from support.llm import RoundedToFp8, generate, mixture, prompts_for, workload

pytestmark = pytest.mark.usefixtures("one_thread")


def check(generation, work):
    agreement = verify.compare_with_plain(generation, torch.Generator().manual_seed(0))
    agreement.expect_within_rounding(work)
    return agreement


class ShortMemory(RoundedToFp8):
    def attend_step(self, qkv, cache, position, into):
        return super().attend_step(qkv, dataclasses.replace(cache, window=2), position, into)


class NoRotation(RoundedToFp8):
    def rotate_prompt(self, qkv, cache):
        return super().rotate_prompt(
            qkv, dataclasses.replace(cache, cos=cache.cos * 0 + 1, sin=cache.sin * 0)
        )


@pytest.mark.parametrize("precision", ["fp8", "bf16", "fp16", "fp32"])
def test_rounding_passes_and_a_broken_operation_fails(precision):
    work = workload(precision=precision)
    assert check(generate(work, ops=RoundedToFp8())[0], work).rows == work.batch
    for broken in (ShortMemory(), NoRotation()):
        with pytest.raises(WrongResult, match="plain path"):
            check(generate(work, ops=broken)[0], work)


@pytest.mark.parametrize("precision", ["fp8", "fp32"])
def test_an_fp8_cache_costs_a_small_error_and_hides_no_fault(precision):
    work = workload(precision=precision, kv_cache="fp8")
    generation, _ = generate(work, ops=RoundedToFp8())
    assert sum(cache.keys.nbytes + cache.values.nbytes for cache in generation.caches) == work.kv_bytes
    assert check(generation, work).logit_error > verify.LOGIT_ERROR["random"]["fp32"]
    with pytest.raises(WrongResult, match="plain path"):
        check(generate(work, ops=ShortMemory())[0], work)


def test_an_fp8_cache_saturates():
    cache = generate(workload(kv_cache="fp8"))[0].caches[0]
    huge = torch.full((3, 2, 1, 16), 1e4)
    cache.put(slice(1), huge, -huge)
    assert (cache.keys[0, 0, 0, 0].item(), cache.values[0, 0, 0, 0].item()) == (448, -448)


class Collapsed(RoundedToFp8):
    def choose(self, logits, active):
        return torch.arange(active).expand(len(logits), -1)


class Repeating(RoundedToFp8):
    def choose(self, logits, active):
        return logits.argmax(1, keepdim=True).expand(-1, active)


class WrongExpert(RoundedToFp8):
    def experts_down(self, x, down, routing):
        return super().experts_down(x, down, dataclasses.replace(routing, chosen=routing.chosen.roll(1, 1)))


@pytest.mark.parametrize("precision", ["fp8", "bf16"])
def test_a_mixtures_near_ties_pass_and_its_wrong_experts_fail(precision):
    work = workload(mixture(experts=16), precision=precision)
    assert check(generate(work, ops=RoundedToFp8())[0], work).router_error < 0.05
    for broken, what in [(Collapsed(), "experts"), (Repeating(), "experts"), (WrongExpert(), "plain path")]:
        with pytest.raises(WrongResult, match=what):
            check(generate(work, ops=broken)[0], work)


def test_random_routers_spread_their_tokens_and_a_collapsed_one_is_not_judged():
    work = workload(mixture(layers=12, experts=32, active_experts=4), batch=16)
    spread, collapsed = (generate(work, ops=ops)[0].experts_used() for ops in (Plain(), Collapsed()))
    assert (spread, collapsed) == (pytest.approx(32 * (1 - (7 / 8) ** 16), rel=0.05), 4)
    assert not dataclasses.replace(work, experts_used=spread).routing_doubt()
    assert "used 4.0 experts" in dataclasses.replace(work, experts_used=collapsed).routing_doubt()


def test_fp8_weights_and_scales_keep_the_model():
    exact, _ = generate(workload(precision="bf16", output_len=1))
    rounded, _ = generate(workload(precision="fp8", output_len=1), ops=RoundedToFp8())
    assert rounded.decoder.weights.layers[1].down.weight.dtype == torch.float8_e4m3fn
    assert 0.01 < (rounded.logits - exact.logits).float().norm() / exact.logits.float().norm() < 0.15


def test_a_wrong_token_fails_though_the_logits_follow_from_it():
    work = workload(precision="fp8")
    generation, _ = generate(work, ops=Plain())
    generation.prefill()
    generation.tokens[1, work.input_len] = generation.logits[1].argmin()
    for _ in range(work.output_len - 1):
        generation.step()
    with pytest.raises(WrongResult, match="a generated token"):
        check(generation, work)


def test_nan_fails_in_a_row_that_is_not_compared():
    work = workload(batch=40)
    generation, _ = generate(work)
    assert check(generation, work).rows < 10
    generation.logits[17, 3] = float("nan")
    with pytest.raises(WrongResult, match="nan"):
        check(generation, work)


def test_steps_that_did_not_run_leave_no_tokens_from_the_batch_before():
    work = workload()
    generation, output = generate(work)
    verify.expect_whole(output, work)
    generation.step = lambda: None
    output, _ = Batches(generation).run(prompts_for(work))
    with pytest.raises(WrongResult, match="3 valid tokens in place of 18"):
        verify.expect_whole(output, work)


def test_a_warm_up_leaves_the_check_the_logits_that_a_graph_would_write():
    generation, _ = generate(workload())
    batches = Batches(generation)
    captured = generation.logits
    batches.rehearse()
    assert generation.logits is captured
