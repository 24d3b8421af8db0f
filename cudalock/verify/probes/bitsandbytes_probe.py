"""bitsandbytes, which imports even where its library for this CUDA does not load."""

from . import problems
from .steps import GPU, Job, Skip, Step
from .torch_probe import fetch, tensor


def load(job: Job) -> str:
    """Import the package, and return its version."""
    import bitsandbytes

    return str(getattr(bitsandbytes, "__version__", ""))


def matmul(job: Job) -> str:
    """Multiply by weights that are quantised to four bits."""
    import bitsandbytes

    if not hasattr(bitsandbytes, "matmul_4bit"):
        raise Skip("needs bitsandbytes 0.39 or later")
    problem = problems.quantised_matmul()
    inputs, weights = (tensor(job, values).half() for values in problem.inputs)
    packed, state = bitsandbytes.functional.quantize_4bit(weights, quant_type="nf4")
    result = bitsandbytes.matmul_4bit(inputs, packed.t(), quant_state=state)
    return problem.check(fetch(job, result.float()))


STEPS = [Step("import", load, gate=True), Step("4-bit matmul", matmul, GPU)]
