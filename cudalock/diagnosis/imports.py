"""Reading Python's message for a missing module or name."""

from __future__ import annotations

import re

from cudalock.imports.uses import Use

_NO_MODULE = re.compile(r"No module named '?(\w(?:[\w.]*\w)?)")
_NO_NAME = re.compile(r"cannot import name '(\w+)' from '([\w.]+)'")
_NO_ATTRIBUTE = re.compile(r"(?<!initialized )module '?([\w.]+)'? has no attribute '?(\w+)")


def failed_use(message: str, line: int = 0) -> Use | None:
    """The import or attribute that a message tells of. None for any other error."""
    if match := _NO_MODULE.search(message):
        return Use(line, match[1])
    if match := _NO_NAME.search(message):
        return Use(line, match[2], (match[1],))
    if match := _NO_ATTRIBUTE.search(message):
        return Use(line, match[1], (match[2],), "attribute")
    return None
