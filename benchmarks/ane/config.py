"""The settings, and what can be refused before Core ML is touched."""

import importlib.util
from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta

from skubench.errors import InputError, Unsupported
from skubench.measure.plan import Count, Machine, Placement, Seconds
from skubench.results import Case
from skubench.system import apple

from . import own
from .recipes import CONV_STACK, LLAMA_HEAD, LLAMA_SHAPE, ConvStack, Head, Recipe

Mode = Literal["solo", "dual_processes", "dual_threads"]
MODES: tuple[Mode, ...] = ("solo", "dual_processes", "dual_threads")
OLDEST_MACOS = (14, 4)


@dataclass
class Config:
    model: list[str] = field(default_factory=lambda: [LLAMA_HEAD, CONV_STACK])  # or paths, or hf://...
    mode: list[Mode] = field(default_factory=lambda: list(MODES))
    duration_s: Seconds = 5.0  # of each timed loop
    hidden: Count = LLAMA_SHAPE[0]
    vocab: Count = LLAMA_SHAPE[1]
    channels: Count = 512
    side: Count = 64
    depth: Annotated[int, Meta(ge=4, le=256)] = 128
    tolerance: Annotated[float, Meta(gt=0, le=0.5)] = 0.1  # between your own model's ANE and CPU outputs
    power: bool = True
    cache_dir: str = "~/Library/Caches/skubench/ane"
    load_timeout_s: Seconds = 900.0  # for each build and each load; a first load compiles for minutes
    call_timeout_s: Seconds = 120.0

    def recipe(self, model: str) -> Recipe | None:
        """How to build `model`; None for one of the user's own."""
        head = Head(self.hidden, self.vocab)
        if model in (LLAMA_HEAD, head.name):
            return head
        return ConvStack(self.channels, self.side, self.depth) if model == CONV_STACK else None

    def cases(self, machine: Machine) -> list[Case]:
        if not self.model or not self.mode:
            raise InputError("ane.model and ane.mode each need at least one value.")
        for model in self.model:
            if recipe := self.recipe(model):
                recipe.validate()
            else:
                own.validate(model)
        _require_mac()
        # Every solo case comes first: the dual ones are measured against them, and could take the Mac down.
        modes = [mode for mode in MODES if mode == "solo" or mode in self.mode]
        return [self.case(model, mode) for mode in modes for model in self.model]

    def case(self, model: str, mode: Mode) -> Case:
        recipe = self.recipe(model)
        shape: Case = recipe.case if recipe else {}
        return {"model": model, "mode": mode} | shape | {"duration_s": self.duration_s}

    def placement(self, case: Case, machine: Machine) -> Placement:
        return Placement((machine.devices[0].id,))

    def time_limit_s(self, machine: Machine) -> float:
        """Room for every step to reach its own limit, whose message says more than the harness's can."""
        if machine.platform == "cuda":  # it is skipped there, so Slurm need not be asked for these hours
            return 0
        each_model = 8 * self.load_timeout_s + 5 * (self.duration_s + 2 * self.call_timeout_s)
        return len(self.model) * each_model


def _require_mac() -> None:
    if not apple.is_apple_silicon():
        raise Unsupported("The Neural Engine is part of Apple silicon. Run this on a Mac with an M chip.")
    if apple.under_rosetta():
        raise Unsupported(
            "This Python is an Intel build under Rosetta, which cannot reach the Neural Engine. "
            "Install an arm64 Python and run install_requirements.sh again."
        )
    if () < (version := apple.macos_version()) < OLDEST_MACOS:
        raise Unsupported(
            f"macOS {'.'.join(map(str, version))} cannot show where Core ML runs a model. "
            "Update to macOS 14.4 or later."
        )
    if importlib.util.find_spec("coremltools") is None:
        raise Unsupported("coremltools is not installed. Run: pip install 'coremltools>=9,<10'")
