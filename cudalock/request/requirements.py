"""One requirement in pip's syntax: by name or by place, with the names that environment.in adds."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudalock.core.findings import BadInput, Finding
from cudalock.core.redaction import address_in, redact, with_placeholders
from cudalock.core.wording import listing
from cudalock.cuda.families import alias_of
from cudalock.request.entries import HASH_OPTION, Entry
from cudalock.request.model import Direct, Wanted, bad_input_at
from cudalock.request.options import parse_options
from cudalock.request.values import series_specifier

CUDA_NAMES = ("cuda", "cudatoolkit", "cuda-version")
_HASH = re.compile(
    r"(?i)(?<! ) +--hash[= ](sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128})\b"
)
_NAME_AND_BOUNDS = re.compile(r"([A-Za-z][\w.-]*) *([=<>!~][^;]*)?")
_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*) *(?:\[([^\]]*)\] *)?@ *(?=[\w+]+:[/.]|[./~])(.+)")
_PLACE = re.compile(
    r"[./~]|[a-z+]+://|file:|git[@+]|[\w.-]+/|\S+\.(whl|zip|tar\.gz|tgz|tar\.bz2)\b"
)
_ALGORITHMS = ("sha256", "sha384", "sha512")
_SCHEMES = re.compile(r"https?|file|git(\+(https?|ssh|git|file))?")
_BUILT_THERE = re.compile(r"([\w.-]+(?:\[.*\])?) *@ *file://(/[^#\s]*)\S*")
_WHEEL_VERSION = re.compile(r"/[\w.]+-([0-9][\w.+!]*)-[^/]*\.whl$")
# Debian's virtualenv left this in every environment; no index has it.
_PHANTOM = re.compile(r"(?i)pkg[-_]resources *== *0\.0\.0")
_CONDA_STYLE = re.compile(r"([A-Za-z][\w.-]*)(\[[^\]]*\])? *= *([0-9][\w.+*]*)")


def python_bounds(line: str) -> str | None:
    """Return the bounds of a line for Python itself, or None for any other line."""
    match = _NAME_AND_BOUNDS.fullmatch(line)
    return (match[2] or "") if match and match[1].lower() == "python" else None


def parse_wanted(entry: Entry) -> Wanted:
    """Parse a line that names a package of an index, or `cuda`."""
    digests = _HASH.findall(entry.text)
    hashes = frozenset(digest.lower().removeprefix("sha256:") for digest in digests)
    try:
        line = _with_series(_HASH.sub("", entry.text))
    except ValueError as error:
        raise bad_input_at(entry.origin, str(error)) from None
    index = parse_options([entry.index]).index_url if entry.index else None
    requirement = parse_requirement(line, entry.origin)
    if requirement.name in (*CUDA_NAMES, "python") and (requirement.marker or requirement.extras):
        problem = f"`{requirement.name}` takes a version, but no extras or markers"
        raise bad_input_at(entry.origin, problem)
    return Wanted(requirement, entry.origin, hashes, entry.platforms, index=index, part=entry.part)


def _with_series(line: str) -> str:
    """Widen `==12.4` to that series, for CUDA and for the aliases that are written so."""
    match = _NAME_AND_BOUNDS.fullmatch(line)
    if match is None:
        return line
    name = canonicalize_name(match[1])
    bounds = match[2] or ""
    if name in CUDA_NAMES:
        # Only X.Y identifies a release: the parts of 12.4.1 have patch numbers of their own.
        bounds = re.sub(r"([0-9]+\.[0-9]+)\.[0-9.]*[0-9*]", r"\1", bounds)
        return f"cuda{series_specifier(bounds, exact_from=99)}"
    alias = alias_of(name)
    return f"{name}{series_specifier(bounds, exact_from=4)}" if alias and alias.series else line


def parse_requirement(line: str, origin: str) -> Requirement:
    """Parse a requirement with no URL, and normalise its name and extras."""
    try:
        requirement = Requirement(line)
    except (InvalidRequirement, RecursionError) as error:
        shown = redact(line)[:120]
        message = f"cannot understand {shown!r}\n{str(error).splitlines()[0]}"
        raise bad_input_at(origin, message, _suggestion(line)) from None
    if requirement.url:
        raise bad_input_at(origin, f"cannot understand the address of {requirement.name}")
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


def parse_direct(entry: Entry) -> Direct | None:
    """Parse a line that names a path, a URL or a git repository. Returns None for any other."""
    hashes = re.findall(r" --hash[= ](sha[0-9]+:[0-9a-f]+)", entry.text)
    text, _, marker = re.sub(HASH_OPTION, "", entry.text).partition(";")
    text = text.strip()
    name = extras = ""
    if named := _NAMED.fullmatch(text):
        name, extras, text = named.groups("")
    elif not (entry.editable or _PLACE.match(text)):
        return None
    if match := re.fullmatch(r"(.+)\[([\w, .-]*)\]", text):
        text, extras = match.groups()
    text = re.sub(r"^(?:git\+)?(git@[^:/]+):", r"git+ssh://\1/", text)
    place, parts, fragment = _split_address(text, entry)
    is_git = parts.scheme.startswith("git")
    ref = ""
    if is_git and "@" in parts.path:
        place, _, ref = place.rpartition("@")
    subdirectory = fragment.get("subdirectory", "")
    if ref.startswith("-") or subdirectory.startswith("/") or ".." in Path(subdirectory).parts:
        raise _error(entry, "its revision or subdirectory is not valid")
    if not name and (egg := re.match(r"[A-Za-z0-9][\w.-]*", fragment.get("egg", ""))):
        name = egg[0]
    try:
        parsed_marker = Marker(marker) if marker.strip() else None
    except InvalidMarker:
        raise _error(entry, "its marker cannot be understood") from None
    url = place.removeprefix("git+")
    if entry.template and parts.scheme.removeprefix("git+") != "file":
        template = address_in(entry.template)
        url = with_placeholders(url, template)
        lead = "git+" if text.startswith("git+") else ""
        text = lead + with_placeholders(text.removeprefix(lead), template)
    hashes += [f"{key}:{value}" for key, value in fragment.items() if key in _ALGORITHMS]
    return Direct(
        written=redact(re.sub(r"(://[^\s?]+)\?[^\s`)]*", r"\1", text), values=False),
        url=url,
        filename=unquote(parts.path).rpartition("/")[2],
        is_git=is_git,
        ref=unquote(ref) or None,
        subdirectory=subdirectory or None,
        hashes=frozenset(digest.removeprefix("sha256:") for digest in hashes),
        editable=entry.editable,
        name=canonicalize_name(name) or None,
        extras=frozenset(map(canonicalize_name, extras.replace(",", " ").split())),
        marker=parsed_marker,
        origin=entry.origin,
        platforms=entry.platforms,
        part=entry.part,
        is_project=entry.is_project,
    )


def _split_address(text: str, entry: Entry) -> tuple[str, SplitResult, dict[str, str]]:
    """Return a place as a URL, that URL's parts, and the settings after its #."""
    try:
        if re.match(r"[a-z+]+://", text):
            url, _, fragment = text.partition("#")
        else:
            path = os.path.expanduser(text.removeprefix("file:"))
            url = Path(os.path.abspath(entry.folder / path)).as_uri()
            fragment = ""
        parts = urlsplit(url)
    except ValueError:
        raise _error(entry, "this is not a valid address") from None
    if not _SCHEMES.fullmatch(parts.scheme):
        problem = f"{parts.scheme} addresses are not supported"
        raise _error(entry, problem, "use git, a wheel or an sdist")
    return url, parts, {key: values[0] for key, values in parse_qs(fragment).items()}


def _error(entry: Entry, problem: str, fix: str = "") -> BadInput:
    return bad_input_at(entry.origin, f"{redact(entry.text)[:120]}: {problem}", fix)


def without_frozen_paths(entries: Sequence[Entry]) -> tuple[list[Entry], list[Finding]]:
    """Restate the lines that `pip freeze` writes and that mean nothing on another machine."""
    kept = []
    named = []
    notes = []
    for entry in entries:
        match = _BUILT_THERE.fullmatch(entry.text)
        if _PHANTOM.fullmatch(entry.text):
            notes.append(Finding("input-changed", "note", f"{entry.text} is no package; left out"))
        elif match and not os.path.exists(unquote(match[2])):
            version = _WHEEL_VERSION.search(unquote(match[2]))
            text = f"{match[1]}=={version[1]}" if version else match[1]
            kept.append(replace(entry, text=text))
            if entry.role != "constraint":
                named.append(text)
        else:
            kept.append(entry)
    if named:
        message = "lines with file: paths that are not on this machine are taken by name"
        fix = "add --exclude-newer DATE to get the versions of the project's day"
        notes.append(Finding("input-changed", "warning", f"{message}\n{listing(named, 5)}", fix))
    return kept, notes


def pep_440_of(line: str) -> str | None:
    """Return `torch=2.4` as pip would write it, or None for any other line."""
    match = _CONDA_STYLE.fullmatch(line)
    # These names take a series in any case.
    if match is None or match[1].lower() in ("python", "nvcc", *CUDA_NAMES):
        return None
    alias = alias_of(match[1].lower())
    if alias and alias.series:
        return None
    is_series = re.fullmatch(r"[0-9]+(\.[0-9]+)?", match[3])
    return f"{match[1]}{match[2] or ''}=={match[3]}{'.*' if is_series else ''}"


def read_as(line: str, lines: Sequence[str]) -> Finding:
    """Return the note that a line was read as others."""
    return Finding("input-changed", "note", f"`{line}` is read as {', '.join(lines)}")
