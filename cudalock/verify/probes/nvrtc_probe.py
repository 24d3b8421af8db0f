"""Compiling with NVRTC for the target's GPUs, which needs neither a GPU nor a driver."""

import ctypes
import os
from typing import Any, List, Optional

from .steps import Failure, Job, Skip, Step
from .system import find_library, loaded_libraries

SOURCE = b'extern "C" __global__ void scale(float *x) { x[threadIdx.x] *= sinf(x[0]); }'
INVALID_OPTION = 5  # nvrtcResult in nvrtc.h


def compile_for_target(job: Job) -> str:
    """Compile a kernel for each of the target's GPUs, or for NVRTC's default one."""
    nvrtc = _open(job)
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    version = f"{major.value}.{minor.value}"
    if not job.capabilities:
        _compile(nvrtc, None)
        return f"{version} compiles for its default GPU"
    compiled = [_compile_nearest(nvrtc, version, *capability) for capability in job.capabilities]
    return f"{version} compiles for {', '.join(compiled)}"


def _open(job: Job) -> Any:
    """The copy that the framework loaded, else the environment's own."""
    path = find_library("libnvrtc", loaded_libraries())
    if path is None:
        path = find_library("libnvrtc", job.libraries)
        if path is None:
            raise Skip("the environment has no NVRTC")
        # NVRTC opens its builtins by bare name, and not every build looks beside itself.
        beside = [
            other for other in job.libraries if os.path.dirname(other) == os.path.dirname(path)
        ]
        builtins = find_library("libnvrtc-builtins", beside)
        if builtins:
            ctypes.CDLL(builtins)
    return ctypes.CDLL(path)


def _compile_nearest(nvrtc: Any, version: str, major: int, minor: int) -> str:
    """Like the frameworks, fall back to PTX, and to an earlier chip of the same major."""
    for lower in range(minor, -1, -1):
        for architecture in (f"sm_{major}{lower}", f"compute_{major}{lower}"):
            if _compile(nvrtc, architecture):
                return architecture
    raise Failure(f"NVRTC {version} cannot compile for sm_{major}{minor}")


def _compile(nvrtc: Any, architecture: Optional[str]) -> bool:
    """False if this NVRTC does not know the architecture."""
    options: List[bytes] = [f"--gpu-architecture={architecture}".encode()] if architecture else []
    program = ctypes.c_void_p()
    status = nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE, b"probe.cu", 0, None, None)
    if status:
        raise Failure(f"nvrtcCreateProgram returned error {status}")
    try:
        array = (ctypes.c_char_p * len(options))(*options)
        status = nvrtc.nvrtcCompileProgram(program, len(options), array)
        if status == INVALID_OPTION and architecture:
            return False
        if status:
            raise Failure(f"NVRTC error {status}: {_read(nvrtc, program, 'ProgramLog')}")
        if ".entry scale" not in _read(nvrtc, program, "PTX"):
            raise Failure("wrong result: NVRTC's output lacks the kernel")
        return True
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def _read(nvrtc: Any, program: Any, what: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value + 1)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value.decode(errors="replace").strip()


STEPS = [Step("compile", compile_for_target)]
