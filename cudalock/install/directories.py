"""What a locked wheel's zip directory says, read by range before uv downloads it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipInfo

from cudalock.binary.archive import Archive, Bomb, DamagedFile
from cudalock.core.findings import CudalockError, Finding, Refused
from cudalock.core.redaction import server_of
from cudalock.index.cache import index_cache
from cudalock.index.files import Content, File
from cudalock.index.http import CONNECTIONS, Http, NoAnswer
from cudalock.install.uv import Uv
from cudalock.lock.model import LockedPackage

_SCREENED = "screened-v1"


def screen(packages: Sequence[LockedPackage], uv: Uv) -> None:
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


def checksums(package: LockedPackage, uv: Uv) -> dict[str, int]:
    """The CRC of each path in site-packages. Empty if the wheel is out of reach."""
    with contextlib.closing(Http(uv.sources.network)) as http:
        members = _members(package, uv, http)
    return {re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", m.filename): m.CRC for m in members}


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
