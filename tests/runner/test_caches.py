"""Bytecode is kept only for a torch that has none and cannot get any."""

import os
import py_compile
import subprocess
import sys

import pytest

from skubench import ROOT


@pytest.mark.parametrize(
    ("shipped", "may_write", "kept"), [(False, False, True), (True, False, False), (False, True, False)]
)
def test_where_torchs_bytecode_goes(shipped, may_write, kept, tmp_path):
    source = tmp_path / "site/torch/__init__.py"
    source.parent.mkdir(parents=True)
    source.write_text("")
    if shipped:
        py_compile.compile(source, source.parent / f"__pycache__/__init__.{sys.implementation.cache_tag}.pyc")
    env = os.environ | {
        "PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{ROOT}",
        "PYTHONDONTWRITEBYTECODE": "" if may_write else "1",
        "PYTHONPYCACHEPREFIX": "",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    code = "from skubench.measure.caches import keep_bytecode; keep_bytecode(); import shipped, torch"
    (other := tmp_path / "site/shipped.py").write_text("")
    py_compile.compile(other, other.parent / f"__pycache__/shipped.{sys.implementation.cache_tag}.pyc")

    def run():
        subprocess.run([sys.executable, "-c", code], env=env, check=True, cwd=tmp_path)
        return {path.parent.name: path.stat().st_ino for path in tmp_path.glob("cache/**/site/**/*.pyc")}

    assert list(written := run()) == ["torch"] * kept
    assert run() == written, "the second run compiled it again"
    assert (source.parent / "__pycache__").exists() == (shipped or may_write)


@pytest.mark.skipif(sys.platform != "linux", reason="it is for machines with NVIDIA GPUs")
def test_other_processes_compile_what_an_import_then_finds(tmp_path):
    (package := tmp_path / "site/torch").mkdir(parents=True)
    for name in ("__init__", "late"):
        (package / f"{name}.py").write_text("")
    env = os.environ | {
        "PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{ROOT}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONPYCACHEPREFIX": "",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    code = """
import os
from skubench.measure import caches
assert caches.keep_bytecode()
with caches.compiling_ahead(["torch", "not_installed"], 2):
    os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
(kept,) = caches.folder("bytecode").rglob("torch/late.*.pyc")
before = kept.stat().st_ino
import torch.late
assert [path.stat().st_ino for path in caches.folder("bytecode").rglob("late.*.pyc")] == [before]
"""
    subprocess.run([sys.executable, "-c", code], env=env, check=True, cwd=tmp_path, timeout=120)
    assert not (package / "__pycache__").exists()
