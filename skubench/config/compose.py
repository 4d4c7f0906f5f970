"""Composing every job's config before anything runs, with Hydra's errors put in the user's terms."""

import contextlib
import difflib
import math
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, cast

import hydra
import yaml
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from skubench import ROOT
from skubench.config.arguments import Arguments, is_for_hydra, key_of
from skubench.config.groups import GROUPS
from skubench.errors import InputError, unknown
from skubench.measure.plan import benchmark_names, load_benchmark

FOLDER = str(ROOT / "conf")
MAX_JOBS = 10_000  # of one sweep


def plain(config: DictConfig) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except OverrideParseException as error:
        key, _, value = error.override.partition("=")
        raise InputError(
            f"Cannot read '{error.override}'. Write lists as [a,b], and quote text that has brackets, "
            f"spaces or accents twice: \"{key}='{value}'\"."
        ) from error
    except RecursionError as error:
        raise InputError("A setting is nested too deep. Give it a plain value or a flat list.") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
        causes = [error, *filter(None, [error.__cause__])]
        lines = [line.strip() for cause in causes for line in str(cause).split("\n\n")[0].splitlines()]
        noise = re.compile(
            r"To append|object_type|reference_type|$"
        )  # Hydra's advice to add `+` is wrong here
        text = "; ".join(dict.fromkeys(line for line in lines if not noise.match(line)))
        raise InputError(f"The config is not valid: {text}. `--cfg job` shows every key.") from error


def _check_keys(overrides: list[str], config: dict[str, Any]) -> None:
    for key in map(key_of, overrides):
        section: Any = config
        parts = key.split(".")
        for depth, part in enumerate(parts):
            if not isinstance(section, dict):
                break
            if part not in section:
                above = "".join(f"{name}." for name in parts[:depth])
                if above == "models.":
                    raise InputError(f"{key} changes a model that is not chosen. Add model={part}.")
                known = [above + name for name in section] + ([] if depth else ["model"])
                nested = [f"{n}.{part}" for n, s in config.items() if isinstance(s, dict) and part in s]
                if nested and not depth and not difflib.get_close_matches(part, known):
                    raise InputError(f"Unknown key '{part}'. Name its section: {', '.join(nested)}.")
                raise unknown("key", above + part, known)
            section = section[part]


def _selects_files(override: str) -> bool:
    return key_of(override) in (*GROUPS, "platform") or is_for_hydra(override)


def _choices(override: Override) -> int:
    """How many values a sweep gives this key. A range is counted without being spelt out."""
    if isinstance(sweep := override.value(), RangeSweep):
        numbers = (sweep.start or 0, sweep.stop or 0, sweep.step)
        if not sweep.step or not all(abs(number) < 1e100 for number in numbers):
            raise InputError(f"{override.input_line} never ends. Give a step and bounds that let it.")
        start, stop, step = map(Fraction, numbers)
        return max(1, math.ceil((stop - start) / step))
    return len(list(override.sweep_iterator())) if override.is_choice_sweep() else 1


def _fitted_to_span(config: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """A suite that is sent across nodes leaves out what keeps to one node and is part of the rest anyway."""
    names = config["benchmarks"]
    if "benchmarks" in map(key_of, overrides) or not isinstance(names, list):
        return config
    spanning = [name for name in names if name in benchmark_names() and config[name].get("span") == "job"]
    included = [each for name in spanning for each in getattr(load_benchmark(name), "INCLUDES", ())]
    return config | {"benchmarks": [name for name in names if name not in included]}


def compose_jobs(arguments: Arguments) -> list[tuple[list[str], dict[str, Any]]]:
    """The overrides and the resolved config of each job."""
    with plain_errors(), hydra.initialize_config_dir(FOLDER, version_base="1.3"):
        jobs = [arguments.overrides]
        if arguments.multirun:
            from hydra.core.global_hydra import GlobalHydra

            parser = OverridesParser.create(GlobalHydra.instance().config_loader())
            parsed = parser.parse_overrides(arguments.overrides)
            if (count := math.prod(map(_choices, parsed))) > MAX_JOBS:
                raise InputError(
                    f"This sweep has {count:,} jobs, and the limit is {MAX_JOBS:,}. Give fewer values, or a "
                    "list where a setting takes one, as in gemm.dtype=[bf16,fp16]."
                )
            jobs = [job for batch in BasicSweeper.split_arguments(parsed, None) for job in batch]
        composed = []
        for overrides in jobs:
            try:
                config = plain(hydra.compose("config", overrides))
            except HydraException:
                base = plain(hydra.compose("config", list(filter(_selects_files, overrides))))
                _check_keys([override for override in overrides if not _selects_files(override)], base)
                raise
            composed.append((overrides, _fitted_to_span(config, overrides)))
        return composed
