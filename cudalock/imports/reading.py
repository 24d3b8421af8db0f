"""The code in a project's scripts and notebooks, whatever their size."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from cudalock.imports.code import MOST_BYTES
from cudalock.imports.summary import UNREADABLE, summarize

_MOST_NOTEBOOK_BYTES = 1 << 30  # it is parsed in memory, with its outputs
_DOTTED = r"[\w.]+(?: as \w+)?"
_IMPORT = re.compile(rf"(?:from [\w.]+ )?import (?:\*|{_DOTTED}(?:, *{_DOTTED})*)(?= *(?:[#;]|$))")
_IMPORT_IN_BRACKETS = re.compile(r"from [\w.]+ import(?= *[(\\])")


class Unread(Exception):
    """A file's code cannot be had. The message goes on from the file's name, as in "is empty"."""


def module_code(path: Path) -> str:
    """A module's text. A very large one is mostly data, so only its imports are kept."""
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        if path.stat().st_size > MOST_BYTES:
            return _imports_only(stream)
        return stream.read()


def notebook_code(path: Path) -> str:
    """A notebook's cells as one module, without their magics and shell commands."""
    status = path.stat()
    if status.st_size > _MOST_NOTEBOOK_BYTES:
        raise Unread("is a notebook of over 1 GB")
    return _notebook_code(path, (status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=256)
def _notebook_code(path: Path, _version: object) -> str:
    """`init` solves several times, and a large notebook is to be parsed only once."""
    try:
        notebook = json.loads(path.read_text("utf-8-sig", errors="replace") or '{"cells": []}')
        if "worksheets" in notebook:  # the format until 2015
            cells = [cell for sheet in notebook["worksheets"] for cell in sheet["cells"]]
            key = "input"
        else:
            cells = notebook["cells"]
            key = "source"
        texts = ["".join(cell[key]) for cell in cells if cell["cell_type"] == "code"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Unread("is not a valid notebook") from None
    return "\n".join(_cell_code(t) for t in texts if not re.match(r"%%(?!capture|time)", t))


def _cell_code(cell: str) -> str:
    code = re.sub(r"(?m)^([ \t]*)(?:\w+ *= *)?[%!].*", r"\1pass", cell)
    if summarize(code) is UNREADABLE:  # IPython has more syntax, such as `name?`
        return _imports_only(code.split("\n"))
    return code


def _imports_only(lines: Iterable[str]) -> str:
    """The import statements that are not indented, each on the line where it stood."""
    kept = []
    for line in lines:
        statement = ""
        if match := _IMPORT.match(line):
            statement = match[0]
        elif match := _IMPORT_IN_BRACKETS.match(line):
            statement = f"{match[0]} *"
        kept.append("" if statement and summarize(statement) is UNREADABLE else statement)
    return "\n".join(kept)
