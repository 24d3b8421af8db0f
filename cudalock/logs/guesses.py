"""What a rule is given about an error, and what it concludes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from packaging.utils import canonicalize_name

from cudalock.core.findings import Finding
from cudalock.cuda.building import recipe_of
from cudalock.imports.table import providers
from cudalock.imports.uses import Use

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


# Python's own form, and those of IPython, of its older releases, and of rich.
_FRAME = re.compile(
    r'File`? "(?P<a>[^"\n]+)", line \d+|^File (?P<b>\S[^\n]*?\.py):\d+|^(?P<c>Cell In)\['
    r"|^(?P<d>[/~<A-Z][^\n\"]*?(?:\.py|>))(?::\d+)? in \S",
    re.MULTILINE,
)
_INSTALLED = re.compile(r"-packages[/\\]+([A-Za-z_]\w*(?:[/\\]+\w+)*)")
_STANDARD = re.compile(r"(?i)^<frozen|[/\\]python ?3\.?\d+[/\\]|[/\\]lib[/\\]+[\w/\\]+\.py$")
# These load other packages' libraries, so an error that is raised in them is their caller's.
_LOADERS = ("torch._ops", "torch._classes", "torch.library", "torch._library", "wrapt", "six")
_NAMESPACES = ("google", "pyannote", "nvidia", "azure")
# As pip list, pip freeze, conda list and bug report forms have them.
_VERSION = re.compile(
    r"(?im)^(?:\[\w+\] |- )?`?([a-z][\w.-]{1,40}?)`?(?:\.__version__| version)?"
    r"(?:[ \t]*(?:==?|:)[ \t]*|[ \t]+)v?([0-9]+\.[0-9][\w.+]*)"
)


class Frame(NamedTuple):
    module: str | None
    """The installed module that it is in. None for the user's own code."""

    @property
    def top(self) -> str | None:
        if self.module is None:
            return None
        parts = self.module.split(".")
        return ".".join(parts[: 2 if parts[0] in _NAMESPACES else 1])


def frames_before(text: str) -> tuple[Frame, ...]:
    """Return the frames of the traceback that a text ends in, without the standard library's."""
    frames = []
    for match in _FRAME.finditer(text.rpartition("Traceback (most recent")[2]):
        path = match[match.lastgroup or 0]
        if installed := _INSTALLED.findall(path):
            frames.append(Frame(re.sub(r"[/\\]+", ".", installed[-1])))
        elif not _STANDARD.search(path):
            frames.append(Frame(None))
    return tuple(frames)


def blamed_module(frames: Sequence[Frame], line: str) -> str | None:
    """Return the top-level module whose file the error names, or else that it was raised in."""
    for path in _INSTALLED.findall(line)[:1]:
        module = re.sub(r"[/\\]+", ".", path)
        if "." in module or f"{path}." not in line:
            return Frame(module).top
        # A lone compiled module is seldom named like its package, and a guess may be a stranger's.
        if recipe_of(package_of(stem := re.sub(r"(_\d)?_cuda$", "", module))):
            return stem
    callers = (each for each in reversed(frames) if not (each.module or "").startswith(_LOADERS))
    return next(callers, Frame(None)).top


def package_of(module: str) -> str:
    """Return the package that installs a module, which by default has the module's own name."""
    return next(iter(providers(module)), canonicalize_name(module))


def versions_in(text: str) -> Iterator[tuple[str, str]]:
    for name, version in _VERSION.findall(text):
        name = canonicalize_name(name)
        yield "torch" if name == "pytorch" else name, version.rstrip(".")
