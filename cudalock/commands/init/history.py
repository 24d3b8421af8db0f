"""The date of a repository's code."""

from __future__ import annotations

import os
import subprocess
from datetime import date
from pathlib import Path

# A copied .git folder can name programs for git to run. With these, `git log` runs none.
_LOG = ["git", "-c", "log.showSignature=false", "-c", "protocol.allow=never", "--no-pager", "log"]


def last_change(folder: Path) -> date | None:
    """When a Python file was last changed. Later commits often touch only the README."""
    command = [*_LOG, "-1", "--no-renames", "--no-patch", "--format=%cs", "--", "*.py"]
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"GIT_NO_LAZY_FETCH": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
        )
        return date.fromisoformat(done.stdout.decode().strip())
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
