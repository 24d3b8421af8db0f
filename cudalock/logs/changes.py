"""Causes that data/changes.toml knows, with the edit for the line that a traceback shows."""

from __future__ import annotations

import re
from collections.abc import Iterator

from cudalock.diagnosis.changes import edits_for_change, reason_of_change
from cudalock.diagnosis.imports import SKEW
from cudalock.diagnosis.remedies import Install, Remedy, UsePython
from cudalock.imports.changes.matching import Match, matches_at
from cudalock.imports.changes.table import Change
from cudalock.imports.table import PYTHON
from cudalock.logs.guesses import Guess, LoggedError, frames_before, guess, package_of

_WEIGHT = 4
_FRAME_WITH_CODE = re.compile(r'File "(?P<path>[^"\n]+)", line (?P<line>\d+).*\n(?!File ")(.*)')


def known_change(change: Change, error: LoggedError) -> Iterator[Guess]:
    """Judge the error of a row. The user's code gets the edit first, and a package the bound."""
    caller, matches = _failed_calls(change, error)
    if change.needs_line and not matches:
        return
    package = change.packages[0]
    edits = edits_for_change(change, matches, is_installed=caller is not None)
    lead = "" if caller else "or: "
    bound: Remedy = Install([f"{package}<{change.since}"], lead=lead)
    if package == PYTHON:
        bound = UsePython(f"<{change.since}", lead=lead)
    remedies = [*edits, bound]
    if caller:
        remedies = [bound, Install([caller], upgrade=True, lead="or move on: "), *edits]
    yield guess(
        _WEIGHT, SKEW, reason_of_change(change, caller or "the program", package), *remedies
    )


def _failed_calls(change: Change, error: LoggedError) -> tuple[str | None, list[Match]]:
    """Return the innermost calls of a row in the traceback, and the package that made them."""
    traceback = error.context.partition(error.rest)[0].rpartition("Traceback (most recent")[2]
    for shown in reversed(list(_FRAME_WITH_CODE.finditer(traceback))):
        frames = frames_before(shown[0])
        if not frames:  # it is in the standard library
            continue
        top = frames[0].top
        caller = package_of(top) if top else None
        if caller in change.packages:
            continue
        statement = re.sub(r":$", ": pass", shown[3].strip())
        if matches := matches_at(change, shown["path"], statement, 1):
            return caller, [_as_shown(match, int(shown["line"])) for match in matches]
    return None, []


def _as_shown(match: Match, line: int) -> Match:
    """Give a match its line in the file. One line does not tell what the file imports."""
    edit = match.edit._replace(imports=()) if match.edit else None
    return match._replace(line=line, edit=edit)
