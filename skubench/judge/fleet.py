"""From the runs of many nodes to one verdict, and the nodes to keep jobs away from."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from skubench.errors import InputError
from skubench.judge.checkups import CHECKUP_FILE, named_alike, read_checkups
from skubench.judge.diagnosis.facts import some
from skubench.judge.fleet_logs import SLOW_FABRIC, add_to, judge_logs
from skubench.judge.history import add_trends
from skubench.judge.nodes import Digest, Node, find_runs, finding, read_nodes
from skubench.judge.outliers import compare_with_median
from skubench.judge.provenance import mark_stale, without_copies
from skubench.judge.rails import RailPort
from skubench.judge.roster import Roster
from skubench.judge.spread import Distribution, describe_spread
from skubench.judge.stated import Stated
from skubench.judge.verdict import Finding, Word, worst
from skubench.readers.checkup import holds_checkups
from skubench.readers.folders import files_beside, read_logs
from skubench.references import Reference, device_key
from skubench.results import RESULTS_FILE, start_of
from skubench.skus import Sku
from skubench.text import files
from skubench.text.hostlist import HOST, expand_hosts, natural
from skubench.text.labels import plural

ROSTER_FILE = "nodes.txt"  # the hosts that a fleet's folder should have runs of
DRIFTS = {"driver": "driver", "vbios": "VBIOS", "nccl": "NCCL"}
_OWN_FILES = (RESULTS_FILE, ROSTER_FILE, "exclude.txt", "fleet.json", "fleet.html")
_MAX_ROSTER_BYTES = 8 * 2**20
_WORST_FIRST = ("fail", "incomplete", "warn", "unjudged", "pass")


class StepVerdict(Struct, kw_only=True):
    """One of the runs across the nodes with which a cluster is accepted."""

    name: str
    verdict: Word
    nodes: int = 0  # that took part
    left_out: list[str] = []  # the nodes that had failed before it
    blamed: list[str] = []  # those that it found something on; they have those findings
    findings: list[Finding] = []  # what no one node answers for
    reasons: list[str] = []  # why it is incomplete or unjudged
    lowest_ratio: float | None = None
    judged_network: bool = False
    path: str = ""  # of its run; empty if it has none


class Fleet(Struct, kw_only=True):
    verdict: Word
    nodes: list[Node]  # the worst first
    exclude: list[str]
    notes: list[str] = []
    steps: list[StepVerdict] = []
    rails: list[RailPort] = []
    distributions: list[Distribution] = []


def read_roster(path: Path) -> list[str]:
    return expand_hosts(re.sub(r"#.*", "", files.read_text(path, _MAX_ROSTER_BYTES)))


def _supersede(older: Digest, newer: Digest, kind: str) -> None:
    if older.node.verdict == "fail" and newer.node.verdict != "fail":
        evidence = f"An earlier {kind} of this node failed: {older.node.path}."
        action = f"If it was repaired since, leave that {kind} out. If not, the fault comes and goes."
        newer.node.findings.append(finding("failed_before", "warn", evidence, action))


def _same_machine(first: Digest, second: Digest) -> bool:
    """For two that have one name. Containers on different machines may share a host name."""
    return bool(first.uuids & second.uuids) or not (first.uuids and second.uuids)


def _start(run: Digest) -> float:
    return start.timestamp() if (start := start_of(run.node.started)) else -math.inf


def _latest(runs: Sequence[Digest], roster: Roster, kind: str = "run") -> list[Digest]:
    """The newest run of each machine, which is given its earlier ones."""
    by_name: dict[str, list[Digest]] = defaultdict(list)
    # Of runs that started together, the worst comes first.
    for run in sorted(runs, key=lambda run: (-_start(run), _WORST_FIRST.index(run.node.verdict))):
        kept = by_name[roster.find(run.names) or run.node.hostname]
        if newer := next((each for each in kept if _same_machine(each, run)), None):
            newer.earlier.append(run)
            _supersede(run, newer, kind)
        else:
            kept.append(run)
    return [run for kept in by_name.values() for run in kept]


def _without_a_run(checkups: Sequence[Digest], runs: Sequence[Digest]) -> Iterator[Digest]:
    """The other checkups join their nodes' runs. A checkup can count against a run, and never for it."""
    roster = Roster(each.node.hostname for each in (*runs, *checkups))
    by_name: dict[str, list[Digest]] = defaultdict(list)
    for run in runs:
        by_name[roster.find([run.node.hostname])].append(run)
    for checkup in checkups:
        alike = by_name[roster.find([checkup.node.hostname])]
        if not (own := next((run for run in alike if _same_machine(run, checkup)), None)):
            yield checkup
        elif checkup.node.started and _start(checkup) < _start(own):
            _supersede(checkup, own, "check")
        elif checkup.node.verdict == "pass":  # it may still tell of an earlier one that failed
            own.node.findings += [each for each in checkup.node.findings if each.severity != "info"]
        else:
            add_to(own.node, checkup.node)


def _drift(nodes: Sequence[Node], values: Sequence[str | None], code: str, title: str, action: str) -> None:
    counts = Counter(filter(None, values))
    usual = max(counts, key=lambda value: (counts[value], natural(value)), default="")
    for node, value in zip(nodes, values, strict=True):
        if value and value != usual:
            evidence = f"Its {title} is {value}, against {usual} on {plural(counts[usual], 'node')}."
            node.findings.append(finding(code, "warn", evidence, action, "provider"))


def _compare(runs: Sequence[Digest]) -> list[Distribution]:
    everyone = [run.node for run in runs]
    mark_stale(everyone)
    names = [node.device for node in everyone]
    _drift(everyone, names, "device_drift", "device", "Check that this node is the one that was ordered.")
    kinds: dict[str, list[Digest]] = defaultdict(list)
    for run in runs:
        kinds[device_key(run.node.device)].append(run)
    for alike in kinds.values():
        compare_with_median(alike)
        nodes = [run.node for run in alike]
        for key, title in DRIFTS.items():
            action = f"Have one {title} version on all nodes that share a job."
            _drift(nodes, [node.versions.get(key) for node in nodes], f"{key}_drift", title, action)
    return [each for alike in kinds.values() for each in describe_spread(alike)]


def _with_logs(runs: list[Digest], logged: list[Digest]) -> list[Digest]:
    """What logs show of a node joins its run, if it has one."""
    roster = Roster(name for run in runs + logged for name in run.names[-1:])
    by_name = {roster.find(run.names[-1:]): run for run in runs}
    added = []
    for each in logged:
        if (run := by_name.setdefault(roster.find(each.names), each)) is each:
            added.append(each)
        else:
            add_to(run.node, each.node)
    return runs + added


def _settle(node: Node) -> None:
    words: list[Word] = [node.verdict]
    for each in node.findings:
        if each.code == "fewer_figures":
            words.append("incomplete")
        elif each.severity != "info":
            words.append(each.severity)
    node.verdict = worst(words)


def _warns_of_itself(node: Node) -> bool:
    codes = {each.code for each in node.findings if each.severity != "info"}
    return node.verdict == "warn" and codes != {SLOW_FABRIC}


def _missing(host: str) -> Digest:
    problem = finding(
        "node_missing", "warn", "No run of this node was found.", "Look in its job's log, and run it again."
    )
    return Digest(Node(hostname=host, verdict="incomplete", findings=[problem]), readable=False, names=[host])


def put_in_order(fleet: Fleet) -> None:
    fleet.nodes.sort(key=lambda node: (_WORST_FIRST.index(node.verdict), natural(node.hostname)))
    fleet.exclude.sort(key=natural)


def judge_fleet(
    paths: Sequence[Path],
    expected: Sequence[str] = (),
    sku: Sku | None = None,
    reference: Reference | None = None,
    *,
    strict: bool = False,
    network: str | None = None,
    tolerance: float | None = None,
) -> Fleet:
    """Judge each run and log below `paths`. A host in `expected`, or in a nodes.txt there, must have one."""
    rosters = [path / ROSTER_FILE for path in paths if (path / ROSTER_FILE).is_file()]
    roster = Roster([*(host for path in rosters for host in read_roster(path)), *expected])
    found = find_runs(paths)
    folders = {run.parent for run in found if run.name == RESULTS_FILE}
    beside = {
        path: name for path, name in files_beside(paths, folders).items() if path.name not in _OWN_FILES
    }
    inside = [path for folder in sorted(folders) if (path := folder / CHECKUP_FILE).is_file()]
    checkups = dict.fromkeys([*filter(holds_checkups, beside), *inside])
    logs, others = read_logs(
        {p: name for p, name in beside.items() if p not in checkups}, sorted(roster.hosts)
    )
    checkups |= dict.fromkeys(named_alike(list(checkups), [path for path in others if path not in found]))
    taken = {*checkups, *(log.path for log in logs)}
    stated = Stated(network, tolerance)
    read = read_nodes([run for run in found if run not in taken], sku, reference, stated)
    checked = read_checkups(list(checkups), sku, network)
    alone, copies = without_copies([run for run in read if run.readable and not run.joint], roster)
    latest = _latest(alone, roster)
    own, copied = without_copies([each for each in checked if each.readable and not each.joint], roster)
    unmeasured = list(_without_a_run(_latest(own, roster, "check"), latest))
    distributions = _compare(latest + unmeasured)
    add_trends(latest)
    runs = latest + unmeasured + copies + [run for run in read if not run.readable]
    runs = _with_logs(runs, copied + [each for each in checked if not each.readable])
    logged = judge_logs(logs, [*roster.hosts, *(run.node.hostname for run in latest)], sku, reference, stated)
    distributions += _compare(logged.alone)
    runs = _with_logs(runs, logged.alone + logged.together)
    listed = [roster.find(run.names) for run in runs]
    absent = list(roster.hosts - set(listed))
    runs, listed = runs + [_missing(host) for host in absent], listed + absent
    if not runs and not logs:
        raise InputError(
            f"No run of a single node is in {', '.join(map(str, paths[:3]))}. Give folders that hold the "
            "nodes' results.json, the output of `doctor --json`, or logs that `compare` reads, at any depth."
        )

    notes, exclude = logged.notes, set()
    if logs and (unread := [path.name for path in others if path not in found and path not in taken]):
        notes.append(f"Left out {plural(len(unread), 'file')} without results: {some(unread)}.")
    if joint := sum(run.joint for run in read + checked):
        notes.append(f"Left out {plural(joint, 'run')} across several nodes; `compare` judges those.")
    if older := len(alone) - len(latest):
        notes.append(
            f"Each node is judged by its newest run. Trends also use the {plural(older, 'older one')}."
        )
    if unmeasured:
        notes.append(
            f"For {plural(len(unmeasured), 'node')}, `doctor` gave the health, and no run the speed."
        )
    for run, name in zip(runs, listed, strict=True):
        _settle(run.node)
        if run.node.verdict in ("fail", "incomplete") or (strict and _warns_of_itself(run.node)):
            if (name or run.readable) and HOST.fullmatch(name or run.node.hostname):
                exclude.add(name or run.node.hostname)
            else:
                notes.append(f"{run.node.path} gives no host name that can go in the list to exclude.")
    nodes = [run.node for run in runs]
    fleet = Fleet(
        verdict=worst([*(node.verdict for node in nodes), *logged.verdicts]),
        nodes=nodes,
        exclude=list(exclude),
        notes=notes,
        distributions=distributions,
    )
    put_in_order(fleet)
    return fleet
