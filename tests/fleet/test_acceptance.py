"""A cluster's verdict, page and bundle from made-up runs, and the settings of its steps."""

import json
import tarfile

import pytest

from skubench.cli import main
from skubench.config import schema
from skubench.config.arguments import parse_arguments
from skubench.config.compose import compose_jobs
from skubench.config.steps import compose_steps
from skubench.judge.acceptance import StepRecord, Steps, has_failed, judge_cluster
from skubench.results import Outcome, save_results
from skubench.text import files
from support import measurement, results
from support.rails import rail_run

NODES = [f"n{number}" for number in range(4)]


def healthy(node, rail):
    return 48.5


def slow_port(node, rail):
    return 24.0 if (node, rail) == (2, 5) else 48.5


def accept(folder, run, *later, **record):
    """Four good nodes, the step `rails` with this run, and `later` steps that were not reached."""
    for name in NODES:
        own = results([measurement()])
        own.system.hostname = name
        (folder / name).mkdir()
        save_results(own, folder / name)
    (folder / "nodes.txt").write_text("\n".join(NODES))
    (folder / "steps/rails").mkdir(parents=True)
    save_results(run, folder / "steps/rails")
    records = [StepRecord(name="rails", problem="", **record), *(StepRecord(name=name) for name in later)]
    (folder / "steps.json").write_bytes(files.to_json(Steps(steps=records)))
    return judge_cluster([folder])


def test_a_healthy_cluster_passes(tmp_path):
    cluster = accept(tmp_path, rail_run(healthy))
    assert (cluster.verdict, cluster.exclude, cluster.notes, len(cluster.rails)) == ("pass", [], [], 32)


def test_a_slow_port_excludes_its_node_alone_and_stands_out_in_the_map(tmp_path, capfd):
    cluster = accept(tmp_path, rail_run(slow_port))
    assert (cluster.verdict, cluster.exclude, cluster.steps[0].blamed) == ("fail", ["n2"], ["n2"])
    assert [node.hostname for node in cluster.nodes if has_failed(node)] == ["n2"]
    assert [(port.node, port.port) for port in cluster.rails if port.status != "pass"] == [("n2", "mlx5_5:1")]
    assert main(["fleet", str(tmp_path)]) == 1
    assert "24.0 fail" in capfd.readouterr().out
    assert (tmp_path / "fleet.html").read_text().count("24.0 fail<small>mlx5_5:1") == 1


def test_good_nodes_on_a_slow_fabric_fail_and_none_is_excluded(tmp_path):
    cluster = accept(tmp_path, rail_run(lambda node, rail: 4.85))
    assert (cluster.verdict, cluster.exclude) == ("fail", [])
    assert [each.code for each in cluster.steps[0].findings] == ["slow_fabric"]


def test_good_nodes_do_not_pass_for_a_network_that_nothing_judged(tmp_path):
    run = rail_run(healthy)
    run.config = {}
    assert accept(tmp_path, run).verdict == "unjudged"


def test_nodes_without_rails_are_not_incomplete(tmp_path):
    run = rail_run(healthy)
    run.measurements, run.config = [], {"nccl": {"span": "rails"}}
    run.benchmarks["nccl"] = Outcome(status="skipped", reason="No ports.", requested=True)
    assert [(step.verdict, step.reasons) for step in accept(tmp_path, run).steps] == [
        ("unjudged", ["No ports."])
    ]


def test_a_run_that_was_cut_short_is_incomplete(tmp_path):
    assert accept(tmp_path, rail_run(healthy), "job").verdict == "incomplete"


def test_a_step_that_cannot_be_read_is_incomplete_and_no_node(tmp_path):
    accept(tmp_path, rail_run(healthy))
    (tmp_path / "steps/rails/results.json").write_text("{")
    cluster = judge_cluster([tmp_path])
    assert (cluster.verdict, len(cluster.nodes)) == ("incomplete", 4)


def test_a_node_that_was_lost_in_a_step_is_excluded_and_kept_out(tmp_path):
    cluster = accept(tmp_path, rail_run(healthy), lost=["n3"])
    assert (cluster.verdict, cluster.exclude) == ("incomplete", ["n3"])
    assert [node.hostname for node in cluster.nodes if has_failed(node)] == ["n3"]


def test_a_redacted_bundle_names_no_node_and_its_files_agree(tmp_path):
    accept(tmp_path, rail_run(slow_port))
    for path in tmp_path.rglob("*.*"):
        path.write_text(path.read_text().replace("n2", "osprey2"))
    (tmp_path / "n2").rename(tmp_path / "osprey2")
    assert main(["bundle", str(tmp_path), "--redact"]) == 0
    with tarfile.open(tmp_path / "bundle-redacted.tar.gz") as tar:
        contents = {each.name.partition("/")[2]: tar.extractfile(each).read() for each in tar}
    assert not [name for name, content in contents.items() if b"osprey" in content + name.encode()]
    (name,) = json.loads(contents["fleet.json"])["exclude"]
    assert f"Port mlx5_5:1 of {name} ".encode() in contents["ticket.txt"]
    assert f"Port mlx5_5:1 of {name} ".encode() in contents["steps/rails/ticket.txt"]
    assert json.loads(contents[f"nodes/{name}/system.json"])["hostname"] == name


def steps_of(*words):
    arguments = parse_arguments(["suite=cluster", *words], [])
    schema.register()
    return {step.name: step.config for step in compose_steps(arguments, *compose_jobs(arguments)[0], 4)}


def test_the_command_line_changes_adds_and_drops_steps():
    steps = steps_of(
        "benchmarks=hbm", "nccl.rounds=5", "steps.pairs=null", "steps.workload.benchmarks=pretrain"
    )
    assert {name: config["benchmarks"] for name, config in steps.items()} == {
        "rails": ["nccl"],
        "job": ["nccl"],
        "workload": "pretrain",
    }
    assert (steps["rails"]["nccl"]["span"], steps["rails"]["nccl"]["rounds"]) == ("rails", 5)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("strict=false", "needs a job on two or more"),
        ("steps.workload.benchmarks=gemm", "must span nodes"),
        ("steps.workload.benchmarks=burn_in", "give the step the setting burn_in: {span: job}"),
        ("steps.workload.benchmarks=pretrian", "pretrain"),
        ("steps.rails.nccl.sizez=1G", "sizez"),
        ("steps.pair=null", "steps.pairs"),
        ("steps.job=3", "It needs `benchmarks`"),
    ],
)
def test_bad_steps_are_refused_before_anything_runs(word, message, tmp_path, capfd):
    assert main(["suite=cluster", "platform=cpu", word, f"output_dir={tmp_path}"]) == 2
    assert message in capfd.readouterr().err and not list(tmp_path.iterdir())
