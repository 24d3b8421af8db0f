"""Installing ready-made packages, with a check before uv and one after it.

Each wheel's zip directory is read first, by range, to refuse a zip bomb before it is downloaded.

uv checks a wheel's hash as it downloads, and trusts the unpacked copy ever after. The
environments that uv itself makes hold hard links to that copy, so an edit in one damages it. So
what came out of the cache is compared with its RECORD.
"""

from __future__ import annotations

import collections
import contextlib
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zipfile import ZipInfo

from cudalock.binary.archive import Archive, Bomb, DamagedFile
from cudalock.core.findings import CudalockError, Finding, Refused, Undetermined
from cudalock.core.redaction import server_of
from cudalock.index.cache import index_cache
from cudalock.index.files import Content, File
from cudalock.index.http import CONNECTIONS, Http, NoAnswer
from cudalock.install.options import InstallOptions
from cudalock.install.uv import Uv
from cudalock.installed.records import distributions, normalise, record_hash, recorded_files
from cudalock.lock.model import LockedPackage

_CRCS = "wheel-crcs-v1"
_SCREENED = "screened-v1"

_Crcs = dict[str, int | None]
_Recorded = tuple[str, str]
"""A hash and a size from a RECORD."""


class WheelInstaller:
    """Installs the wheels of one generation."""

    def __init__(self, packages: Sequence[LockedPackage], uv: Uv, options: InstallOptions) -> None:
        self._packages = packages
        self._uv = uv
        self._options = options
        self._disk = index_cache()
        self._fresh: list[LockedPackage] = []
        """Those that were fetched again, into a cache of this install's own."""

    def install(self, python: Path, site: Path) -> None:
        """Install the wheels, and fetch again those whose copy in uv's cache is damaged."""
        if not self._packages:
            return
        _screen(self._packages, self._uv)
        clock = self._uv.scratch / "began"
        clock.touch()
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
        """Install from uv's own cache, and return the packages that a failure names.

        uv has no one wording for a damaged cache.
        """
        packages = self._from_shared_cache()
        try:
            self._uv.install(packages, python)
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

    def _suspects(self, site: Path, began: int) -> list[tuple[LockedPackage, _Crcs]]:
        """Return the packages with files that differ from their RECORD, and those files' CRCs."""
        records = {name: recorded_files(folder) for name, folder in distributions(site).items()}
        # A file with several owners may be that of any of them.
        entries: dict[str, list[_Recorded]] = collections.defaultdict(list)
        for files in records.values():
            for path, entry in files.items():
                entries[path].append(entry)
        suspects = []
        for package in self._from_shared_cache():
            own = {path: entries[path] for path in records.get(normalise(package.name), ())}
            odd = _differing(site, own, began, thorough=self._options.reinstall)
            if (found := _crcs(site, odd)) and not self._was_published_so(package, found):
                suspects.append((package, found))
        return suspects

    def _was_published_so(self, package: LockedPackage, found: _Crcs) -> bool:
        """Has the wheel itself these CRCs? Some were changed after their RECORD was written."""
        if found.items() <= (self._disk.get(_CRCS, package.sha256) or {}).items():
            return True
        listed = _listed_crcs(package, self._uv)
        if agrees := bool(listed) and all(listed.get(path) == crc for path, crc in found.items()):
            self._disk.put(_CRCS, package.sha256, found)
        return agrees


def _differing(
    site: Path, files: Mapping[str, Sequence[_Recorded]], began: int, *, thorough: bool
) -> Iterator[str]:
    """Yield the files that differ from their record.

    Hashing gigabytes is left to `--reinstall`. An edited file is newer than all that were unpacked
    with it, so otherwise the hashing goes from the newest older than this install to a whole one.
    """
    lead = f"{site}/"
    hashed = []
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


def _crcs(site: Path, paths: Iterable[str]) -> _Crcs:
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


def _screen(packages: Sequence[LockedPackage], uv: Uv) -> None:
    """Refuse a zip bomb, which uv would unpack, and a path outside, which it would silently skip.

    Every other fault is left for uv to meet, since it checks the hash.
    """
    disk = index_cache()
    waiting = [package for package in packages if not disk.get(_SCREENED, package.sha256)]
    if not waiting:
        return
    network = uv.sources.network
    with ThreadPoolExecutor(CONNECTIONS) as pool, contextlib.closing(Http(network)) as http:
        directories = pool.map(lambda package: _members(package, uv, http), waiting)
        for package, members in zip(waiting, directories, strict=True):
            for name in (member.filename for member in members):
                if name.startswith("/") or ".." in name.split("/"):
                    raise _refusal(package, f"it has a path outside its folder, {name!r}")
            if members:
                disk.put(_SCREENED, package.sha256, True)


def _listed_crcs(package: LockedPackage, uv: Uv) -> dict[str, int]:
    """Return the CRC of each path in site-packages. It is empty if the wheel is out of reach."""
    with contextlib.closing(Http(uv.sources.network)) as http:
        members = _members(package, uv, http)
    data_folder = re.compile(r"^[^/]+\.data/(pure|plat)lib/")
    return {data_folder.sub("", member.filename): member.CRC for member in members}


def _members(package: LockedPackage, uv: Uv, http: Http) -> list[ZipInfo]:
    if not package.filename.endswith(".whl"):
        return []
    url = http.credentials.learn(package.location(uv.lock_dir))
    if server_of(url) in uv.silent_servers:
        return []
    file = File(package.filename, url, package.sha256, package.size)
    try:
        with contextlib.closing(Content(file, http, dispensable=True)) as content:
            return Archive(content).members
    except Bomb as error:
        raise _refusal(package, str(error)) from None
    except NoAnswer:
        uv.silent_servers.add(server_of(url))
        return []
    except (CudalockError, DamagedFile):
        return []


def _refusal(package: LockedPackage, problem: str) -> Refused:
    message = f"{package.filename} cannot be installed: {problem}"
    return Refused(Finding("damaged-file", "error", message, "lock another release of it"))
