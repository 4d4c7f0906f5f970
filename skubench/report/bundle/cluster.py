"""One archive for a cluster: its verdict and page, and the bundles of its steps and of its worst nodes."""

import contextlib
import re
import sys
from pathlib import Path

from msgspec.structs import replace

from skubench.errors import InputError
from skubench.judge.acceptance import name_of
from skubench.judge.compare import judge_saved
from skubench.judge.diagnosis.facts import some
from skubench.judge.fleet import Fleet, StepVerdict
from skubench.judge.nodes import Node
from skubench.report import fleet as shown
from skubench.report.bundle import BUNDLE_FILE, TICKET_FILE, Evidence, archive, files_of, read_logs, ticket
from skubench.report.bundle.redaction import Redactor
from skubench.report.privacy import without_secrets
from skubench.report.rails import rail_map
from skubench.results import FORMAT, Results, load_results
from skubench.system.description import NodeDescription, System, split_by_node
from skubench.text import files, labels

MAX_NODES = 16  # whose runs are included; the page has the findings of all
_MAX_SAID = 6  # findings in the opening paragraph


def _subjects(fleet: Fleet) -> list[tuple[str, Node | StepVerdict]]:
    nodes = [(node.hostname, node) for node in shown.troubled_nodes(fleet)[:MAX_NODES]]
    return [*((f"The step {step.name}", step) for step in fleet.steps), *nodes]


def _opening(fleet: Fleet) -> str:
    problems = [(name, problem) for name, each in _subjects(fleet) for problem in shown.problems(each)]
    problems.sort(key=lambda pair: pair[1].severity != "fail")
    sku = some(list(dict.fromkeys(node.sku for node in fleet.nodes if node.sku)))
    parts = [
        f"We measured a cluster with skubench{f', as SKU {sku}' * bool(sku)}.",
        f"The verdict is {fleet.verdict.upper()}. {shown.headline(fleet)}",
    ]
    for name, problem in problems[:_MAX_SAID]:
        side = ", on our side" * (problem.owner == "user")
        parts.append(f"{name}, {problem.code}{side}: {problem.evidence[0]}")
    if "provider" in (owners := {problem.owner for _, problem in problems}):
        parts.append("Please look into this, and repair or replace what is at fault.")
    elif "unknown" in owners:
        parts.append("We cannot tell whose side this is on. Please help us to find the cause.")
    parts.append("The attached archive has the figures and logs, and the commands that repeat them.")
    return labels.printable(" ".join(parts))


def _ticket(fleet: Fleet) -> bytes:
    parts = {
        "Nodes that we keep jobs off": ticket.wrapped(", ".join(fleet.exclude)),
        "Across the nodes": list(ticket.table_lines(shown.step_table(fleet.steps))),
    }
    if (rails := rail_map(fleet.rails).table(2 * MAX_NODES)).columns:
        parts["Nodes and rails"] = list(ticket.table_lines(rails))
    for name, each in _subjects(fleet):
        parts[name] = [*parts.get(name, ()), *ticket.problem_lines(shown.problems(each))]
    return ticket.in_blocks(_opening(fleet), parts)


def _runs(fleet: Fleet) -> dict[tuple[str, str], Evidence]:
    """By their folder and name. The verdict already names a run that cannot be read."""
    runs = {}
    for _, each in _subjects(fleet):
        key = ("nodes", name_of(each)) if isinstance(each, Node) else ("steps", each.name)
        with contextlib.suppress(InputError):
            if each.path:
                results = load_results(path := Path(each.path))
                runs[key] = Evidence(results, judge_saved(results), read_logs(path)).without_secrets()
    return runs


def _redactor(fleet: Fleet, runs: list[Evidence]) -> Redactor:
    """One for all the runs, so that a name has the same stand-in in each."""
    systems = [run.results.system for run in runs]
    drivers = [node.driver for system in systems for node in split_by_node(system).values()]
    names = dict.fromkeys(name for node in fleet.nodes for name in (node.hostname, name_of(node)))
    everything = Results(
        format=FORMAT,
        system=System(
            hostname=",".join(names),
            devices=[device for system in systems for device in system.devices],
            nodes=[NodeDescription(name="", driver=driver) for driver in drivers],
        ),
        benchmarks={name: outcome for run in runs for name, outcome in run.results.benchmarks.items()},
        measurements=[m for run in runs for m in run.results.measurements],
    )
    documents = [files.to_json(each, indent=0).decode() for each in (fleet, *(run.results for run in runs))]
    return Redactor(everything, [*documents, *(log for run in runs for log in run.logs.values())])


def cluster_files(fleet: Fleet, *, redact: bool) -> dict[str, bytes]:
    """Each file's content, by its path in the archive."""
    runs = _runs(fleet)
    # A folder of ours is of no use to the provider.
    nodes = [replace(node, path=node.path and name_of(node)) for node in fleet.nodes]
    fleet = without_secrets(replace(fleet, nodes=nodes, steps=[replace(s, path="") for s in fleet.steps]))
    if redact:
        redactor = _redactor(fleet, list(runs.values()))
        fleet = redactor.struct(fleet)
        runs = {(kind, redactor.text(name)): run.redacted(redactor) for (kind, name), run in runs.items()}
    contents = {
        TICKET_FILE: _ticket(fleet),
        shown.PAGE_FILE: shown.fleet_page(fleet),
        shown.JSON_FILE: files.to_json(fleet),
        shown.EXCLUDE_FILE: shown.exclude_list(fleet),
    }
    for (kind, name), run in runs.items():
        folder = f"{kind}/{re.sub(r'^[.]|[^A-Za-z0-9_.-]', '_', name)}"
        contents |= {f"{folder}/{path}": content for path, content in files_of(run).items()}
    return contents


def save_cluster_bundle(fleet: Fleet, folder: Path) -> None:
    """The verdict stands without it, so a failure is only said."""
    try:
        files.write_atomically(folder / BUNDLE_FILE, archive(cluster_files(fleet, redact=False)))
    except (OSError, ImportError) as error:
        print(f"warning: The bundle was not written: {error}. `bundle` makes it later.", file=sys.stderr)
    else:
        print(f"If you send a ticket, attach {folder / BUNDLE_FILE}", file=sys.stderr)
