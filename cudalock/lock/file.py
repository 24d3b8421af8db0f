"""Reading and writing cudalock.lock. `tables.py` lists its keys."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from cudalock.core.findings import BadInput, Finding, bad_input
from cudalock.cuda import compat
from cudalock.files.storage import parse_toml, read_text, write_text
from cudalock.lock.integrity import contents_hash
from cudalock.lock.model import (
    DEFAULT_LOCK,
    Lock,
    LockedPackage,
    LockedTarget,
)
from cudalock.lock.tables import TargetTable

_VERSIONS = (1, 2)
_HEADER = "# Written by `cudalock solve`. Commit it; change the input file, not this one.\n"
_RESTORE = "restore it from version control, or delete it and run `cudalock solve`"


class NewerLock(BadInput):
    """The lock is of a format that came after this release."""


class ConflictedLock(BadInput):
    """The lock has the conflict markers of a merge."""


def write_lock(lock: Lock, path: Path) -> None:
    """Write a lock, whole or not at all."""
    write_text(path, dumps(lock))


def read_lock(path: Path) -> Lock:
    """Read a lock, or say why the file is not one."""
    if not path.exists():
        raise bad_input(f"there is no lock at {path}", "run `cudalock solve`, or pass --lock FILE")
    text = read_text(path)
    if marker := re.search(r"(?m)^(<{7}|={7}|>{7})", text):
        line = text.count("\n", 0, marker.start()) + 1
        message = f"{path} has merge conflicts, the first in line {line}"
        fix = "settle any in the input, then run `cudalock solve`: it keeps both sides' pins"
        raise ConflictedLock(Finding("bad-input", "error", message, fix))
    return parse_lock(text, path)


def parse_lock(text: str, path: Path) -> Lock:
    """Parse a lock's text. `path` is for messages."""
    try:
        document = parse_toml(text)
        version = document["version"]
        if version not in _VERSIONS:
            message = f"{path} is a version {version!r} lock; "
            message += f"this cudalock reads up to version {_VERSIONS[-1]}"
            raise NewerLock(Finding("bad-input", "error", message, "upgrade cudalock"))
        if not document["target"]:
            raise ValueError("it has no target")
        targets = [_read_target(target) for target in document["target"]]
        if version == 1:
            targets = list(map(_without_placeholders, targets))
        return Lock(tuple(targets))
    except KeyError as error:
        problem = f"{error} is missing"
    except ValueError as error:
        problem = str(error)
    except (TypeError, AttributeError):
        problem = "a value has the wrong type"
    if path.suffix != ".lock" and _HEADER.strip() not in text:
        raise bad_input(f"{path} is not a lock: {problem}", f"name one, such as {DEFAULT_LOCK}")
    raise bad_input(f"{path} is not a valid lock: {problem}", _RESTORE)


def dumps(lock: Lock) -> str:
    """Return a lock's text, in the oldest version of the format that can hold it."""
    version = 2 if any(map(_needs_version_2, lock.targets)) else 1
    return "\n".join([f"{_HEADER}version = {version}\n", *map(_target_text, lock.targets)])


def with_contents_hash(target: LockedTarget) -> LockedTarget:
    """Seal a target with the hash of its table, as a reader of the file will see that."""
    (table,) = parse_toml(_target_text(target))["target"]
    return replace(target, contents_hash=contents_hash(table), is_edited=False)


def _needs_version_2(target: LockedTarget) -> bool:
    """Tell whether a target has something that a reader of version 1 would misread.

    That is parts, nvcc's archives, a driver, or a file that is not at a plain address.
    """
    if target.archives or target.parts or "--project" in target.flags:
        return True
    for package in target.files:
        is_indirect = package.page or package.real_filename or "${" in (package.url or "")
        if is_indirect or package.name == compat.PACKAGE:
            return True
    return False


def _without_placeholders(target: LockedTarget) -> LockedTarget:
    """Escape `${` in a target's addresses, where in version 1 it is plain text."""

    def plain(package: LockedPackage) -> LockedPackage:
        url = package.url and package.url.replace("${", "$%7B")
        build_requirements = tuple(map(plain, package.build_requirements))
        return replace(package, url=url, build_requirements=build_requirements)

    return replace(target, packages=tuple(map(plain, target.packages)))


def _target_text(target: LockedTarget) -> str:
    return "\n".join(_tables("[[target]]", msgspec.to_builtins(TargetTable.of(target))))


def _tables(header: str, values: Mapping[str, Any]) -> Iterator[str]:
    """Yield the text of a table, and then of those below it.

    Headers are written here so that a package's lines stay together in a diff.
    """
    lines = [header]
    below: list[str] = []
    for key, value in values.items():
        path = f"{header.strip('[]')}.{key}"
        if isinstance(value, dict):
            below += _tables(f"[{path}]", value)
        elif isinstance(value, list | tuple) and all(isinstance(row, dict) for row in value):
            for row in value:
                below += _tables(f"[[{path}]]", row)
        else:
            lines.append(_line(key, value))
    yield "\n".join(lines) + "\n"
    yield from below


def _line(key: str, value: object) -> str:
    """Return a key with its value. A list stays on one line if it fits."""
    import tomli_w

    line = tomli_w.dumps({key: value}).rstrip("\n")
    flat = re.sub(r",?\n\]$", "]", line.replace("[\n    ", "[").replace(",\n    ", ", "))
    return flat if len(flat) <= 100 else line


def _read_target(values: dict[str, Any]) -> LockedTarget:
    try:
        table = msgspec.convert(values, TargetTable)
    except msgspec.ValidationError as error:
        raise ValueError(_describe(error, values)) from None
    is_edited = table.contents_hash is not None and table.contents_hash != contents_hash(values)
    return table.to_model(is_edited=is_edited)


def _describe(error: msgspec.ValidationError, target: dict[str, Any]) -> str:
    """Say which value of which package is wrong. msgspec gives `$.package[3].sha256`."""
    complaint, _, path = str(error).rpartition(" - at `$")
    lead = ""
    key = "target"
    value: Any = target
    for name, position in re.findall(r"\.([\w-]+)|\[([0-9]+)\]", path if complaint else ""):
        key = name or key
        value = value[name or int(position)]
        if key in ("package", "build-requirement") and isinstance(value, dict) and "name" in value:
            lead += f"package {value['name']}: "
    if missing := re.match(r"Object missing required field `(.+?)`", str(error)):
        return f"{lead}{missing[1]!r} is missing"
    if re.match(r"Expected `[^`]+`, got `", str(error)):
        return f"{lead}{key} has the wrong type"
    return f"{lead}{value!r} is not a valid {'flag' if key == 'flags' else key}"
