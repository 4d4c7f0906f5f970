"""suite=burn_in as a user runs it, on the CPU."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from skubench.measure.supervisor import INTERRUPTED
from support import ROOT, saved, skubench
from support.in_process import eventually
from support.ranks import fault
from tests.fleet.test_torchrun import two_agents

SUITE = ("suite=burn_in", "burn_in.size=256", "burn_in.memory_bytes=4M", "burn_in.transfer_bytes=2M")
SMALL = (*SUITE, "benchmarks=burn_in")
PHASES = {"gemm", "memory", "sm", "host_copies", "peer_copies", "all_reduce"}


def checks(results):
    return [m for m in results["measurements"] if (m["benchmark"], m["metric"]) == ("burn_in", "mismatches")]


def test_two_devices_go_through_every_phase(tmp_path):
    done = skubench(*SUITE, "burn_in.duration_s=0.02m", "devices=[0,1]", f"output_dir={tmp_path}")
    assert done.returncode == 0 and "PASS" in done.stdout, done.stdout + done.stderr
    found = checks(saved(tmp_path))
    assert {(m["case"]["phase"], m["device"]) for m in found} == {
        (p, f"cpu:{i}") for p in PHASES for i in (0, 1)
    }
    assert all(m["value"] == 0 and m["verified"] and m["case"]["duration_s"] == 1.2 for m in found)
    assert "cpu:1  0:00:0" in done.stderr
    page = next(tmp_path.rglob("report.html")).read_text()
    assert "cannot prove that there is no rare fault" in page and "Lowest speed and power" in page


def test_a_fault_on_one_rank_stops_them_all_and_fails(tmp_path):
    words = "burn_in.stop_on_fault=true", "devices=[0,1]", f"output_dir={tmp_path}"
    done = skubench(*SMALL, *words, env=fault("corrupt", 1))
    assert done.returncode == 1 and "Fault on cpu:1" in done.stderr, done.stdout + done.stderr
    results = saved(tmp_path)
    assert [(m["case"]["phase"], m["device"]) for m in checks(results) if m["value"]] == [
        ("all_reduce", "cpu:1")
    ]
    assert ["stopped at the first fault" in gap["reason"] for gap in results["gaps"]] == [True]


@pytest.mark.parametrize("ending", ["time limit", "lost device"])
def test_a_run_that_is_cut_short_keeps_its_figures_and_is_no_pass(tmp_path, ending):
    def loaded():
        paths = list(tmp_path.rglob("results.json"))
        found = json.loads(paths[0].read_text())["measurements"] if paths else []
        return len({m["device"] for m in found if m.get("samples")}) == 2

    command = [sys.executable, ROOT / "runner.py", *SMALL, "devices=[0,1]", f"output_dir={tmp_path}"]
    with psutil.Popen(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, stdout=subprocess.PIPE) as run:
        try:
            eventually(loaded, 120)
            busiest = max(run.children(recursive=True), key=lambda child: child.num_threads())
            run.send_signal(signal.SIGTERM) if ending == "time limit" else busiest.kill()
            assert b"INCOMPLETE" in run.communicate(timeout=120)[0] and run.returncode == 3
        finally:
            if run.poll() is None:
                run.kill()
    results = saved(tmp_path)
    assert loaded() and all(m["unfinished"] for m in results["measurements"]) and len(results["gaps"]) == 1


@pytest.mark.parametrize("span", ["node", "job"])
def test_under_torchrun_it_runs_on_every_node(tmp_path, span):
    words = ["burn_in.span=job"] * (span == "job")
    codes, outputs = two_agents([1, 1], *SUITE, "burn_in.duration_s=1", *words, f"output_dir={tmp_path}")
    assert codes == [0, 0], outputs
    runs = [checks(json.loads(path.read_text())) for path in tmp_path.rglob("results.json")]
    assert [len({m["device"] for m in found}) for found in runs] == ([2] if span == "job" else [1, 1])
    across = {m["case"]["phase"] for found in runs for m in found if m["case"].get("nodes") == 2}
    assert across == ({"peer_copies", "all_reduce"} if span == "job" else set())


def test_a_job_that_its_launcher_ends_blames_no_rank(tmp_path):
    def end(agents):
        eventually(
            lambda: any(checks(json.loads(p.read_text())) for p in tmp_path.rglob("results.json")), 120
        )
        for agent in agents:
            agent.terminate()

    two_agents([1, 1], *SUITE, "burn_in.span=job", f"output_dir={tmp_path}", meanwhile=end)
    assert [gap["reason"] for gap in saved(tmp_path)["gaps"]] == [INTERRUPTED]


@pytest.mark.parametrize(
    ("setting", "advice"),
    [("duration_s=4x", "90s, 15m or 4h"), ("duration_s=8d", "604800"), ("transfer_bytes=1K", "2M to 4G")],
)
def test_a_bad_setting_is_refused(tmp_path, setting, advice):
    done = skubench("suite=burn_in", f"burn_in.{setting}", f"output_dir={tmp_path}")
    assert done.returncode == 2 and advice in done.stderr and "Traceback" not in done.stderr


def test_a_users_own_suite_of_this_name_takes_its_place(tmp_path):
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/burn_in.yaml").write_text("# @package _global_\nbenchmarks: [gemm_power]\n")
    shown = skubench("--config-dir", tmp_path, "suite=burn_in", "--cfg", "job").stdout
    assert "benchmarks:\n- gemm_power\n" in shown and "require: true" in shown
