"""Reading this machine."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from cudalock.cuda.target import MACHINES, system_of
from cudalock.cuda.values import CudaVersion, Glibc
from cudalock.host.model import Device, Host, Reading, SystemToolkit
from cudalock.system import places
from cudalock.system.process import glibc_version


def probe_host(*, toolkits: bool = False) -> Host:
    """Read this machine. Looking for toolkits may start nvcc, so it is done on request."""
    from cudalock.host.driver import read_driver

    reading = read_driver()
    return Host(
        platform=current_platform(),
        glibc=current_glibc(),
        driver=reading.driver,
        devices=reading.devices,
        cuda_order=_cuda_order(reading),
        toolkits=find_toolkits() if toolkits else (),
        findings=reading.findings,
    )


def _cuda_order(reading: Reading) -> tuple[Device, ...]:
    """Start CUDA, which is slow, only where its numbering decides which kind of GPU a job gets."""
    from cudalock.host.driver import in_cuda_order

    entries = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    has_numbers = any(entry.strip().isdecimal() for entry in entries)
    is_mixed = len({device.gpu for device in reading.devices}) > 1
    if has_numbers and is_mixed and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        return in_cuda_order(reading.devices)
    return ()


def current_platform() -> str:
    """Return this machine's platform as conda names it, such as linux-64."""
    here = f"{platform.system()}-{platform.machine()}".lower()
    known = {f"{system_of(name)[1]}-{machine}".lower(): name for name, machine in MACHINES.items()}
    return known.get(here, here)


def current_glibc() -> Glibc | None:
    """Return glibc's version, or None where the C library is another, as on Alpine and macOS."""
    version = glibc_version()
    return Glibc.parse(version) if version else None


def find_toolkits() -> tuple[SystemToolkit, ...]:
    """Return the CUDA toolkits that variables name, that are in the usual places, or on PATH."""
    roots = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    roots += places.toolkits()
    found = {}
    for root in dict.fromkeys(Path(os.path.realpath(root)) for root in roots):
        if cuda := _header_version(root) or nvcc_version(root / "bin" / "nvcc"):
            found[root] = cuda
    # An nvcc on PATH may be a wrapper script around one of the above.
    nvcc = shutil.which("nvcc")
    if nvcc and (cuda := nvcc_version(Path(nvcc))) and cuda not in found.values():
        found[Path(os.path.realpath(nvcc)).parent.parent] = cuda
    return tuple(SystemToolkit(cuda, str(root)) for root, cuda in found.items())


def _header_version(root: Path) -> CudaVersion | None:
    with contextlib.suppress(OSError):
        header = (root / "include" / "cuda.h").read_bytes()
        if match := re.search(rb"#define\s+CUDA_VERSION\s+(\d+)", header):
            return CudaVersion.from_number(int(match[1]))
    return None


def nvcc_version(nvcc: Path) -> CudaVersion | None:
    """Return the CUDA version that an nvcc reports, or None if it does not run."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        output = subprocess.run([nvcc, "--version"], capture_output=True, timeout=10).stdout
        if match := re.search(rb"release (\d+)\.(\d+)", output):
            return CudaVersion(int(match[1]), int(match[2]))
    return None


def gcc_major(gcc: str) -> int | None:
    """Return the major version that a gcc reports, or None if it does not run."""
    with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
        output = subprocess.run([gcc, "-dumpversion"], capture_output=True, timeout=10).stdout
        return int(output.partition(b".")[0])
    return None
