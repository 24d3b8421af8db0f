"""PyTorch, from 1.0 on."""

import ctypes
import functools
import importlib.util
import os
from typing import Any, Callable, List

from . import problems, timing
from .nvrtc_probe import compile_for_target
from .steps import BENCHMARK, DEVICE, GPU, Failure, Job, Skip, Step


def load(job: Job) -> str:
    """Import the package, and return its version."""
    import torch

    return str(torch.__version__)


def libraries(job: Job) -> str:
    """Check that it is a CUDA build where one is wanted, and load cuSOLVER and cuDNN."""
    import torch

    if not torch.version.cuda:
        if job.wants_gpu:
            raise Failure(f"torch {torch.__version__} is a build without CUDA")
        return "a CPU build"
    # torch opens this one, and cuSOLVER with it, only at the first linear algebra call.
    linalg = os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cuda_linalg.so")
    if os.path.exists(linalg):
        ctypes.CDLL(linalg)
    cudnn = torch.backends.cudnn.version()
    return f"CUDA {torch.version.cuda}" + (f", cuDNN {_cudnn_release(cudnn)}" if cudnn else "")


def _cudnn_release(number: int) -> str:
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return f"{major}.{rest // 100}"


def nvrtc(job: Job) -> str:
    """Compile a kernel with the NVRTC that torch uses."""
    import torch

    if not torch.version.cuda:
        raise Skip("a CPU build")
    return compile_for_target(job)


def device(job: Job) -> str:
    """Check that values reach the device and come back, and return its name."""
    import torch

    problem = problems.polynomial()
    x = tensor(job, problem.inputs[0])
    problem.check(fetch(job, x * x + 3 * x + 1))
    return str(torch.cuda.get_device_name(0)) if x.is_cuda else "the CPU"


def matmul(job: Job) -> str:
    """Multiply two matrices."""
    problem = problems.matmul()
    a, b = (tensor(job, values) for values in problem.inputs)
    if job.device == "cuda":  # half precision takes other kernels, on the tensor cores
        problem.check(fetch(job, (a.half() @ b.half()).float()))
    return problem.check(fetch(job, a @ b))


def convolution(job: Job) -> str:
    """Convolve an image with some filters."""
    import torch

    problem = problems.convolution()
    image, filters = (tensor(job, values) for values in problem.inputs)
    return problem.check(fetch(job, torch.nn.functional.conv2d(image.unsqueeze(0), filters)))


def fft(job: Job) -> str:
    """Take a Fourier transform."""
    import torch

    problem = problems.fft()
    signal = tensor(job, problem.inputs[0])
    if callable(torch.fft):  # a module from 1.8
        return problem.check(fetch(job, torch.fft(torch.stack([signal, signal * 0], 1), 1)))
    return problem.check(fetch(job, torch.view_as_real(torch.fft.fft(signal))))


def sparse_product(job: Job) -> str:
    """Multiply a sparse matrix by a dense one."""
    import torch

    problem = problems.sparse_product()
    a, b = (tensor(job, values) for values in problem.inputs)
    return problem.check(fetch(job, torch.sparse.mm(a.to_sparse(), b)))


def linear_solve(job: Job) -> str:
    """Solve a linear system."""
    import torch

    problem = problems.linear_solve()
    a, b = (tensor(job, values) for values in problem.inputs)
    if hasattr(getattr(torch, "linalg", None), "solve"):
        return problem.check(fetch(job, torch.linalg.solve(a, b)))
    solve = getattr(torch, "solve", None) or torch.gesv
    return problem.check(fetch(job, solve(b, a)[0]))


def attention(job: Job) -> str:
    """Compute attention in half precision."""
    import torch

    if not hasattr(torch.nn.functional, "scaled_dot_product_attention"):
        raise Skip("needs torch 2.0 or later")
    problem = problems.attention()
    inputs = (tensor(job, values).half()[None, None] for values in problem.inputs)
    result = torch.nn.functional.scaled_dot_product_attention(*inputs)
    return problem.check(fetch(job, result.float()), problems.HALF_TOLERANCE)


def int8_matmul(job: Job) -> str:
    """Multiply two matrices of 8-bit integers."""
    import torch

    if not hasattr(torch, "_int_mm") or torch.cuda.get_device_capability(0) < (8, 0):
        raise Skip("needs torch 2.1 and sm_80, or later")
    problem = problems.quantised_matmul()
    inputs, weights = (tensor(job, values) for values in problem.inputs)
    result = torch._int_mm((inputs * 8).to(torch.int8), weights.to(torch.int8).t())
    return problem.check(fetch(job, result.float() / 8))


def compiled_kernel(job: Job) -> str:
    """Compile a kernel at run time, and run it."""
    if importlib.util.find_spec("torch.cuda.jiterator") is None:
        raise Skip("needs torch 1.12 or later")
    from torch.cuda.jiterator import _create_jit_fn

    problem = problems.polynomial()
    kernel = _create_jit_fn("template <typename T> T poly(T x) { return x * x + T(3) * x + T(1); }")
    return problem.check(fetch(job, kernel(tensor(job, problem.inputs[0]))))


def numpy_round_trip(job: Job) -> str:
    """Pass an array from NumPy to torch and back.

    Needs no GPU: a torch built for another NumPy already fails on the CPU.
    """
    if importlib.util.find_spec("numpy") is None:
        raise Skip("NumPy is not installed")
    import numpy
    import torch

    problem = problems.polynomial()
    x = torch.from_numpy(numpy.array(problem.inputs[0], "float32")).to(job.device or "cpu")
    problem.check((x * x + 3 * x + 1).cpu().numpy().tolist())
    return f"NumPy {numpy.__version__}" + ("" if x.is_cuda else ", on the CPU")


def bandwidth(job: Job) -> str:
    """Measure the memory bandwidth."""
    import torch

    def filled(count: int, value: float) -> Any:
        return torch.full((count,), value, dtype=torch.float32, device="cuda")

    try:
        return timing.copy_bandwidth(job, _timer, filled, torch.Tensor.copy_)
    finally:
        torch.cuda.empty_cache()


def matmul_rates(job: Job) -> str:
    """Measure matrix multiplication in each precision."""
    import torch

    types = {"fp64": "float64", "fp32": "float32", "fp16": "float16"}
    settings = getattr(getattr(torch.backends, "cuda", None), "matmul", None)
    if settings and torch.cuda.get_device_capability(0) >= (8, 0):
        types.update(tf32="float32", bf16="bfloat16")
    precisions = [name for name in ("fp64", "fp32", "tf32", "fp16", "bf16") if name in types]
    for precision in precisions:
        if settings:
            settings.allow_tf32 = precision == "tf32"
        normal = functools.partial(_normal, getattr(torch, types[precision]))
        timing.matmul_rate(job, _timer, precision, normal, torch.mm)
        torch.cuda.empty_cache()
    return ", ".join(precisions)


def tensor(job: Job, values: List[Any]) -> Any:
    """Return values as an fp32 tensor on the job's device."""
    import torch

    return torch.tensor(values, dtype=torch.float32, device=job.device)


def fetch(job: Job, result: Any) -> List[Any]:
    """Return a tensor's values. Fails if it is not on the job's device."""
    if result.device.type != job.device:
        raise Failure(f"the work fell back to the {result.device.type}")
    return list(result.cpu().tolist())


def _normal(dtype: Any, size: int) -> Any:
    import torch

    return torch.randn(size, size, device="cuda").to(dtype)


def _timer(operation: Callable[[], Any], repeats: int) -> float:
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(repeats):
        operation()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


STEPS = [
    Step("import", load, gate=True),
    Step("libraries", libraries, gate=True),
    Step("NVRTC", nvrtc),
    Step("device", device, DEVICE, gate=True),
    Step("matmul", matmul, DEVICE),
    Step("convolution", convolution, DEVICE),
    Step("FFT", fft, DEVICE),
    Step("sparse product", sparse_product, DEVICE),
    Step("linear solve", linear_solve, DEVICE),
    Step("attention", attention, GPU),
    Step("int8 matmul", int8_matmul, GPU),
    Step("compiled kernel", compiled_kernel, GPU),
    Step("NumPy round trip", numpy_round_trip),
    Step("bandwidth", bandwidth, BENCHMARK),
    Step("matmul speed", matmul_rates, BENCHMARK),
]
