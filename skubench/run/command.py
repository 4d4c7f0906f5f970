"""A run from the command line: check every job, let Hydra launch them, and print the verdict."""

import argparse
import contextlib
import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from skubench.cluster import submit
from skubench.cluster.launcher import JobProcess
from skubench.config import schema
from skubench.config.arguments import Arguments, is_for_hydra, key_of
from skubench.config.completion import complete
from skubench.config.compose import FOLDER, compose_jobs, plain_errors
from skubench.config.prepare import (
    Chosen,
    Job,
    chosen_in,
    idle_settings,
    platform_of,
    prepare,
    select_devices,
    short_limits,
    spans_nodes,
)
from skubench.config.steps import compose_steps
from skubench.errors import InputError
from skubench.judge.compare import judge_saved
from skubench.judge.verdict import exit_code, worst
from skubench.measure import own
from skubench.measure.plan import Span, built_in_names
from skubench.report.sweep import Job as SweepJob
from skubench.report.sweep_page import SWEEP_CSV, SWEEP_PAGE, write_sweep
from skubench.report.terminal import print_sweep, print_verdict
from skubench.results import RESULTS_FILE, load_results
from skubench.run.job import Run, run_job
from skubench.run.notify import check_destinations
from skubench.skus import detect_sku
from skubench.system.description import System
from skubench.system.probe import describe_system
from skubench.text import files


def _detect(arguments: Arguments, system: System) -> None:
    """Choose the platform and the SKU that the user left open."""
    if arguments.value_of("sku") is None:
        on_cpu = arguments.value_of("platform") == "cpu"
        arguments.overrides.insert(0, f"sku={'generic' if on_cpu else detect_sku(system.devices[0].name)}")
    if arguments.value_of("platform") is None:
        arguments.overrides.insert(0, f"platform={platform_of(system)}")


def _warn(arguments: Arguments, jobs: list[Chosen]) -> None:
    keys, settings = list(map(key_of, arguments.overrides)), [each for each, _ in jobs]
    for sentence in idle_settings(keys, settings) + short_limits(jobs):
        print(f"warning: {sentence}", file=sys.stderr)
    running = {name for each in settings for name in each.benchmarks}
    for name, path in own.paths().items():
        if name in running and name in built_in_names():
            print(f"warning: {path} takes the place of the built-in {name}.", file=sys.stderr)


def _hydra(words: list[str], task: Any) -> None:
    """Hydra takes its arguments from sys.argv alone, and otherwise ends every error with exit code 1."""
    argv, os.environ["HYDRA_FULL_ERROR"] = sys.argv, "1"
    sys.argv = [argv[0], *words]
    if sys.version_info >= (3, 14):  # its argparse refuses one of Hydra's help texts, which is no `str`
        argparse.ArgumentParser._check_help = lambda *_: None
    try:
        with plain_errors():
            hydra.main(config_path=FOLDER, config_name="config", version_base="1.3")(task)()
    finally:
        sys.argv = argv


def _run_all(arguments: Arguments, jobs: list[Job]) -> list[Run]:
    runs: list[Run] = []
    failures: list[Exception] = []

    def task(_: DictConfig) -> None:
        try:
            run_next()
        except Exception as error:  # raised past Hydra, which would print its overrides before the message
            failures.append(error)

    def run_next() -> None:
        about = HydraConfig.get()
        job = jobs[about.job.num if arguments.multirun else 0]
        if runs:  # the earlier jobs may have changed the machine's health
            with contextlib.suppress(InputError):  # a device that has gone fails in its workers
                job = dataclasses.replace(job, system=select_devices(job.settings, describe_system())[0])
        runs.append(run_job(job, Path(about.runtime.output_dir)))
        if runs[-1].interrupted:
            raise KeyboardInterrupt

    try:
        _hydra(["--multirun"] * arguments.multirun + arguments.overrides, task)
    except KeyboardInterrupt:
        if not any(run.interrupted for run in runs):  # otherwise `_conclude` says what is kept
            print("Interrupted.", file=sys.stderr)
    if failures and not runs:
        raise failures[0]
    for failure in failures:  # the other jobs of the sweep still have their verdicts
        said = failure if isinstance(failure, InputError) else f"A job crashed: {failure!r}"
        print(f"error: {said}", file=sys.stderr)
    return runs


def _jobs_of(runs: list[Run]) -> list[SweepJob]:
    """Each run of a sweep, named by the settings that tell it from the others."""
    common = set.intersection(*(set(run.results.command) for run in runs))
    return [
        (" ".join(word for word in run.results.command if word not in common), run.results, run.verdict)
        for run in runs
    ]


def _save_sweep(runs: list[Run]) -> None:
    try:
        write_sweep(_jobs_of(runs), [run.folder for run in runs])
    except (OSError, ImportError) as error:  # each run's own files have had their advice
        print(f"error: The sweep's page and CSV file were not written: {error}", file=sys.stderr)
    else:
        print(f"{SWEEP_PAGE} and {SWEEP_CSV} hold all runs of this sweep.", file=sys.stderr)


def _show(arguments: Arguments, runs: list[Run]) -> None:
    if arguments.json:
        verdicts = [run.verdict for run in runs]
        files.print_json(verdicts if arguments.multirun else verdicts[0])
    elif arguments.multirun:
        print_sweep(_jobs_of(runs))
    else:
        print_verdict(runs[0].results, runs[0].verdict)
    sys.stdout.flush()
    if arguments.multirun:
        _save_sweep(runs)
    if any(run.saved for run in runs):
        print(f"Saved in {runs[0].folder.parent if arguments.multirun else runs[0].folder}", file=sys.stderr)


def _what_is_kept(runs: list[Run]) -> str:
    """Of a case that was cut short, something is kept only if its benchmark reports as it goes."""
    measurements = [m for run in runs for m in run.results.measurements]
    if not measurements:
        return "No figure had been measured yet."
    if not all(run.saved for run in runs):
        return "Not everything could be saved."
    if any(m.unfinished for m in runs[-1].results.measurements):
        return "What was measured is kept."
    return "The cases that had finished are kept."


def _conclude(arguments: Arguments, runs: list[Run], planned: int, strict: bool) -> int:
    if any(run.interrupted for run in runs):
        print(f"Interrupted. {_what_is_kept(runs)}", file=sys.stderr)
    if runs:
        _show(arguments, runs)
    verdicts = [run.verdict.verdict for run in runs]
    if strict and "warn" in verdicts:
        return 1
    whole = len(runs) == planned and all(run.saved and not run.interrupted for run in runs)
    return exit_code(worst(verdicts if whole else [*verdicts, "incomplete"]))


def run_here(arguments: Arguments, process: JobProcess | None, chosen_folder: str | None) -> int:
    schema.register()
    system = describe_system()
    detected = ("platform",) if arguments.value_of("platform") is None else ()
    _detect(arguments, system)
    composed = compose_jobs(arguments)
    span = Span(process.nodes, process.size) if process and spans_nodes(composed[0][1]) else None
    if process and process.local_rank and not span:
        return 0  # the node's first process measures all its devices

    def command(overrides: list[str]) -> list[str]:
        return arguments.command([override for override in overrides if key_of(override) not in detected])

    jobs = [prepare(config, command(overrides), system, span) for overrides, config in composed]
    check_destinations([job.settings for job in jobs])
    nodes, steps = process.nodes if process else 1, {}
    for overrides, config in composed:
        for step in compose_steps(arguments, overrides, config, nodes):
            steps[step.name] = prepare(step.config, command(step.overrides), system, Span(nodes, nodes))
    if not (process and process.rank):
        _warn(arguments, [job.chosen for job in (*jobs, *steps.values())])
    strict = any(job.settings.strict for job in jobs)
    if process and (span or process.nodes > 1):
        from skubench.cluster.launched import run_launched  # numpy is slow to import

        folder = Path(chosen_folder or Path(jobs[0].settings.output_dir, os.environ["SKUBENCH_RUN"]))
        return run_launched(
            jobs[0],
            steps,
            process,
            folder,
            lambda run: _conclude(arguments, [run], 1, strict),
            as_json=arguments.json,
        )
    runs = [run_job(jobs[0], Path(chosen_folder))] if chosen_folder else _run_all(arguments, jobs)
    return _conclude(arguments, runs, len(jobs), strict)


def submit_jobs(arguments: Arguments, launcher: str) -> int:
    """Check every job here, have submitit run them elsewhere, and judge what they leave on the disk."""
    from skubench.judge.acceptance import judge_cluster  # numpy is slow to import
    from skubench.judge.fleet import ROSTER_FILE
    from skubench.report.bundle import BUNDLE_FILE
    from skubench.report.fleet import present_fleet

    schema.register()
    composed = compose_jobs(arguments)
    jobs = [chosen_in(config) for _, config in composed]
    settings = [each for each, _ in jobs]
    nodes = submit.asked_for(arguments, "nodes")
    steps = [[step.config for step in compose_steps(arguments, *job, nodes)] for job in composed]
    _warn(arguments, jobs + [chosen_in(config) for own in steps for config in own])
    typed = [[o for o in overrides if not is_for_hydra(o)] for overrides, _ in composed]
    task = submit.RemoteTask([arguments.command(overrides) for overrides in typed], launcher == submit.LOCAL)
    sweep = Path(settings[0].output_dir, os.environ["SKUBENCH_RUN"]).absolute()
    defaults = submit.launcher_defaults(arguments, launcher, [config for _, config in composed], sweep, steps)
    words = [*arguments.overrides, *defaults]
    with submit.submitted(sweep, launcher):
        _hydra(["--multirun", *words], lambda config: task(config))

    strict, codes, runs = any(each.strict for each in settings), [], []
    for folder in (sweep / str(number) for number in range(len(composed))):
        if (folder / ROSTER_FILE).exists():
            fleet = judge_cluster([folder], strict=strict)
            codes.append(present_fleet(fleet, folder, as_json=arguments.json, strict=strict))
            if (folder / BUNDLE_FILE).exists():
                print(f"If you send a ticket, attach {folder / BUNDLE_FILE}", file=sys.stderr)
        elif (folder / RESULTS_FILE).exists():
            results = load_results(folder)
            runs.append(Run(folder, results, judge_saved(results)))
        else:
            codes.append(submit.explain_absence(folder))
    if runs:
        shown = dataclasses.replace(arguments, multirun=len(composed) > 1)
        codes.append(_conclude(shown, runs, len(runs), strict))
    return min(codes, key=(1, 3, 2, 0).index)


def answer_query(arguments: Arguments, commands: list[str]) -> int:
    """For the flags with which Hydra only prints something."""
    schema.register()
    if "--shell-completion" in arguments.query:
        complete(arguments.overrides, commands)
    elif "--hydra-help" in arguments.query:  # for this, Hydra reads none of skubench's config
        _hydra(["--hydra-help"], lambda _: None)
    else:
        _detect(arguments, describe_system())
        compose_jobs(arguments)
        _hydra(arguments.query + arguments.overrides, lambda _: None)
    return 0
