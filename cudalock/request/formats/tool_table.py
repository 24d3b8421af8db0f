"""`[tool.cudalock]`: solve's long options as keys, and lines that only cudalock understands."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from cudalock.core.findings import bad_input
from cudalock.request.entries import Entry, Item
from cudalock.request.options import OPTIONS, GivenOption

LINES = "dependencies"
"""The key for lines such as `nvcc` and `conda:ffmpeg`, which pip would not take."""


def tool_items(
    table: Mapping[str, Any], outer: Entry, origin: Callable[[str], str]
) -> Iterator[Item]:
    """Read the table [tool.cudalock]. `origin` gives the file and line of some text."""
    for key, value in table.items():
        flag = f"--{key.lower().replace('_', '-')}"
        values = value if isinstance(value, list) else [value]
        if key == LINES:
            yield from (replace(outer, text=str(e).strip(), origin=origin(str(e))) for e in values)
        elif flag not in OPTIONS:
            close = difflib.get_close_matches(key, [LINES, *(each[2:] for each in OPTIONS)], n=1)
            fix = f"did you mean {close[0]}?" if close else "its keys are solve's long options"
            raise bad_input(f"{origin(key)}: [tool.cudalock] has no key {key}", fix)
        elif OPTIONS[flag].metavar is None:
            if not isinstance(value, bool):
                raise bad_input(f"{origin(key)}: {key} has to be true or false")
            if value and flag != "--project":  # that one concerns this file alone
                yield GivenOption(flag, "", origin(key), outer.folder)
        elif any(isinstance(each, float | bool | dict) for each in values):
            raise bad_input(f"{origin(key)}: {key} has to be text", "put it in quotation marks")
        else:
            yield from (GivenOption(flag, str(each), origin(key), outer.folder) for each in values)
