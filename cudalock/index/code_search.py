"""Finding the code in a folder, without reading through the data that lies beside it.

A folder that holds code is listed whole. Each of its subfolders is searched, nearest entries first,
until more code turns up or the subfolder's allowance is spent. What is left then is taken for data.
"""

from __future__ import annotations

import os
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from cudalock.index.trees import HEADER_SUFFIXES, NATIVE_SUFFIXES, is_left_out, is_old_build

_SUFFIXES = (".py", ".ipynb", ".so", ".pyd", *NATIVE_SUFFIXES, *HEADER_SUFFIXES)
_INSTALLED = ("node_modules", "site-packages")
_CODE_FOLDERS = ("src", "scripts", "bin", "notebooks")
_ALLOWANCE = 5_000
# Over a hundred folders side by side are most likely a data set's classes, or the results of runs.
_MANY_FOLDERS = 100
_ALLOWANCE_AMONG_MANY = 50


@dataclass(slots=True)
class FoundCode:
    """All paths start at the folder that was searched, and have forward slashes."""

    files: set[str] = field(default_factory=set)
    folder_names: set[str] = field(default_factory=set)
    """The names of the folders and links that were met."""
    unsearched: set[str] = field(default_factory=set)
    """The folders that were taken for data, or could not be listed."""


@dataclass(slots=True)
class _Allowance:
    """How many more entries are looked at in a folder and below it."""

    folder: str
    entries: int


def find_code(root: Path) -> FoundCode:
    """Links to folders are not followed. Environments, hidden folders and builds are left out."""
    search = _Search(root)
    while search.waiting:
        search.visit(*search.waiting.popleft())
    return search.found


class _Search:
    def __init__(self, root: Path) -> None:
        self._root = os.fspath(root)
        self.found = FoundCode()
        self.waiting = deque([("", _Allowance("", 0))])

    def visit(self, folder: str, allowance: _Allowance) -> None:
        """Record a folder's code, and queue its subfolders."""
        path = os.path.join(self._root, folder)
        if folder and (is_left_out(path) or is_old_build(path)):
            return
        prefix = f"{folder}/" if folder else ""
        has_code = folder in ("", *_CODE_FOLDERS) or os.path.isfile(f"{path}/__init__.py")
        subfolders: list[str] = []
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    if not entry.is_file(follow_symlinks=False):
                        self._note_folder(entry, prefix, subfolders)
                    if entry.name.endswith(_SUFFIXES) and _is_ordinary(entry.name):
                        self.found.files.add(prefix + entry.name)
                        has_code = True
                    if not has_code:
                        allowance.entries -= 1
                        if allowance.entries < 0:
                            self.found.unsearched.add(allowance.folder)
                            return
        except OSError:
            self.found.unsearched.add(allowance.folder or os.curdir)
        size = _ALLOWANCE_AMONG_MANY if len(subfolders) > _MANY_FOLDERS else _ALLOWANCE
        for subfolder in sorted(subfolders):
            self.waiting.append((subfolder, _Allowance(subfolder, size) if has_code else allowance))

    def _note_folder(self, entry: os.DirEntry[str], prefix: str, subfolders: list[str]) -> None:
        """Record the name of a folder or a link. A real folder is added to `subfolders`."""
        if _is_ordinary(entry.name) and entry.name not in _INSTALLED:
            self.found.folder_names.add(entry.name)
            if entry.is_dir(follow_symlinks=False):
                subfolders.append(prefix + entry.name)


def _is_ordinary(name: str) -> bool:
    return name.isprintable() and not name.startswith(".")
