"""Where a project ends, so that a link or a path in a clone cannot reach beyond it."""

from __future__ import annotations

import os
from pathlib import Path

from cudalock.core.findings import bad_input

_STREAMS = ("/dev/", "/proc/")  # as in /dev/stdout, which is a link


def project_root(folder: Path) -> Path:
    """Return the git work tree that holds a folder, else the folder itself."""
    real = Path(os.path.realpath(folder))
    return _work_tree(real) or real


def is_inside(path: Path, root: Path) -> bool:
    """Tell whether a file is below `root` once links are followed. git's own files are not."""
    real = Path(os.path.realpath(path))
    return real.is_relative_to(root) and ".git" not in real.relative_to(root).parts


def check_destination(path: Path) -> None:
    """Refuse to write through a link that leads out of the project that holds the link.

    A link to a folder is followed where it lies in no project, as in a home folder.
    """
    if str(path).startswith(_STREAMS):
        return
    for link in filter(os.path.islink, [path, *path.parents]):
        folder = Path(os.path.realpath(link.parent))
        in_project = link == path or _work_tree(folder) or (folder / "cudalock.lock").exists()
        if in_project and not is_inside(link, project_root(folder)):
            message = f"{link} is a link that leads out of the project, so {path} is not written"
            fix = f"remove the link, or name the real place: {os.path.realpath(path)}"
            raise bad_input(message, fix)


def _work_tree(folder: Path) -> Path | None:
    """Find the git work tree around a folder. A home folder that is kept in git does not count."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    for above in (folder, *folder.parents):
        if above != home and os.path.exists(above / ".git"):
            return above
    return None
