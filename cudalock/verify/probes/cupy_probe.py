"""CuPy, from 5 on."""

import functools
import importlib
import os
from typing import Any, Callable, List

from . import problems, timing
from .nvrtc_probe import compile_for_target
from .steps import BENCHMARK, GPU, Failure, Job, Skip, Step

LIBRARIES = ("cuBLAS", "cuFFT", "cuRAND", "cuSOLVER", "cuSPARSE")


def load(job: Job) -> str:
    """Import the package, and return its version."""
    import cupy

    return str(cupy.__version__)


def libraries(job: Job) -> str:
    """Load CUDA's libraries. From CuPy 13 the import succeeds without them."""
    import cupy

    for name in map(str.lower, LIBRARIES):
        getattr(cupy.cuda, name, None) or importlib.import_module(f"cupy.cuda.{name}")
    cupy.cuda.nvrtc.getVersion()  # loads NVRTC the way CuPy does, for the next step
    return ", ".join(LIBRARIES)


def device(job: Job) -> str:
    """Check that values reach the device and come back, and return its name."""
    import cupy

    problem = problems.polynomial()
    problems.ReferenceProblem((), problem.inputs[0]).check(_fetch(_array(problem.inputs[0])))
    if not hasattr(cupy.cuda.runtime, "getDeviceProperties"):
        return f"sm_{cupy.cuda.Device().compute_capability}"
    return str(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())


def matmul(job: Job) -> str:
    """Multiply two matrices."""
    problem = problems.matmul()
    a, b = map(_array, problem.inputs)
    # Kernels for half precision also need CUDA's headers.
    problem.check(_fetch(a.astype("float16").dot(b.astype("float16"))))
    return problem.check(_fetch(a.dot(b)))


def convolution(job: Job) -> str:
    """Convolve an image with some filters."""
    import cupyx.scipy.ndimage as ndimage

    if not hasattr(ndimage, "correlate"):
        raise Skip("needs CuPy 7 or later")
    problem = problems.convolution()
    image, filters = map(_array, problem.inputs)
    # The middle plane has all three channels under the filter; its rim is padding.
    planes = [_fetch(ndimage.correlate(image, weights))[1] for weights in filters]
    return problem.check([[row[1:-1] for row in plane[1:-1]] for plane in planes])


def fft(job: Job) -> str:
    """Take a Fourier transform."""
    import cupy

    problem = problems.fft()
    spectrum = _fetch(cupy.fft.fft(_array(problem.inputs[0], "complex64")))
    return problem.check([[value.real, value.imag] for value in spectrum])


def sparse_product(job: Job) -> str:
    """Multiply a sparse matrix by a dense one."""
    from cupyx.scipy.sparse import csr_matrix

    problem = problems.sparse_product()
    rows, dense = problem.inputs
    values, columns, starts = [], [], [0]
    for row in rows:
        columns += [column for column, value in enumerate(row) if value]
        values += [value for value in row if value]
        starts.append(len(values))
    parts = (_array(values), _array(columns, "int32"), _array(starts, "int32"))
    matrix = csr_matrix(parts, shape=(len(rows), len(dense)))
    return problem.check(_fetch(matrix.dot(_array(dense))))


def linear_solve(job: Job) -> str:
    """Solve a linear system."""
    import cupy

    problem = problems.linear_solve()
    return problem.check(_fetch(cupy.linalg.solve(*map(_array, problem.inputs))))


def random_numbers(job: Job) -> str:
    """Draw numbers, and check that they are normally distributed."""
    import cupy

    values = _fetch(cupy.random.RandomState(1).standard_normal(20000))
    # A normal distribution has these shares below -1, 0 and 1.
    shares = [sum(value < edge for value in values) / len(values) for edge in (-1, 0, 1)]
    problems.ReferenceProblem((), [0.1587, 0.5, 0.8413]).check(shares, 0.03)
    return "normally distributed"


def compiled_kernel(job: Job) -> str:
    """Compile a kernel at run time, and run it."""
    import cupy

    problem = problems.polynomial()
    # A name of its own keeps this process from reusing another's compiled kernel.
    name = f"poly_{os.getpid()}"
    kernel = cupy.ElementwiseKernel("float32 x", "float32 y", "y = x * x + 3 * x + 1", name)
    return problem.check(_fetch(kernel(_array(problem.inputs[0]))))


def numpy_round_trip(job: Job) -> str:
    """Pass an array from NumPy to the GPU and back."""
    import cupy
    import numpy

    problem = problems.polynomial()
    x = cupy.asarray(numpy.array(problem.inputs[0], "float32"))
    problem.check(cupy.asnumpy(x * x + 3 * x + 1).tolist())
    return f"NumPy {numpy.__version__}"


def bandwidth(job: Job) -> str:
    """Measure the memory bandwidth."""
    import cupy

    def filled(count: int, value: float) -> Any:
        return cupy.full(count, value, "float32")

    def copy(target: Any, source: Any) -> Any:
        cupy.copyto(target, source)
        return target

    try:
        return timing.copy_bandwidth(job, _timer, filled, copy)
    finally:
        cupy.get_default_memory_pool().free_all_blocks()


def matmul_rates(job: Job) -> str:
    """Measure matrix multiplication in each precision."""
    import cupy

    types = {"fp64": "float64", "fp32": "float32", "fp16": "float16"}
    for precision, dtype in types.items():
        timing.matmul_rate(job, _timer, precision, functools.partial(_normal, dtype), cupy.dot)
        cupy.get_default_memory_pool().free_all_blocks()
    return ", ".join(types)


def _array(values: List[Any], dtype: str = "float32") -> Any:
    import cupy

    return cupy.array(values, dtype=dtype)


def _fetch(result: Any) -> List[Any]:
    import cupy

    if not isinstance(result, cupy.ndarray):
        raise Failure("the work fell back to the cpu")
    return list(result.get().tolist())


def _normal(dtype: str, size: int) -> Any:
    import cupy

    return cupy.random.standard_normal((size, size), dtype="float32").astype(dtype)


def _timer(operation: Callable[[], Any], repeats: int) -> float:
    import cupy

    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    start.record()
    for _ in range(repeats):
        operation()
    end.record()
    end.synchronize()
    return float(cupy.cuda.get_elapsed_time(start, end)) / 1000


STEPS = [
    Step("import", load, gate=True),
    Step("libraries", libraries, gate=True),
    Step("NVRTC", compile_for_target, gate=True),
    Step("device", device, GPU, gate=True),
    Step("matmul", matmul, GPU),
    Step("convolution", convolution, GPU),
    Step("FFT", fft, GPU),
    Step("sparse product", sparse_product, GPU),
    Step("linear solve", linear_solve, GPU),
    Step("random numbers", random_numbers, GPU),
    Step("compiled kernel", compiled_kernel, GPU),
    Step("NumPy round trip", numpy_round_trip, GPU),
    Step("bandwidth", bandwidth, BENCHMARK),
    Step("matmul speed", matmul_rates, BENCHMARK),
]
