"""Host lists, launchers' variables, pairing, and blaming a node or a link."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skubench.cluster.launcher import find_job_process
from skubench.cluster.teams import round_robin
from skubench.errors import InputError
from skubench.judge.compare import judge_saved
from skubench.results import Gap
from skubench.text.hostlist import HOST, expand_hosts, fold_hosts
from support import measurement, results, skubench

SRUN = {
    "SLURM_STEP_NODELIST": "gpu[08-10]",
    "SLURM_STEP_TASKS_PER_NODE": "2(x2),1",
    "SLURM_STEP_NUM_TASKS": "5",
    "SLURM_PROCID": "3",
    "SLURM_LOCALID": "1",
    "SLURM_NODEID": "1",
    "SLURM_JOB_ID": "77",
    "SLURM_STEP_ID": "0",
}


def test_host_lists():
    assert expand_hosts("a[08-10,3],b\nr[1-2]n[1-2].x b") == [
        *("a08", "a09", "a10", "a3", "b"),
        *("r1n1.x", "r1n2.x", "r2n1.x", "r2n2.x"),
    ]


@pytest.mark.parametrize("text", ["a[3-1]", "a[1-", "a]", "a[]", "a;b", "-a", "a[1-999999999][1-999999999]"])
def test_a_bad_host_list_is_refused(text):
    with pytest.raises(InputError):
        expand_hosts(text)


@given(st.text("ab01-,[] ;\n", max_size=14))
def test_any_text_gives_safe_names_or_a_clear_error(text):
    try:
        hosts = expand_hosts(text)
    except InputError:
        return
    assert all(map(HOST.fullmatch, hosts))
    assert expand_hosts(",".join(hosts)) == hosts
    assert sorted(expand_hosts(fold_hosts(hosts))) == sorted(hosts)


def test_hosts_fold_into_ranges():
    hosts = ["gpu03", "gpu01", "gpu02", "gpu07", "gpu9", "gpu100", "login", "r1n1.x", "r1n2.x"]
    assert fold_hosts(hosts) == "gpu9,gpu[01-03,07],gpu100,login,r1n[1-2].x"
    assert sorted(expand_hosts(fold_hosts(hosts))) == sorted(hosts)


def test_a_task_of_srun_finds_its_place():
    process = find_job_process(SRUN)
    assert (process.rank, process.size, process.local_rank, process.local_size) == (3, 5, 1, 2)
    assert (process.name, process.nodes, process.address[0]) == ("gpu09", 3, "gpu08")
    assert find_job_process(SRUN | {"SLURM_STEP_ID": "1"}).address != process.address


@pytest.mark.parametrize(
    "env",
    [
        {"SLURM_JOB_ID": "77", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"},  # a batch script
        SRUN | {"SLURM_PTY_PORT": "4000"},  # srun --pty bash
        {"RANK": "0", "WORLD_SIZE": "4", "MASTER_ADDR": "a"},  # a pod's shell
    ],
)
def test_a_process_that_was_started_alone_waits_for_nobody(env):
    assert find_job_process(env) is None


@given(st.integers(2, 40))
def test_every_two_nodes_meet_once_and_none_twice_in_a_round(count):
    rounds = round_robin(count)
    assert sorted(itertools.chain(*rounds)) == list(itertools.combinations(range(count), 2))
    assert all(len(set(itertools.chain(*pairs))) == count - count % 2 for pairs in rounds)


def blamed(speed, nodes="abcd"):
    """`speed(pair)` is None for a pair that hung."""
    measured, gaps = [], []
    for pair in map(",".join, itertools.combinations(nodes, 2)):
        where = {"benchmark": "nccl", "case": {"bytes": 2**30, "pair": pair}, "metric": "busbw_gb_per_s"}
        if (value := speed(pair)) is None:
            gaps.append(Gap(**where, device="cuda:0", status="timeout", reason="It hung."))
        else:
            measured.append(measurement(value, **where))
    return [(f.code, f.device, f.severity) for f in judge_saved(results(measured, gaps=gaps)).findings]


def test_a_node_is_blamed_if_all_its_pairs_are_bad_and_otherwise_the_link():
    assert blamed(lambda pair: 49 if "c" in pair else 88) == [("bad_node", "c", "fail")]
    assert blamed(lambda pair: 49 if "c" in pair else 88, "abc") == [("bad_node", "c", "fail")]
    assert blamed(lambda pair: 49 if pair == "b,d" else 88) == [("bad_link", "b,d", "fail")]
    assert blamed(lambda pair: None if "a" in pair else 88) == [("bad_node", "a", "warn")]


def test_nobody_is_blamed_without_a_difference():
    assert blamed(lambda pair: 84 if "c" in pair else 88) == []
    assert blamed(lambda pair: None) == []


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["hydra/launcher=submitit_slurm", "sku=generic"], "Add -m"),
        (["-m", "hydra/launcher=submitit_local"], "Name their SKU"),
        (["-m", "hydra/launcher=submitit_local", "sku=generic", "nccl.factor=1"], "nccl.factor"),
        (["benchmarks=nccl", "nccl.span=pairs"], "srun -N"),
    ],
)
def test_a_command_that_would_not_do_what_it_says_is_refused(tmp_path, arguments, said):
    done = skubench(*arguments, f"output_dir={tmp_path}")
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert not list(tmp_path.iterdir())


def test_submitit_local_prints_the_verdict_and_passes_on_its_exit_code(tmp_path):
    done = skubench(
        "-m", "hydra/launcher=submitit_local", "sku=h100_sxm", "benchmarks=hbm", f"output_dir={tmp_path}"
    )
    assert done.returncode == 1, done.stdout + done.stderr
    assert "wrong_device" in done.stdout
