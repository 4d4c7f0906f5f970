"""Compiling the fused operations' kernels side by side. One after the other, they take half a second each."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from triton import JITFunction

from . import kernels
from .fused import Fused


def _compile(kernel: JITFunction, *arguments: Any, device: torch.device, **options: Any) -> None:
    with torch.cuda.device(device):
        compiled = kernel.warmup(*arguments, grid=(1,), **options)
        _ = compiled[1, 1, 1]  # builds the launcher, and launches nothing


class _Noting(Fused):
    """Launches none of Triton's kernels, so its results mean nothing."""

    def __init__(self, multiprocessors: int, generation: int = 0) -> None:
        super().__init__(multiprocessors, generation)
        self.jobs: dict[object, Callable[..., None]] = {}

    def _launch(self, kernel: JITFunction, grid: tuple[int, ...]) -> Callable[..., object]:
        def note(*arguments: Any, **options: Any) -> None:
            types = tuple(getattr(each, "dtype", type(each)) for each in arguments)
            job = functools.partial(_compile, kernel, *arguments, **options)
            self.jobs.setdefault((kernel, types, *options.items()), job)

        return note


@contextlib.contextmanager
def precompiling(device: torch.device) -> Iterator[Fused]:
    """Operations for a dry run. The kernels that it asks for are compiled at the end.

    No error is raised here: a kernel that fails is compiled again at its first launch.
    """
    noting = _Noting.on(device)
    with ThreadPoolExecutor() as pool:
        # Triton takes two seconds to set itself up for its first kernel, which pass as the weights are made.
        first = pool.submit(_compile, kernels.quantise, torch.half, torch.half, None, 16, 16, device=device)
        yield noting
        first.exception()
        for job in noting.jobs.values():
            pool.submit(job, device=device)
