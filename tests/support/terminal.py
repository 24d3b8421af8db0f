"""Running the real command line on a pseudo-terminal, as a person at a prompt would."""

import os
import pty
import subprocess
import sys

from support.machine import Result


def run_at_terminal(machine, arguments, answer, **env):
    """Type `answer` ahead of the questions. The result's stderr is all that the terminal showed."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "cudalock", *arguments],
        cwd=machine.folder,
        env=machine.env | env,
        stdin=theirs,
        stdout=subprocess.PIPE,
        stderr=theirs,
        text=True,
    )
    os.close(theirs)
    os.write(ours, answer.encode())
    shown = b""
    try:
        while chunk := os.read(ours, 4096):
            shown += chunk
    except OSError:  # Linux's way to say that the other side has closed
        pass
    os.close(ours)
    stdout, _ = process.communicate()
    return Result(process.returncode, stdout, shown.decode())
