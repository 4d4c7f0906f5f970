"""The last line, which is all that many will read."""

import pytest

from skubench.judge.compare import judge
from skubench.report.bundle.ticket import paragraph
from skubench.report.summary import describe_run, verdict_line
from skubench.report.terminal import print_sweep, print_verdict
from skubench.results import Gap, Outcome
from skubench.skus import load_sku
from skubench.text import labels
from support import FP8_8192, measurement, results
from support.judging import all_reduce, copy, entry, reference
from support.reports import Run

WHY = "It needs 90 GB: choose a smaller case."


def judged(run, sku="h100_sxm", against=None):
    return run, judge(run, load_sku(sku), against)


def test_a_pass_claims_no_more_than_was_judged():
    own = verdict_line(*judged(results([measurement(500)]), against=reference(entry(500))))
    assert own.startswith("node-a meets the reference 'mine'.")
    assert "(1 of its 8 GPUs measured) delivers" in verdict_line(*judged(results([measurement()], gpus=8)))
    log = results([all_reduce()], gpus=8, tool="nccl-tests")
    assert "nd_h100_v5 should, as far as this log goes." in verdict_line(*judged(log, "nd_h100_v5"))


@pytest.mark.parametrize("figure", [measurement(1280, verified=False), measurement(2500)])
def test_a_wrong_or_impossible_figure_is_not_called_slow(figure):
    run, verdict = judged(results([figure]))
    line = verdict_line(run, verdict)
    assert "tolerance" not in line
    assert ("cannot be true" in line) == figure.verified
    assert "an expected" not in paragraph(run, verdict)


def test_the_line_names_the_row_that_fails_and_not_a_lower_one_that_warns():
    figures = [copy(47.52, "device_to_host_memcpy_ce"), copy(46)]
    line = verdict_line(*judged(results(figures, gpus=8), "nd_h100_v5"))
    assert "(failing at 99.0%: nvbandwidth test=device_to_host_memcpy_ce" in line


def test_a_warning_for_a_skipped_benchmark_names_it():
    run = results([measurement()])
    run.benchmarks["hbm"] = run.benchmarks["nccl"] = Outcome(status="skipped", reason=WHY)
    assert ". Skipped: hbm. " in verdict_line(*judged(run))


@pytest.mark.parametrize(
    ("ratio", "status", "text"),
    [
        (0.919999, "warn", "0.919"),
        (0.92, "pass", "0.920"),
        (0.85 - 1e-12, "warn", "0.850"),
        (0.9999, "fail", "0.999"),
        (0.9999, "pass", "1.000"),
    ],
)
def test_a_ratio_is_rounded_down_only_where_it_missed_a_limit(ratio, status, text):
    assert labels.format_ratio(ratio, status) == text


def test_a_long_list_of_hosts_is_shortened():
    run = results([measurement()])
    run.system.hostname = ",".join(f"host{number:03}" for number in range(1, 129))
    for say in (verdict_line, describe_run, paragraph):
        assert "host001 and 127 more" in say(*judged(run))


@pytest.mark.parametrize("ending", ["ok", "skipped", "error"])
def test_a_reason_is_printed_once(capsys, ending):
    gap = Gap(
        benchmark="gemm",
        case=FP8_8192 | {"m": 9},
        device="cuda:0",
        metric="tflops",
        status="skipped",
        reason=WHY,
    )
    run = results([measurement()], gaps=[gap])
    run.benchmarks["gemm"] = Outcome(status=ending, reason=WHY * (ending != "ok"))
    print_verdict(*judged(run))
    assert capsys.readouterr().out.count(WHY) == 1
    print_sweep([("one", *judged(run))])
    assert capsys.readouterr().out.count(WHY) == 1


@pytest.mark.parametrize("owner", ["user", "unknown"])
def test_a_failure_that_the_user_caused_is_not_put_down_to_the_machine(owner):
    run = Run(slow={"cuda:0": 0.5}).find("gpu_shared", "cuda:0", "burn.py", severity="warn", owner=owner)
    assert ("check your own side first" in verdict_line(*run.gemm().both)) == (owner == "user")
