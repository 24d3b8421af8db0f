"""Finding the code that a later release refuses, although every name in it is still there."""

from __future__ import annotations

import re
from collections.abc import Mapping

from msgspec import field

from cudalock.cuda.tables import Row, load_table
from cudalock.imports.table import all_builds

_NOT_CODE = re.compile(
    "|".join([r"#.*", r'"""(?s:.*?)"""', r"'''(?s:.*?)'''", r'"(\\.|[^"\n])*"', r"'(\\.|[^'\n])*'"])
)


class ChangedCall(Row, frozen=True):
    """A call that fails from some release on."""

    written_packages: str = field(name="packages")
    since: str
    beside: str
    pattern: str
    what: str
    edit: str

    @property
    def packages(self) -> tuple[str, ...]:
        """The packages whose call it is, in all their CUDA builds."""
        return all_builds(self.written_packages)


class _Table(Row, frozen=True):
    changed: tuple[ChangedCall, ...]


def changed_calls(sources: Mapping[str, str]) -> dict[ChangedCall, list[str]]:
    """Return where some files have calls that a release no longer takes, as file and line."""
    found: dict[ChangedCall, list[str]] = {}
    for call in load_table("changes", _Table).changed:
        for path, text in sources.items():
            if not (re.search(call.beside, text) and re.search(call.pattern, text)):
                continue
            code = _NOT_CODE.sub(lambda match: "\n" * match[0].count("\n") or "_", text)
            for match in re.finditer(call.pattern, code):
                line = code.count("\n", 0, match.start()) + 1
                found.setdefault(call, []).append(f"{path}:{line}")
    return found
