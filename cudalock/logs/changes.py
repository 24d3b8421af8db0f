"""Causes that data/changes.toml knows, with the edit for the line that a traceback shows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from cudalock.diagnosis.changes import edits_for_change, reason_of_change
from cudalock.diagnosis.imports import SKEW
from cudalock.diagnosis.remedies import Install, Remedy, UsePython
from cudalock.imports.changes.edits import Edit
from cudalock.imports.changes.matching import Match, matches_at
from cudalock.imports.changes.table import Change
from cudalock.imports.table import PYTHON
from cudalock.logs.guesses import Guess, LoggedError, frames_before, guess, package_of

_WEIGHT = 4
_FRAME_WITH_CODE = re.compile(
    r'File "(?P<path>[^"\n]+)", line (?P<line>\d+).*\n(?!File ")(?P<code>.*)'
)


class _Caller(NamedTuple):
    """A frame of a traceback outside the package that has changed."""

    package: str | None
    """None for the user's own code."""
    path: str
    line: int
    code: str


def known_change(change: Change, error: LoggedError) -> Iterator[Guess]:
    """Judge the error of a row. The user's code gets the edit first, and a package the bound."""
    callers = list(_callers(change, error))
    showing = [caller for caller in callers if _matches_in(change, caller)]
    if change.needs_line and not showing:
        return
    user = None
    matches = []
    if caller := next(iter(showing or callers), None):
        user = caller.package
        matches = [Match(change, caller.path, caller.line, _edit_of(change, caller))]
    package = change.packages[0]
    edits = edits_for_change(change, matches, is_installed=user is not None)
    lead = "" if user else "or: "
    bound: Remedy = Install([f"{package}<{change.since}"], lead=lead)
    if package == PYTHON:
        bound = UsePython(f"<{change.since}", lead=lead)
    remedies = [*edits, bound]
    if user:
        remedies = [bound, Install([user], upgrade=True, lead="or move on: "), *edits]
    yield guess(_WEIGHT, SKEW, reason_of_change(change, user or "the program", package), *remedies)


def _callers(change: Change, error: LoggedError) -> Iterator[_Caller]:
    """Yield the frames that may have the call, the innermost first."""
    traceback = error.context.partition(error.rest)[0].rpartition("Traceback (most recent")[2]
    for shown in reversed(list(_FRAME_WITH_CODE.finditer(traceback))):
        for frame in frames_before(shown[0])[:1]:  # none in the standard library
            package = package_of(frame.top) if frame.top else None
            if package not in change.packages:
                yield _Caller(package, shown["path"], int(shown["line"]), shown["code"].strip())


def _matches_in(change: Change, caller: _Caller) -> list[Match]:
    return matches_at(change, caller.path, re.sub(r":$", ": pass", caller.code), 1)


def _edit_of(change: Change, caller: _Caller) -> Edit | None:
    """Return the edit for a frame's line, if just one call on it can be meant."""
    match _matches_in(change, caller):
        case [Match(edit=Edit() as edit)]:
            return edit._replace(imports=())  # one line does not tell what its file imports
    return None
