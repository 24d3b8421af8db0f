"""The packages that a README or a Dockerfile says to install."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudalock.core.redaction import redact
from cudalock.cuda.conda import conda_table, is_native, pypi_names
from cudalock.imports.table import import_names
from cudalock.request.install_commands import INSTALLER, parse_arguments

_COMMAND = re.compile(
    rf"\b{INSTALLER} (?:install|create)\b"
    r"(?P<arguments>(?:[^\n`&|;#\\]|\\\r?\n(?:[ \t]*#.*\n)*)*)"
)
_IN_PROSE = re.compile(r"`([A-Za-z][\w.-]*==[\w.]+)`")
_FORBIDS = re.compile(r"(?i)\b(do not|don't|never)\W+(\w+\W+)?$")
_INDEX_FLAGS = ("-i", "--index-url", "--extra-index-url")
_PACKAGE_FLAGS = ("", "-e", "--editable")
_TOOLS = {"pip", "wheel", "setuptools", "conda", "mamba", "uv", "virtualenv", "jupyter", "notebook"}


class Mention(NamedTuple):
    """One package that a text says to install."""

    origin: str
    """The file and line."""
    requirement: Requirement | None
    """With a normalised name. None for an address, which is never installed on a text's word."""
    written: str
    command: int
    """Its command's number in the file; -1 for a pin in running text."""


def mentions(text: str, filename: str) -> Iterator[Mention]:
    """Yield the packages of a text's install commands, and then its pins in running text."""

    def origin(match: re.Match[str]) -> str:
        line = text.count("\n", 0, match.start()) + 1
        return f"{filename}:{line}"

    for number, match in enumerate(_COMMAND.finditer(text)):
        before = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        if before.strip() == "#" or is_forbidden(before):
            continue
        # A text is no shell script, and its quotation marks need not be closed.
        words = re.sub("#.*", "", match["arguments"]).replace("\\", " ").split()
        is_conda = bool(match["conda"])
        arguments = list(parse_arguments(words, is_conda=is_conda))
        index = next((found.value for found in arguments if found.flag in _INDEX_FLAGS), None)
        packages = [found.value.strip("\"'") for found in arguments if found.flag in _PACKAGE_FLAGS]
        for word in packages:
            # What comes from an index of its own may be a stranger's on the usual one.
            if index and not _is_known(word):
                yield Mention(f"{origin(match)}, from {redact(index)}", None, word, number)
            elif "://" in word or word.startswith("git@"):
                yield Mention(origin(match), None, word, number)
            elif requirement := _requirement(word, in_conda=is_conda):
                yield Mention(origin(match), requirement, word, number)
    for match in _IN_PROSE.finditer(text):
        if requirement := _requirement(match[1], in_conda=False):
            yield Mention(origin(match), requirement, match[1], -1)


def is_forbidden(before: str) -> bool:
    """Tell whether the words before a command say not to run it."""
    return _FORBIDS.search(before) is not None


def _is_known(word: str) -> bool:
    requirement = _requirement(word, in_conda=False)
    return requirement is not None and bool(import_names(requirement.name))


def _requirement(word: str, *, in_conda: bool) -> Requirement | None:
    """Parse a word. Returns None for a path, a placeholder, a tool or a native conda package."""
    if in_conda or word.startswith("python="):
        name, version = re.fullmatch(r"(?:.*::)?([\w.-]*)(.*)", word).groups()  # type: ignore[union-attr]
        if name != "python" and (is_native(name) or name in conda_table().cuda_markers):
            return None
        if match := re.fullmatch(r"==?([0-9]+(\.[0-9]+)*)[.*]*(=.*)?", version):
            is_series = match[1].count(".") < 2
            version = f"=={match[1]}.*" if is_series else f"=={match[1]}"
        word = pypi_names(name)[0] + version
    try:
        requirement = Requirement(re.sub(r"\+(cu|cuda|rocm)[\w.]*$", "", word))
    except InvalidRequirement:
        return None
    is_file = re.search(r"\.(txt|whl|gz|zip|py|ya?ml)$", requirement.name)
    requirement.name = canonicalize_name(requirement.name)
    return None if is_file or requirement.url or requirement.name in _TOOLS else requirement
