"""One requirement in pip's syntax, with the names that environment.in adds."""

from __future__ import annotations

import re
import unicodedata

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudalock.core.findings import bad_input
from cudalock.core.redaction import redact
from cudalock.cuda.families import alias_of
from cudalock.request.entries import Entry
from cudalock.request.model import Wanted
from cudalock.request.options import parse_options
from cudalock.request.values import series_specifier

CUDA_NAMES = ("cuda", "cudatoolkit", "cuda-version")
_HASH = re.compile(
    r"(?i)(?<! ) +--hash[= ](sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128})\b"
)
_NAME_AND_BOUNDS = re.compile(r"([A-Za-z][\w.-]*) *([=<>!~][^;]*)?")


def python_bounds(line: str) -> str | None:
    """None unless this is a line for Python itself."""
    match = _NAME_AND_BOUNDS.fullmatch(line)
    return (match[2] or "") if match and match[1].lower() == "python" else None


def parse_wanted(entry: Entry) -> Wanted:
    line, origin = entry.text, entry.origin
    hashes = frozenset(each.lower().removeprefix("sha256:") for each in _HASH.findall(line))
    line = _HASH.sub("", line)
    match = _NAME_AND_BOUNDS.fullmatch(line)
    name = canonicalize_name(match[1]) if match else ""
    bounds = (match[2] or "") if match else ""
    alias = alias_of(name)
    try:
        if name in CUDA_NAMES:
            # Only X.Y identifies a release: the parts of 12.4.1 have patch numbers of their own.
            bounds = re.sub(r"([0-9]+\.[0-9]+)\.[0-9.]*[0-9*]", r"\1", bounds)
            line = f"cuda{series_specifier(bounds, exact_from=99)}"
        elif alias and alias.series:
            line = f"{name}{series_specifier(bounds, exact_from=4)}"
    except ValueError as error:
        raise bad_input(f"{origin}: {error}") from None
    index = parse_options([entry.index]).index_url if entry.index else None
    requirement = parse_requirement(line, origin)
    wanted = Wanted(requirement, origin, hashes, entry.platforms, index=index, part=entry.part)
    special = wanted.requirement.name in (*CUDA_NAMES, "python")
    if special and (wanted.requirement.marker or wanted.requirement.extras):
        name = wanted.requirement.name
        raise bad_input(f"{origin}: `{name}` takes a version, but no extras or markers")
    return wanted


def parse_requirement(line: str, origin: str) -> Requirement:
    try:
        requirement = Requirement(line)
    except (InvalidRequirement, RecursionError) as error:
        shown = redact(line)[:120]
        message = f"{origin}: cannot understand {shown!r}\n{str(error).splitlines()[0]}"
        raise bad_input(message, _suggestion(line)) from None
    if requirement.url:
        raise bad_input(f"{origin}: cannot understand the address of {requirement.name}")
    requirement.name = canonicalize_name(requirement.name)
    requirement.extras = {canonicalize_name(extra) for extra in requirement.extras}
    return requirement


def _suggestion(line: str) -> str:
    if odd := next((character for character in line if not character.isascii()), None):
        return f"replace the {unicodedata.name(odd, 'character').lower()} with plain text"
    if match := re.fullmatch(r"([\w.-]+) +([0-9][\w.+*]*)", line):
        return f"write {match[1]}=={match[2]}"
    if "--hash" in line:
        return "use --hash=sha256:, sha384: or sha512: with all of the hexadecimal digits"
    if " -" in line:
        return "put each option on a line of its own"
    return "write one requirement on each line, such as torch>=2.4"
