"""The files that list a project's requirements, and which of them count."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cudalock.commands.init.draft import PYPROJECT, Line, Role
from cudalock.commands.init.instructions import Step
from cudalock.core.findings import BadInput
from cudalock.imports.tree import Tree
from cudalock.request.digest import read_as_written
from cudalock.request.formats.registry import lists_packages
from cudalock.request.model import Options, Request, Wanted

_MOST_NEAREST = 3  # with more, the folders are projects of their own
# In order of preference. The first that lists packages is a folder's list.
_USUAL_NAMES = (
    r"requirements\.in",
    r"requirements\.txt",
    r"pyproject\.toml",
    r"requirements?[-_](gpu|cuda\w*|base|main|core|runtime|pip|linux|torch)\.txt|requirement\.txt|reqs\.txt",
    *(
        rf"requirements/{stem}\.txt"
        for stem in ("runtime", "base", "main", "core", "common", "requirements")
    ),
    r"(environment|env|conda)\.ya?ml",
    r"(environment|env|conda)[-_](?!cpu|dev|doc|mac|win)\w+\.ya?ml",
    r"pixi\.toml",
)


class Statement(NamedTuple):
    """A list that counts."""

    filename: str
    request: Request
    line: Line
    """The one that includes it."""


def usual_lists(tree: Tree, folder: str = ".") -> Iterator[str]:
    """Yield a folder's files that have a usual name and list packages, the best first."""
    below = (f"requirements/{name}" for name in tree.names_in(f"{folder}/requirements"))
    names = sorted([*tree.names_in(folder), *below])
    for pattern in _USUAL_NAMES:
        for name in filter(re.compile(pattern, re.I).fullmatch, names):
            path = posixpath.normpath(f"{folder}/{name}")
            if tree.text(path) and lists_packages(tree.root / path):
                yield path


class Lists:
    """Chooses among the lists that the README names, the one at the top, and those further down."""

    def __init__(self, folder: Path, tree: Tree, steps: Sequence[Step], is_standard: bool) -> None:
        """`is_standard` says that the pyproject.toml is the input, and so the first list."""
        self._folder = folder
        self._tree = tree
        self._is_standard = is_standard
        self.statements: list[Statement] = []
        self.skipped: list[Line] = []
        """A proposal for each list that does not count, with the reason."""
        self._seen: set[str] = set()

        needed = [step for step in steps if not step.is_optional]
        if is_standard:
            self._add(PYPROJECT, "the project's own list")
        for step in needed:
            if step.kind == "pip":
                self._add(step.path, step.origin, is_named=True)
        usual = next(usual_lists(tree), "")
        has_pip_list = is_standard or usual.endswith((".txt", ".in", ".toml"))
        in_conda = next((step for step in needed if step.kind == "conda"), None)
        # Beside a list for pip, one for conda is mostly another way to the same packages.
        if in_conda and (not has_pip_list or _is_followed_by_pip(in_conda, needed)):
            self._add(in_conda.path, in_conda.origin, is_named=True)
        if not is_standard and (has_pip_list or not in_conda):
            self._add_usual(".", "the project's own list")
        for step in needed:
            if step.kind == "package" and step.path != ".":
                self._add_beside_package(step)
        self._add_nearest()
        for step in steps:
            if step.is_optional and step.kind != "package":
                self._add_optional(step)

    def _add_usual(self, folder: str, why: str) -> None:
        for name in usual_lists(self._tree, folder):
            if self._add(name, why):
                return

    def _add_beside_package(self, step: Step) -> None:
        """Add the list in a package's folder, which its setup.py mostly reads."""
        name = next(usual_lists(self._tree, step.path), "")
        if name.endswith((".txt", ".in")):
            self._add(name, f"{step.origin} installs {step.path}")
        elif name.endswith(".toml"):
            self._seen.add(name)  # the package brings these itself

    def _add_nearest(self) -> None:
        """Add the list that is nearest to each entry point below the top."""
        entry_points: dict[str, str] = {}
        for path in self._tree.entry_points():
            folder = posixpath.dirname(path)
            while folder and not any(usual_lists(self._tree, folder)):
                folder = posixpath.dirname(folder)
            if folder:
                entry_points.setdefault(folder, path)
        for folder, path in entry_points.items():
            why = f"the list nearest to {path}"
            if len(entry_points) <= _MOST_NEAREST:
                self._add_usual(folder, why)
            else:
                self._skip(next(usual_lists(self._tree, folder)), f"{why}; one of many")

    def _add_optional(self, step: Step) -> None:
        if self.statements:
            self._skip(step.path, f"{step.origin}; not part of the main setup")
        else:
            self._add(step.path, step.origin)

    def _skip(self, name: str, why: str) -> None:
        if name not in self._seen:
            self._seen.add(name)
            self.skipped.append(Line(f"-r {shlex.quote(name)}", why, is_proposal=True))

    def _add(self, name: str, why: str, *, is_named: bool = False) -> bool:
        """Let a list count, unless it contradicts another. Returns False if it lists nothing."""
        real = os.path.realpath(self._folder / name)
        if any(real in statement.request.files for statement in self.statements):
            self._seen.add(name)
            return True
        if name in self._seen or not self._tree.text(name):
            return False
        options = Options(project=self._is_standard and name == PYPROJECT)
        try:
            request = read_as_written([self._folder / name], options, self._folder)
        except BadInput as error:
            self._skip(name, f"it cannot be read: {error.findings[0].headline}")
            return False
        if not (request.wanted or request.conda):
            return False
        for other in self.statements:
            clash = _clash(request, other.request)
            # pip would let a later list move a pin of an earlier one, and so does --relax.
            if clash and (not is_named or _are_alternatives(request, other.request)):
                self._skip(name, f"{why}; it disagrees with {other.filename} on {clash}")
                return True
        role: Role = "further" if self.statements else "stated"
        self._seen.add(name)
        self.statements.append(Statement(name, request, Line(f"-r {shlex.quote(name)}", why, role)))
        return True


def _is_followed_by_pip(in_conda: Step, steps: Sequence[Step]) -> bool:
    """Does pip go on from where a conda list leaves off, in the same block of commands?"""
    return any(step.kind == "pip" and step.block == in_conda.block for step in steps)


def _always_wanted(request: Request) -> dict[str, Wanted]:
    lines = (line for line in request.wanted if not (line.part or line.requirement.marker))
    return {line.name: line for line in lines}


def _clash(one: Request, other: Request) -> str | None:
    """Return a package that one list pins to a version which the other rules out."""
    ours = _always_wanted(one)
    theirs = _always_wanted(other)
    for name in sorted(ours.keys() & theirs.keys()):
        both = ours[name].requirement.specifier & theirs[name].requirement.specifier
        exact = (clause.version for clause in both if clause.operator == "==")
        pins = [version for version in exact if "*" not in version]
        if pins and not any(both.contains(pin, prereleases=True) for pin in pins):
            return name
    return None


def _are_alternatives(one: Request, other: Request) -> bool:
    """Do two lists name mostly the same packages, as those for two CUDA releases do?"""
    ours = _always_wanted(one).keys()
    theirs = _always_wanted(other).keys()
    return 2 * len(ours & theirs) > len(ours | theirs)
