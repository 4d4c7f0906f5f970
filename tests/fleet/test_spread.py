"""The fleet's map of nodes and GPUs, and its distributions."""

import statistics

import pytest

from skubench.cli import main
from skubench.judge.fleet import judge_fleet
from skubench.report.gpu_map import gpu_map, histograms
from skubench.results import save_results
from skubench.system.description import Device, System
from support import measurement, results
from support.faults import FAULTS
from support.simulated import BOX, CARD, NODE, Simulated, slow


def save(folder, machines):
    for machine in machines:
        (path := folder / machine.results.system.hostname).mkdir()
        save_results(machine.results, path)


@pytest.fixture
def machines(tmp_path):
    made = [Simulated(NODE, seed) for seed in range(5)]
    slow(made[2].figures("memory", gpu=made[2].last), 0.4)
    save(tmp_path, made)
    return made


def test_the_map_shows_the_one_slow_gpu(machines, tmp_path):
    fleet = judge_fleet([tmp_path])
    found = gpu_map(fleet.nodes)
    assert found.gpus == [f"cuda:{number}" for number in range(8)]
    tones = {node.hostname: [tile.tone for tile in tiles] for node, tiles in found.rows}
    assert tones.pop("n2") == ["pass"] * 7 + ["fail"]
    assert list(tones.values()) == [["pass"] * 8] * 4
    own = fleet.nodes[0].gpus["cuda:7"]
    assert own.share == pytest.approx(0.6, abs=0.02)


def test_slow_figures_are_listed_under_their_cause_and_many_missing_nodes_together(tmp_path, capsys):
    made = [Simulated(NODE, seed) for seed in range(5)]
    FAULTS["Your own process shares a GPU"](made[1])
    slow(made[2].figures("compute"), 0.3)
    save(tmp_path, made)
    nodes = {node.hostname: node for node in judge_fleet([tmp_path]).nodes}
    symptoms = {
        name: {(f.code, f.cause, f.owner) for f in nodes[name].findings if f.code.startswith("below_")}
        for name in ("n1", "n2")
    }
    assert symptoms["n1"] == {(code, "gpu_shared", "user") for code in ("below_reference", "below_median")}
    assert symptoms["n2"] == {(code, "", "unknown") for code in ("below_reference", "below_median")}

    assert main(["fleet", str(tmp_path), "--expect", "n[0-4],n[10-49]"]) == 1
    text = capsys.readouterr().out
    assert text.count("n[10-49]") == text.count("node_missing") == 2
    page = (tmp_path / "fleet.html").read_text("utf-8")
    assert "As a result, below_reference" in page and "As a result, below_median" not in page
    assert len((tmp_path / "exclude.txt").read_text().split(",")) == 42


def test_a_distribution_counts_every_gpu_and_names_the_slowest(machines, tmp_path):
    distributions = judge_fleet([tmp_path]).distributions
    (memory,) = (each for each in distributions if each.benchmark == "hbm")
    figures = [m for each in machines for m in each.results.measurements if m.case == memory.case]
    values = [m.value for m in figures]
    assert (sum(memory.counts), memory.counts[0], memory.slowest_on) == (40, 1, "n2 cuda:7")
    assert (memory.median, memory.slowest) == (pytest.approx(statistics.median(values)), min(values))
    assert not [each for each in distributions if each.benchmark == "nccl"]  # no one GPU's figure
    assert all(0 <= chart.median_at <= 100 for chart in histograms(distributions))


def test_the_terminal_lists_only_the_node_that_needs_a_look_and_the_page_all(machines, tmp_path, capfd):
    assert main(["fleet", str(tmp_path)]) == 1
    text, page = capfd.readouterr().out, (tmp_path / "fleet.html").read_text()
    assert [name for name in ("n0", "n1", "n2", "n3", "n4") if f"{name} " in text] == ["n2"]
    assert page.count('style="--depth') == 40
    assert "The slowest is n2 cuda:7" in page


def test_one_gpu_has_nothing_to_be_held_against(tmp_path):
    save(tmp_path, [Simulated(CARD, 0)])
    fleet = judge_fleet([tmp_path])
    assert (fleet.distributions, gpu_map(fleet.nodes).rows) == ([], [])


@pytest.mark.parametrize("shape", [CARD, BOX, NODE], ids=["card", "box", "node"])
@pytest.mark.parametrize("first", range(0, 25, 5))
def test_host_copies_accuse_no_healthy_node_of_a_small_fleet(tmp_path, shape, first):
    save(tmp_path, [Simulated(shape, seed) for seed in range(first, first + 5)])
    assert {node.verdict for node in judge_fleet([tmp_path]).nodes} == {"pass"}


def test_host_copies_far_below_those_of_a_small_fleet_are_still_named(tmp_path):
    made = [Simulated(NODE, seed) for seed in range(5)]
    slow(made[3].figures("host_link"), 0.4)
    save(tmp_path, made)
    nodes = judge_fleet([tmp_path]).nodes
    assert [n.hostname for n in nodes if "below_median" in {f.code for f in n.findings}] == ["n3"]


@pytest.mark.parametrize(("value", "exclude"), [(0.75, []), (0.3, ["n0"])])
def test_a_cpu_is_an_outlier_only_far_beyond_a_busy_hosts_noise(tmp_path, value, exclude):
    for number, tflops in enumerate([value, 1.0, 1.01, 1.02]):
        system = System(hostname=f"n{number}", devices=[Device(id="cpu:0", name="Xeon")])
        (tmp_path / system.hostname).mkdir()
        run = results([measurement(tflops, device="cpu:0")], system=system, sku="generic")
        save_results(run, tmp_path / system.hostname)
    fleet = judge_fleet([tmp_path])
    assert (fleet.exclude, fleet.verdict) == (exclude, "fail" if exclude else "unjudged")
