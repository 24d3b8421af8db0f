"""The cache of built wheels.

A folder for each source and toolchain holds one entry for each set of values that a build of it
could have read. An entry has the wheel and a record, which says when the wheel may be used.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cudalock.files.storage import cache_dir, writable
from cudalock.install.build_inputs import digest_of
from cudalock.install.manifest import read_json
from cudalock.install.records import record_hash
from cudalock.system.files import remove

_RECORD = "build.json"


class Built(NamedTuple):
    wheel: Path
    built_in: Path
    """The generation that it was built in, which its files may name."""


def builds_folder() -> Path:
    """Where built wheels are kept. A team's folder may be one that this user can only read."""
    shared = os.environ.get("CUDALOCK_BUILDS_DIR")
    return Path(os.path.abspath(shared)) if shared else writable(cache_dir() / "builds")


def find_build(place: Path, inputs: Mapping[str, str]) -> Built | None:
    """Return the newest wheel that is whole, and was built with the same inputs."""
    for entry, record in _entries(place, inputs):
        with contextlib.suppress(OSError, LookupError, TypeError):
            for wheel in entry.glob("*.whl"):
                if [wheel.name, record_hash(str(wheel))] == record["wheel"]:
                    return Built(wheel, Path(record["built_in"]))
    return None


def store_build(
    draft: Path, words: frozenset[str], inputs: Mapping[str, str], generation: Path
) -> Built:
    """Make an entry of a folder with a new wheel, in place of those for the same inputs."""
    wheel = next(draft.glob("*.whl"))
    record = {
        "wheel": [wheel.name, record_hash(str(wheel))],
        "built_in": str(generation),
        "inputs": digest_of(inputs, words),
        "words": sorted(words),
    }
    (draft / _RECORD).write_text(json.dumps(record), encoding="utf-8")
    for superseded, _ in list(_entries(draft.parent, inputs)):
        with contextlib.suppress(OSError):  # it is a colleague's
            remove(superseded)
    entry = draft.rename(draft.with_name(f"wheel-{time.time_ns()}"))
    return Built(entry / wheel.name, generation)


def _entries(place: Path, inputs: Mapping[str, str]) -> Iterator[tuple[Path, Any]]:
    """Yield the entries for these inputs, newest first, each with its record."""
    for entry in sorted(place.glob("wheel-*"), reverse=True):
        record = read_json(entry / _RECORD)
        try:
            is_match = record["inputs"] == digest_of(inputs, frozenset(record["words"]))
        except (LookupError, TypeError):
            continue
        if is_match:
            yield entry, record
