"""A cheap reading of all that decides whether a lock fits this machine, to notice a change."""

from __future__ import annotations

import ctypes
import os

from cudalock.system import driver
from cudalock.system.process import glibc_version, host_name, processor


def host_fingerprint() -> list[object]:
    """Return values that change with the driver and the GPUs.

    NVML is called directly, since importing its binding takes longer than starting Python.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    seen: list[object] = [processor(), glibc_version(), visible, os.getenv("CUDA_DEVICE_ORDER")]
    try:
        nvml = ctypes.CDLL(driver.NVML)
    except OSError:
        return [*seen, *_without_nvml()]
    if failure := nvml.nvmlInitWithFlags(0):
        return [*seen, failure]
    try:
        return [*seen, *_driver(nvml), *_devices(nvml, by_uuid="GPU-" in (visible or ""))]
    finally:
        nvml.nvmlShutdown()


def _without_nvml() -> list[object]:
    """Return libcuda's version, and the machine's name for its GPUs, which are slow to list."""
    cuda = ctypes.c_int()
    try:
        status = ctypes.CDLL(driver.CUDA).cuDriverGetVersion(ctypes.byref(cuda))
    except (OSError, AttributeError):
        return []
    return [status, cuda.value, host_name()]


def _driver(nvml: ctypes.CDLL) -> list[object]:
    version = ctypes.create_string_buffer(96)
    cuda = ctypes.c_int()
    statuses = [
        nvml.nvmlSystemGetDriverVersion(version, len(version)),
        nvml.nvmlSystemGetCudaDriverVersion_v2(ctypes.byref(cuda)),
    ]
    return [statuses, version.value, cuda.value]


def _devices(nvml: ctypes.CDLL, *, by_uuid: bool) -> list[object]:
    count = ctypes.c_uint()
    seen: list[object] = [nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))]
    for index in range(count.value):
        handle = ctypes.c_void_p()
        major = ctypes.c_int()
        minor = ctypes.c_int()
        uuid = ctypes.create_string_buffer(96)
        status = nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
        status = status or nvml.nvmlDeviceGetCudaComputeCapability(
            handle, ctypes.byref(major), ctypes.byref(minor)
        )
        status = status or (by_uuid and nvml.nvmlDeviceGetUUID(handle, uuid, len(uuid)))
        seen.append((status, major.value, minor.value, uuid.value))
    return seen
