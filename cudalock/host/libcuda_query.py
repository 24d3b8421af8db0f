"""A script that prints, as JSON, the CUDA version and the GPUs that libcuda reports.

Its argument names that library. It imports nothing of cudalock's, so that it starts quickly.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import sys
import uuid
from typing import Any

# CUdevice_attribute in cuda.h
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76


class _CallFailed(Exception):
    """A function of libcuda is missing, or returned an error."""


class _Libcuda:
    def __init__(self) -> None:
        self._library = ctypes.CDLL(sys.argv[1])

    def call(self, function: str, *arguments: Any) -> None:
        if not hasattr(self._library, function):
            raise _CallFailed(f"it has no {function}")
        if status := getattr(self._library, function)(*arguments):
            raise _CallFailed(f"{function} returned CUDA error {status}")

    def get(self, kind: Any, function: str, *arguments: Any) -> Any:
        """Call a function whose first argument receives its result."""
        result = kind()
        self.call(function, ctypes.byref(result), *arguments)
        return result


def _describe_gpu(cuda: _Libcuda, ordinal: int) -> dict[str, Any]:
    device = cuda.get(ctypes.c_int, "cuDeviceGet", ordinal)
    name = cuda.get(ctypes.c_char * 256, "cuDeviceGetName", 256, device)
    major = cuda.get(ctypes.c_int, "cuDeviceGetAttribute", _CAPABILITY_MAJOR, device)
    minor = cuda.get(ctypes.c_int, "cuDeviceGetAttribute", _CAPABILITY_MINOR, device)
    gpu = {"name": name.value.decode(errors="replace"), "capability": [major.value, minor.value]}
    with contextlib.suppress(_CallFailed):
        gpu["memory_bytes"] = cuda.get(ctypes.c_size_t, "cuDeviceTotalMem_v2", device).value
    with contextlib.suppress(_CallFailed):
        raw = cuda.get(ctypes.c_ubyte * 16, "cuDeviceGetUuid", device)
        gpu["uuid"] = f"GPU-{uuid.UUID(bytes=bytes(raw))}"
    return gpu


def _describe() -> dict[str, Any]:
    cuda = _Libcuda()
    try:
        cuda.call("cuInit", 0)
        count = cuda.get(ctypes.c_int, "cuDeviceGetCount").value
        return {
            "cuda": cuda.get(ctypes.c_int, "cuDriverGetVersion").value,
            "gpus": [_describe_gpu(cuda, ordinal) for ordinal in range(count)],
        }
    except _CallFailed as error:
        return {"problem": str(error)}


if __name__ == "__main__":
    print(json.dumps(_describe()))
