"""`pip install` and `conda install` commands, as people paste them and as READMEs have them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cudalock.request.model import bad_input_at

INSTALLER = r"(?:pip[0-9.]*|(?P<conda>conda|mamba|micromamba))"
"""A pattern for the program of such a command."""
_COMMAND = re.compile(
    rf"(?i)(?:[$!%] *)?(?:python[0-9.]* +-m +|uv +)?{INSTALLER} +install +(?P<arguments>.+)"
)
_TAKES_A_VALUE = re.compile(
    r"-[cefinprt]|--(channel|config-settings|constraint|editable|file|name|prefix|python"
    r"|requirement|target|.*-(url|links|host|binary))"
)
_NO_EFFECT = ("-q", "--quiet", "-y", "--yes", "-U", "--upgrade", "--user", "--no-cache-dir")


class Argument(NamedTuple):
    """A package, or an option with its value."""

    flag: str
    """Empty for a package."""
    value: str
    line: str
    """The same as a line of an input."""


def parse_arguments(words: Iterable[str], *, is_conda: bool) -> Iterator[Argument]:
    """Parse the words after `install`. Options that do not concern a lock are left out."""
    rest = iter(words)
    for word in rest:
        if _TAKES_A_VALUE.fullmatch(word):
            flag = "--channel" if is_conda and word == "-c" else word
            value = next(rest, "")
            if flag not in ("-n", "--name"):
                yield Argument(flag, value, f"{flag} {shlex.quote(value)}")
        elif not word.startswith("-"):
            yield Argument("", word, f"conda:{word}" if is_conda else word)
        elif word not in _NO_EFFECT:
            flag, _, value = word.partition("=")
            yield Argument(flag, value, word)


def lines_of_command(line: str, origin: str) -> list[str] | None:
    """Return what an install command asks for as lines of an input, or None for any other line."""
    command = _COMMAND.fullmatch(line)
    if command is None:
        return None
    try:
        words = shlex.split(command["arguments"])
    except ValueError:
        raise bad_input_at(origin, "a quotation mark is not closed") from None
    return [argument.line for argument in parse_arguments(words, is_conda=bool(command["conda"]))]
