"""What a rule is given about an error, and what it concludes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from cudalock.core.findings import Finding
from cudalock.imports.uses import Use
from cudalock.logs.tracebacks import Frame, blamed_module, package_of

CERTAIN_FROM = 3
"""A cause of a lower weight is only likely."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Error:
    """One match of a pattern, with what the rest of the log says."""

    values: Mapping[str, str]
    """The pattern's groups, over facts such as the GPU and the driver."""
    line: str
    """Shortened for display."""
    rest: str
    """The whole line from the match on."""
    context: str
    """The text around it."""
    frames: tuple[Frame, ...]
    versions: Mapping[str, str]
    """Of packages, by normalised name."""
    culprit: str | None = None
    """The package that failed, where the caller knows it."""

    @property
    def package(self) -> str | None:
        module = blamed_module(self.frames, self.line)
        return package_of(module) if module else None

    @property
    def who(self) -> str:
        return self.culprit or self.package or "the program"


class MissingName(NamedTuple):
    """A question for the index: which releases of `provider` have what `importer` uses?"""

    use: Use
    provider: str
    importer: str | None
    version: str | None
    """The provider's, if the log tells it."""


class TorchOf(NamedTuple):
    """A question for the index: which torch does this release ask for?"""

    package: str
    version: str


class PythonsOf(NamedTuple):
    """A question for the index: for which Pythons do these releases have wheels?"""

    package: str
    bounds: str


Question = MissingName | TorchOf | PythonsOf


class Guess(NamedTuple):
    weight: int
    """data/signatures.toml describes the scale. With 0, only the index can bear it out."""
    finding: Finding
    question: Question | None = None
    is_likely: bool = False
    """Whatever its weight, the text alone does not prove it."""


def guess(weight: int, code: str, message: str, *fixes: str, likely: bool = False) -> Guess:
    return Guess(weight, Finding(code, "error", message, "\n".join(fixes)), is_likely=likely)
