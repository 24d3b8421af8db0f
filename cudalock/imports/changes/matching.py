"""Finding the calls that the rows of data/changes.toml describe."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from cudalock.imports.changes.edits import Edit, Editor, bound_arguments
from cudalock.imports.changes.names import Names
from cudalock.imports.changes.table import Callee, Change, known_changes

_MOST_REMEMBERED_FILES = 4096


class Match(NamedTuple):
    """One call that a change breaks."""

    change: Change
    path: str
    line: int
    edit: Edit | None
    """None where only a person can make it, as the row's own `edit` says."""

    @property
    def place(self) -> str:
        """Return its file and line."""
        return f"{self.path}:{self.line}"


def find_matches(sources: Mapping[str, str]) -> dict[Change, list[Match]]:
    """Return the calls in a project's files whose text shows that a change breaks them."""
    found: dict[Change, list[Match]] = {}
    for path, source in sources.items():
        for match in _sure_matches(path, source):
            found.setdefault(match.change, []).append(match)
    return {
        change: matches
        for change, matches in found.items()
        if not (change.unless and any(map(re.compile(change.unless).search, sources.values())))
    }


def matches_at(change: Change, path: str, source: str, line: int) -> list[Match]:
    """Return the calls on a line at which a change's error was raised.

    The error is the proof, so the last part of a name will do, and values are not looked at.
    """
    module = _Module.parse(path, source)
    if module is None:
        return []
    found = []
    for call in module.names.calls:
        if call.lineno <= line <= (call.end_lineno or call.lineno):
            last_name = module.names.callee(call).rpartition(".")[2]
            for callee in change.callees:
                if _is_like(last_name, callee.last_name) and module.has_form(call, change, callee):
                    found.append(module.match(call, change, callee))
                    break
    return found


@lru_cache(_MOST_REMEMBERED_FILES)
def _sure_matches(path: str, source: str) -> list[Match]:
    """Return a file's matches. Each repair of a solution asks again, so they are remembered."""
    candidates = [
        (change, callee)
        for change in known_changes()
        if not change.needs_error and re.search(change.beside, source)
        for callee in change.callees
        if all(word in source for word in re.findall(r"\w+", callee.name))
    ]
    module = _Module.parse(path, source) if candidates else None
    if module is None:
        return []
    try:
        return sorted(module.sure_matches(candidates), key=lambda match: match.line)
    except RecursionError:  # generated code may chain thousands of operations
        return []


class _Module:
    """One parsed file."""

    def __init__(self, path: str, source: str, tree: ast.Module) -> None:
        self._path = path
        self.names = Names(tree)
        self._editor = Editor(source, self.names)

    @classmethod
    def parse(cls, path: str, source: str) -> _Module | None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # old code has invalid escapes
                return cls(path, source, ast.parse(source.removeprefix("\ufeff")))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None

    def sure_matches(self, candidates: list[tuple[Change, Callee]]) -> Iterator[Match]:
        for call in self.names.calls:
            name = self.names.callee(call)
            for change, callee in candidates:
                if (
                    _is_like(name, callee.name)
                    and self.has_form(call, change, callee)
                    and self._has_values(call, change, callee)
                    and not self.names.is_guarded(call)
                ):
                    yield self.match(call, change, callee)

    def match(self, call: ast.Call, change: Change, callee: Callee) -> Match:
        edit = None
        if change.rewrite:
            edit = self._editor.edit(call, callee, change.rewrite)
        # In a chain of calls over several lines, a traceback names the line of the method.
        return Match(change, self._path, call.func.end_lineno or call.lineno, edit)

    def has_form(self, call: ast.Call, change: Change, callee: Callee) -> bool:
        """Tell whether a call passes and leaves out what a row says, and is unpacked so."""
        arguments = bound_arguments(call, callee)
        if not arguments.keys() >= change.given.keys():
            return False
        for name in arguments.keys() & change.absent:
            if self.names.resolve(arguments[name]) != change.defaults.get(name):
                return False
        positional = [value for value in call.args if not isinstance(value, ast.Starred)]
        has_stars = len(positional) < len(call.args) or not all(
            keyword.arg for keyword in call.keywords
        )
        if change.absent and has_stars:
            return False
        if callee.most_positional is not None and len(positional) <= callee.most_positional:
            return False
        return change.unpacked is None or change.unpacked == self._count_of_targets(call)

    def _has_values(self, call: ast.Call, change: Change, callee: Callee) -> bool:
        arguments = bound_arguments(call, callee)
        for name, pattern in change.given.items():
            if pattern and not re.fullmatch(pattern, self.names.resolve(arguments[name])):
                return False
        if not change.used_as:
            return True
        return any(re.fullmatch(change.used_as, use) for use in self.names.uses_of_result(call))

    def _count_of_targets(self, call: ast.Call) -> int | None:
        match self.names.parent(call):
            case ast.Assign([ast.Tuple(targets) | ast.List(targets)]):
                if not any(isinstance(target, ast.Starred) for target in targets):
                    return len(targets)
        return None


def _is_like(name: str, pattern: str) -> bool:
    return _expression(pattern).fullmatch(name) is not None


@cache
def _expression(pattern: str) -> re.Pattern[str]:
    return re.compile(re.escape(pattern).replace(r"\*", r"[\w.?]*"))
