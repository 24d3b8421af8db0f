"""This process: its user, machine and streams, and becoming a command.

`run` imports this each time, so it imports very little.
"""

from __future__ import annotations

import io
import os
import signal
import sys

HAS_PSEUDO_TERMINALS = sys.platform != "win32"


def user_id() -> int:
    """Return the number that this user's files have as `st_uid`, which on Windows is always 0."""
    return 0 if sys.platform == "win32" else os.geteuid()


def host_name() -> str:
    """Return this machine's name."""
    return os.environ.get("COMPUTERNAME", "") if sys.platform == "win32" else os.uname().nodename


def processor() -> str:
    """Return the system's name for this machine's architecture, such as x86_64."""
    if sys.platform == "win32":
        return os.environ.get("PROCESSOR_ARCHITECTURE", "")
    return os.uname().machine


def glibc_version() -> str:
    """Return glibc's version, or an empty string where the C library is another one."""
    if sys.platform != "linux":
        return ""
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    except (OSError, ValueError):  # as on Alpine
        return ""


def caches_folder() -> str:
    """Return the folder in which programs keep this user's caches. It may start with `~`."""
    if sys.platform == "win32":
        return os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    return os.environ.get("XDG_CACHE_HOME") or "~/.cache"


def interrupt_soon() -> None:
    """Raise KeyboardInterrupt in a moment, once the running finaliser or hook has returned."""
    if sys.platform == "win32":
        import _thread
        import threading

        threading.Timer(0.005, _thread.interrupt_main).start()
    else:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.005)


def own_command(module: str) -> list[str]:
    """Return the command that runs the `main` of one of cudalock's modules in a new process."""
    launcher = os.path.join(os.path.dirname(os.path.abspath(__file__)), "launch.py")
    return [sys.executable, launcher, module]


def shebang(path: str) -> list[str]:
    """Return the words after the `#!` that a file starts with. Empty if there is none."""
    try:
        with open(path, "rb") as stream:
            line = stream.readline(4096)
    except OSError:  # a program may be started without being readable
        return []
    return os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []


def become(command: list[str], env: dict[str, str]) -> None:
    """Give this process's place to a command. Raises OSError if that cannot be started.

    Signals and the exit status then need no passing on.
    """
    if sys.platform == "win32":
        from cudalock.system.windows import run_in_foreground

        sys.exit(run_in_foreground(command, env))
    # Python ignores these two for itself, and a new program would inherit that.
    ignored = (signal.SIGPIPE, signal.SIGXFSZ)
    for number in ignored:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, env)
    finally:
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)


def prepare_streams() -> None:
    """Write UTF-8 to pipes and files, where Windows would take a code page that lacks letters."""
    if sys.platform == "win32":
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def open_terminal() -> tuple[int, int]:
    """Return the two ends of a new terminal as large as the user's: ours, and the child's."""
    assert sys.platform != "win32"
    import fcntl
    import pty
    import struct
    import termios

    try:
        columns, lines = os.get_terminal_size(2)
    except OSError:
        columns = lines = 0
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", lines or 24, columns or 80, 0, 0))
    return ours, theirs
