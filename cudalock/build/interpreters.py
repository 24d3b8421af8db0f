"""Finding a Python on this machine."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cudalock.cuda.values import PythonVersion
from cudalock.system import places

# Prints nothing for a build that cannot take ordinary CPython wheels. One compiled without
# ctypes fails too, as it should: torch, CuPy and the library hook all import it.
_PROBE = """
import ctypes, os, sys
is_free_threaded = "t" in getattr(sys, "abiflags", "") or "free-threading" in sys.version
if sys.implementation.name == "cpython" and not is_free_threaded and sys.maxsize > 2**32:
    if os.name == "nt":
        python = getattr(sys, "_base_executable", sys.executable)
        machine = "AMD64" if "AMD64" in sys.version else "other"
    else:
        python, machine = sys.executable, os.uname().machine
    where = os.fsencode(os.path.realpath(python)).hex()
    print("%d.%d.%d" % sys.version_info[:3], sys.version_info[3], machine, where)
"""


@dataclass(frozen=True, slots=True)
class Interpreter:
    """A CPython that runs on this machine."""

    path: Path
    version: PythonVersion


def satisfies(version: PythonVersion, oldest: PythonVersion) -> bool:
    """Is it of the same series, and no older?"""
    return version.series == oldest.series and (version.patch or 0) >= (oldest.patch or 0)


def find_interpreter(oldest: PythonVersion) -> Interpreter | None:
    """Return the first CPython of this series that is at least this release."""
    seen = set()
    for path in _candidates(oldest):
        real = os.path.realpath(path)
        if real not in seen and os.access(path, os.X_OK):
            seen.add(real)
            if (found := probe_interpreter(path)) and satisfies(found.version, oldest):
                return found
    return None


def probe_interpreter(path: Path) -> Interpreter | None:
    """Ask an executable what it is. A version manager's shim may fail, or start another one."""
    try:
        done = subprocess.run(
            [path, "-I", "-S", "-c", _PROBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
            check=True,
        )
        version, level, machine, where = done.stdout.decode().split()[-4:]
        if level != "final" or machine != platform.machine():
            return None
        return Interpreter(Path(os.fsdecode(bytes.fromhex(where))), PythonVersion.parse(version))
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def _candidates(wanted: PythonVersion) -> Iterator[Path]:
    if sys.version_info[:2] == wanted.series:
        yield Path(sys.executable)
    yield from places.pythons(*wanted.series)
