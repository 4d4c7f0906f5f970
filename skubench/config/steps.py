"""The steps that follow each node's suite when a cluster is accepted. Each is a run of its own."""

import dataclasses
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from skubench.config.arguments import Arguments, is_for_hydra, key_of
from skubench.config.compose import compose_jobs
from skubench.config.prepare import chosen_in, spans_nodes
from skubench.errors import InputError
from skubench.measure.plan import AcrossNodes

NO_STEPS = "steps=null"
_NAME = re.compile(r"[A-Za-z0-9_-]{1,40}")  # it names a folder
_WORD = re.compile(r"[\w.-]+", re.ASCII)


class StepConfig(NamedTuple):
    name: str
    overrides: list[str]  # those that run this step by itself
    config: dict[str, Any]


def _spelled(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    return (
        value if isinstance(value, str) and _WORD.fullmatch(value) else json.dumps(value, ensure_ascii=False)
    )


def _overrides(section: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _overrides(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={_spelled(value)}"


def _says_what_runs(override: str) -> bool:
    key = key_of(override)
    return key.partition(".")[0] in ("benchmarks", "steps") or key.endswith(".span")


def _compose(arguments: Arguments, overrides: list[str], name: str, section: object) -> StepConfig:
    """The command line wins over a step's settings, except in which benchmarks run and how."""
    if not _NAME.fullmatch(name):
        raise InputError("Its name may have only letters, digits, _ and -.")
    if not isinstance(section, dict) or "benchmarks" not in section:
        raise InputError("It needs `benchmarks`, and may have any other setting of a run.")
    given = [word for word in overrides if not _says_what_runs(word) and not is_for_hydra(word)]
    own = [word for word in _overrides(section) if key_of(word) not in map(key_of, given)]
    if any(is_for_hydra(word) or key_of(word).partition(".")[0] == "steps" for word in own):
        raise InputError("It can set neither `hydra` nor `steps`.")
    words = [*given, *own, NO_STEPS]
    ((_, config),) = compose_jobs(dataclasses.replace(arguments, overrides=words, multirun=False))
    for benchmark, chosen in chosen_in(config)[1].items():
        if isinstance(chosen, AcrossNodes) and chosen.span == "node":
            raise InputError(
                f"{benchmark} keeps to one node here. In a suite file of your own, give the step the "
                f"setting {benchmark}: {{span: job}}"
            )
    if not spans_nodes(config):
        raise InputError("Each of its benchmarks must span nodes. Put the others in `benchmarks`.")
    return StepConfig(name, words, config)


def compose_steps(
    arguments: Arguments, overrides: list[str], config: dict[str, Any], nodes: int
) -> list[StepConfig]:
    """The steps of the job that `overrides` composed to `config`, without those that are null or empty."""
    steps = []
    for name, section in (config.get("steps") or {}).items():
        if section is None or (isinstance(section, dict) and section.get("benchmarks") == []):
            continue
        try:
            steps.append(_compose(arguments, overrides, str(name), section))
        except InputError as error:
            raise InputError(f"The step '{name}' is not valid. {error}") from error
    if steps and nodes < 2:
        raise InputError(
            f"suite={config['suite']} has steps across nodes, so it needs a job on two or more: "
            f"srun -N 4 python runner.py suite={config['suite']}. For one node, give suite=standard."
        )
    return steps
