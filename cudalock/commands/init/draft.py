"""The text that `init` writes, as lines that each say where they came from."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from cudalock.commands.edit.lines import PROPOSALS
from cudalock.core.redaction import redact
from cudalock.request.formats.pyproject import LINES

Role = Literal["stated", "imported", "itself", "setting"]

_HEADER = "# Written by `cudalock init`. It is yours to edit; then run `cudalock solve`."
PYPROJECT = "pyproject.toml"
_WIDEST = 32


@dataclass(frozen=True, slots=True)
class Line:
    text: str
    why: str
    role: Role = "stated"
    is_proposal: bool = False
    """It is written as a comment."""

    def proposed(self, why: str) -> Line:
        return replace(self, why=f"{self.why}; {why}", is_proposal=True)


def render(lines: Sequence[Line]) -> str:
    width = min(_WIDEST, max((len(each.text) for each in lines if not each.is_proposal), default=0))
    blocks = [
        [_HEADER],
        [
            f"{each.text:<{width}}  # {_one_line(each.why)}"
            for each in lines
            if not each.is_proposal
        ],
    ]
    if proposals := [each for each in lines if each.is_proposal]:
        texts = (_one_line(f"# {redact(each.text)}  # {each.why}") for each in proposals)
        blocks.append([PROPOSALS, *texts])
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def render_table(lines: Sequence[Line]) -> str:
    """The same as a [tool.cudalock] table, less what the rest of the pyproject.toml says."""
    keys: dict[str, list[Line]] = {}
    for line in lines:
        if line.role == "itself" and line.text == "-e .":
            keys["project"] = [line]
        elif line.text.startswith("--") and not line.is_proposal:
            flag, _, value = line.text[2:].partition(" ")
            keys.setdefault(flag, []).append(replace(line, text=value))
        elif line.text != f"-r {PYPROJECT}":
            keys.setdefault(LINES, []).append(line)
    rows = ["[tool.cudalock]", "# Written by `cudalock init`. It takes solve's options as keys."]
    for key, found in sorted(keys.items(), key=lambda pair: pair[0] == LINES):
        first, why = found[0], _one_line(found[0].why)
        if key == "project":
            rows.append(f"project = {json.dumps(not first.is_proposal)}  # {why}")
        elif len(found) == 1 and key != LINES:
            rows.append(f"{key} = {json.dumps(first.text or True)}  # {why}")
        else:
            rows += [f"{key} = [", *map(_item, found), "]"]
    return "\n".join(rows) + "\n"


def _item(line: Line) -> str:
    text = json.dumps(redact(line.text) if line.is_proposal else line.text, ensure_ascii=False)
    return f"    {'# ' if line.is_proposal else ''}{text},  # {_one_line(line.why)}"


def _one_line(text: str) -> str:
    """A file's name can hold anything, and must not start a line of its own."""
    return "".join(each if each.isprintable() else " " for each in text).rstrip("\\")
