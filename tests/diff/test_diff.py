import json
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from skubench import cli
from skubench.judge.diff import diff
from skubench.results import Gap, Outcome, save_results
from skubench.system.description import Health, Host
from support import FP8_8192, logs, measurement, results, skubench

STEADY = (0.998, 1.001, 1.0, 0.999, 1.002)
NOISY = (0.85, 1.1, 1.0, 0.92, 1.15)


def figure(value=1290.0, shape=STEADY, **fields):
    return measurement(value, samples=[value * share for share in shape], **fields)


def outcome(old, new):
    found = diff(results(old), results(new))
    return found.verdict, [row.status for row in found.rows]


def sweep(seed, change=lambda size: 1.0):
    """766 points with 1.5% of noise, 1% of drift and a stray point in every fifty."""
    rng = random.Random(seed)
    drift = rng.uniform(0.99, 1.01)
    points = {}
    for axis in "mnk":
        for size in range(64, 16385, 64):
            case = FP8_8192 | {axis: size}
            stray = rng.uniform(0.85, 1) if rng.random() < 0.02 else 1
            value = 1200 * drift * rng.gauss(1, 0.015) * stray * (change(size) if axis == "n" else 1)
            points.setdefault(tuple(case.values()), figure(value, benchmark="gemm_shmoo", case=case))
    return results(points.values())


@pytest.mark.parametrize(
    ("share", "expected"),
    [
        (0.95, ("fail", ["slower"])),
        (0.98, ("pass", ["same"])),
        (1.02, ("pass", ["same"])),
        (1.06, ("pass", ["faster"])),
        (0, ("fail", ["slower"])),
    ],
)
def test_a_steady_case(share, expected):
    assert outcome([figure()], [figure(1290 * share)]) == expected


def test_a_longer_time_is_slower():
    old, new = (results([figure(ms, benchmark="llm", metric="prefill_ms")]) for ms in (100, 110))
    (row,) = diff(old, new).rows
    assert (row.status, row.ratio) == ("slower", pytest.approx(100 / 110))


def test_noise_in_either_run_hides_a_small_loss_but_not_a_large_one():
    assert outcome([figure(shape=NOISY)], [figure(1220)]) == ("warn", ["inconclusive"])
    assert outcome([figure()], [figure(1291, NOISY)]) == ("warn", ["inconclusive"])
    assert outcome([figure()], [figure(650, NOISY)]) == ("fail", ["slower"])
    assert outcome([figure(shape=NOISY)], [figure(shape=NOISY)]) == ("pass", ["same"])
    assert outcome([figure()], [figure(1220, (*STEADY, *STEADY, 0.5))]) == ("fail", ["slower"])


def test_the_power_limiters_swing_does_not_hide_a_loss_of_five_percent():
    swing = [1 + 0.06 * math.sin(step * 0.4 + 1) for step in range(18)]
    assert outcome([figure(shape=swing)], [figure(1290 * 0.95, swing[::-1])]) == ("fail", ["slower"])
    assert outcome([figure(shape=swing)], [figure(1290 * 0.99, swing[::-1])]) == ("pass", ["same"])


def test_a_noisy_side_figure_that_did_not_move_is_no_warning():
    def llm(prefill_ms, shape):
        return [figure(metric="output_tokens_per_s"), figure(prefill_ms, shape, metric="prefill_ms")]

    assert outcome(llm(100, STEADY), llm(101, NOISY))[0] == "pass"
    assert outcome(llm(100, STEADY), llm(108, NOISY))[0] == "warn"


def test_host_copies_may_drift_further():
    copy = {"benchmark": "nvbandwidth", "metric": "gb_per_s", "case": {"test": "t", "peer": "host"}}
    assert outcome([figure(50, **copy)], [figure(47.5, **copy)])[0] == "pass"
    assert outcome([figure(50, **copy)], [figure(44, **copy)])[0] == "fail"


def test_wrong_output_is_never_the_same():
    wrong = figure(verified=False, note="3 values differ")
    assert outcome([figure()], [wrong]) == ("fail", ["inconclusive"])
    assert outcome([wrong], [wrong]) == ("fail", ["inconclusive"])
    assert outcome([], [wrong]) == ("fail", ["missing"])
    other = figure(case=FP8_8192 | {"m": 16384})
    assert outcome([wrong, other], [figure(), other]) == ("warn", ["inconclusive", "same"])


def test_missing_cases():
    both = [figure(), figure(device="cuda:1")]
    assert outcome(both, both[:1]) == ("incomplete", ["same", "missing"])
    assert outcome(both[:1], both) == ("warn", ["same", "missing"])
    constant = figure(1550, case=FP8_8192 | {"init": "constant"})
    assert outcome([constant], [figure()]) == ("incomplete", ["missing", "missing"])
    assert outcome([], []) == ("incomplete", [])
    gap = Gap(
        benchmark="gemm", case=FP8_8192, device="cuda:1", metric="tflops", status="error", reason="Xid 79"
    )
    found = diff(results(both), results(both[:1], gaps=[gap]))
    assert "Xid 79" in found.rows[1].note
    crashed = results(both, benchmarks={"gemm": Outcome(status="timeout")})
    found = diff(results(both), crashed)
    assert found.verdict == "incomplete"
    assert found.reasons[0].startswith("In NEW: gemm ran out of time")


def test_power_and_ratios_of_cases_decide_nothing():
    old = [figure(), figure(700, metric="power_w"), figure(2, metric="speedup")]
    new = [figure(), figure(500, metric="power_w"), figure(1, metric="speedup")]
    assert outcome(old, new) == ("pass", ["same"])


@pytest.mark.parametrize("seed", range(6))
def test_no_point_of_a_healthy_sweep_is_slower(seed):
    rows = diff(sweep(seed), sweep(seed + 100)).rows
    assert len(rows) == 766
    assert not {"slower", "faster"} & {row.status for row in rows}


@pytest.mark.parametrize(
    ("low", "high", "share"), [(4096, 4608, 0.85), (4096, 6144, 0.92), (64, 16384, 0.94)]
)
def test_a_dip_in_one_region_of_a_sweep_is_found_there(low, high, share):
    found = diff(sweep(1), sweep(2, lambda size: share if low <= size <= high else 1))
    slower = [row.case for row in found.rows if row.status == "slower"]
    assert found.verdict == "fail"
    assert len(slower) > 0.7 * (high - low) / 64
    assert all(case["m"] == case["k"] == 8192 and low - 128 <= case["n"] <= high + 128 for case in slower)


def test_one_point_of_a_sweep_must_collapse_to_count():
    found = diff(sweep(1), sweep(2, lambda size: 0.5 if size == 4096 else 1))
    assert [row.case["n"] for row in found.rows if row.status == "slower"] == [4096]


@pytest.mark.parametrize(
    ("slow", "share", "verdict"), [(0, 1, "pass"), (4, 0.8, "warn"), (5, 0.8, "fail"), (1, 0.6, "fail")]
)
def test_a_few_layers_of_tp_gemm_may_stray_but_not_collapse(slow, share, verdict):
    def layers(slow):
        cases = [{"m": 512, "k": 4096, "n": 128 * (i + 1), "dtype": "bf16"} for i in range(100)]
        return [
            figure(80 / (share if i < slow else 1), benchmark="tp_gemm", case=case, metric="latency_us")
            for i, case in enumerate(cases)
        ]

    assert outcome(layers(0), layers(slow))[0] == verdict


def test_nccl_logs_along_their_curve(tmp_path):
    def log(change):
        rows = [logs.nccl_row(2**p, 2 + 478 * 2**p / (2**p + 2**24) * change(2**p)) for p in range(10, 34)]
        return logs.read(tmp_path, logs.nccl_log(rows))

    def slower(change):
        return {
            row.case["bytes"] for row in diff(log(lambda _: 1), log(change)).rows if row.status == "slower"
        }

    assert slower(lambda size: 0.99) == set()
    assert slower(lambda size: 0.8 if size == 2**20 else 1) == set()
    assert slower(lambda size: 0.95 if size == 2**33 else 1) == {2**33}
    assert slower(lambda size: 0.85 if 2**23 <= size <= 2**25 else 1) == {2**23, 2**24, 2**25}


def test_the_last_printed_digit_is_no_change(tmp_path):
    old, new = (f"1024 256 float sum -1 25.0 0.04 {x} 0 25.0 0.04 {x} 0\n" for x in ("0.03", "0.02"))
    assert (
        diff(logs.read(tmp_path, logs.nccl_log([old])), logs.read(tmp_path, logs.nccl_log([new]))).verdict
        == "pass"
    )


def test_a_log_against_a_run_and_against_other_hosts(tmp_path):
    log = logs.read(tmp_path, logs.babelstream_log())
    triad = figure(2800, benchmark="hbm", metric="gb_per_s", case={"kernel": "triad", "bytes": 2**31})
    assert [r.case["kernel"] for r in diff(log, results([triad])).rows if r.status == "slower"] == ["triad"]
    pairs = [logs.read(tmp_path, logs.nccl_log(hosts=hosts)) for hosts in (("a", "b"), ("a", "c"))]
    assert diff(*pairs).verdict == "pass"


@given(st.floats(0, 1e9), st.floats(0, 1e9), st.sampled_from([STEADY, NOISY, ()]))
def test_swapping_the_runs_swaps_faster_and_slower(a, b, shape):
    (there,), (back,) = (outcome([figure(x, shape)], [figure(y, shape)])[1] for x, y in ((a, b), (b, a)))
    assert back == {"faster": "slower", "slower": "faster"}.get(there, there)
    assert there != "slower" or b < a * math.exp(-0.03)


def test_changes_leave_out_what_always_differs():
    def run(driver, limit, warmth, dtype):
        made = results([figure()], config={"output_dir": f"out{warmth}", "gemm": {"dtype": [dtype]}})
        made.config["llm"] = {"precision": dtype}  # not run
        made.system.versions = {"driver": driver, "torch": "2.11.0"}
        made.system.host = Host(shm_free_bytes=warmth, memory_bytes=2**37 + warmth)
        device = made.system.devices[0]
        health = Health(temperature_c=warmth)
        made.system.devices = [replace(device, power_limit_w=limit, health=health, health_before=health)]
        return replace(made, started=str(warmth), seconds=warmth)

    changes = diff(run("570", 700, 30, "bf16"), run("580", 500, 45, "fp16")).changes
    assert [(c.section, c.key, c.old, c.new) for c in changes] == [
        ("versions", "driver", "570", "580"),
        ("system", "devices.cuda:0.power_limit_w", 700, 500),
        ("config", "gemm.dtype", ["bf16"], ["fp16"]),
    ]


def save(tmp_path, **runs):
    for name, run in runs.items():
        (tmp_path / name).mkdir()
        save_results(run, tmp_path / name)
    return [str(tmp_path / name) for name in runs]


def test_the_command(tmp_path, capsys):
    old, noisy = save(tmp_path, old=results([figure()]), noisy=results([figure(1250, NOISY)]))
    assert cli.main(["diff", old, noisy, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["verdict"], printed["changes"], printed["rows"][0]["new"]) == ("warn", [], 1250)
    assert cli.main(["diff", old, noisy, "--strict"]) == 1
    assert cli.main(["diff", old, str(tmp_path / "absent")]) == 2


def test_the_table_puts_a_region_on_one_line_and_keeps_names_as_text(tmp_path):
    new = sweep(1, lambda size: 0.8 if 4096 <= size <= 6144 else 1)
    new.system.hostname = "[red]b[/red]\x1b[2J"
    done = skubench("diff", *save(tmp_path, old=sweep(1), new=new), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 1
    (line,) = [line for line in done.stdout.splitlines() if "slower [" in line]
    assert "n=4096..6144" in line
    assert "0.800" in line
    assert "[red]b[/red]?[2J" in done.stdout
    assert " torch" not in done.stderr
