"""Starting and ending processes on Windows, which has neither exec nor process groups."""

from __future__ import annotations

import ctypes
import errno
import json
import os
import re
import signal
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache

assert sys.platform == "win32"

_EXTENDED_LIMITS = 9  # JobObjectExtendedLimitInformation
_KILL_ON_CLOSE = 0x2000
_CHILDREN_LEAVE = 0x1000
_MAY_JOIN_A_JOB = 0x0101  # PROCESS_SET_QUOTA and PROCESS_TERMINATE


@cache
def _kernel() -> ctypes.WinDLL:
    kernel = ctypes.WinDLL("kernel32")
    kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = ctypes.c_void_p
    return kernel


class JobObject:
    """Holds a process, which ends when the job is closed or cudalock ends."""

    def __init__(self, pid: int, *, with_descendants: bool) -> None:
        kernel = _kernel()
        self._handle = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        flags = _KILL_ON_CLOSE if with_descendants else _KILL_ON_CLOSE | _CHILDREN_LEAVE
        limits = struct.pack("<16xI124x", flags)
        kernel.SetInformationJobObject(self._handle, _EXTENDED_LIMITS, limits, len(limits))
        process = ctypes.c_void_p(kernel.OpenProcess(_MAY_JOIN_A_JOB, False, pid))
        kernel.AssignProcessToJobObject(self._handle, process)
        kernel.CloseHandle(process)

    def close(self) -> None:
        """End the processes that the job holds."""
        _kernel().CloseHandle(self._handle)


def run_in_foreground(command: Sequence[str], env: Mapping[str, str]) -> int:
    """Run a command to its end, leaving Ctrl-C to it, and return its status."""
    program = _find_program(command[0], env)
    line: str | list[str] = [program, *command[1:]]
    if program.lower().endswith((".bat", ".cmd")):
        line = _batch_line(line)
    child = subprocess.Popen(line, env=env)
    JobObject(child.pid, with_descendants=False)
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, signal.SIG_IGN)
    return ctypes.c_int32(child.wait()).value


def _find_program(name: str, env: Mapping[str, str]) -> str:
    """Look on the command's own PATH. Windows would look beside cudalock, and in this folder."""
    folders = [""] if os.path.dirname(name) else filter(None, env.get("PATH", "").split(";"))
    suffixes = (".exe", ".com", ".bat", ".cmd")
    names = [name] if name.lower().endswith(suffixes) else [name + suffix for suffix in suffixes]
    for folder in folders:
        for path in (os.path.join(folder.strip('"'), filename) for filename in names):
            if os.path.isfile(path):
                return os.path.abspath(path)
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)


def _batch_line(words: Sequence[str]) -> str:
    """Quote for cmd, which reads a batch file's arguments as commands."""
    if any(re.search(r'["%\r\n]', word) for word in words):
        raise OSError(errno.EINVAL, 'cmd would interpret the " or % or line break in its arguments')
    quoted = (word if re.fullmatch(r"[\w./:\\-]+", word) else f'"{word}"' for word in words)
    return f'"{os.environ.get("COMSPEC", "cmd.exe")}" /d /v:off /s /c "{" ".join(quoted)}"'


def variables_after(scripts: Sequence[str], env: Mapping[str, str]) -> tuple[dict[str, str], str]:
    """Run batch files. Returns the variables afterwards, and what the scripts printed."""
    # Paths travel in variables, where cmd does not interpret them.
    names = {f"CUDALOCK_SCRIPT_{number}": script for number, script in enumerate(scripts)}
    calls = "".join(f'call "%{name}%" 1>&2 & ' for name in names)
    line = f'"{os.environ.get("COMSPEC", "cmd.exe")}" /d /v:off /s /c "{calls}"%CUDALOCK_PYTHON%"'
    line += ' -I -S -c "import json,os;print(json.dumps(dict(os.environ)))""'
    names["CUDALOCK_PYTHON"] = sys.executable
    done = subprocess.run(line, env={**env, **names}, stdin=subprocess.DEVNULL, capture_output=True)
    after = json.loads(done.stdout) if done.stdout.strip() else {}
    kept = {name: value for name, value in after.items() if name not in names}
    return kept, done.stderr.decode(errors="replace")
