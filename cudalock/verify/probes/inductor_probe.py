"""torch.compile, in a process of its own because it takes long."""

import os
from typing import Any

from . import problems
from .steps import GPU, Job, Skip, Step
from .torch_probe import fetch, tensor


def _polynomial(x: Any) -> Any:
    return x * x + 3 * x + 1


def compiled(job: Job) -> str:
    """Compile a function with torch.compile, and run it."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # a pool of workers takes longer to start
    import torch

    try:
        function = torch.compile(_polynomial)
    except (AttributeError, RuntimeError) as error:  # too old a torch, or too new a Python for it
        raise Skip(str(error)) from None
    problem = problems.polynomial()
    return problem.check(fetch(job, function(tensor(job, problem.inputs[0]))))


STEPS = [Step("torch.compile", compiled, GPU)]
