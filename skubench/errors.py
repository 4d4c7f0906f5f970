"""Failures that have a message for the user in place of a traceback."""

import difflib
from collections.abc import Iterable

_MOST_CHOICES = 60  # only the SKUs are more


class InputError(Exception):
    """A bad command, config or file. The message names the cause and the fix; the exit code is 2."""


class Unsupported(Exception):
    """This machine cannot run a benchmark or a case. The message says why, and what would."""


class CaseError(Exception):
    """A case should have run here and did not, for a reason that the message gives in full."""


class CaseTimeout(CaseError):
    """A case ran past a time limit of the benchmark's own."""


class WrongResult(Exception):
    """A check found that the timed output is wrong."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest spelling."""
    choices = sorted(known)
    longer = [choice for choice in choices if choice.startswith(str(name))]
    near = difflib.get_close_matches(str(name), longer, n=1) or difflib.get_close_matches(
        str(name), choices, n=1
    )
    hint = f" Did you mean '{near[0]}'?" if near else ""
    alike = [choice for choice in choices if str(name).lower() in choice.lower() and [choice] != near]
    if len(choices) > _MOST_CHOICES and near:
        hint += f" Others like it: {', '.join(alike)}." * bool(alike)
        return InputError(f"Unknown {kind} '{name}'.{hint} `list` shows all {len(choices)} names.")
    return InputError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(choices) or 'none'}.")


def not_installed(error: ImportError) -> str:
    return (
        f"A requirement is missing or broken: {error}. Run `bash install_requirements.sh` and use "
        ".venv/bin/python, or install skubench with pip."
    )
