"""Numba's CUDA target."""

import math
import warnings
from typing import Any

from . import problems
from .steps import GPU, Failure, Job, Skip, Step


def load(job: Job) -> str:
    """Import the package, and return its version."""
    import numba
    from numba import cuda

    if job.wants_gpu and "simulator" in cuda.jit.__module__:
        raise Failure("the work fell back to the simulator: NUMBA_ENABLE_CUDASIM is set")
    return str(numba.__version__)


def _sine(source: Any, target: Any) -> None:
    for index in range(source.size):
        target[index] = math.sin(source[index])


def nvvm(job: Job) -> str:
    """Compile a kernel for the target's GPUs, which needs none of them."""
    from numba import cuda

    if not job.capabilities:
        raise Skip("no GPU is known to compile for")
    for capability in job.capabilities:
        cuda.compile_ptx(_sine, "void(float32[:], float32[:])", cc=tuple(capability))
    return "compiles for " + ", ".join(f"sm_{major}{minor}" for major, minor in job.capabilities)


def compiled_kernel(job: Job) -> str:
    """Compile a kernel at run time, and run it."""
    import numpy
    from numba import cuda

    problem = problems.sine()
    source = cuda.to_device(numpy.array(problem.inputs[0], "float32"))
    target = cuda.to_device(numpy.zeros(source.size, "float32"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that one thread leaves the GPU idle
        cuda.jit(_sine)[1, 1](source, target)
    return problem.check(target.copy_to_host().tolist())


STEPS = [
    Step("import", load, gate=True),
    Step("NVVM", nvvm),
    Step("compiled kernel", compiled_kernel, GPU),
]
