"""JAX, which only logs a broken CUDA plugin and carries on with the CPU."""

import functools
import importlib
import logging
import os
import pkgutil
import re
import time
from typing import Any, Callable, List

from . import problems, timing
from .steps import BENCHMARK, DEVICE, Failure, Job, Skip, Step

LIBRARIES = ("cuBLAS", "cuDNN", "cuFFT", "cuSOLVER", "cuSPARSE")


class _Complaints(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: List[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        cause = record.exc_info[1] if record.exc_info else None
        self.texts.append(str(cause or record.getMessage()))


def load(job: Job) -> str:
    """Import the package, and return its version."""
    # By default JAX takes three quarters of the GPU's memory, and would fail on a shared one.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if job.device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    import jax

    return str(jax.__version__)


def libraries(job: Job) -> str:
    """Check that JAX has its CUDA half, and load the libraries of that."""
    import jaxlib

    names = (module.name for module in pkgutil.iter_modules())
    plugins = [name for name in names if re.fullmatch(r"jax_cuda[0-9]+_plugin", name)]
    built_in = any(module.name == "cuda" for module in pkgutil.iter_modules(jaxlib.__path__))
    if not (plugins or built_in):
        if job.wants_gpu:
            raise Failure("jaxlib is a build without CUDA, and no CUDA plugin is installed")
        return "a CPU build"
    try:
        versions = importlib.import_module(f"{(plugins or ['jaxlib.cuda'])[0]}._versions")
    except ModuleNotFoundError:
        raise Skip("this JAX loads them only with a GPU") from None
    for name in LIBRARIES:
        getattr(versions, f"{name.lower()}_get_version")()
    return ", ".join(LIBRARIES)


def device(job: Job) -> str:
    """Check that values reach the device and come back, and return its name."""
    import jax

    complaints = _Complaints()
    logging.getLogger("jax").addHandler(complaints)
    first = jax.devices()[0]
    if job.device == "cuda" and first.platform != "gpu":
        raise Failure("\n".join([f"the work fell back to the {first.platform}", *complaints.texts]))
    problem = problems.polynomial()
    problems.ReferenceProblem((), problem.inputs[0]).check(_fetch(job, _array(problem.inputs[0])))
    return str(first.device_kind) if job.device == "cuda" else "the CPU"


def matmul(job: Job) -> str:
    """Multiply two matrices."""
    problem = problems.matmul()
    a, b = map(_array, problem.inputs)
    return problem.check(_fetch(job, a @ b))


def convolution(job: Job) -> str:
    """Convolve an image with some filters."""
    import jax

    problem = problems.convolution()
    image, filters = problem.inputs
    return problem.check(
        _fetch(job, jax.lax.conv(_array([image]), _array(filters), (1, 1), "VALID"))
    )


def fft(job: Job) -> str:
    """Take a Fourier transform."""
    import jax

    problem = problems.fft()
    spectrum = _fetch(job, jax.numpy.fft.fft(_array(problem.inputs[0])))
    return problem.check([[value.real, value.imag] for value in spectrum])


def linear_solve(job: Job) -> str:
    """Solve a linear system."""
    import jax

    problem = problems.linear_solve()
    return problem.check(_fetch(job, jax.numpy.linalg.solve(*map(_array, problem.inputs))))


def compiled_kernel(job: Job) -> str:
    """Compile a kernel at run time, and run it."""
    import jax

    problem = problems.sine()
    return problem.check(_fetch(job, jax.jit(jax.numpy.sin)(_array(problem.inputs[0]))))


def bandwidth(job: Job) -> str:
    """Measure the memory bandwidth."""
    import jax

    def filled(count: int, value: float) -> Any:
        return jax.numpy.full(count, value, "float32")

    return timing.copy_bandwidth(job, _timer, filled, lambda _, source: source.copy())


def matmul_rates(job: Job) -> str:
    """Measure matrix multiplication in each precision."""
    import jax

    kinds = {"fp32": ("float32", "highest"), "fp16": ("float16", None)}
    if max(job.capabilities) >= [8, 0]:
        kinds["bf16"] = ("bfloat16", None)
    first = 4096 if job.free_bytes > 2**31 else 1024  # XLA spends seconds tuning each size
    for name, (dtype, precision) in kinds.items():
        multiply = functools.partial(jax.numpy.matmul, precision=precision)
        timing.matmul_rate(job, _timer, name, functools.partial(_normal, dtype), multiply, first)
    return ", ".join(kinds)


def _array(values: List[Any]) -> Any:
    import jax

    return jax.numpy.array(values, "float32")


def _fetch(job: Job, result: Any) -> List[Any]:
    (place,) = result.devices() if hasattr(result, "devices") else [result.device()]
    if job.device == "cuda" and place.platform != "gpu":
        raise Failure(f"the work fell back to the {place.platform}")
    return list(result.tolist())


def _normal(dtype: str, size: int) -> Any:
    import jax

    return jax.random.normal(jax.random.PRNGKey(size), (size, size)).astype(dtype)


def _timer(operation: Callable[[], Any], repeats: int) -> float:
    """Return the seconds that some repeats of an operation take.

    JAX has no CUDA events, so the host's clock times a queue that starts and ends empty.
    """
    operation().block_until_ready()
    start = time.perf_counter()
    for _ in range(repeats):
        result = operation()
    result.block_until_ready()
    return time.perf_counter() - start


STEPS = [
    Step("import", load, gate=True),
    Step("libraries", libraries),
    Step("device", device, DEVICE, gate=True),
    Step("matmul", matmul, DEVICE),
    Step("convolution", convolution, DEVICE),
    Step("FFT", fft, DEVICE),
    Step("linear solve", linear_solve, DEVICE),
    Step("compiled kernel", compiled_kernel, DEVICE),
    Step("bandwidth", bandwidth, BENCHMARK),
    Step("matmul speed", matmul_rates, BENCHMARK),
]
