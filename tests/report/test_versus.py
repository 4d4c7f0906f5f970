"""Machines side by side, and prices given after the run."""

import csv
import json
import random

import pytest

from skubench.cli import main
from skubench.commands._price import parse_price
from skubench.results import save_results
from skubench.system.description import Driver
from skubench.traits import Traits
from support import FP8_8192
from support.reports import Run

H200 = "NVIDIA H200"
SMALL = FP8_8192 | {"m": 2048, "n": 2048, "k": 2048}


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """Runs a command, with each `Run` among its words saved first. Gives the exit code and all output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "160")

    def call(*words):
        for index, word in enumerate(words):
            if isinstance(word, Run):
                (tmp_path / f"run{index}").mkdir(exist_ok=True)
                save_results(word.results, tmp_path / f"run{index}")
        code = main([f"run{index}" if isinstance(word, Run) else word for index, word in enumerate(words)])
        return code, *capsys.readouterr()

    return call


@pytest.fixture
def versus(command):
    return lambda *words: json.loads(command("versus", *words, "--json")[1])


def machine(tflops, tokens, gpus=1, **more):
    run = Run(gpus, **more)
    for device in run.ids:
        run.add("gemm", FP8_8192, device, "tflops", tflops)
        run.add("llm", {"tp": 1}, device, "output_tokens_per_s", tokens)
    return run


def column(lines, name):
    return [[figure[name] for figure in line["figures"]] for line in lines]


def test_a_node_stands_beside_one_gpu_with_ratios_and_costs(versus):
    found = versus(machine(1000, 2500, gpus=8), machine(1250, 5000, name=H200), "--price", "72,13.5")
    assert column(found["rows"], "value") == [[1000, 1250], [2500, 5000]]
    assert column(found["rows"], "ratio") == [[None, 1.25], [None, 2]]
    costs = {line["metric"]: line["figures"] for line in found["costs"]}
    assert [f["value"] for f in costs["cost_per_million_tokens"]] == pytest.approx([1, 0.75])
    assert [f["value"] for f in costs["cost_per_pflop"]] == pytest.approx([0.0025, 0.003])
    assert costs["cost_per_million_tokens"][1]["ratio"] == pytest.approx(4 / 3)
    assert costs["cost_per_pflop"][1]["ratio"] == pytest.approx(5 / 6)


def test_the_table_the_page_and_the_csv_agree_and_keep_text_as_text(command, tmp_path):
    other = machine(1250, 5000, name=H200, hostname="=<b>[red]x")
    code, out, err = command("versus", machine(1000, 2500), other, "--price", "9,13.5")
    lines = [line.split() for line in out.splitlines()]
    assert code == 0 and "versus.html" in err and "=<b>[red]x" in out
    assert ["2,500", "5,000", "2.000"] in lines and ["1.00", "0.750", "1.333"] in lines
    page = (tmp_path / "Outputs/versus.html").read_text()
    assert ">1.333<" in page and "=&lt;b&gt;[red]x" in page and "<b>" not in page
    rows = list(csv.DictReader((tmp_path / "Outputs/versus.csv").read_text().splitlines()))
    (cost,) = (row for row in rows if (row["label"], row["metric"]) == ("B", "cost_per_million_tokens"))
    assert (float(cost["value"]), cost["hostname"], len(rows)) == (pytest.approx(0.75), "'=<b>[red]x", 8)


def test_a_shorter_time_has_the_better_ratio(versus):
    runs = (Run().add("own", {}, "cuda:0", "latency_us", time) for time in (10, 5))
    assert column(versus(*runs)["rows"], "ratio") == [[None, 2]]


@pytest.mark.parametrize(
    ("value", "fields", "shown", "said"),
    [
        (1300, {"verified": False}, None, "wrong"),
        (9000, {}, None, "above the physical peak"),
        (1500, {"unjudged": "The load was too short."}, 1500, "too short"),
    ],
)
def test_a_figure_that_cannot_be_trusted_gets_no_ratio_and_no_cost(versus, value, fields, shown, said):
    odd = Run().add("gemm", FP8_8192, "cuda:0", "tflops", value, **fields)
    found = versus(machine(1000, 2500), odd, "--price", "3,3")
    figure = found["rows"][0]["figures"][1]
    assert (figure["value"], figure["ratio"]) == (shown, None) and said in figure["note"]
    assert [values[1] for values in column(found["costs"], "value")] == [None, None]
    assert column(versus(odd, machine(1000, 2500))["rows"], "ratio")[0] == [None, None]


def test_a_wrong_gpu_is_left_out_of_the_mean_and_the_verdict_is_said(command):
    sick = Run(2).add("gemm", FP8_8192, "cuda:0", "tflops", 1300)
    sick.add("gemm", FP8_8192, "cuda:1", "tflops", 700, verified=False)
    _, out, _ = command("versus", machine(1300, 1), sick)
    assert ["1,300", "[1]", "1,300", "1.000"] in [line.split() for line in out.splitlines()]
    assert "leaves out 1 of 2" in out and "Wrong output in gemm" in out


def test_unlike_cases_get_no_ratio(command):
    code, out, _ = command("versus", machine(1000, 1), Run().add("gemm", SMALL, "cuda:0", "tflops", 900))
    assert code == 3 and "no figure in common" in out and "B:A" not in out


def test_two_models_of_one_name_get_no_ratio(versus):
    def run(hidden):
        made = Run(models={"mine": {"hidden": hidden}})
        return made.add("llm", {"model": "mine"}, "cuda:0", "output_tokens_per_s", 100)

    assert column(versus(run(64), run(64), run(128))["rows"], "ratio") == [[None, 1, None]]


def test_what_was_fitted_to_the_memory_is_compared_and_said(versus):
    def run(*layers):
        made, traits = Run(), Traits(direction="more", role="headline", fitted=("layers",))
        for count in layers:
            made.add("pretrain", {"batch": 1, "layers": count}, "cuda:0", "tflops", 400, traits=traits)
        return made

    rows = versus(run(9), run(20))["rows"]
    assert (column(rows, "ratio"), column(rows, "fitted")) == ([[None, 1]], [[{"layers": 9}, {"layers": 20}]])
    assert column(versus(run(9), run(9, 20))["rows"], "ratio") == [[None, 1], [None, None]]


@pytest.mark.parametrize(
    ("settings", "smaller", "ratios"),
    [
        ({"batch": "max"}, [], {"max": 2}),
        ({"batch": [64], "sweep": True}, [64], {64: 1, "max": 2}),
        ({"batch": [64], "sweep": True}, [64, 2048], {64: 1, 1024: None, 2048: 1}),
        ({"batch": [1024]}, [], {1024: None, 2048: None}),
    ],
)
def test_the_largest_batches_that_fit_are_compared(versus, settings, smaller, ratios):
    def run(largest):
        made = Run(llm=settings)
        for batch in {*smaller, largest}:
            made.add("llm", {"tp": 1, "batch": batch}, "cuda:0", "output_tokens_per_s", 10 * batch)
        return made

    found = versus(run(1024), run(2048), "--price", "3,3")
    for lines in (found["rows"], found["costs"]):
        assert {x["case"]["batch"]: x["figures"][1]["ratio"] for x in lines} == pytest.approx(ratios)
        assert "max" not in ratios or column(lines, "fitted")[-1] == [{"batch": 1024}, {"batch": 2048}]


def test_a_setting_that_one_tool_does_not_state_is_no_obstacle(versus):
    def run(**more):
        return Run().add("hbm", {"kernel": "triad", "bytes": 2**31} | more, "cuda:0", "gb_per_s", 3000)

    assert column(versus(run(), run(dtype="fp64"))["rows"], "ratio") == [[None, 1]]
    assert column(versus(run(dtype="fp32"), run(dtype="fp64"))["rows"], "ratio") == [[None, None]] * 2


def test_the_cost_of_a_pflop_is_for_a_size_that_all_have(versus):
    both = machine(1300, 1).add("gemm", SMALL, "cuda:0", "tflops", 1000)
    found = versus(both, Run().add("gemm", SMALL, "cuda:0", "tflops", 1000), "--price", "3,3")
    main_lines = [line for line in found["costs"] if line["main"] and line["metric"] == "cost_per_pflop"]
    assert column(main_lines, "ratio") == [[None, 1]]


def test_sweeps_and_curves_stay_off_the_terminal(versus):
    rows = versus(*(Run(2).gemm_shmoo().nccl() for _ in range(2)))["rows"]
    shown = [line for line in rows if line["main"]]
    largest = max(line["case"].get("bytes", 0) for line in rows)
    assert len(rows) > 700 and {(x["benchmark"], x["case"]["bytes"]) for x in shown} == {("nccl", largest)}


def test_an_empty_price_is_the_runs_own_and_a_lost_reference_stops_nothing(versus):
    runs = machine(1, 1, price_per_hour=2), machine(1, 1, price_per_hour=2), machine(1, 1, reference="gone")
    assert [m["price_per_hour"] for m in versus(*runs, "--price", ", 3.5,")["machines"]] == [2, 3.5, None]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--price", "2.5"], "gives 1 price for 2 runs"),
        (["--price", "2,5,3,2"], "decimal points"),
        *((["--price", f"1,{text}"], "not a price") for text in ("$3", "0", "-1", "nan", "1_0", "2;3")),
        (["nowhere"], "nowhere"),
        (["run1"] * 25, "2 to 26 runs"),
        (["--to", "run1/results.json"], "Cannot write"),
    ],
)
def test_bad_input_is_named(command, words, said):
    code, _, err = command("versus", machine(1, 1), machine(1, 1), *words)
    assert code == 2 and said in err


def test_any_price_reads_back():
    draw = random.Random(17)
    for price in (round(10 ** draw.uniform(-2, 9), draw.randint(2, 6)) for _ in range(300)):
        assert parse_price(f" {price} ") == price


def test_compare_and_report_take_a_price_and_leave_the_results_alone(command, tmp_path):
    run = machine(1300, 2500, price_per_hour=1)
    assert ["2,500", "1.00"] in [x.split() for x in command("compare", run, "--price", "9")[1].splitlines()]
    found = json.loads(command("compare", run, "--price", "9", "--json")[1])
    assert found.pop("costs")[1]["value"] == pytest.approx(1)
    assert found == json.loads(command("compare", run, "--json")[1])
    before = (tmp_path / "run1/results.json").read_bytes()
    assert command("report", "run1", "--price", "9")[0] == 0
    assert "price_per_hour=9" in (tmp_path / "run1/report.html").read_text()
    assert (tmp_path / "run1/results.json").read_bytes() == before
    assert command("compare", run, "--price", "2,5")[0] == 2


def test_a_load_that_was_too_short_sets_no_price(command):
    run = machine(1500, 2500)
    run.results.measurements[0].unjudged, run.results.measurements[0].reads_high = "Too short.", True
    costs = json.loads(command("compare", run, "--price", "9", "--json")[1])["costs"]
    assert [each["metric"] for each in costs] == ["cost_per_million_tokens"]


def test_costs_carry_a_caution_if_the_run_saw_only_some_gpus(command):
    run, said = machine(1300, 2500), "left this run 1 of the machine's 8 GPUs"
    assert said not in command("compare", run, "--price", "9")[1]
    run.results.system.driver = Driver(visible_devices="0", hidden=Run(7).results.system.devices)
    assert said in command("compare", run, "--price", "9")[1]
    assert f"B: CUDA_VISIBLE_DEVICES {said}" in command("versus", machine(1, 1), run, "--price", "9,9")[1]


def test_a_diff_of_different_gpus_points_to_versus(command):
    assert "'versus'" in command("diff", machine(1, 1), machine(1, 1, name=H200))[1]
    assert "`versus`" not in command("diff", machine(1, 1), machine(1, 1))[1]
