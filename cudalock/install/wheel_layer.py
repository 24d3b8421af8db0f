"""Installing ready-made packages, and checking what came out of uv's cache.

uv checks a wheel's hash as it downloads, and trusts the unpacked copy ever after. The
environments that uv itself makes hold hard links to that copy, so an edit in one damages it.
"""

from __future__ import annotations

import collections
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cudalock.core.findings import Finding, Refused, Undetermined
from cudalock.index.cache import index_cache
from cudalock.install.directories import checksums, screen
from cudalock.install.options import InstallOptions
from cudalock.install.records import distributions, normalise, record_hash, recorded_files
from cudalock.install.uv import Uv
from cudalock.lock.model import LockedPackage

_CRCS = "wheel-crcs-v1"

Crcs = dict[str, int | None]
Entry = tuple[str, str]
"""A hash and a size from a RECORD."""


class Wheels:
    def __init__(self, packages: Sequence[LockedPackage], uv: Uv, options: InstallOptions) -> None:
        self._packages, self._uv, self._options = packages, uv, options
        self._disk = index_cache()
        self._fresh: list[LockedPackage] = []
        """Those that were fetched again, into a cache of this install's own."""

    def install(self, python: Path, site: Path) -> None:
        if not self._packages:
            return
        screen(self._packages, self._uv)
        (clock := self._uv.scratch / "began").touch()
        began = clock.stat().st_mtime_ns
        while unreadable := self._install_shared(python):
            self._fetch_again(unreadable, python)
            self._uv.forget([package.name for package in unreadable])
        suspects = self._suspects(site, began)
        self._fetch_again([package for package, _ in suspects], python)
        for package, found in suspects:
            if found == _crcs(site, found):
                self._disk.put(_CRCS, package.sha256, found)
            else:
                self._uv.forget([package.name])

    def _from_shared_cache(self) -> list[LockedPackage]:
        return [package for package in self._packages if package not in self._fresh]

    def _install_shared(self, python: Path) -> list[LockedPackage]:
        """Returns those that a failure names: uv has no one wording for a damaged cache."""
        try:
            self._uv.install(packages := self._from_shared_cache(), python)
        except Refused as error:
            words = set(map(normalise, re.findall(r"[\w.-]+?(?=-[0-9]|==)", str(error))))
            named = [package for package in packages if normalise(package.name) in words]
            if error.findings[0].code != "install-failed" or self._uv.offline or not named:
                raise
            return named
        return []

    def _fetch_again(self, packages: Sequence[LockedPackage], python: Path) -> None:
        if not packages:
            return
        names = ", ".join(package.name for package in packages)
        if self._uv.offline and not all(package.path for package in packages):
            message = f"the copy of {names} in uv's cache differs from its list of files"
            fix = "install once without --offline"
            raise Undetermined(Finding("damaged-file", "error", message, fix))
        self._options.progress(f"Fetching {names} again, in case the cache's copy is damaged")
        own_cache = str(self._uv.scratch / "cache")
        self._uv.install(packages, python, "--reinstall", "--cache-dir", own_cache)
        self._fresh += packages

    def _suspects(self, site: Path, began: int) -> list[tuple[LockedPackage, Crcs]]:
        records = {name: recorded_files(folder) for name, folder in distributions(site).items()}
        # A file with several owners may be that of any of them.
        entries: dict[str, list[Entry]] = collections.defaultdict(list)
        for files in records.values():
            for path, entry in files.items():
                entries[path].append(entry)
        suspects = []
        for package in self._from_shared_cache():
            own = {path: entries[path] for path in records.get(normalise(package.name), ())}
            odd = _unlike(site, own, began, thorough=self._options.reinstall)
            if (found := _crcs(site, odd)) and not self._came_so(package, found):
                suspects.append((package, found))
        return suspects

    def _came_so(self, package: LockedPackage, found: Crcs) -> bool:
        """Some published wheels were changed after their RECORD was written."""
        if found.items() <= (self._disk.get(_CRCS, package.sha256) or {}).items():
            return True
        listed = checksums(package, self._uv)
        if agrees := bool(listed) and all(listed.get(path) == crc for path, crc in found.items()):
            self._disk.put(_CRCS, package.sha256, found)
        return agrees


def _unlike(
    site: Path, files: Mapping[str, Sequence[Entry]], began: int, *, thorough: bool
) -> Iterator[str]:
    """Files that differ from their record.

    Hashing gigabytes is left to `--reinstall`. An edited file is newer than all that were unpacked
    with it, so otherwise the hashing goes from the newest older than this install to a whole one.
    """
    lead, hashed = f"{site}/", []
    for path, entries in files.items():
        sizes = [size for _, size in entries]
        if path.endswith(".pyc"):
            continue
        try:
            status = os.stat(lead + path)
        except OSError:
            yield path
            continue
        if not all(map(str.isdecimal, sizes)):
            continue
        if str(status.st_size) not in sizes:
            yield path
        elif thorough or status.st_mtime_ns < began:
            hashed.append((status.st_mtime_ns, path))
    for _, path in sorted(hashed, reverse=True):
        digests = [digest.rstrip("=") for digest, _ in files[path]]
        if not all(digest.startswith("sha256=") for digest in digests):
            continue
        if f"sha256={record_hash(lead + path)}" not in digests:
            yield path
        elif not thorough:
            break


def _crcs(site: Path, paths: Iterable[str]) -> Crcs:
    return {path: _crc(site / path) for path in paths}


def _crc(path: Path) -> int | None:
    crc = 0
    try:
        with path.open("rb") as stream:
            while chunk := stream.read(1 << 20):
                crc = zlib.crc32(chunk, crc)
    except OSError:
        return None
    return crc
