"""Paths, and files whose handling differs by system."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

HAS_LINKS = sys.platform != "win32"
"""May every user make symbolic links? On Windows that takes a privilege."""


def path_of_url(url: str) -> Path:
    """Return the path that a file: URL names."""
    parts = urlsplit(url)
    path = unquote(parts.path, errors="surrogateescape")
    if sys.platform != "win32":
        return Path(path)
    if parts.netloc not in ("", "localhost"):  # a network share
        return Path(f"//{parts.netloc}{path}")
    return Path(path[1:] if path[2:3] == ":" else path)


def relative(path: str | os.PathLike[str], start: str | os.PathLike[str] = os.curdir) -> str:
    """Return a path from `start`, with the forward slashes that every system reads."""
    try:
        return os.path.relpath(path, start).replace(os.sep, "/")
    except ValueError:  # it is on another drive
        return os.path.abspath(path).replace(os.sep, "/")


def is_private(folder: Path) -> bool:
    """Is it a folder that only this user can write to? On Windows, TEMP is the user's own."""
    status = folder.lstat()
    if sys.platform == "win32":
        return stat.S_ISDIR(status.st_mode)
    is_own = status.st_uid == os.getuid() and not status.st_mode & 0o022
    return is_own and stat.S_ISDIR(status.st_mode)


def is_folder(path: Path) -> bool:
    """Is it a folder itself, and not a link to one?"""
    return not os.path.islink(path) and os.path.isdir(path)


def walk(top: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Do as `os.walk`, in order and at any depth. That one recurses before Python 3.12."""
    waiting = [top]
    while waiting:
        parent = waiting.pop()
        _, folders, files = next(os.walk(parent), ("", [], []))
        yield parent, folders, sorted(files)
        below = (parent / name for name in sorted(folders, reverse=True))
        waiting += [folder for folder in below if not os.path.islink(folder)]


def make_folders(path: Path) -> None:
    """Make a folder and those above it, at any depth. `Path.mkdir` takes a call for each level."""
    missing = []
    while not os.path.isdir(path) and path != path.parent:
        missing.append(path)
        path = path.parent
    for folder in reversed(missing):
        folder.mkdir(exist_ok=True)


def remove(path: Path) -> None:
    """Remove a file, a link or a whole folder, if it is there."""
    try:
        _remove(path)
    except PermissionError:
        if sys.platform != "win32":
            raise
        for entry in (path, *path.rglob("*")):  # Windows keeps a file that is read-only
            entry.chmod(stat.S_IWRITE)
        _remove(path)


def _remove(path: Path) -> None:
    if not is_folder(path):
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (RecursionError, OSError) as error:
        # rmtree takes an open file for each level, and in older Pythons a call too.
        if isinstance(error, OSError) and error.errno != errno.EMFILE:
            raise
        _flatten(path)
        shutil.rmtree(path)


def _flatten(top: Path) -> None:
    """Move every folder below `top` directly into it, so that no path is long or deep."""
    waiting = list(filter(is_folder, top.iterdir()))
    while waiting:
        for folder in list(filter(is_folder, waiting.pop().iterdir())):
            waiting.append(folder.rename(top / os.urandom(8).hex()))


@contextlib.contextmanager
def secret_file(path: Path, content: bytes) -> Iterator[None]:
    """Let child processes read some bytes at a path, until the block ends.

    On Linux the bytes have no name on disk, so they end with this process however it ends.
    """
    path.unlink(missing_ok=True)
    with contextlib.ExitStack() as stack:
        stack.callback(path.unlink, missing_ok=True)
        if sys.platform == "linux":
            unnamed = stack.enter_context(tempfile.TemporaryFile())
            unnamed.write(content)
            unnamed.flush()
            path.symlink_to(f"{os.path.realpath('/proc/self')}/fd/{unnamed.fileno()}")
        else:
            path.touch(mode=0o600)
            path.write_bytes(content)
        yield
