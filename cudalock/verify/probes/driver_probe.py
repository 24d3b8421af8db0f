"""Starting the driver, and listing the GPUs that CUDA can see."""

import ctypes
import uuid
from typing import Any, Dict

from .libcuda import Driver
from .steps import Failure, Job, Step

CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # CUdevice_attribute in cuda.h


def start(job: Job) -> str:
    """Start the driver, and record each GPU that it shows."""
    driver = Driver()
    driver.call("cuInit", 0)
    count = driver.get(ctypes.c_int, "cuDeviceGetCount").value
    if not count:
        raise Failure("no CUDA-capable device is detected")
    for ordinal in range(count):
        job.record("gpu", ordinal=ordinal, **_describe(driver, ordinal))
    version = driver.get(ctypes.c_int, "cuDriverGetVersion").value
    return f"CUDA {version // 1000}.{version % 1000 // 10}, {count} GPU{'s' * (count > 1)} visible"


def _describe(driver: Driver, ordinal: int) -> Dict[str, Any]:
    device = driver.get(ctypes.c_int, "cuDeviceGet", ordinal)
    name = ctypes.create_string_buffer(256)
    driver.call("cuDeviceGetName", name, len(name), device)
    capability = [
        driver.get(ctypes.c_int, "cuDeviceGetAttribute", attribute, device).value
        for attribute in (CAPABILITY_MAJOR, CAPABILITY_MINOR)
    ]
    identity = None
    if driver.has("cuDeviceGetUuid"):  # from CUDA 9.2
        raw = driver.get(ctypes.c_ubyte * 16, "cuDeviceGetUuid", device)
        identity = f"GPU-{uuid.UUID(bytes=bytes(raw))}"
    return {"name": name.value.decode(errors="replace"), "capability": capability, "uuid": identity}


STEPS = [Step("start", start)]
