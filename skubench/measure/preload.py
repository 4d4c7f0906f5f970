"""What the fork server imports once, so that no worker has to. None of it may start CUDA."""

import contextlib
import gc
import importlib
import os
from pathlib import Path

from skubench.measure.caches import compiling_ahead, keep_bytecode

# Recent builds of torch would replace some operators with kernels that Triton compiles at their first call.
# Those fail without a C compiler, and with one they would make a figure depend on its being there.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")

_FOR_GPUS = ["skubench.kernels.driver", "nvmath.bindings.cublasLt"] if Path("/dev/nvidiactl").exists() else []
_MOST_COMPILERS = 10

_idle_cpus = len(os.sched_getaffinity(0)) - 2 if keep_bytecode() and _FOR_GPUS else 0
gc.disable()  # collections would take a sixth of the time, and find next to nothing
with compiling_ahead(["numpy", "torch", "nvmath", "triton"], min(_idle_cpus, _MOST_COMPILERS)):
    for name in ("skubench.measure.worker", "torch", *_FOR_GPUS):
        with contextlib.suppress(Exception):  # the worker that needs a broken module reports it
            importlib.import_module(name)
gc.freeze()
gc.enable()
