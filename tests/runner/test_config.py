"""The command line, up to the moment before anything runs."""

import subprocess
import sys
from itertools import count

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from skubench.cluster import submit
from skubench.config import schema
from skubench.config.arguments import parse_arguments
from skubench.config.compose import compose_jobs
from skubench.config.prepare import idle_settings, prepare, short_limits
from skubench.errors import InputError
from skubench.run.command import submit_jobs
from skubench.skus import choose_sku
from skubench.system.description import Device, System
from skubench.units import format_size, parse_size
from support import H100, ROOT, skubench

_names = (f"mine{number}" for number in count())


def jobs(*words, gpus=8, capability=(9, 0)):
    devices = [
        Device(id=f"cuda:{i}", name=H100, compute_capability=capability, memory_bytes=85 * 10**9)
        for i in range(gpus)
    ]
    system = System(hostname="node", devices=devices or [Device(id="cpu:0", name="CPU")])
    arguments = parse_arguments([*map(str, words)] + ["platform=cpu"] * (not gpus), ["list"])
    schema.register()
    return [prepare(config, arguments.command(each), system) for each, config in compose_jobs(arguments)]


def cases(job, name):
    (task,) = (task for task in job.tasks if task.name == name)
    return [case for launch in task.launches for case in launch.cases]


@pytest.mark.parametrize("spelling", ["sku=", "+sku=", "++sku="])
def test_every_spelling_chooses_the_sku(spelling):
    (job,) = jobs(f"{spelling}nd_h100_v5")
    assert (job.settings.sku.name, job.settings.sku.gpus, job.settings.sku.device) == ("nd_h100_v5", 8, H100)


@pytest.mark.parametrize("value", ["[gemm,hbm]", "gemm,hbm", "[gemm, hbm, gemm]"])
def test_lists_may_be_written_loosely(value):
    (job,) = jobs(f"benchmarks={value}", "devices=1,0")
    assert [(task.name, task.requested) for task in job.tasks] == [("gemm", True), ("hbm", True)]
    assert job.tasks[0].launches[0].placement.devices == ("cuda:1", "cuda:0")


def test_a_sweep_makes_one_job_for_each_value_wherever_the_flag_stands():
    swept = jobs("benchmarks=gemm", "-m", "gemm.dtype=fp8e4m3,bf16", "model=llama3_8b,mistral_7b")
    assert [(cases(job, "gemm")[0]["dtype"], *job.machine.models) for job in swept] == [
        (dtype, model) for dtype in ("fp8e4m3", "bf16") for model in ("llama3_8b", "mistral_7b")
    ]


def test_the_default_dtype_follows_the_card():
    chosen = [cases(jobs(capability=cc)[0], "gemm")[0] for cc in ((9, 0), (8, 0))]
    assert [(case["dtype"], case["fast_accum"]) for case in chosen] == [("fp8e4m3", True), ("fp16", False)]


@pytest.mark.parametrize("suite", ["quick", "standard", "full"])
@pytest.mark.parametrize("gpus", [0, 1, 8])
def test_every_suite_plans_and_covers_what_a_node_requires(suite, gpus):
    (job,) = jobs(f"suite={suite}", "sku=nd_h100_v5" if gpus else "sku=generic", gpus=gpus)
    planned = {task.name for task in job.tasks if task.case_count}
    assert planned >= (set(job.settings.sku.required) if gpus == 8 else {"gemm", "hbm"})
    assert not any(task.requested for task in job.tasks)


def test_an_override_beats_the_suite_and_the_platform():
    assert cases(jobs("suite=full")[0], "gemm_power")[0]["duration_s"] == 120
    assert cases(jobs("suite=full", gpus=0)[0], "gemm_power")[0]["duration_s"] < 10
    assert cases(jobs("suite=full", "gemm_power.duration_s=7", gpus=0)[0], "gemm_power")[0]["duration_s"] == 7


@pytest.mark.parametrize("name", ["café 1", "a=b", "run(1)", "a,b", "1.10", "true", "it's", "${oc.env:HOME}"])
def test_a_path_stays_as_typed(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert jobs(f"output_dir={name}", "benchmarks=hbm")[0].settings.output_dir == name


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("gemm.dtpye=bf16", "Did you mean 'gemm.dtype'"),
        ("+gemm.dtpye=bf16", "Did you mean 'gemm.dtype'"),
        ("++stirct=true", "Did you mean 'strict'"),
        ("fast_accum=false", "gemm.fast_accum"),
        ("sku=nd_h100", "Did you mean 'nd_h100_v5'"),
        ("sku=h200", "Others like it: dgx_h200, "),
        ("suite=fast", "quick"),
        ("model=llama3.1_8b", "llama3_1_8b"),
        ("benchmarks=[gem]", "Did you mean 'gemm'"),
        ("benchmarks=[]", "No benchmark"),
        ("gemm.dtype=fp4", "Choose from"),
        ("gemm.dtype=[]", "Give a value"),
        ("gemm.shapes=-5", "gemm.shapes=-5"),
        ("gemm.shapes=4x4", "MxNxK"),
        ("hbm.bytes=-1G", "not a size"),
        ("gemm_power.duration_s=nan", "duration_s"),
        ("timeout_s=0", "timeout_s=0"),
        ("strict=maybe", "strict"),
        ("devices=[8]", "no device 8"),
        ("gemm.init=uniform,normal", "-m"),
        ("sku=h100_sxm,h200_sxm", "-m"),
        ("~gemm.dtype", "cannot be deleted"),
        ("gemm.shapes=[1,", "Cannot read"),
        ("lst", "Did you mean 'list'"),
        ("--fast", "--fast"),
        ("--output-dir=runs", "output_dir=VALUE"),
        ("list", "must come first"),
        ("reference=", "no value"),
        ("output_dir=", "no value"),
        ("platform=gpu", "cpu, cuda, mps"),
        ("sku.gpus=0", "1 or more"),
        ("sku.required=[gem]", "Did you mean 'gemm'"),
        ("models.llama3_8b.layers=2", "Add model=llama3_8b"),
        ("reference=absent.json", "absent.json"),
        (f"output_dir={ROOT}/runner.py/runs", "not a folder"),
    ],
)
def test_bad_input_names_its_cause(word, message):
    with pytest.raises(InputError) as refused:
        jobs(word)
    assert message in str(refused.value)
    assert "use +" not in str(refused.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_sku_inherits_however_it_was_saved(encoding, tmp_path):
    name = next(_names)
    (tmp_path / "sku").mkdir()
    text = "# @package _global_\r\ndefaults: [h100_sxm]\r\nsku:\r\n  gpus: 4\r\ngemm:\r\n  dtype: bf16\r\n"
    (tmp_path / "sku" / f"{name}.yml").write_bytes(text.encode(encoding))
    for words in (["--config-dir", tmp_path, f"sku={name}"], [f"sku={tmp_path}/sku/{name}.yml"]):
        (job,) = jobs(*words)
        assert (job.settings.sku.name, job.settings.sku.gpus, job.settings.sku.device) == (name, 4, H100)
        assert cases(job, "gemm")[0]["dtype"] == "bf16"
        assert job.command == [*map(str, words)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("h100_sxm", "sku: {gpus: 1}", "already is a sku"),
        (None, "sku: {gpu: 1}", "gpu"),
        (None, "sku:\n\tgpus: 1", "not valid YAML"),
        (None, "", "no settings"),
        (None, "gpus: 4", "indented under"),
        (None, "defaults: [h100]", "Did you mean 'h100_sxm'"),
        (None, "defaults: h100_sxm", "must be a list"),
        ("loop", "defaults: [loop]", "inherits from itself"),
        (None, "sku: {description: '${oc.env:HOME}'}", "resolver"),
        (None, "hydra: {callbacks: {}}", "hydra"),
    ],
)
def test_a_bad_sku_file_is_refused(name, text, message, tmp_path):
    path = tmp_path / f"{name or next(_names)}.yaml"
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        jobs(f"sku={path}")


@pytest.mark.parametrize("name", ["2024.yaml", "café.yaml", "null.yml", "BOX.YAML"])
def test_a_sku_file_of_any_name_inherits_from_one_beside_it(name, tmp_path):
    parent = next(_names)
    (tmp_path / f"{parent}.yaml").write_text("defaults: [h100_sxm]\nsku: {gpus: 2, nvlinks: 18}")
    (tmp_path / name).write_text(f"defaults: [{parent}]\nsku: {{gpus: 4}}")
    (job,) = jobs(f"sku={tmp_path / name}", "benchmarks=hbm")
    assert job.settings.sku == choose_sku(str(tmp_path / name))
    assert (job.settings.sku.gpus, job.settings.sku.nvlinks, job.settings.sku.device) == (4, 18, H100)
    assert job.command[0] == f"sku={tmp_path / name}"


def test_a_card_of_the_catalogue_is_a_sku_and_a_parent(tmp_path):
    (tmp_path / "four.yaml").write_text("defaults: [l40s]\nsku: {gpus: 4}")
    card, box = (job.settings.sku for job in jobs("-m", f"sku=l40s,{tmp_path}/four.yaml", "benchmarks=hbm"))
    assert (card.name, card.device, card.detect, card.gpus) == ("l40s", "NVIDIA L40S", True, None)
    assert (box.name, box.device, box.gpus) == ("four", "NVIDIA L40S", 4)


def test_a_users_sku_that_is_named_like_a_newer_built_in_one_keeps_working(tmp_path):
    (folder := tmp_path / "sku").mkdir()
    (folder / "b200.yaml").write_text("defaults: [b200]\nsku: {gpus: 2}")
    (folder / "rack.yaml").write_text("defaults: [b200]\nsku: {nvlinks: 18}")
    for name in ("b200", "rack"):
        for words in (["--config-dir", str(tmp_path), f"sku={name}"], [f"sku={folder}/{name}.yaml"]):
            (job,) = jobs(*words)
            assert job.settings.sku == choose_sku(f"{folder}/{name}.yaml")
            assert (job.settings.sku.name, job.settings.sku.gpus, job.command) == (name, 2, words)
    assert jobs("sku=b200")[0].settings.sku.gpus is None


def test_a_suite_and_a_model_inherit_as_a_sku_does(tmp_path):
    (tmp_path / "mini.yaml").write_text("defaults: [llama3_8b]\nlayers: 2\nnorm_eps: 1e-6")
    (tmp_path / "base.yaml").write_text("defaults: [quick]\nane: {duration_s: 3}\noutput_dir: 2026-01-02")
    (tmp_path / "late.yaml").write_text("defaults: [_self_, base]\nane: {duration_s: 9}\nstrict: true")
    (job,) = jobs(f"suite={tmp_path}/late.yaml", f"model={tmp_path}/mini.yaml")
    assert (job.settings.suite, job.settings.strict, job.settings.output_dir) == ("late", True, "2026-01-02")
    assert (job.config["ane"]["duration_s"], job.config["ane"]["mode"][0]) == (3, "solo")
    ((name, model),) = job.settings.models.items()
    assert (name, model["hidden"], model["layers"], model["norm_eps"]) == ("mini", 4096, 2, 1e-6)


def test_a_suite_may_still_choose_from_another_group(tmp_path):
    (tmp_path / "with_model.yaml").write_text("defaults: [quick, {/model: [mistral_7b]}]")
    (job,) = jobs(f"suite={tmp_path}/with_model.yaml")
    assert (list(job.settings.models), "gemm" in job.settings.benchmarks) == (["mistral_7b"], True)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert jobs("output_dir=~/runs", "benchmarks=hbm")[0].settings.output_dir == f"{tmp_path}/runs"


def test_a_setting_is_idle_only_if_no_job_uses_it():
    swept = [job.settings for job in jobs("-m", "benchmarks=gemm,hbm")]
    assert idle_settings(["gemm.dtype", "hbm.bytes", "sku.gpus", "strict"], swept) == []
    benchmark, model = idle_settings(["gemm_power.shape", "model"], swept)
    assert "'benchmarks=[gemm,hbm,gemm_power]'" in benchmark and "benchmarks=llm" in model
    assert idle_settings(["model"], [jobs("benchmarks=tp_gemm")[0].settings]) == []


def test_a_time_limit_that_a_benchmark_must_outlast_is_named_before_the_run():
    def warnings(*words):
        return short_limits([job.chosen for job in jobs("suite=burn_in", "burn_in.duration_s=4h", *words)])

    (sentence,) = warnings("timeout_s=1h")
    assert "end burn_in after 3600 s, and burn_in.duration_s is 14400" in sentence
    assert warnings("timeout_s=5h") == warnings() == []


@pytest.mark.parametrize("suite", ["burn_in", "own"], ids=["job", "step"])
def test_such_a_time_limit_is_named_before_the_job_is_submitted(suite, monkeypatch, capsys, tmp_path):
    def submitted(*_):
        raise KeyboardInterrupt

    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/own.yaml").write_text(
        "# @package _global_\ndefaults: [quick, _self_]\nsuite: own\n"
        "steps: {soak: {benchmarks: [burn_in], burn_in: {span: job}}}\n"
    )
    monkeypatch.setattr(submit, "submitted", submitted)
    monkeypatch.setenv("SKUBENCH_RUN", "run")
    typed = [
        "-m",
        "hydra/launcher=submitit_slurm",
        "hydra.launcher.nodes=2",
        "sku=nd_h100_v5",
        f"suite={suite}",
    ]
    typed += ["--config-dir", str(tmp_path)]
    typed += ["platform=cuda", "burn_in.duration_s=4h", "timeout_s=1h", f"output_dir={tmp_path}"]
    with pytest.raises(KeyboardInterrupt):
        submit_jobs(parse_arguments(typed, ["list"]), submit.SLURM)
    assert capsys.readouterr().err.count("warning: timeout_s will end burn_in after 3600 s") == 1


def test_a_run_warns_of_a_setting_that_it_does_not_use_and_of_a_wrong_device(tmp_path):
    done = skubench("sku=h100_sxm", "tp_gemm.tp=2", "gemm.init=normal", f"output_dir={tmp_path}")
    idle, *wrong = (line for line in done.stderr.splitlines() if line.startswith("warning: "))
    assert "tp_gemm.tp has no effect" in idle and "benchmarks=tp_gemm" in idle
    assert len(wrong) == 1 and "No GPU is in use" in wrong[0]


def test_a_bad_job_late_in_a_sweep_stops_all_before_any_folder_is_made(tmp_path):
    done = skubench("-m", "benchmarks=hbm", "hbm.kernels=copy,cpy", f"output_dir={tmp_path}/runs")
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert done.stderr.startswith("error: ") and done.stderr.count("\n") == 1


def test_cfg_shows_the_settings():
    done = skubench("--cfg", "job", "+sku=nd_a100_v4", "gemm.init=normal")
    config = yaml.safe_load(done.stdout)
    assert (config["sku"]["gpus"], config["gemm"]["init"], config["platform"]) == (8, "normal", "cpu")


@pytest.mark.parametrize(
    ("words", "shown"), [(["--help"], "+sku="), (["list"], "llama3_8b"), (["list", "hbm"], "2GiB")]
)
def test_help_and_list_import_nothing_heavy(words, shown):
    command = [sys.executable, "-X", "importtime", ROOT / "runner.py", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert shown in done.stdout
    assert "skubench.cli" in imported and not imported & {"torch", "triton", "hydra", "matplotlib", "numpy"}


@given(st.integers(1, 2**50))
def test_sizes_read_back(size):
    assert parse_size(format_size(size)) == size == parse_size(size)


@given(st.text("0123456789.kKmMgGiBb- e", max_size=8))
def test_any_text_is_a_positive_size_or_a_clear_error(text):
    try:
        assert parse_size(text) >= 1
    except InputError as error:
        assert "8G" in str(error)


def test_binary_and_decimal_sizes():
    assert [parse_size(s) for s in ("8G", "8GiB", "8GB", "1.5k", "8 B")] == [2**33, 2**33, 8 * 10**9, 1536, 8]


def test_hydras_own_help_is_shown():
    done = skubench("--hydra-help")
    assert done.returncode == 0 and "--multirun" in done.stdout, done.stderr
