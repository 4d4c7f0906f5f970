"""Each command takes every kind of file that makes sense for it."""

import json
import tarfile

import pytest

import support
from skubench.cli import main
from skubench.judge.diagnosis import Diagnosis
from skubench.judge.diagnosis.checkup import check_up, unmeasured
from skubench.judge.nodes import finding
from skubench.results import save_results
from skubench.skus import load_sku
from skubench.system.description import InfinibandPort
from skubench.text.files import to_json
from support.faults import FAULTS
from support.health import REPORT, nvlinks, xid
from support.logs import nccl_log
from support.simulated import NODE, Simulated
from support.stock_tools import gpu_burn

SICK = REPORT + nvlinks() + xid(79, start="Mar  3 10:11:12 secret-7 kernel: ")


@pytest.fixture
def saved(tmp_path):
    def save(text, name="node.txt"):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return save


@pytest.mark.parametrize("command", ["compare", "doctor"])
def test_a_verdict_on_health_or_on_a_burn(saved, capsys, command):
    for text, code, words in (
        (REPORT, 0, "PASS"),
        (SICK, 1, "Xid 79"),
        (nvlinks(), 0, "add the output of 'nvidia-smi -q'"),
        (gpu_burn(), 0, "PASS"),
        (gpu_burn(outcomes=["OK", "OK", "FAULTY"]), 1, "wrong_result on cuda:2"),
        (gpu_burn()[:-60], 3, "ends before"),
    ):
        assert main([command, saved(text)]) == code
        assert words in " ".join(capsys.readouterr().out.split())


def test_health_alone_never_says_that_a_sku_is_delivered(saved, capsys):
    assert main(["compare", saved(REPORT), "--sku", "h100_sxm"]) == 0
    text = capsys.readouterr().out
    assert "Speed was not measured" in text and "delivers" not in text


def _grave(found):
    return {(f["code"], f["severity"], f["device"]) for f in found["findings"] if f["severity"] != "info"}


@pytest.mark.parametrize(
    "fault",
    [
        None,
        "A power limit is halved",
        "One NVLink of 18 is down",
        "A grave Xid, such as 79 or 140",
        "ECC is off",
        "Under a node's SKU, half of the GPUs are gone",
        "a port is down",
        "no kernel runs",
        "a GPU cannot be read",
    ],
)
def test_a_saved_doctor_gives_the_same_answer_again(saved, capsys, fault):
    machine, trial = Simulated(NODE, 1), Diagnosis([], [], [])
    machine.host.infiniband = [
        InfinibandPort(name=f"mlx5_{n}:1", state="ACTIVE", link_layer="InfiniBand", gbit_per_s=400)
        for n in range(8 - (fault == "a port is down"))
    ]
    FAULTS.get(fault, lambda _: None)(machine)
    if fault == "no kernel runs":
        trial.findings.append(finding("kernels_unavailable", "warn", "NVRTC is missing.", "Install it."))
    if fault == "a GPU cannot be read":
        machine.last.health.throttle_reasons = None
    first = check_up(unmeasured(machine.results.system, "skubench 0.1.0"), load_sku("nd_h100_v5"), trial)
    assert (first.verdict == "pass") == (fault is None)
    path = saved(to_json(first).decode(), "n1.json")
    for command in ("doctor", "compare"):
        main([command, path, "--json"])
        again = json.loads(capsys.readouterr().out)
        assert (again["verdict"], _grave(again)) == (first.verdict, _grave(json.loads(to_json(first))))
    assert main(["report", path]) == main(["bundle", path]) == 0
    assert "We checked n1 (" in capsys.readouterr().err
    assert main(["compare", saved(to_json(first).decode()[:-200])]) == 2
    assert "not the whole output of one `doctor --json`" in capsys.readouterr().err


def test_a_runs_report_stands_for_the_run_and_a_fleets_folder_is_no_run(tmp_path, capsys):
    (run := tmp_path / "n1" / "monday").mkdir(parents=True)
    save_results(support.results([support.measurement(500)]), run)
    assert main(["report", str(run)]) == 0
    assert main(["compare", str(run / "report.html")]) == 1
    assert main(["compare", str(tmp_path)]) == 2
    assert f"such as {run}. `fleet` judges" in capsys.readouterr().err


def test_doctor_reads_a_run(tmp_path, capsys):
    save_results(support.results([support.measurement(verified=False)]), tmp_path)
    assert main(["doctor", str(tmp_path), "--json"]) == 1
    text = capsys.readouterr().out
    assert json.loads(text)["findings"][0]["code"] == "wrong_result"
    (tmp_path / "said.json").write_text(text)
    assert main(["compare", str(tmp_path / "said.json")]) == 2  # it lacks the figures that failed


@pytest.mark.parametrize(
    ("text", "words"), [(SICK, "Xid 79"), (nccl_log(), "nd_h100_v5")], ids=["health", "nccl"]
)
def test_a_report_is_written_beside_its_log(saved, tmp_path, text, words):
    assert main(["report", saved(text), "--sku", "nd_h100_v5"]) == 0
    assert words in (tmp_path / "node.txt.report/report.html").read_text("utf-8")
    assert not (tmp_path / "report.html").exists()


def test_a_bundle_holds_the_log_and_can_be_judged_again(saved, tmp_path):
    assert main(["bundle", saved(SICK), "--redact"]) == 0
    with tarfile.open(tmp_path / "node.txt.bundle-redacted.tar.gz") as tar:
        texts = {each.name.partition("/")[2]: tar.extractfile(each).read().decode() for each in tar}
    assert "Xid 79" in texts["ticket.txt"] and "NVRM: Xid" in texts["logs/node.txt"]
    assert not any(secret in text for text in texts.values() for secret in ("secret-7", "0123456789ab"))
    assert main(["compare", saved(texts["results.json"], "results.json")]) == 1


def test_a_log_in_the_place_of_a_reference_is_not_called_broken(saved, capsys):
    assert main(["compare", saved(REPORT), "--reference", saved(nccl_log(), "nccl.log")]) == 2
    assert "it is not JSON" in capsys.readouterr().err


def fleet_of(folder, capsys):
    main(["fleet", str(folder), "--json"])
    fleet = json.loads(capsys.readouterr().out)
    return {node["hostname"]: node["verdict"] for node in fleet["nodes"]}, fleet["exclude"]


def test_a_fleet_of_a_file_for_each_node(saved, tmp_path, capsys):
    for number, more in enumerate(("", xid(79), gpu_burn(outcomes=["OK", "FAULTY", "OK"])), 1):
        saved(REPORT + more, f"gpu{number}.txt")
    assert fleet_of(tmp_path, capsys) == ({"gpu1": "pass", "gpu2": "fail", "gpu3": "fail"}, ["gpu2", "gpu3"])


def test_a_fleet_of_one_file_from_pdsh(saved, tmp_path, capsys):
    texts = {"n1": REPORT, "n2": REPORT + nvlinks(down=[(0, 3)])}
    saved("".join(f"{host}: {line}\n" for host, text in texts.items() for line in text.split("\n")))
    assert fleet_of(tmp_path, capsys) == ({"n1": "pass", "n2": "fail"}, ["n2"])


def test_health_above_a_benchmark_belongs_to_its_host(saved, tmp_path, capsys):
    saved(xid(79) + nccl_log())
    verdicts, exclude = fleet_of(tmp_path, capsys)
    assert list(verdicts.values()) == ["fail"] and exclude == list(verdicts) != ["node"]
