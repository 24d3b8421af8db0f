"""A hash of what input files say, by which a lock is known to be stale."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cudalock.core.redaction import redact
from cudalock.files.snapshot import Snapshot
from cudalock.index.files import local_path
from cudalock.index.source_metadata import tree_metadata
from cudalock.request.local_projects import computed_needs
from cudalock.request.model import Direct, Options, Request
from cudalock.request.reading import read_request


def read_as_written(
    paths: Sequence[Path],
    flags: Options,
    project: Path | None = None,
    *,
    files: Snapshot | None = None,
) -> Request:
    """Read inputs with no network, no credentials, and no flags but those that choose lines."""
    reading = Options(
        extras=flags.extras, groups=flags.groups, project=flags.project, ecosystem=flags.ecosystem
    )
    return read_request(paths, reading, secrets=False, project=project, files=files)


def input_hash(request: Request, *, with_computed: bool = True) -> str:
    """Return a hash of what a request means.

    Of a request from `read_as_written`. Order, comments, mirrors and logins do not count.
    Released locks have the hash without `computed_needs`.
    """
    more = [*_settings(request.options), *_local_needs(request, request.direct)]
    more += _placements(request)
    if with_computed:
        more += computed_needs(request)
    more += [f"unread {redact(line, values=False)}" for line in request.unread]
    more += [f"excluded {name}" for name in request.excluded]
    on_linux = (bounds for bounds, where in request.pythons if any("linux" in p for p in where))
    more += {f"python {clause}" for bounds in on_linux for clause in bounds}.difference(more)
    digest = request.digest()
    if not more:
        return digest
    return hashlib.sha256("\n".join([digest, *sorted(more)]).encode()).hexdigest()


def has_hash(request: Request, recorded: str) -> bool:
    """Tell whether a lock's `request-hash` is that of a request from `read_as_written`."""
    return any(input_hash(request, with_computed=choice) == recorded for choice in (True, False))


def _settings(options: Options) -> Iterator[str]:
    for name in ("driver", "platform", "glibc", "relax"):
        if value := getattr(options, name):
            yield f"{name} {value}"
    yield from (f"python {clause}" for clause in options.python or ())
    yield from (f"gpu {gpu.capability}" for gpu in options.gpus or ())
    if options.gpus == ():
        yield from ["gpu none"]
    yield from (f"host {path.name}" for path in options.hosts or ())
    yield from (f"channel {c}" for c in options.channels or () if "://" not in c and "$" not in c)
    lists = ("trusted", "exclude_nodes", "no_binary", "only_binary", "all_releases", "only_final")
    for name in lists:
        yield from (f"{name} {each}" for each in getattr(options, name) or ())


def _placements(request: Request) -> Iterator[str]:
    """The reserved places, other than the folders of the inputs themselves."""
    asked = {direct.url for direct in request.direct}
    waiting = {each.url: each for each in reversed(request.reserved) if each.url not in asked}
    for direct in waiting.values():
        folder = local_path(direct.url)
        if not (folder and os.path.realpath(folder / "pyproject.toml") in request.files):
            yield f"reserved {direct.name} @ {direct}"
            yield from _local_needs(request, [direct])


def _local_needs(request: Request, places: Iterable[Direct]) -> Iterator[str]:
    for direct in (each for each in places if not each.is_project):
        folder = None if direct.is_git else local_path(direct.url)
        if folder and folder.is_dir():
            for line in tree_metadata(folder, request.edits).requires:
                yield f"{direct.written} needs {line}"
