"""A fleet's verdict: in the terminal, as one page, and as a list of hosts for --exclude."""

import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from skubench.judge.diagnosis.facts import some
from skubench.judge.fleet import DRIFTS, Fleet, StepVerdict
from skubench.judge.nodes import Node
from skubench.judge.verdict import exit_code, worst
from skubench.report import summary
from skubench.report.gpu_map import gpu_map, histograms
from skubench.report.model import Cell, Column, Table, number_column, text_column, tone_of
from skubench.report.page import render
from skubench.report.points import grouped
from skubench.report.rails import rail_map
from skubench.report.terminal import Screen
from skubench.report.trends import trend_table
from skubench.text import files, labels
from skubench.text.hostlist import fold_hosts

PAGE_FILE, EXCLUDE_FILE, JSON_FILE = "fleet.html", "exclude.txt", "fleet.json"
_MAX_LINES = 32  # in the terminal's table; the page lists every node
_MAX_EXPLAINED = 8  # nodes whose findings the terminal shows
_MAX_APART = 3  # nodes without a run that each get a line
_MAX_PROBLEMS = 6  # for each of those nodes


def problems(node: Node | StepVerdict) -> list[summary.Problem]:
    """Under a known cause, figures that are below their reference are not listed again for the median."""
    grave = [finding for finding in node.findings if finding.severity != "info"]
    said = {(each.cause, each.device, each.severity) for each in grave if each.code == "below_reference"}
    again = (each for each in grave if each.code == "below_median" and each.cause)
    repeats = [each for each in again if (each.cause, each.device, each.severity) in said]
    return summary.problems_of([each for each in grave if each not in repeats])


def _together(nodes: Sequence[Node]) -> list[Node]:
    """Many nodes without a run, of which there is only the same to say, become one entry."""
    entries = []
    kinds = grouped(nodes, lambda n: (n.path, n.hostname) if n.path else (n.verdict, repr(n.findings)))
    for alike in kinds.values():
        if len(alike) > _MAX_APART:
            alike = [replace(alike[0], hostname=fold_hosts(node.hostname for node in alike))]
        entries += alike
    return entries


def _of_median(node: Node) -> float | None:
    """Some figures scatter widely among healthy nodes, so those count only if they are out of line."""
    if node.gpus and all(each.code != "below_median" or each.severity == "info" for each in node.findings):
        return min(gpu.share for gpu in node.gpus.values())
    return node.lowest_of_median


def _node_table(nodes: Sequence[Node]) -> Table:
    codes = [", ".join(dict.fromkeys(problem.code for problem in problems(node))) for node in nodes]
    verdicts = [Cell(node.verdict, tone_of(node.verdict)) for node in nodes]
    ratios = [labels.format_percent(node.lowest_ratio, node.verdict) for node in nodes]
    return Table(
        [
            text_column("node", [node.hostname for node in nodes]),
            Column("verdict", verdicts, numeric=False),
            number_column("lowest of reference", ratios),
            number_column("lowest of median", [labels.format_share(_of_median(n), 1) for n in nodes]),
            text_column("findings", codes, "remark"),
        ]
    )


def _who(step: StepVerdict) -> str:
    lists = {"findings on": step.blamed, "without": step.left_out}
    return "; ".join(f"{words} {some(names)}" for words, names in lists.items() if names)


def step_table(steps: Sequence[StepVerdict]) -> Table:
    ratios = [labels.format_percent(step.lowest_ratio, step.verdict) for step in steps]
    reasons = [(step, why) for step in steps for why in step.reasons[:3]]
    said = grouped(reasons, lambda pair: (pair[1], pair[0].verdict))
    return Table(
        [
            text_column("step", [step.name for step in steps]),
            Column("verdict", [Cell(step.verdict, tone_of(step.verdict)) for step in steps], numeric=False),
            number_column("nodes", [f"{step.nodes:,}" if step.nodes else "" for step in steps]),
            number_column("lowest of reference", ratios),
            text_column("remarks", [_who(step) for step in steps], "remark"),
        ],
        notes=[
            Cell(f"{', '.join(step.name for step, _ in alike)}: {why}", tone_of(word))
            for (why, word), alike in said.items()
        ],
    )


def _devices(node: Node) -> str:
    return f"{node.devices} × {node.device}" if node.device else labels.plural(node.devices, "unnamed GPU")


def _version_table(nodes: Sequence[Node]) -> Table:
    kinds = Counter(
        (_devices(node), node.sku, *(node.versions.get(key, "") for key in DRIFTS))
        for node in nodes
        if node.devices
    ).most_common()
    titles = ("devices", "SKU", *DRIFTS.values())
    return Table(
        [
            number_column("nodes", [f"{count:,}" for _, count in kinds]),
            *(text_column(title, [kind[i] for kind, _ in kinds]) for i, title in enumerate(titles)),
        ]
    )


def headline(fleet: Fleet) -> str:
    counts = Counter(node.verdict for node in fleet.nodes)
    parts = ", ".join(f"{count:,} {word}" for word, count in counts.items())
    nodes = f"{labels.plural(len(fleet.nodes), 'node')}: {parts}."
    if not fleet.steps:
        return nodes
    steps = ", ".join(f"{step.name} {step.verdict}" for step in fleet.steps)
    judged = any(step.judged_network for step in fleet.steps)
    return f"{nodes} Across them: {steps}." + " The network was not judged." * (not judged)


def troubled_nodes(fleet: Fleet) -> list[Node]:
    return [node for node in fleet.nodes if node.verdict not in ("pass", "unjudged")]


def fleet_page(fleet: Fleet) -> bytes:
    return render(
        "fleet.html",
        fleet=fleet,
        headline=headline(fleet),
        troubled=[(node, problems(node)) for node in _together(troubled_nodes(fleet))],
        nodes=_node_table(fleet.nodes),
        versions=_version_table(fleet.nodes),
        trends=trend_table(fleet.nodes),
        steps=step_table(fleet.steps),
        troubled_steps=[(step, problems(step)) for step in fleet.steps if step.findings],
        rails=rail_map(fleet.rails),
        gpus=gpu_map(fleet.nodes),
        histograms=histograms(fleet.distributions),
    )


def exclude_list(fleet: Fleet) -> bytes:
    return (",".join(fleet.exclude) + "\n").lstrip().encode()


def print_fleet(fleet: Fleet) -> None:
    screen, troubled = Screen(), _together(troubled_nodes(fleet))
    listed = troubled[:_MAX_LINES]
    rails = rail_map(fleet.rails).table(_MAX_LINES)
    trends = trend_table(fleet.nodes, _MAX_EXPLAINED)
    for table in (_version_table(fleet.nodes), _node_table(listed), trends, step_table(fleet.steps), rails):
        if table.columns:
            screen.table(table)
            screen.console.print()
    explained: list[tuple[str, Node | StepVerdict]] = [(n.hostname, n) for n in troubled[:_MAX_EXPLAINED]]
    for title, each in explained + [(f"Step {step.name}", step) for step in fleet.steps if step.findings]:
        screen.line((title, "bold"), (each.path, "dim"), wrap=False)
        for problem in problems(each)[:_MAX_PROBLEMS]:
            screen.notes([Cell(f"{problem.title}: {problem.evidence[0]}", tone_of(problem.severity))])
        screen.console.print()
    more = [f"{PAGE_FILE} has the other nodes that need a look."]
    screen.notes([Cell(note, "muted") for note in more * (len(troubled) > _MAX_EXPLAINED) + fleet.notes])
    screen.verdict(fleet.verdict, headline(fleet))


def present_fleet(fleet: Fleet, folder: Path, *, as_json: bool, strict: bool) -> int:
    """Save the fleet's files in `folder`, print its verdict, and give the exit code."""
    words = [fleet.verdict]
    said = f"Saved {folder / PAGE_FILE}"
    if fleet.exclude:
        said += (
            f"\nKeep jobs off the bad nodes with: --exclude=$(cat {shlex.quote(str(folder / EXCLUDE_FILE))})"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        files.write_atomically(folder / EXCLUDE_FILE, exclude_list(fleet))
        files.write_atomically(folder / JSON_FILE, files.to_json(fleet))
        files.write_atomically(folder / PAGE_FILE, fleet_page(fleet))
    except OSError as error:
        said = f"error: Cannot write to {folder}: {error.strerror}. Choose another folder with `fleet --to`."
        words.append("incomplete")
    if as_json:
        files.print_json(fleet)
    else:
        print_fleet(fleet)
    print(said, file=sys.stderr)
    warned = "warn" in [node.verdict for node in fleet.nodes] + [step.verdict for step in fleet.steps]
    return 1 if strict and warned else exit_code(worst(words))
