"""Lines that people paste: an install command, or a version in conda's style."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from cudalock.core.findings import Finding
from cudalock.core.redaction import redact
from cudalock.cuda.families import alias_of
from cudalock.request.entries import Entry
from cudalock.request.model import bad_input_at
from cudalock.request.requirements import CUDA_NAMES

_COMMAND = re.compile(
    r"(?i)(?:[$!%] *)?(?:python[0-9.]* +-m +|uv +)?"
    r"(?:pip3?|(conda|mamba|micromamba)) +install +(.+)"
)
_CONDA_STYLE = re.compile(r"([A-Za-z][\w.-]*)(\[[^\]]*\])? *= *([0-9][\w.+*]*)")
_WITH_VALUE = re.compile(
    r"-[rcefin]|--(requirement|constraint|editable|channel|name|.*-(url|links|host|binary))"
)
_NO_EFFECT = ("-q", "--quiet", "-y", "--yes", "-U", "--upgrade", "--user", "--no-cache-dir")


def lines_of_command(line: str, origin: str) -> list[str] | None:
    """What a `pip install` or `conda install` asks for, as lines. None if it is no such command."""
    command = _COMMAND.fullmatch(line)
    if command is None:
        return None
    try:
        words = shlex.split(command[2])
    except ValueError:
        raise bad_input_at(origin, "a quotation mark is not closed") from None
    return _lines(words, is_conda=bool(command[1]))


def _lines(words: Sequence[str], *, is_conda: bool) -> list[str]:
    lines, rest = [], iter(words)
    for word in rest:
        value = next(rest, "") if _WITH_VALUE.fullmatch(word) else None
        if word in _NO_EFFECT or word in ("-n", "--name"):
            continue
        if value is not None:
            lines.append(
                f"{'--channel' if is_conda and word == '-c' else word} {shlex.quote(value)}"
            )
        elif is_conda and not word.startswith("-"):
            lines.append(f"conda:{word}")
        else:
            lines.append(word)
    return lines


def pep_440_of(line: str) -> str | None:
    """`torch=2.4` as pip would write it. None for any other line."""
    match = _CONDA_STYLE.fullmatch(line)
    # These names take a series in any case.
    if match is None or match[1].lower() in ("python", "nvcc", *CUDA_NAMES):
        return None
    alias = alias_of(match[1].lower())
    if alias and alias.series:
        return None
    is_series = re.fullmatch(r"[0-9]+(\.[0-9]+)?", match[3])
    return f"{match[1]}{match[2] or ''}=={match[3]}{'.*' if is_series else ''}"


def in_pips_words(entry: Entry, notes: list[Finding]) -> Entry:
    if text := pep_440_of(entry.text):
        notes.append(read_as(entry.text, [text]))
        return replace(entry, text=text)
    return entry


def read_as(line: str, lines: Sequence[str]) -> Finding:
    return Finding("input-changed", "note", redact(f"`{line}` is read as {', '.join(lines)}"))
