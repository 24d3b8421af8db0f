"""Lines that name a package by its place: a path, a URL or a git repository."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.markers import InvalidMarker, Marker
from packaging.utils import canonicalize_name

from cudalock.core.findings import BadInput, bad_input
from cudalock.core.redaction import address_in, redact, with_placeholders
from cudalock.request.entries import HASH_OPTION, Entry
from cudalock.request.model import Direct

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
    return bad_input(f"{entry.origin}: {redact(entry.text)[:120]}: {problem}", fix)
