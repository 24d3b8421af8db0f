"""Lines that `pip freeze` writes and that mean nothing on another machine."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote

from cudalock.core.findings import Finding
from cudalock.request.entries import Entry

_BUILT_THERE = re.compile(r"([\w.-]+(?:\[.*\])?) *@ *file://(/[^#\s]*)\S*")
_WHEEL_VERSION = re.compile(r"/[\w.]+-([0-9][\w.+!]*)-[^/]*\.whl$")
# Debian's virtualenv left this in every environment; no index has it.
_PHANTOM = re.compile(r"(?i)pkg[-_]resources *== *0\.0\.0")


def thaw(entries: Sequence[Entry]) -> tuple[list[Entry], list[Finding]]:
    kept, named, notes = [], [], []
    for entry in entries:
        match = _BUILT_THERE.fullmatch(entry.text)
        if _PHANTOM.fullmatch(entry.text):
            notes.append(Finding("input-changed", "note", f"{entry.text} is no package; left out"))
        elif match and not os.path.exists(unquote(match[2])):
            version = _WHEEL_VERSION.search(unquote(match[2]))
            kept.append(replace(entry, text=match[1] + (f"=={version[1]}" if version else "")))
            named.append(kept[-1].text)
        else:
            kept.append(entry)
    if named:
        listed = ", ".join(named[:5]) + (f" and {len(named) - 5} more" if len(named) > 5 else "")
        message = f"lines with file: paths that are not on this machine are taken by name\n{listed}"
        fix = "add --exclude-newer DATE to get the versions of the project's day"
        notes.append(Finding("input-changed", "warning", message, fix))
    return kept, notes
