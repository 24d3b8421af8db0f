"""Evidence that was read ahead of time, keyed by each file's sha256. It is only a cache."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from functools import cache
from typing import Any

from packaging.tags import Tag
from packaging.version import Version

from cudalock.cuda.families import families_table
from cudalock.cuda.tables import read_data

_HASH_START = len('{"sha256":"')


def filename_of(project: str) -> str:
    """Return the name of a project's file. A conda package is named like `conda:pytorch`."""
    return f"{project.replace(':', '-')}.jsonl"


def catalogued(project: str, sha256: str) -> dict[str, Any] | None:
    """Return the catalogue's facts about a file, if it has any."""
    line = _lines(project).get(sha256)
    facts: dict[str, Any] | None = json.loads(line) if line else None
    return facts


def is_worth_listing(version: Version, tags: Collection[Tag] | None) -> bool:
    """Tell whether a file is a released Linux wheel for a Python that cudalock can install."""
    return not version.is_prerelease and any(
        re.fullmatch(r"(many)?linux.*_(x86_64|aarch64)", tag.platform)
        and re.fullmatch(r"none|abi3|cp3([6-9]m?|[0-9]{2})", tag.abi)
        for tag in tags or ()
    )


def format_line(sha256: str, filename: str, facts: dict[str, Any]) -> str:
    """Return a file's line. The hash comes first, so that it can be found without parsing."""
    return json.dumps({"sha256": sha256, "file": filename, **facts}, separators=(",", ":"))


@cache
def _lines(project: str) -> dict[str, str]:
    """A project's lines by hash. Parsing them all would cost more than a warm solve."""
    if project not in families_table().catalogued:
        return {}
    lines = read_data(f"catalogue/{filename_of(project)}").splitlines()
    return {line[_HASH_START : _HASH_START + 64]: line for line in lines}
