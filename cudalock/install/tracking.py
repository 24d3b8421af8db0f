"""Asking whether git has put files into an environment. A pull writes into ignored folders too."""

from __future__ import annotations

import contextlib
import os
import subprocess
from pathlib import Path

from cudalock.files.containment import project_root
from cudalock.install.environment import META
from cudalock.install.prefix import Prefix


def has_tracked_files(generation: Prefix) -> bool:
    """Does git track a file that is in a generation, or in the Python that was fetched for it?"""
    root = generation.root.resolve()
    top = project_root(root.parent)
    if not os.path.exists(index_of(top)):
        return False
    folders = [root]
    python = generation.base_python()
    if python.parent.name == META and python.is_relative_to(top):
        folders.append(python)
    return any(os.path.lexists(top / name) for name in _tracked(top, folders))


def index_of(folder: Path) -> Path:
    """Return the file in which git lists what it tracks around a folder. It may not exist."""
    top = project_root(folder)
    repository = top / ".git"
    with contextlib.suppress(OSError):
        if repository.is_file():  # in a linked work tree or a submodule
            named = repository.read_bytes().removeprefix(b"gitdir:").strip()
            repository = top / os.fsdecode(named)
    return repository / "index"


def _tracked(top: Path, folders: list[Path]) -> list[str]:
    """Return the tracked files below some folders. Without git there are none."""
    # A repository's settings can name two programs that this command would start: a monitor of
    # files, and the transport by which a partial clone fetches what its index leaves out.
    command = ["git", "-c", "core.fsmonitor=", "--git-dir=.git", "--work-tree=.", "ls-files", "-z"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env["GIT_ALLOW_PROTOCOL"] = "none"
    # Some file systems ignore case.
    patterns = [f":(literal,icase){path.relative_to(top).as_posix()}" for path in folders]
    try:
        done = subprocess.run(
            [*command, "--", *patterns],
            cwd=top,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except FileNotFoundError:
        return []
    return [os.fsdecode(name) for name in done.stdout.split(b"\0") if name]
