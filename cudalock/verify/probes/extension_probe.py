"""Compiling, loading and running a small extension with the environment's toolchain."""

import ctypes
import importlib.util
import os
import re
import subprocess
import tempfile
from typing import Any, Callable, Dict, List

from . import problems
from .steps import GPU, Failure, Job, Skip, Step
from .system import HAS_GCC

KERNEL = """
#include <cuda_runtime.h>
__host__ __device__ float polynomial(float x) { return x * x + 3 * x + 1; }
__global__ void kernel(float *x) { x[threadIdx.x] = polynomial(x[threadIdx.x]); }
"""
PLAIN = """
extern "C" int apply(float *x, int count, int on_gpu) {
    float *copy;
    for (int i = 0; i < count && !on_gpu; i++) x[i] = polynomial(x[i]);
    if (!on_gpu) return 0;
    cudaMalloc(&copy, count * sizeof(float));
    cudaMemcpy(copy, x, count * sizeof(float), cudaMemcpyHostToDevice);
    kernel<<<1, count>>>(copy);
    cudaMemcpy(x, copy, count * sizeof(float), cudaMemcpyDeviceToHost);
    return cudaGetLastError();
}
"""
# With pybind11 in the .cu file, which is where some pairs of nvcc and gcc fail.
WITH_TORCH = """
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
at::Tensor apply(at::Tensor x) {
    float *data = static_cast<float *>(x.data_ptr());
    if (x.is_cuda()) kernel<<<1, x.numel(), 0, at::cuda::getCurrentCUDAStream()>>>(data);
    else for (int i = 0; i < x.numel(); i++) data[i] = polynomial(data[i]);
    if (x.is_cuda()) AT_CUDA_CHECK(cudaGetLastError());
    return x;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("apply", &apply); }
"""

Apply = Callable[[List[float], bool], List[float]]
_built: Dict[str, Apply] = {}


def build(job: Job) -> str:
    """Compile and load the extension, and run its code for the CPU."""
    if not HAS_GCC:
        raise Skip("builds with Visual Studio are not checked")
    release = re.search(r"release ([0-9.]+)", _nvcc("--version"))
    with_torch = _has_cuda_torch()
    with tempfile.TemporaryDirectory() as folder:
        source = os.path.join(folder, "probe.cu")
        with open(source, "w") as stream:
            stream.write(KERNEL + (WITH_TORCH if with_torch else PLAIN))
        _built["apply"] = (_with_torch if with_torch else _plain)(source, folder)
    problem = problems.polynomial()
    problem.check(_built["apply"](problem.inputs[0], False))
    chips = f" for sm_{', '.join(_chips())}" if _chips() else ""
    return f"nvcc {release[1] if release else ''}{chips}{', with torch' * with_torch}"


def kernel(job: Job) -> str:
    """Run the kernel of the extension that was built."""
    problem = problems.polynomial()
    return problem.check(_built["apply"](problem.inputs[0], True))


def _has_cuda_torch() -> bool:
    return bool(importlib.util.find_spec("torch") and importlib.import_module("torch").version.cuda)


def _chips() -> List[str]:
    return os.environ.get("CUDAARCHS", "").replace(";", " ").split()


def _with_torch(source: str, folder: str) -> Apply:
    import torch
    from torch.utils.cpp_extension import load

    os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "7.5")  # a CPU target names none
    try:
        module = load("cudalock_probe", [source], build_directory=folder)
    except RuntimeError as error:
        raise Failure(_errors(str(error))) from None

    def apply(values: List[float], on_gpu: bool) -> List[float]:
        return list(module.apply(torch.tensor(values, device="cuda" if on_gpu else "cpu")).tolist())

    return apply


def _plain(source: str, folder: str) -> Apply:
    output = os.path.join(folder, "probe.so")
    codes = [f"-gencode=arch=compute_{chip},code=sm_{chip}" for chip in _chips()]
    _nvcc("-shared", "-Xcompiler=-fPIC", "-cudart=shared", *codes, "-o", output, source)
    library = ctypes.CDLL(output)

    def apply(values: List[float], on_gpu: bool) -> List[float]:
        array: Any = (ctypes.c_float * len(values))(*values)
        error = library.apply(array, len(values), on_gpu)
        if error:
            raise Failure(f"the kernel ended with CUDA error {error}")
        return list(array)

    return apply


def _nvcc(*arguments: str) -> str:
    done = subprocess.run(["nvcc", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output = done.stdout.decode(errors="replace")
    if done.returncode:
        raise Failure(_errors(output))
    return output


def _errors(output: str) -> str:
    lines = [
        line for line in output.splitlines() if re.search("error|fatal", line) and len(line) < 500
    ]
    return "\n".join(lines[:6]) or output[-2000:]


STEPS = [Step("build", build, gate=True), Step("kernel", kernel, GPU)]
