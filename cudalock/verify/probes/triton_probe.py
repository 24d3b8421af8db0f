"""Triton, which torch.compile is built on. It takes its tensors and its stream from torch."""

import importlib.util

from . import problems
from .steps import GPU, Job, Skip, Step
from .torch_probe import fetch, tensor


def load(job: Job) -> str:
    """Import the package, and return its version."""
    import triton

    return str(triton.__version__)


def compiled_kernel(job: Job) -> str:
    """Compile a kernel at run time, and run it."""
    if importlib.util.find_spec("torch") is None:
        raise Skip("needs torch")
    from .triton_kernel import polynomial

    problem = problems.polynomial()
    source = tensor(job, problem.inputs[0])
    target = source * 0
    polynomial[(1,)](source, target)
    return problem.check(fetch(job, target))


STEPS = [Step("import", load, gate=True), Step("compiled kernel", compiled_kernel, GPU)]
