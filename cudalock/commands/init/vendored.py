"""Packages that lie in a project's subfolders, and that its code cannot import uninstalled."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator

from cudalock.commands.init.instructions import is_package
from cudalock.imports.table import is_common_name
from cudalock.imports.tree import Tree


def imported_packages(tree: Tree, imported_names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield the folder and the module of each such package that the entry points import."""
    searched = {".", "src", *(posixpath.dirname(path) or "." for path in tree.entry_points())}
    on_path = {name.removesuffix(".py") for folder in searched for name in _modules(tree, folder)}
    for path in sorted(file for file in tree.files if file.endswith("/__init__.py")):
        parent, _, module = posixpath.dirname(path).rpartition("/")
        folder = parent.removesuffix("/src")
        if module not in imported_names or module in on_path or is_common_name(module):
            continue
        if folder and is_package(tree, folder) and _is_imported_outside(tree, folder, module):
            on_path.add(module)
            yield folder, module


def _modules(tree: Tree, folder: str) -> Iterator[str]:
    """Yield the modules and regular packages in a folder."""
    for name in tree.names_in(folder):
        if name.endswith(".py") or posixpath.normpath(f"{folder}/{name}/__init__.py") in tree.files:
            yield name


def _is_imported_outside(tree: Tree, folder: str, module: str) -> bool:
    """Is it imported by its own name, and not as a part of the project, as in `libs.x.module`?"""
    statement = re.compile(rf"(?m)^[ \t]*(from |import ([\w. ]+, *)*){re.escape(module)}\b")
    outside = (path for path in tree.files if not path.startswith(f"{folder}/"))
    return any(statement.search(tree.text(path)) for path in outside if path.endswith(".py"))
