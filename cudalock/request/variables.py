"""`${NAME}` in an input, as pip has it.

In the address of a source it stays a placeholder. Anywhere else it is filled in at once.
"""

from __future__ import annotations

import os
import re
from dataclasses import replace

from cudalock.core.findings import bad_input
from cudalock.core.redaction import UnsetVariable, expand
from cudalock.request.entries import Entry, Gathered
from cudalock.request.options import PLACES, GivenOption, find_option

_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_LOGIN_WITH_VARIABLE = re.compile(r"(?<=://)[^/\s]*\$\{[^/\s]*@")
_VARIABLE_AS_PLACE = re.compile(r"(^|@ *|git\+)\$\{\w+\}")


def is_remote(place: str) -> bool:
    """Tell whether an option's value, with its placeholders filled, is on a server."""
    return place.startswith(("http://", "https://", "${"))


def filled_entry(entry: Entry, gathered: Gathered) -> Entry | None:
    """None for a line that a reading without secrets cannot understand."""
    if not _VARIABLE.search(entry.text):
        return entry
    if gathered.secrets:
        return replace(entry, text=_expanded(entry.text, entry.origin), template=entry.text)
    text = _LOGIN_WITH_VARIABLE.sub("", entry.text)
    if _is_address(entry.text):
        if _VARIABLE.search(text):
            gathered.unread.append(entry.text)
            return None
        return entry
    gathered.has_variables = True
    return replace(entry, text=_blanked(text))


def filled_setting(
    setting: GivenOption, gathered: Gathered, *, is_include: bool
) -> GivenOption | None:
    """None for an option that a reading without secrets has to pass over."""
    if not _VARIABLE.search(setting.value):
        return setting
    names_place = is_include or find_option(setting).field in (*PLACES, "torch_index", "vendors")
    if gathered.secrets:
        value = _expanded(setting.value, setting.origin)
        return setting if names_place and is_remote(value) else replace(setting, value=value)
    if names_place and _is_address(setting.value):
        return setting
    gathered.has_variables |= is_include
    return replace(setting, value=_blanked(setting.value)) if is_include else None


def _is_address(text: str) -> bool:
    """Where a variable would have to tell, one that is not set is taken for an address."""
    if match := _VARIABLE_AS_PLACE.search(text):
        name = match[0].partition("${")[2].removesuffix("}")
        if "://" in os.environ.get(name, "://"):
            return True
    return "://" in text and "file://" not in text


def _expanded(text: str, origin: str) -> str:
    try:
        return (
            expand(text) if "://" in text else _VARIABLE.sub(lambda match: expand(match[0]), text)
        )
    except UnsetVariable as error:
        raise bad_input(f"{origin}: {error}") from None


def _blanked(text: str) -> str:
    """With `0` for a variable that is not set, which fits into a name and into a version."""
    return _VARIABLE.sub(lambda match: expand(match[0]) if match[1] in os.environ else "0", text)
