"""The Triton kernels without a GPU: interpreted in a process of their own, and compiled."""

import os
import subprocess
import sys

import pytest

from support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")

INTERPRET = """
import numpy
import torch
import triton.language as tl
from triton.runtime import interpreter
from skubench.benchmarks.llm import fused, gated_kernel, verify
from skubench.benchmarks.llm.fused import Fused
from support.llm import compare_experts, compare_gated_product, compare_operations
from support.llm import generate, mixture, tiny, workload


def convert(values, source, target, rounding):  # the interpreter's own drops the carry when it rounds to FP8
    types = {"fp8e4nv": torch.float8_e4m3fn, "bf16": torch.bfloat16, "fp16": torch.half, "fp32": torch.float}
    raw = torch.from_numpy(numpy.ascontiguousarray(values).reshape(-1).view("u1").copy())
    wide, largest = raw.view(types[source.name]).float(), torch.finfo(types[target.name]).max
    done = wide.clamp(-largest, largest).to(types[target.name]).view(torch.uint8).numpy()
    return done.view(f"u{target.primitive_bitwidth // 8}").reshape(values.shape)

interpreter._convert_float = convert
torch.set_num_threads(1)
fused._KEYS_A_SPLIT = 23  # a context of 66 gets two stretches and an empty one
uneven = tiny(hidden=72, heads=9, kv_heads=3, head_dim=24, intermediate=2100, sliding_window=13)
for model, batch, length, fp8 in [(uneven, 2, 15, False), (tiny(kv_heads=1), 1, 66, True)]:
    sizes = {"length": length, "batch": batch, "tolerance": 0.004}
    compare_operations(Fused(132), model, torch.float16, "cpu", fp8=fp8, fp8_cache=fp8, **sizes)
fused._expert_tile = lambda *_, **kind: {"BLOCK_CHOICES": 16, "BLOCK_OUTPUTS": 32, "BLOCK_INPUTS": 32}
model = mixture(layers=1, hidden=40, intermediate=40, experts=5)
compare_experts(Fused(132), model, "fp16", "cpu", tokens=17, tolerance=0.004)
compare_experts(Fused(132), model, "fp8", "cpu", tokens=2)
gated_kernel._tanh = lambda values: 2 * tl.sigmoid(2 * values) - 1  # the interpreter runs no assembly
fused._GATED_TILE, fused._GATED_BAND = 32, 2
compare_gated_product(Fused(5), "cpu", 70, 48, 80)
work = workload(precision="fp16", batch=2, input_len=3, output_len=3)
print(verify.compare_with_plain(generate(work, ops=Fused(132))[0], torch.Generator()).logit_error)
"""


def test_interpreted_kernels_match_the_plain_operations():
    env = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"}
    done = subprocess.run(
        [sys.executable, "-c", INTERPRET], env=env, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) < 0.005


@pytest.mark.parametrize(("capability", "out"), [(90, "*fp8e4nv"), (80, "*fp16")])
def test_decode_attention_compiles_to_pipelined_tensor_core_code(capability, out):
    import triton
    from triton.backends.compiler import GPUTarget

    from skubench.benchmarks.llm.kernels import attend_step

    if not isinstance(attend_step, triton.JITFunction):
        pytest.skip("Triton's interpreter is on")
    sizes = {"HEADS": 32, "KV_HEADS": 8, "DIM": 128, "BLOCK_GROUP": 16, "BLOCK_DIM": 128, "BLOCK_KEYS": 64}
    constants = sizes | {"partial": None} | ({"scale": None} if out == "*fp16" else {})
    types = dict.fromkeys(["keys", "values", "out"], out) | {"position": "*i64", "qkv": "*fp16"}
    types |= {"capacity": "i32", "window": "i32"} | dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, "*fp32") for name in attend_step.arg_names}
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(signature.values()) if kind[0] == "*"}
    source = triton.compiler.ASTSource(attend_step, signature, constants, aligned)
    ptx = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_stages": 2}).asm["ptx"]
    assert "mma.sync" in ptx
    assert "cp.async" in ptx


@pytest.mark.parametrize(("capability", "instruction"), [(90, "wgmma.mma_async"), (100, "tcgen05.mma")])
def test_the_experts_fp8_product_compiles_to_the_newest_instruction(capability, instruction):
    import triton
    from triton.backends.compiler import GPUTarget

    from skubench.benchmarks.llm.expert_kernels import expert_product as kernel

    if not isinstance(kernel, triton.JITFunction):
        pytest.skip("Triton's interpreter is on")
    constants = {"EXPERTS": 8, "ACTIVE": 2, "INPUTS": 512, "OUTPUTS": 128, "BLOCK_EXPERTS": 8, "BAND": 8}
    constants |= {"BLOCK_CHOICES": 16, "BLOCK_OUTPUTS": 64, "BLOCK_INPUTS": 128, "shares": None}
    types = dict.fromkeys(["x", "weight", "out"], "*fp8e4nv") | dict.fromkeys(["queues", "lengths"], "*i32")
    types |= {"tokens": "i32"} | dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(signature.values()) if kind[0] == "*"}
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    ptx = triton.compile(source, GPUTarget("cuda", capability, 32)).asm["ptx"]
    assert instruction in ptx
    assert "cp.async" in ptx


def test_the_gated_product_fits_in_the_shared_memory_of_hopper():
    import triton
    from triton.backends.compiler import GPUTarget

    from skubench.benchmarks.llm.gated_kernel import gated_product as kernel

    if not isinstance(kernel, triton.JITFunction):
        pytest.skip("Triton's interpreter is on")
    constants = {"INPUTS": 4096, "OUTPUTS": 14336, "TILE": 128, "BAND": 32}
    types = dict.fromkeys(["x", "out"], "tensordesc<fp8e4nv[128,128]>") | {"rows": "i32"}
    types |= {"weight": "tensordesc<fp8e4nv[2,128,128]>"} | dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 8, "num_stages": 4})
    assert "wgmma.mma_async" in compiled.asm["ptx"]
    assert compiled.metadata.shared <= 227 * 1024
