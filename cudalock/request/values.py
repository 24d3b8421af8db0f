"""The values of options. A parser raises ValueError, and a relative path starts at `folder`."""

from __future__ import annotations

import os
import re
from datetime import date, datetime, time, timedelta, timezone
from pathlib import Path
from urllib.parse import urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.core.redaction import PLACEHOLDER
from cudalock.cuda import gpus
from cudalock.cuda.target import MACHINES, Gpu
from cudalock.cuda.toolkits import driver_of
from cudalock.cuda.values import DriverVersion
from cudalock.index.condarc import with_braces
from cudalock.index.sources import DEFAULT_INDEX

_SPAN_PART = r"([0-9]{1,9}) *((?:week|wk|day|hour|hr|minute|min|second|sec)s?|[wdhms])"
_ISO_SPAN = r"p([0-9]+w)?([0-9]+d)?(t([0-9]+h)?([0-9]+m)?([0-9]+s)?)?"
_UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}


def series_specifier(text: str, *, exact_from: int) -> SpecifierSet:
    """Read a version bound in which `==3.12`, `=3.12` and `3.12` all mean that series.

    A version with `exact_from` numbers or more is taken as written.
    """
    clauses = []
    for clause in filter(None, text.replace(" ", "").split(",")):
        match = re.fullmatch(r"(={0,2}|!=)([0-9]+(?:\.[0-9]+)*)(\.?\*)?", clause)
        if match:
            wide = match[3] or match[2].count(".") + 1 < exact_from
            clause = f"{'!=' if match[1] == '!=' else '=='}{match[2]}{'.*' if wide else ''}"
        clauses.append(clause)
    try:
        return SpecifierSet(",".join(clauses))
    except InvalidSpecifier:
        raise ValueError(f"{text!r} is not a version or a range of versions") from None


def parse_gpu(text: str) -> Gpu | None:
    """Read a GPU's name or capability. None stands for the CPU."""
    return None if text.lower() in ("none", "cpu") else gpus.parse_gpu(text)


def parse_driver(text: str) -> DriverVersion:
    """Read a driver's version, and refuse what is more likely CUDA's."""
    if re.fullmatch(r"1?[0-9]\.[0-9]", text):
        raise ValueError(f"{text} looks like a CUDA version; a driver's is like 535 or 535.104.05")
    return driver_of(DriverVersion.parse(text)).version


def parse_python(text: str) -> SpecifierSet:
    """Read a bound on Python, in which `3.12` means that series."""
    return series_specifier(text, exact_from=3)


def parse_platform(text: str) -> str:
    """Read the name of a platform that cudalock solves for."""
    if text not in MACHINES:
        raise ValueError(f"cudalock solves for {', '.join(MACHINES)}, not for {text!r}")
    return text


def parse_place(text: str, folder: Path) -> str:
    """Read a URL, or a path as a file: URL. Placeholders stay as they are."""
    if text == DEFAULT_INDEX or PLACEHOLDER.match(text):
        return text
    if not re.match(r"[A-Za-z][A-Za-z0-9+]*://|file:", text):
        return Path(os.path.abspath(folder / os.path.expanduser(text))).as_uri()
    try:
        parts = urlsplit(PLACEHOLDER.sub("1", text))
        valid = parts.scheme == "file" or (parts.scheme in ("http", "https") and parts.hostname)
        valid = valid and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        # An unescaped / or # in a password hides where the credentials end.
        shown = re.sub(r"(?<=://).*@", "", text)
        raise ValueError(f"{shown!r} is not an http, https or file address")
    return text


def parse_existing_place(text: str, folder: Path) -> str:
    """Read a URL, or a path that has to exist."""
    url = parse_place(text, folder)
    if url != text and not os.path.exists(folder / os.path.expanduser(text)):
        raise ValueError(f"{text} does not exist")
    return url


def parse_cutoff(text: str) -> datetime:
    """Read a moment, or a span back from now.

    A bare date includes that whole day, in UTC, so that it means the same everywhere.
    """
    try:
        if span := parse_span(text):
            return datetime.now(timezone.utc) - span
        if len(text) == len("2024-01-31"):
            return datetime.combine(date.fromisoformat(text), time.max, timezone.utc)
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).astimezone(timezone.utc)
    except (ValueError, OverflowError):
        problem = f"{text!r} is not a date such as 2024-01-31, or a span such as 7 days"
        raise ValueError(problem) from None


def parse_span(text: str) -> timedelta | None:
    """Read a span as uv and pip write one: `7 days`, `24h` or `P7D`. None for any other text."""
    text = text.lower().removesuffix(" ago")
    if not re.fullmatch(rf"{_ISO_SPAN}|({_SPAN_PART}[ ,]*)+", text):
        return None
    parts = re.findall(_SPAN_PART, text)
    return sum((timedelta(**{_UNITS[unit[0]]: int(n)}) for n, unit in parts), timedelta())


def parse_named_cutoff(text: str) -> tuple[str, datetime | None]:
    """Read NAME=DATE, or NAME=false for a package to which no date applies."""
    name, _, cutoff = text.partition("=")
    moment = None if cutoff.lower() == "false" else parse_cutoff(cutoff)
    return canonicalize_name(name), moment


def parse_host(text: str) -> str:
    """Read a host, with or without a port. uv also takes a URL."""
    return text.rpartition("://")[2].rstrip("/").lower()


def parse_seconds(text: str) -> float:
    """Read a number of seconds."""
    if not re.fullmatch(r"[0-9]{1,5}(\.[0-9]*)?", text):
        raise ValueError(f"{text!r} is not a number of seconds")
    return float(text)


def parse_mirror(text: str, folder: Path) -> str:
    """Read a mirror's place, or `off`."""
    return "off" if text.lower() == "off" else parse_existing_place(text, folder)


def parse_names(text: str) -> str:
    """Normalise names as pip lists them: with commas, or `:all:`."""
    return ",".join(canonicalize_name(name.strip()) for name in text.split(","))


def parse_ecosystem(text: str) -> str:
    """Read `wheels` or `conda`."""
    if text not in ("wheels", "conda"):
        raise ValueError(f"{text!r} is neither `wheels` nor `conda`")
    return text


def parse_channel(text: str, folder: Path) -> str:
    """Read a name, a name with a label, a URL, or a folder as a file: URL."""
    text = with_braces(text)
    named = re.fullmatch(r"\w[\w.-]*(/[\w.+-]+)*/?", text)
    if named and not os.path.isdir(folder / text / "noarch"):
        return text.rstrip("/")
    return parse_existing_place(text, folder).rstrip("/")
