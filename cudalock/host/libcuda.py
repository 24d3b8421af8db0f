"""The driver and its GPUs, through libcuda, for machines that have no NVML.

Those are Jetsons up to JetPack 5, and containers that were given only the `compute` libraries.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cudalock.core.findings import Finding
from cudalock.cuda.target import Driver, Gpu
from cudalock.cuda.toolkits import branch_reporting
from cudalock.cuda.values import Capability, CudaVersion, DriverVersion
from cudalock.host.model import Device, Reading
from cudalock.system import driver

_QUERY = Path(__file__).with_name("libcuda_query.py")
_TIME_LIMIT = 60  # seconds; starting many GPUs that have no persistence daemon is slow


def read_libcuda() -> Reading | None:
    """None if there is no libcuda either. Never raises."""
    try:
        ctypes.CDLL(driver.CUDA)
    except OSError:
        return None
    # As NVML does, list the GPUs in the order of the bus.
    answer = _query(CUDA_DEVICE_ORDER="PCI_BUS_ID")
    if not answer.get("gpus"):
        problem = answer.get("problem", "it counts none")
        message = f"{driver.NVML} was not found, and {driver.CUDA} lists no GPU: {problem}"
        fix = "on a Jetson, join the `video` group; in a container, start it with `--gpus all`"
        return Reading(None, (), (Finding("no-gpu", "error", message, fix),))
    cuda = CudaVersion.from_number(answer["cuda"])
    devices = tuple(
        Device(
            gpu=Gpu(gpu["name"], Capability(*gpu["capability"])),
            uuid=gpu.get("uuid"),
            memory_bytes=gpu.get("memory_bytes"),
        )
        for gpu in answer["gpus"]
    )
    return Reading(Driver(_driver_version(cuda), cuda), devices, ())


def in_cuda_order(devices: Sequence[Device]) -> tuple[Device, ...]:
    """Return the devices as CUDA numbers them, or none if it lists others or does not answer."""
    by_uuid = {device.uuid: device for device in devices if device.uuid and not device.mig}
    uuids = [gpu.get("uuid") for gpu in _query().get("gpus", ())]
    if len(uuids) != len(devices) or set(uuids) != by_uuid.keys():
        return ()
    return tuple(by_uuid[uuid] for uuid in uuids)


def _query(**variables: str) -> dict[str, Any]:
    """Ask about every GPU, in a child process: one that has started CUDA cannot safely fork."""
    env = os.environ | variables
    env.pop("CUDA_VISIBLE_DEVICES", None)
    command = [sys.executable, "-I", "-S", str(_QUERY), driver.CUDA]
    try:
        done = subprocess.run(command, env=env, capture_output=True, timeout=_TIME_LIMIT)
        # Jetson's libraries print warnings of their own first.
        return dict(json.loads(done.stdout.splitlines()[-1]))
    except (OSError, IndexError, ValueError, subprocess.TimeoutExpired):
        return {"problem": "it does not answer"}


def _driver_version(cuda: CudaVersion) -> DriverVersion:
    """The kernel module's version. A Jetson's has no such number, so a branch stands in for it."""
    with contextlib.suppress(OSError, ValueError):
        return DriverVersion.parse(Path("/sys/module/nvidia/version").read_text().strip())
    return branch_reporting(cuda)
