"""The screen that ends a run and opens its report."""

import re

import pytest

from skubench.judge.compare import judge
from skubench.report import overview, words
from skubench.report.outputs import render_reports
from skubench.report.summary import problems_of
from skubench.report.terminal import print_sweep, print_verdict, quoted
from skubench.results import Outcome
from skubench.skus import load_sku
from support import ROOT, measurement, results
from support.faults import FAULTS
from support.judging import copy, triad
from support.reports import Run
from support.simulated import CARD, NODE, Simulated, slow

MAC = "The Neural Engine is part of Apple silicon. Run this on a Mac with an M chip."


@pytest.fixture
def show(capsys, monkeypatch):
    def printed(run, sku="h100_sxm"):
        monkeypatch.setenv("COLUMNS", "100")
        print_verdict(run, judge(run, load_sku(sku)))
        return capsys.readouterr().out

    return printed


def screen_of(text):
    return text[text.index("Summary ·") :].splitlines()


def line_of(text, part):
    (line,) = (line for line in screen_of(text) if line.startswith(f"  {part} "))
    return line


def test_a_healthy_node_ends_on_one_screen_with_a_line_for_each_part(show):
    screen = screen_of(text := show(Simulated(NODE, 0).results))
    assert len(screen) <= 23  # and one line says where the run was saved
    assert max(map(len, screen)) <= 100
    assert re.fullmatch(r"PASS: \S+ delivers what h100_sxm should. Not judged: [a-z, ]+\.", screen[-1])
    for part in ("Compute", "Memory", "Host link", "GPU links", "Host", "Health"):
        assert any(line.startswith(f"  {part} ") and line.endswith(" pass") for line in screen)
    assert line_of(text, "Storage").split()[1:] == ["needs", "benchmarks=storage", "not", "judged"]


@pytest.mark.parametrize("sku", ["h100_sxm", "generic"])
def test_a_line_shows_the_slowest_gpu_with_or_without_a_reference(show, sku):
    name = {"name": "Unknown Card"} if sku == "generic" else {}
    run = results([triad(v, device=f"cuda:{i}") for i, v in enumerate((3100, 3010, 3050))], gpus=3, **name)
    cells = re.split(" {2,}", line_of(show(run, sku), "Memory").strip())
    judged = ["2,970", "101.3%", "cuda:1", "pass"] if sku != "generic" else ["cuda:1", "not judged"]
    assert cells == ["Memory", "bandwidth, triad kernel", "3,010 GB/s", *judged]


@pytest.mark.parametrize("name", [name for name in FAULTS if FAULTS[name].__code__.co_varnames[0] != "fleet"])
def test_every_fault_gets_a_cause_with_a_next_step_and_no_backtick(show, name):
    machine, apply = Simulated(NODE, 0), FAULTS[name]
    apply(machine, 0.5) if apply.__code__.co_argcount == 2 else apply(machine)
    verdict = machine.judge()
    causes = overview.causes(machine.results, verdict)
    assert bool(causes) == (verdict.verdict in ("warn", "fail"))
    assert all(cause.action and "_" not in cause.name for cause in causes)
    assert "`" not in show(machine.results)


def test_a_slow_part_that_nothing_explains_is_a_cause_too(show):
    machine = Simulated(CARD, 0)
    slow(machine.figures("memory"), 0.5)
    screen = screen_of(show(machine.results))
    assert "FAIL Memory: slow, with no known cause (on cuda:0)" in screen
    assert screen[-1].endswith("should. Slow: memory.")


@pytest.mark.parametrize("figure", [measurement(1280, verified=False), measurement(2500)])
def test_a_wrong_or_impossible_figure_gets_no_ratio(show, figure):
    line = line_of(show(results([figure])), "Compute")
    assert "%" not in line
    assert line.endswith("fail")


def test_a_lone_gpu_has_no_links_to_judge_and_its_copies_to_itself_are_not_listed(show):
    test = "device_to_device_memcpy_read_ce"
    text = show(results([measurement(), copy(), copy(1500, test, peer="cuda:0")]))
    assert "GPU links" not in text
    assert test not in text
    wrong = show(results([measurement(), copy(), copy(1500, test, peer="cuda:0", verified=False)]))
    assert test in wrong
    assert "GPU links" in show(results([measurement()], gpus=2)).splitlines()[-1]


def test_a_copy_to_itself_does_not_stand_for_the_links_of_a_node_that_shows_one_gpu(show):
    run = results([measurement(), copy(), copy(1500, "device_to_device_memcpy_read_ce", peer="cuda:0")])
    text = show(run, "nd_h100_v5")
    assert "1,500" not in text
    assert "GPU links" in "".join(screen_of(text))


def test_a_lone_gpus_copies_on_all_gpus_at_once_repeat_its_own_and_are_not_listed(show):
    together = copy(test="host_to_all_memcpy_ce")
    assert "host_to_all" not in show(results([copy(test="host_to_device_memcpy_ce"), together]))
    assert "host_to_all" in show(results([together]))


def test_a_run_of_one_benchmark_names_the_other_parts_in_one_sentence(show):
    text = show(results([measurement()]))
    assert line_of(text, "Compute").endswith("pass")
    assert "needs benchmarks=" not in text
    assert "Not measured in this run: Memory, Host link, Storage, " in text


def test_a_product_of_a_models_layer_goes_by_the_layers_name(show):
    case = {"model": "llama2_7b", "tp": 1, "layer": "qkv", "m": 16, "k": 4096, "n": 12288, "dtype": "bf16"}
    text = show(results([measurement(37.0, benchmark="tp_gemm", case=case, metric="latency_us")]))
    assert "BF16 qkv layer" in line_of(text, "Compute")


def test_a_floors_limits_and_derivation_are_printed_only_where_they_matter(show):
    easy, near, slow = (" ".join(show(results([copy(value)])).split()) for value in (52, 27, 15))
    assert all("Floor: 71% of the PCIe link" in text for text in (easy, near, slow))
    assert ["warns below" in text for text in (easy, near, slow)] == [False, True, True]
    assert ["derived from" in text for text in (easy, near, slow)] == [False, False, True]


def test_an_unjudged_run_says_so_once(show):
    last = show(results([measurement(benchmark="sort")])).splitlines()[-1]
    assert last == "UNJUDGED: node-a was not judged, since no reference applies."


def test_what_cannot_apply_is_left_out_unless_it_was_asked_for(show):
    run = results([measurement()])
    run.benchmarks["ane"] = Outcome(status="skipped", reason=MAC)
    run.benchmarks["nccl"] = Outcome(status="skipped", reason="2 ranks need 2 GPUs.")
    assert not re.search("Mac|Skipped", show(run))
    assert b"Mac with" not in render_reports(run, judge(run, load_sku("h100_sxm")))["report.html"]
    run.benchmarks["ane"].requested = True
    assert show(run).count(MAC) == 1


def test_what_holds_for_several_benchmarks_is_one_sentence(show):
    text = show(results([measurement(), triad()], gpus=8), "nd_h100_v5")
    assert "Each of gemm, hbm covers only 1 of the 8 GPUs" in text


def test_a_reason_that_benchmarks_or_jobs_share_is_said_once(show, capsys):
    run = results([measurement()])
    for name in ("hbm", "llm", "training"):
        run.benchmarks[name] = Outcome(status="skipped", reason="The GPU is full.", requested=True)
    text = show(run)
    assert re.findall(".*(?:kipped|is full).*", text) == ["Skipped: hbm, llm, training. The GPU is full."]
    print_sweep([(label, run, judge(run, load_sku("h100_sxm"))) for label in "ab"])
    assert capsys.readouterr().out.count("The GPU is full.") == 1


@pytest.mark.parametrize("width", ["80", "120", "135"])
def test_no_heading_is_over_two_lines_deep(capsys, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", width)
    print_verdict(*Run().llm().both)
    lines = capsys.readouterr().out.split("weights=random\n")[1].splitlines()
    assert ["64", "8"] in [line.split()[:2] for line in lines[1:3]]


def test_advice_for_the_reader_is_not_addressed_to_the_provider():
    (problem,) = problems_of(Run().find("slow_sm", None, "Slow.", "Ask for another GPU.").findings)
    assert problem.addressee == "The provider should mend this. Next step"


def test_commands_lose_their_backticks_and_a_users_text_keeps_its_own():
    assert quoted("Run `doctor` (`a b`).") == "Run 'doctor' ('a b')."
    assert quoted("/data/a`b`c and ` alone") == "/data/a`b`c and ` alone"
    run = Run().gemm().find("mig_enabled", None, "On.", "Use `nvidia-smi -mig 0`, or `<b>`.")
    pages = render_reports(*run.find("vgpu", None, "On.", "Try `doctor` *now*.").both)
    assert b"<code>nvidia-smi -mig 0</code>, or <code>&lt;b&gt;</code>" in pages["report.html"]
    assert rb"Try `doctor` \*now\*." in pages["report.md"]
    assert b"<b>" not in pages["report.md"]


def test_each_gpu_is_drawn_beside_its_siblings():
    machine = Simulated(NODE, 0)
    slow(machine.figures("memory", gpu=machine.last), 0.5)
    verdict = machine.judge()
    charts = overview.sibling_charts(overview.part_lines(machine.results, verdict), verdict)
    (memory,) = (chart for chart in charts if chart.title.startswith("Memory"))
    assert [bar.tone for bar in memory.bars] == ["pass"] * 7 + ["fail"]
    assert memory.width(memory.bars[-1].value) / memory.width(memory.bars[0].value) == pytest.approx(
        0.5, 0.05
    )
    assert all(bar.tone == "pass" for chart in charts if chart is not memory for bar in chart.bars)
    page = render_reports(machine.results, verdict)["report.html"].decode()
    assert page.index('class="overview"') < page.index("Findings") < page.index("beside its siblings")


def test_every_finding_that_has_a_plain_name_exists():
    source = "".join(path.read_text() for path in (ROOT / "skubench").rglob("*.py") if path.stem != "words")
    assert [code for code in words._FINDINGS if f'"{code}"' not in source and "_drift" not in code] == []
