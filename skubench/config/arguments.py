"""From what people type to overrides that Hydra reads as they were meant."""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from hydra.core.override_parser.types import Quote, QuotedString

from skubench.config.groups import GROUPS, Groups
from skubench.config.schema import choices_by_key, shape_of
from skubench.errors import InputError, unknown
from skubench.text import files

# Flags with which Hydra only prints something.
_QUERIES = ("--cfg", "-c", "--info", "-i", "--hydra-help", "--shell-completion", "-sc")
_ITEM = re.compile(r"""\s*['"]?([^][,'"]*[^][,'"\s])['"]?""")  # of a list, or of a sweep over lists


@dataclass
class Arguments:
    overrides: list[str]
    multirun: bool
    json: bool
    config_dir: Path | None
    groups: Groups
    query: list[str]  # Hydra's flags, if it is only to print something

    def value_of(self, key: str) -> str | None:
        return next((o.partition("=")[2] for o in reversed(self.overrides) if key_of(o) == key), None)

    def command(self, overrides: list[str]) -> list[str]:
        """The arguments that repeat the job with these overrides."""

        def as_typed(override: str) -> str:
            key, _, value = override.partition("=")
            if _lists_benchmarks(key):
                spellings = self.groups.spellings
                return f"{key}={_ITEM.sub(lambda m: spellings.get(('benchmarks', m[1]), m[0]), value)}"
            if key not in GROUPS:
                return override
            texts = [self.groups.spellings.get((key, name), name) for name in _items(value)]
            return f"{key}={texts[0]}" if len(texts) == 1 else f"{key}=[{','.join(texts)}]"

        flags = ["--config-dir", str(self.config_dir)] if self.config_dir else []
        return flags + [as_typed(override) for override in overrides]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        flag = re.match(r"unrecognized arguments: --([\w.-]+)", message)
        if flag and (key := flag[1].replace("-", "_")) in (*choices_by_key(), *GROUPS):
            raise InputError(f"A run takes {key}=VALUE, not --{flag[1]}.")
        raise InputError(f"{message}. See --help.")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def is_for_hydra(override: str) -> bool:
    return key_of(override).startswith(("hydra.", "hydra/"))


def _lists_benchmarks(key: str) -> bool:
    return bool(re.fullmatch(r"(steps\.[^.]+\.)?benchmarks", key))


def _items(value: str) -> list[str]:
    return [item.strip().strip("'\"") for item in value.strip("[]").split(",") if item.strip()]


def _as_name(name: str) -> str:
    """Quoted, where Hydra would read a number or nothing at all: a file may be called 2024 or café."""
    is_word = re.fullmatch(r"(?!(true|false|null|inf|nan)$)[a-z][\w.-]*", name, re.ASCII | re.IGNORECASE)
    return name if is_word else QuotedString(name, Quote.single).with_quotes()


def _rewrite(override: str, multirun: bool, groups: Groups) -> str:
    key, value = key_of(override), override.partition("=")[2]
    if is_for_hydra(override):
        return override
    if override.startswith("~"):
        raise InputError(f"'{override}': keys cannot be deleted. Give {key} a value, or leave it out.")
    if not value:  # as from a variable that is not set
        raise InputError(f"{key}= has no value. Give one, or leave the key out.")
    if key == "platform":
        for name in _items(value):
            if name not in choices_by_key()[key]:
                raise unknown(key, name, choices_by_key()[key])
    if _lists_benchmarks(key):
        value = _ITEM.sub(lambda item: groups.choose_benchmark(item[1]) or item[0], value)
    if key == "output_dir":  # only bash expands a ~ after =
        value = files.at_home(value)
    # The `+` is dropped everywhere: with it, Hydra would accept a misspelt key and run the default.
    if key in GROUPS:
        if multirun and value.endswith(")"):  # glob(*) and the like
            return f"{key}={value}"
        if multirun and "],[" in value:
            lists = (_rewrite(f"{key}=[{part}]", False, groups) for part in value[1:-1].split("],["))
            return f"{key}=" + ",".join(each.partition("=")[2] for each in lists)
        names = ",".join(_as_name(groups.choose(key, text)) for text in _items(value) or [value])
        sweep = multirun and not value.startswith("[")
        if "," in names and not sweep and key != "model":
            raise InputError(f"A run has one {key}. To sweep over several, write: -m {key}={names}")
        return f"{key}=[{names}]" if key == "model" and not sweep else f"{key}={names}"
    shape = "list" if _lists_benchmarks(key) else shape_of(key)
    if shape == "text" and value != "null" and not value.startswith(("'", '"')):
        texts = value.split(",") if multirun and key != "output_dir" else [value]
        quoted = (QuotedString(text.replace("${", "\\${"), Quote.single).with_quotes() for text in texts)
        return f"{key}={','.join(quoted)}"
    if "," in value and not multirun and not value.startswith(("[", "{", "'", '"')):
        if shape != "list":
            raise InputError(f"{key} takes one value. To sweep over several, write: -m {key}={value}")
        if re.fullmatch(r"\w+\(.*\)", value):
            raise InputError(f"{key} takes a list, written as [a,b]. {value} is for a sweep, with -m.")
        return f"{key}=[{value}]"
    return f"{key}={value}"


def parse_arguments(words: list[str], commands: list[str]) -> Arguments:
    """Flags may stand anywhere. `commands` are the subcommands, for the message about a misspelt one."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    for flags in (("-m", "--multirun"), ("--json",), ("--strict",), ("--resolve",), ("--hydra-help",)):
        parser.add_argument(*flags, action="store_true")
    parser.add_argument("-sc", "--shell-completion", action="store_true")
    parser.add_argument("-cd", "--config-dir", type=Path)
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"])
    parser.add_argument("-p", "--package")
    parser.add_argument("-i", "--info", nargs="?", const="all")
    flags_given = parser.parse_intermixed_args(words)
    groups = Groups()
    if flags_given.config_dir:
        groups.add_folder(flags_given.config_dir)
    overrides = flags_given.overrides + ["strict=true"] * flags_given.strict
    if not flags_given.shell_completion:
        for word in overrides:
            if word in commands:
                raise InputError(f"The command '{word}' must come first, before its options.")
            if "=" not in word and not word.startswith("~"):
                raise InputError(f"{unknown('command', word, commands)} Settings are written key=value.")
        # These can bring a user's own benchmarks, whose settings cannot be read before they are known.
        in_turn = sorted(overrides, key=lambda w: key_of(w) != "suite" and not _lists_benchmarks(key_of(w)))
        rewritten = {word: _rewrite(word, flags_given.multirun, groups) for word in in_turn}
        overrides = [rewritten[word] for word in overrides]
    query = []
    if any(word.partition("=")[0] in _QUERIES for word in words):
        if flags_given.multirun:
            raise InputError("--cfg and --info show one job. Leave out -m, and give each key one value.")
        for name in ("cfg", "package", "info", "resolve", "hydra_help", "shell_completion"):
            if given := getattr(flags_given, name):
                query.append(f"--{name.replace('_', '-')}" + ("" if given is True else f"={given}"))
    return Arguments(overrides, flags_given.multirun, flags_given.json, flags_given.config_dir, groups, query)
