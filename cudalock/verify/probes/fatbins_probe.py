"""Asking the driver to load fatbins, each of which cudalock names by its file and place."""

import ctypes
import mmap
from functools import partial
from typing import Any, Dict, List

from .libcuda import Driver
from .steps import Job, Step


def steps(fields: Dict[str, Any]) -> List[Step]:
    """Return a step for each package of the job."""
    return [Step(name, partial(_load, files)) for name, files in fields["packages"].items()]


def _load(files: Dict[str, List[List[int]]], job: Job) -> str:
    driver = Driver()
    driver.call("cuInit", 0)
    device = driver.get(ctypes.c_int, "cuDeviceGet", 0)
    driver.call("cuCtxSetCurrent", driver.get(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", device))
    statuses, module = [], ctypes.c_void_p()
    for path, places in files.items():
        with open(path, "rb") as stream, mmap.mmap(
            stream.fileno(), 0, access=mmap.ACCESS_READ
        ) as data:
            for start, end in places:
                image = data[start:end]
                statuses.append(driver.status("cuModuleLoadData", ctypes.byref(module), image))
                if statuses[-1] == 0:
                    driver.status("cuModuleUnload", module)
    job.record("fatbins", statuses=statuses)
    return ""
