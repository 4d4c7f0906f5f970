"""Input that would take for ever is refused at once, and Slurm is asked for the time that a job may take."""

import json
from pathlib import Path

import pytest

from skubench.cluster.submit import SLURM, launcher_defaults
from skubench.config import schema
from skubench.config.arguments import parse_arguments
from skubench.config.compose import compose_jobs
from skubench.config.prepare import check_config, prepare
from skubench.errors import InputError
from skubench.measure.plan import Span
from skubench.results import load_results
from skubench.system.description import Device, System
from skubench.text import files
from skubench.text.strict_yaml import parse_yaml
from support import H100, measurement, results


def composed(*words):
    arguments = parse_arguments(list(words), [])
    schema.register()
    return arguments, [config for _, config in compose_jobs(arguments)]


@pytest.mark.parametrize(
    "words",
    [
        ["-m", "nccl.factor=range(1,100000000)"],
        ["-m", "nccl.factor=shuffle(range(100000000,1,-1))"],
        ["-m", "nccl.duration_s=range(0.1,1,1e-9)"],
        ["-m", "nccl.duration_s=range(0.1,inf)"],
        ["-m", "nccl.factor=range(2,9,0)"],
        ["-m", "nccl.factor=range(2,200)", "nccl.rounds=range(1,200)"],
        ["nccl.factor=range(1,100000000)"],
        ["nccl.sizes=range(1,100000000)"],
        ["gemm.dtype=" + "[" * 900 + "]" * 900],
    ],
)
def test_an_endless_sweep_is_refused(words):
    with pytest.raises(InputError):
        composed(*words)


def test_a_short_range_still_sweeps():
    assert [config["nccl"]["factor"] for config in composed("-m", "nccl.factor=range(2,5)")[1]] == [2, 3, 4]


def aliases(depth, form):
    lines = (f"a{n}: &a{n} " + form.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, depth + 1))
    return "\n".join(["a0: &a0 {x: 1}", *lines])


@pytest.mark.parametrize("text", [aliases(10, "[{}]"), aliases(10, "{{<<: [{}]}}"), "a: &a [*a]"])
def test_aliases_that_stand_for_too_much_are_refused(text):
    with pytest.raises(ValueError, match="aliases"):
        parse_yaml(text)


def test_a_few_aliases_are_read():
    assert parse_yaml(aliases(2, "[{}]"))["a2"] == [[{"x": 1}] * 9] * 9


@pytest.mark.parametrize(("depth", "opens"), [(90, True), (110, False), (900, False), (5000, False)])
def test_details_may_be_nested_only_so_deep(depth, opens, tmp_path):
    text = files.to_json(results([measurement(details={"a": "HERE"})])).decode()
    (path := tmp_path / "results.json").write_text(text.replace('"HERE"', "[" * depth + "]" * depth))
    if opens:
        assert json.dumps(load_results(path).measurements[0].details).count("[") == depth
    else:
        with pytest.raises(InputError, match="not a valid results file"):
            load_results(path)


@pytest.mark.parametrize(
    ("words", "span"),
    [
        (
            ["benchmarks=nccl", "nccl.span=pairs", "nccl.collective=all_reduce,all_gather,broadcast"],
            Span(8, 64),
        ),
        (["benchmarks=gemm_power,hbm", "gemm_power.duration_s=14400"], None),
        (["benchmarks=gemm_power,hbm", "timeout_s=30"], None),
    ],
)
def test_slurm_is_asked_for_the_benchmarks_own_limits(words, span):
    _, configs = composed("sku=nd_h100_v5", *words)
    arguments = parse_arguments(["hydra.launcher.nodes=8"], [])
    system = System(hostname="a", devices=[Device(id=f"cuda:{i}", name=H100) for i in range(8)])
    allowed = sum(task.time_limit_s for task in prepare(configs[0], [], system, span).tasks) / 60
    asked = dict(word.split("=") for word in launcher_defaults(arguments, SLURM, configs, Path("sweep")))
    assert 10 <= int(asked["hydra.launcher.timeout_min"]) - allowed < 11


@pytest.mark.parametrize("suite", ["quick", "standard", "full"])
def test_slurm_is_not_asked_for_the_hours_of_a_macs_benchmark(suite):
    arguments, (config,) = composed("sku=nd_h100_v5", f"suite={suite}")

    def minutes(names):
        words = launcher_defaults(arguments, SLURM, [config | {"benchmarks": names}], Path("sweep"))
        return int(dict(word.split("=") for word in words)["hydra.launcher.timeout_min"])

    assert "ane" in config["benchmarks"]
    assert minutes(config["benchmarks"]) - minutes([n for n in config["benchmarks"] if n != "ane"]) <= 10


def test_a_span_that_no_job_could_meet_is_refused_before_it_is_queued():
    with pytest.raises(InputError, match="keeps to one"):
        check_config(composed("sku=nd_h100_v5", "benchmarks=gemm,nccl", "nccl.span=pairs")[1][0])


def test_a_range_in_place_of_a_list_is_named():
    with pytest.raises(InputError, match="devices takes a list"):
        composed("devices=range(0,4)")
