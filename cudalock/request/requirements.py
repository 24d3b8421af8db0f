"""One requirement in pip's syntax, with the names that environment.in adds."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudalock.core.findings import BadInput, Finding
from cudalock.core.redaction import address_in, redact, with_placeholders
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
        raise bad_input_at(origin, f"{error}") from None
    index = parse_options([entry.index]).index_url if entry.index else None
    requirement = parse_requirement(line, origin)
    wanted = Wanted(requirement, origin, hashes, entry.platforms, index=index, part=entry.part)
    special = wanted.requirement.name in (*CUDA_NAMES, "python")
    if special and (wanted.requirement.marker or wanted.requirement.extras):
        name = wanted.requirement.name
        raise bad_input_at(origin, f"`{name}` takes a version, but no extras or markers")
    return wanted


def parse_requirement(line: str, origin: str) -> Requirement:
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


_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*) *(?:\[([^\]]*)\] *)?@ *(?=[\w+]+:[/.]|[./~])(.+)")
_PLACE = re.compile(
    r"[./~]|[a-z+]+://|file:|git[@+]|[\w.-]+/|\S+\.(whl|zip|tar\.gz|tgz|tar\.bz2)\b"
)
_ALGORITHMS = ("sha256", "sha384", "sha512")
_SCHEMES = (
    "http",
    "https",
    "file",
    "git+http",
    "git+https",
    "git+ssh",
    "git+git",
    "git+file",
    "git",
)


def parse_direct(entry: Entry) -> Direct | None:
    """None for an ordinary requirement."""
    hashes = re.findall(r" --hash[= ](sha[0-9]+:[0-9a-f]+)", entry.text)
    text, _, marker = re.sub(HASH_OPTION, "", entry.text).partition(";")
    name, extras, text = None, "", text.strip()
    if named := _NAMED.fullmatch(text):
        name, extras, text = named[1], named[2] or "", named[3]
    elif not (entry.editable or _PLACE.match(text)):
        return None
    if match := re.fullmatch(r"(.+)\[([\w, .-]*)\]", text):
        text, extras = match[1], match[2]
    text = re.sub(r"^(?:git\+)?(git@[^:/]+):", r"git+ssh://\1/", text)
    try:
        place, fragment = _split(text, entry.folder)
        parts = urlsplit(place)
    except ValueError:
        raise _error(entry, "this is not a valid address") from None
    if parts.scheme not in _SCHEMES:
        raise _error(
            entry, f"{parts.scheme} addresses are not supported", "use git, a wheel or an sdist"
        )
    is_git, ref = parts.scheme.startswith("git"), None
    if is_git and "@" in parts.path:
        place, _, ref = place.rpartition("@")
    subdirectory = fragment.get("subdirectory")
    if (
        (ref or "").startswith("-")
        or ".." in Path(subdirectory or "").parts
        or (subdirectory or "")[:1] == "/"
    ):
        raise _error(entry, "its revision or subdirectory is not valid")
    egg = re.match(r"[A-Za-z0-9][\w.-]*", fragment.get("egg", ""))
    name = name or (egg[0] if egg else None)
    try:
        parsed_marker = Marker(marker) if marker.strip() else None
    except InvalidMarker:
        raise _error(entry, "its marker cannot be understood") from None
    url, written = place.removeprefix("git+"), text
    if entry.template and parts.scheme.removeprefix("git+") != "file":
        template = address_in(entry.template)
        url = with_placeholders(url, template)
        lead = "git+" if text.startswith("git+") else ""
        written = lead + with_placeholders(text.removeprefix(lead), template)
    hashes += [f"{key}:{value}" for key, value in fragment.items() if key in _ALGORITHMS]
    return Direct(
        written=redact(re.sub(r"(://[^\s?]+)\?[^\s`)]*", r"\1", written), values=False),
        url=url,
        filename=unquote(parts.path).rpartition("/")[2],
        is_git=is_git,
        ref=unquote(ref) if ref else None,
        subdirectory=subdirectory,
        hashes=frozenset(each.removeprefix("sha256:") for each in hashes),
        editable=entry.editable,
        name=canonicalize_name(name) if name else None,
        extras=frozenset(map(canonicalize_name, extras.replace(",", " ").split())),
        marker=parsed_marker,
        origin=entry.origin,
        platforms=entry.platforms,
        part=entry.part,
        is_project=entry.is_project,
    )


def _split(text: str, folder: Path) -> tuple[str, dict[str, str]]:
    """A URL, and the settings after its #. A path starts at the folder of the file that has it."""
    if not re.match(r"[a-z+]+://", text):
        path = os.path.expanduser(text.removeprefix("file:"))
        return Path(os.path.abspath(folder / path)).as_uri(), {}
    place, _, fragment = text.partition("#")
    return place, {key: values[0] for key, values in parse_qs(fragment).items()}


def _error(entry: Entry, problem: str, fix: str = "") -> BadInput:
    return bad_input_at(entry.origin, f"{redact(entry.text)[:120]}: {problem}", fix)


_BUILT_THERE = re.compile(r"([\w.-]+(?:\[.*\])?) *@ *file://(/[^#\s]*)\S*")
_WHEEL_VERSION = re.compile(r"/[\w.]+-([0-9][\w.+!]*)-[^/]*\.whl$")
# Debian's virtualenv left this in every environment; no index has it.
_PHANTOM = re.compile(r"(?i)pkg[-_]resources *== *0\.0\.0")


def thaw(entries: Sequence[Entry]) -> tuple[list[Entry], list[Finding]]:
    kept, named, notes = [], [], []
    for entry in entries:
        match = _BUILT_THERE.fullmatch(entry.text)
        if _PHANTOM.fullmatch(entry.text):
            notes.append(Finding("input-changed", "note", f"{entry.text} is no package; left out"))
        elif match and not os.path.exists(unquote(match[2])):
            version = _WHEEL_VERSION.search(unquote(match[2]))
            kept.append(replace(entry, text=match[1] + (f"=={version[1]}" if version else "")))
            named.append(kept[-1].text)
        else:
            kept.append(entry)
    if named:
        listed = ", ".join(named[:5]) + (f" and {len(named) - 5} more" if len(named) > 5 else "")
        message = f"lines with file: paths that are not on this machine are taken by name\n{listed}"
        fix = "add --exclude-newer DATE to get the versions of the project's day"
        notes.append(Finding("input-changed", "warning", message, fix))
    return kept, notes


_CONDA_STYLE = re.compile(r"([A-Za-z][\w.-]*)(\[[^\]]*\])? *= *([0-9][\w.+*]*)")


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
    """Return the note that a line was read as others."""
    return Finding("input-changed", "note", f"`{line}` is read as {', '.join(lines)}")
