"""Giving an environment its own copy of the files that people edit.

uv and py-rattler install hard links into their caches, so an edit in place would reach every
environment that has the same package. Binaries, which are most of the size, stay linked.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

_LARGEST_TEXT = 1 << 20
_HEAD = 4096  # a binary has a zero byte among its first


def unshare_text(root: Path, files: Iterable[str], predecessor: Path | None = None) -> None:
    """Replace each linked Python source or short text file with a copy of the same mode and time.

    A file that is shared only with `predecessor`, the same environment's last generation, stays.
    """
    for file in files:
        path = f"{root}/{file}"
        status = os.lstat(path)
        if status.st_nlink == 1 or not stat.S_ISREG(status.st_mode):
            continue
        if status.st_size > _LARGEST_TEXT and not file.endswith(".py"):
            continue
        if predecessor and status.st_nlink == 2 and _is_same(status, f"{predecessor}/{file}"):
            continue
        _copy_if_text(path, status)


def _is_same(status: os.stat_result, path: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(status, os.lstat(path))
    return False


def _copy_if_text(path: str, status: os.stat_result) -> None:
    """No job uses the folder yet, so the file may be absent for a moment."""
    with open(path, "rb") as stream:
        head = stream.read(_HEAD)
        if b"\0" in head:
            return
        content = head + stream.read()
    try:
        os.unlink(path)
    except PermissionError:  # on Windows, it is read-only or open elsewhere
        return
    with open(path, "xb") as copy:
        copy.write(content)
    os.chmod(path, stat.S_IMODE(status.st_mode))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # bytecode records the time
