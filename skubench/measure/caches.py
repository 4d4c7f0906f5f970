"""What skubench keeps between runs, only to start sooner. All of it may be deleted at any time."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from importlib import machinery
from pathlib import Path
from typing import Any

_UNUSED = "/(tests?|testing|_inductor|onnx)/"  # large parts of the libraries that few runs import


def folder(name: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(home, "skubench", name)


def _kept(path: str) -> str:
    """Where Python would put it, with the folder as its `pycache_prefix`."""
    return f"{folder('bytecode')}/{path.replace('/__pycache__/', '/')}"


class _KeepingLoader(machinery.SourceFileLoader):
    """Python's own `pycache_prefix` would ignore the bytecode that exists, and slow the first run by 2 s."""

    def get_data(self, path: str) -> bytes:
        return super().get_data(_kept(path) if path.endswith(".pyc") and not Path(path).exists() else path)

    def set_data(self, path: str, data: Any, **options: Any) -> None:
        super().set_data(_kept(path), data, **options)


def keep_bytecode() -> bool:
    """Give this process a place for compiled modules, if torch has none and cannot get one. Says if it did.

    Many images ship torch without its bytecode, and are read-only or tell Python to write none beside the
    source. Every run would then spend three seconds compiling the same modules.
    """
    torch = importlib.util.find_spec("torch")
    if sys.pycache_prefix or not (torch and torch.origin and torch.cached) or Path(torch.cached).exists():
        return False
    writable = not sys.dont_write_bytecode and os.access(Path(torch.origin).parent, os.W_OK)
    if writable or not folder("bytecode").is_absolute():
        return False
    hook = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_KeepingLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
    sys.path_hooks.insert(0, hook)
    sys.path_importer_cache.clear()
    sys.dont_write_bytecode = False
    return True


@contextlib.contextmanager
def compiling_ahead(packages: list[str], workers: int) -> Iterator[None]:
    """Inside, other processes fill that place for the packages that it lacks.

    They are done by the time that the first import of torch has loaded its libraries and needs its modules.
    """
    specs = filter(None, map(importlib.util.find_spec, packages))
    lacking = [
        str(Path(spec.origin).parent)
        for spec in specs
        if spec.origin and spec.cached and not any(map(os.path.exists, (spec.cached, _kept(spec.cached))))
    ]
    own = {"PYTHONPYCACHEPREFIX": str(folder("bytecode")), "PYTHONDONTWRITEBYTECODE": ""}
    process = None
    if lacking and workers > 0:
        with contextlib.suppress(OSError):
            process = subprocess.Popen(
                [sys.executable, "-m", "compileall", f"-j{workers}", "-x", _UNUSED, *lacking],
                env=os.environ | own,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
    try:
        yield
    finally:
        if process:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGTERM)
            process.wait()
