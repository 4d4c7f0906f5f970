"""A sweep of the batch, from the benchmark's own cases to the verdict and the chart."""

import json

import pytest

from skubench.benchmarks import llm
from skubench.judge.compare import judge_saved
from skubench.measure.plan import Machine
from skubench.report import drawing, layouts
from skubench.report.points import collect
from skubench.system.description import Device
from support import H100, ROOT, measurement, results

MACHINE = Machine(
    "cuda", [Device(id="cuda:0", name=H100, memory_bytes=85 * 10**9, compute_capability=(9, 0))]
)


def points(**settings):
    figures = []
    for case in llm.Config(**settings).cases(MACHINE):
        step_ms = 4 + case["batch"] / 30
        for metric, value in ((llm.METRIC, 1e3 * case["batch"] / step_ms), ("decode_ms_per_step", step_ms)):
            figures.append(measurement(value, benchmark="llm", case=case, metric=metric))
    run = results(figures, sku="h100_sxm")
    return collect(run, judge_saved(run))["llm"]


def test_the_gpus_rate_is_drawn_against_one_users_with_nvidias_figure_beside_it():
    swept = points(sweep=True)
    (chart,) = layouts.charts("llm", swept)
    (ours, theirs), tags = chart.panels[0].curves, chart.panels[0].tags
    assert [text for _, _, text in tags][:6] == ["1", "4", "16", "64", "256", "1,024"]
    assert (ours.x[3], ours.y[3]) == tags[3][:2] == pytest.approx((163.04, 64 * 163.04), rel=1e-4)
    assert (theirs.kind, theirs.y) == ("guide", [28312] * 2)
    assert "in-flight batching" in theirs.label
    recorded = json.loads((ROOT / "reference_results/h100_sxm/recorded_llm.json").read_text())["entries"]
    (largest,) = (entry["value"] for entry in recorded if entry["case"]["batch"] == 3840)
    assert (swept[-1].headline.context, swept[-1].headline.reference) == (28312, largest)
    assert drawing.draw(chart).startswith(b"\x89PNG")


def test_the_usual_cases_are_no_sweep():
    assert layouts.charts("llm", points()) == []


def test_a_reference_of_the_wider_cache_does_not_judge_an_fp8_one():
    wide, narrow = points(kv_cache=["auto", "fp8"], batch=[64], output_len=[128])
    assert wide.headline.reference is not None
    assert [row.reference for row in narrow.rows.values()] == [None, None]
