"""Which libcuda.so.1 a program would get, and whether it is the running driver's."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace

from cudalock.binary.loader import LIBRARY_PATH, PRELOAD, Loaded
from cudalock.core.findings import Finding
from cudalock.cuda.libraries import soname_version
from cudalock.doctor.installation import Installation
from cudalock.doctor.libraries import DRIVER, GET_DRIVER
from cudalock.doctor.remedies import unshadow
from cudalock.doctor.replay import Replay
from cudalock.doctor.symptoms import Symptom
from cudalock.host.model import Host
from cudalock.installed.environment import InstalledEnvironment
from cudalock.system.driver import INSTALL_COMPUTE

_START = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).cuInit(0))"
_STUB_ANSWERS = (34, -1)  # the second before CUDA 11.1
_MISMATCH_ANSWERS = (803, 804)
_LARGEST_STUB = 1 << 20


def driver_symptoms(replay: Replay, host: Host) -> Iterator[Symptom]:
    """A machine with no GPU is no fault of the environment's: it may be a login node."""
    loaded = (each for load in replay.loads for each in load.group if each.name == DRIVER)
    library = next(loaded, None) or next(iter(replay.start().open(DRIVER)), None)
    if library is None:
        message = f"the driver's library, {DRIVER}, is not on this machine's library path"
        fix = GET_DRIVER
        if host.driver:
            fix = INSTALL_COMPUTE
        yield Symptom(
            Finding("libcuda-missing", "error" if host.gpus else "warning", message, fix), DRIVER
        )
    elif finding_of_copy := _wrong_copy(library, host, replay.installation.environment):
        if library.route in (LIBRARY_PATH, PRELOAD):
            finding_of_copy = replace(
                finding_of_copy, fix=unshadow(replay.installation, library, "")
            )
        yield Symptom(finding_of_copy, DRIVER)


def host_symptoms(installation: Installation, host: Host) -> Iterator[Symptom]:
    """Yield the driver's own failures, and a variable that hides its GPUs."""
    for finding in host.findings:
        if finding.code not in ("no-gpu", "libcuda-missing"):
            yield Symptom(finding, DRIVER)
    if host.gpus and installation.environment.variables.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        message = "CUDA_VISIBLE_DEVICES hides every GPU"
        yield Symptom(Finding("no-gpu", "error", message, "unset CUDA_VISIBLE_DEVICES"), DRIVER)


def _wrong_copy(library: Loaded, host: Host, environment: InstalledEnvironment) -> Finding | None:
    real = os.path.realpath(library.path)
    version = soname_version(os.path.basename(real))
    differs = host.driver and "." in version and version != str(host.driver.version)
    # Another version may be cuda-compat, and a small file WSL's, so only a call can tell.
    is_doubtful = differs or os.path.getsize(real) < _LARGEST_STUB
    answer = _start(library.path) if is_doubtful and environment.may_run(library.path) else None
    where = f"{library.path} wins, through {library.route}"
    fix = f"remove {os.path.dirname(library.path)} from /etc/ld.so.conf.d, and run `sudo ldconfig`"
    if answer in _STUB_ANSWERS or "stubs" in real.split(os.sep)[-2:]:
        message = f"the {DRIVER} that gets loaded is the toolkit's stub, not the driver\n{where}"
        return Finding("libcuda-stub", "error", message, fix)
    if answer in _MISMATCH_ANSWERS:
        running = f"driver {host.driver.version}" if host.driver else "driver"
        message = f"{os.path.basename(real)} does not belong to the running {running}\n{where}"
        return Finding(
            "driver-library-mismatch", "error", message, fix if "compat" in real else "sudo reboot"
        )
    return None


def _start(path: str) -> int | None:
    with contextlib.suppress(ValueError, subprocess.TimeoutExpired):
        command = [sys.executable, "-I", "-S", "-c", _START, path]
        return int(subprocess.run(command, capture_output=True, timeout=20).stdout)
    return None
