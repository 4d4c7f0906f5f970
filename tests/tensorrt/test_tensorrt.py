import dataclasses
import json
import sys

import msgspec
import pytest

from skubench import models
from skubench.benchmarks import llm, op_profile, tp_gemm
from skubench.benchmarks.llm import tensorrt
from skubench.benchmarks.llm.tensorrt_model import write_model
from skubench.benchmarks.llm.workload import Workload
from skubench.errors import CaseError, CaseTimeout, InputError, Unsupported
from skubench.models import checkpoints
from skubench.system.description import Process, Telemetry
from support import H100, ROOT, running
from support.in_process import context, eventually, machine


class Node:
    """Four H100s, of which only the names exist, and the stand-in as TensorRT-LLM."""

    def __init__(self, folder):
        self.folder, self.python = folder, folder / "trt env/python"
        self.python.parent.mkdir()
        self.python.write_text(
            f'#!/bin/sh\nPYTHONPATH="{ROOT}/tests/support/stand_ins" exec "{sys.executable}" -S "$@"\n'
        )
        self.python.chmod(0o755)
        self.machine = machine("cuda", 4, name=H100, memory_bytes=85 * 10**9, compute_capability=(9, 0))

    def run(self, index=0, **settings):
        usual = {"batch": [3], "input_len": [16], "output_len": [8], "warmup_s": 0.01, "duration_s": 0.01}
        config = llm.Config(engine=["tensorrt_llm"], **usual | {"trtllm_python": str(self.python)} | settings)
        ctx, measured = context("llm", self.machine, self.folder, index=index)
        (ctx.case,) = config.cases(self.machine)
        llm.run(config, ctx.case, ctx)
        return {m.metric: m for m in measured}

    def recorded(self, key):
        lines = map(json.loads, (self.folder / "record").read_text().splitlines())
        return [line[key] for line in lines if key in line]

    def checkpoint(self, quantisation=None):
        folder = self.folder / "checkpoint"
        write_model(Workload("m", models.load_model("smollm2_135m"), "bf16", 1, 1, 1), folder)
        (folder / "model.safetensors").write_text("weights")
        if quantisation:
            (folder / "hf_quant_config.json").write_text(
                json.dumps({"quantization": {"quant_algo": quantisation}})
            )
        self.machine = dataclasses.replace(self.machine, models={"mine": {"source": str(folder)}})


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTLLM_RECORD", str(tmp_path / "record"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return Node(tmp_path)


def test_output_tokens_count_over_the_whole_call_with_fresh_prompts(node):
    measured = node.run()
    rate, total = measured["output_tokens_per_s"], measured["total_tokens_per_s"]
    assert rate.verified and len(rate.samples) >= 3 and rate.details["tensorrt_llm"] == "1.2.1"
    assert 0 < rate.value <= 3 * 8 / (0.02 + 7 * 0.002)
    assert total.value == pytest.approx(rate.value * 24 / 8, rel=1e-5)
    assert measured["prefill_ms"].value == pytest.approx(20)
    rows = [tuple(row) for batch in node.recorded("prompts") for row in batch]
    assert len(set(rows)) == len(rows) > 3 * len(rate.samples) and {len(row) for row in rows} == {16}
    assert 3 in node.recorded("args")[0]["cuda_graph_config"]["batch_sizes"]


@pytest.mark.parametrize(
    ("precision", "dtype"), [("fp8", "bfloat16"), ("bf16", "bfloat16"), ("fp16", "float16")]
)
def test_precision_is_stated_in_the_models_files(node, precision, dtype):
    node.run(precision=[precision])
    (files,) = node.recorded("files")
    assert json.loads(files["config.json"])["torch_dtype"] == dtype
    stated = json.loads(files.get("hf_quant_config.json", "{}")).get("quantization", {})
    assert stated.get("quant_algo") == ("FP8" if precision == "fp8" else None)


@pytest.mark.parametrize("name", models.model_names())
def test_the_written_config_reads_back_as_the_same_model(tmp_path, name):
    model, folder = models.load_model(name), tmp_path / "model"
    write_model(Workload(name, model, "bf16", 1, 1, 1), folder)
    read = models.parse_model(name, checkpoints.read_sizes(str(folder)))
    assert msgspec.structs.replace(read, source=model.source) == model


@pytest.mark.parametrize(
    ("visible", "index", "tp", "expected", "label"),
    [
        (None, 2, 1, "2", "cuda:2"),
        ("4,5,6,7", 1, 1, "5", "cuda:1"),
        ("7,6,5,4", 0, 2, "7,6", "cuda:0,cuda:1"),
    ],
)
def test_the_child_sees_just_its_own_gpus(node, monkeypatch, visible, index, tp, expected, label):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert node.run(index, tp=[tp])["output_tokens_per_s"].device == label
    assert (node.recorded("env")[0]["CUDA_VISIBLE_DEVICES"], node.recorded("tp")) == (expected, [tp])


def test_the_child_is_no_rank_of_the_job_that_started_skubench(node, monkeypatch):
    for name in ("SLURM_STEP_ID", "PMIX_RANK", "PMI_FD", "OMPI_COMM_WORLD_RANK", "OMPI_MCA_btl"):
        monkeypatch.setenv(name, "0")
    assert node.run()["output_tokens_per_s"].verified
    assert [name for name in node.recorded("env")[0] if name.startswith("OMPI")] == ["OMPI_MCA_btl"]


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        ({"model_type": "gemma3_text", "architectures": ["Gemma3ForCausalLM"]}, {}),
        ({"model_type": "nemotron-nas", "intermediate_size": None, "num_key_value_heads": None}, {"tp": [3]}),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}, {}),
        ({"quantization_config": {"quant_method": "fp8"}}, {"weights": "real"}),
    ],
)
def test_a_model_that_only_the_torch_engine_lacks_runs_with_its_own_config(node, change, settings):
    node.checkpoint()
    path = node.folder / "checkpoint/config.json"
    path.write_text(json.dumps(own := json.loads(path.read_text()) | change))
    measured = node.run(**settings)
    assert measured["output_tokens_per_s"].verified and "roofline_share" not in measured
    assert json.loads(node.recorded("files")[0]["config.json"]) == own
    for config in (llm.Config(), op_profile.Config(), tp_gemm.Config()):
        with pytest.raises(InputError, match="engine=tensorrt_llm"):
            config.cases(node.machine)


def test_a_prompt_longer_than_the_engines_default_limit_runs(node):
    node.machine = dataclasses.replace(
        node.machine, models={"l": msgspec.to_builtins(models.load_model("llama3_1_8b"))}
    )
    assert node.run(batch=[1], input_len=[9000])["output_tokens_per_s"].verified


@pytest.mark.parametrize(("stored", "precision"), [(None, "bf16"), ("FP8", "fp8")])
def test_real_weights_are_loaded_and_no_token_is_passed_on(node, monkeypatch, capfd, stored, precision):
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    node.checkpoint(stored)
    measured = node.run(weights="real", precision=[precision])
    assert node.recorded("args")[0]["load_format"] == "auto"
    assert node.recorded("files")[0]["model.safetensors"] == "weights"
    printed = capfd.readouterr().out
    assert "TRTLLM_NO_USAGE_STATS" in printed and "hf_made_up" not in printed + repr(measured)
    assert (node.folder / "checkpoint/model.safetensors").exists()


@pytest.mark.parametrize(("stored", "precision"), [(None, "fp8"), ("FP8", "bf16"), ("NVFP4", "fp8")])
def test_real_weights_never_run_under_another_precisions_name(node, stored, precision):
    node.checkpoint(stored)
    with pytest.raises(Unsupported, match="as they are stored"):
        node.run(weights="real", precision=[precision])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("short", "gave 3 tokens in 3 rows, not 8"),
        ("reuse", "reused cached prompts"),
        ("untimed", "outside the call"),
        ("abort", "ended with code 70"),
        ("memory", r"RuntimeError: CUDA out of memory\)"),
    ],
)
def test_an_engine_that_fails_or_does_less_gives_no_figure(node, monkeypatch, fault, message):
    monkeypatch.setenv("TRTLLM_FAULT", fault)
    with pytest.raises(CaseError, match=message):
        node.run()


def test_ids_outside_the_vocabulary_are_a_wrong_result(node, monkeypatch):
    monkeypatch.setenv("TRTLLM_FAULT", "garbage")
    assert node.run()["output_tokens_per_s"].verified is False


@pytest.mark.skipif(sys.platform != "linux", reason="TensorRT-LLM runs on Linux alone")
@pytest.mark.parametrize("fault", ["hang", "shutdown"])
def test_a_hang_ends_with_all_its_ranks(node, monkeypatch, fault):
    monkeypatch.setenv("TRTLLM_FAULT", fault)
    monkeypatch.setattr(tensorrt, "_SHUTDOWN_S", 3)
    if fault == "hang":
        with pytest.raises(CaseTimeout, match="within 3 s"):
            node.run(trtllm_timeout_s=3)
    else:
        assert node.run()["output_tokens_per_s"].verified
    (rank,) = node.recorded("rank")
    eventually(lambda: not running(rank))


@pytest.mark.parametrize("python", ["/no/such/python", sys.executable, ""])
def test_without_the_engine_the_case_says_how_to_get_it(node, monkeypatch, python):
    monkeypatch.setattr(tensorrt, "ROOT", node.folder)
    monkeypatch.chdir(node.folder)
    with pytest.raises(Unsupported, match="--trtllm"):
        node.run(trtllm_python=python)


def test_mpirun_starts_the_installers_environment_on_request(node, monkeypatch):
    monkeypatch.setattr(tensorrt, "ROOT", node.folder)
    (node.folder / ".venv-trtllm").mkdir()
    bin_folder = node.python.parent.rename(node.folder / ".venv-trtllm/bin")
    (bin_folder / "mpirun").write_text('#!/bin/sh\nshift 6\nUNDER_MPIRUN=1 exec "$@"\n')
    (bin_folder / "mpirun").chmod(0o755)
    monkeypatch.setenv("PATH", str(bin_folder), prepend=":")
    assert node.run(trtllm_python="", trtllm_mpirun=True)["output_tokens_per_s"].verified
    assert "UNDER_MPIRUN" in node.recorded("env")[0]


@pytest.mark.parametrize(("process", "kept"), [(Process(), False), (Process(pid=9, name="miner"), True)])
def test_energy_is_that_of_all_ranks_and_only_named_strangers_count(node, monkeypatch, process, kept):
    reading = Telemetry(device="cuda:0", energy_j=5.0, processes=[process])
    monkeypatch.setattr(tensorrt.Monitor, "between", lambda *_: [msgspec.structs.replace(reading)])
    measured = node.run(tp=[2])
    rate = measured["output_tokens_per_s"]
    assert measured["tokens_per_joule"].value == pytest.approx(3 * 8 * len(rate.samples) / 10)
    assert [each.processes for each in rate.telemetry] == [[process] if kept else None] * 2
