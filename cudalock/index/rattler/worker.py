"""A process that drives py-rattler: one JSON job on each line of stdin, one answer on stdout.

py-rattler can crash as its process ends, so it gets a process of its own, which never ends in an
orderly way.
"""

from __future__ import annotations

import asyncio
import base64
import hashlib
import json
import os
import re
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import rattler
from rattler import MatchSpec, RepoDataRecord
from rattler.exceptions import SolverError
from rattler.install import InstallerReporter
from rattler.networking.middleware import (
    AddHeadersMiddleware,
    AuthenticationMiddleware,
    MirrorMiddleware,
    RetryMiddleware,
)
from rattler.package_cache import PackageCache, ValidationMode

from cudalock.core.redaction import expand, redact
from cudalock.index.credentials import Login, split_login

Json = dict[str, Any]
Records = dict[str, list[RepoDataRecord]]


class _Source:
    """One channel's loaded records, less those that one solve may not use."""

    def __init__(self, url: str, records: Records, job: Json) -> None:
        self._url = url
        self._records = records
        self._left_out: dict[str, list[str]] = job["left_out"]
        self._only_from: dict[str, list[str]] = job["only_from"]

    def usable(self, name: str) -> list[RepoDataRecord]:
        records = self._records.get(name, [])
        if name in self._left_out:
            files = set(self._left_out[name])
            records = [record for record in records if record.url not in files]
        return records if self._url in self._only_from.get(name, [self._url]) else []

    async def fetch_package_records(
        self, platform: rattler.Subdir, name: rattler.PackageName
    ) -> list[RepoDataRecord]:
        # A solve names one platform, and gets the noarch records with it.
        return self.usable(name.normalized)

    def package_names(self, platform: rattler.Subdir) -> list[str]:
        return list(self._records)


class _Worker:
    def __init__(self, cache: Path, offline: bool) -> None:
        self._cache = cache
        self._offline = offline
        self.secrets = _Secrets()
        self._connect()
        self._channels: dict[str, Records] = {}
        self._loaded: set[str] = set()

    def _connect(self) -> None:
        action: Any = "force-cache-only" if self._offline else "cache-or-fetch"
        self._client = self.secrets.client()
        self._known_secrets = len(self.secrets)
        settings = rattler.SourceConfig(cache_action=action)
        self._gateway = rattler.Gateway(self._cache / "repodata", settings, client=self._client)

    def _connect_again(self) -> None:
        if len(self.secrets) != self._known_secrets:
            self._connect()

    async def reach(self, job: Json) -> Json:
        """Load one channel's index, and say where the channel is."""
        channel = rattler.Channel(self.secrets.add(job["channel"]))
        self._connect_again()
        found = await self._gateway.query([channel], job["platforms"], ["python"], recursive=False)
        self._channels.setdefault(channel.base_url, defaultdict(list))
        return {"url": channel.base_url, "has_python": any(found)}

    async def load(self, job: Json) -> Json:
        """Load all that some names may lead to, and describe the new records of watched names."""
        names = [name for name in job["names"] if name not in self._loaded]
        channels = list(map(rattler.Channel, self._channels))
        cutoff = job["exclude_newer"]
        fresh: Records = defaultdict(list)
        if names:
            for part in await self._gateway.query(channels, job["platforms"], names):
                for record in part:
                    # py-rattler's own filter would drop the records that have no date.
                    if cutoff and record.timestamp and record.timestamp.timestamp() > cutoff:
                        continue
                    if (name := record.name.normalized) not in self._loaded:
                        self._channel_of(record)[name].append(record)
                        fresh[name].append(record)
        self._loaded.update(names, fresh)
        watched = [name for name in fresh if re.fullmatch(job["watch"], name)]
        return {"records": [_describe(record) for name in watched for record in fresh[name]]}

    def _channel_of(self, record: RepoDataRecord) -> Records:
        if len(self._channels) == 1:
            return next(iter(self._channels.values()))
        url = record.url
        known = [base for base in self._channels if url.startswith(base) or record.channel == base]
        return self._channels[max(known, key=len, default=list(self._channels)[-1])]

    async def matching(self, job: Json) -> Json:
        spec = MatchSpec(job["spec"])
        listed = (r for records in self._channels.values() for r in records.get(job["name"], []))
        ordered = sorted(filter(spec.matches, listed), key=lambda r: r.version, reverse=True)
        return {"records": [[str(record.version), record.url] for record in ordered]}

    async def solve(self, job: Json) -> Json:
        sources = [_Source(url, records, job) for url, records in self._channels.items()]
        # py-rattler would take a locked record even if it is left out.
        kept = [
            record
            for name, filename in job["locked"].items()
            for source in sources
            for record in source.usable(name)
            if record.file_name == filename
        ]
        virtual = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
            )
            for name, version, build in job["virtual"]
        ]
        try:
            records = await rattler.solve(
                sources,
                [MatchSpec(spec) for spec in job["specs"]],
                platforms=job["platforms"][:1],
                locked_packages=list({r.name.normalized: r for r in reversed(kept)}.values()),
                virtual_packages=virtual,
                constraints=[MatchSpec(spec) for spec in job["constraints"]],
                channel_priority=rattler.ChannelPriority[job["priority"]],
            )
        except SolverError as error:
            return {"conflict": str(error).strip()}
        return {"records": [_describe(record) for record in records]}

    async def install(self, job: Json) -> Json:
        # Binaries stay hard links, so a change to one in any environment reaches the cache.
        checked = PackageCache.new_layered([self._cache / "pkgs"], False, ValidationMode.full())
        for record in job["records"]:
            base, *rest = record["url"].rsplit("/", 2)
            record["url"] = "/".join([self.secrets.add(base).rstrip("/"), *rest])
        self._connect_again()
        await rattler.install(
            [_record(fields) for fields in job["records"]],
            job["prefix"],
            package_cache=checked,
            platform=rattler.Subdir(job["platform"]),
            execute_link_scripts=False,
            client=self._client,
            reporter=_Watcher(job["records"], self._cache / "pkgs", job["progress"]),  # type: ignore[abstract]
        )
        return {}


def _describe(record: RepoDataRecord) -> Json:
    noarch = None
    if record.noarch.python:
        noarch = "python"
    elif record.noarch.generic:
        noarch = "generic"
    return {
        "name": record.name.normalized,
        "version": str(record.version),
        "build": str(record.build),
        "build_number": record.build_number,
        "url": record.url,
        "sha256": record.sha256.hex() if record.sha256 else None,
        "md5": record.md5.hex() if record.md5 else None,
        "size": record.size,
        "depends": record.depends,
        "constrains": record.constrains,
        "noarch": noarch,
    }


def _record(fields: Json) -> RepoDataRecord:
    channel, subdir, _ = fields["url"].rsplit("/", 2)
    package = rattler.PackageRecord(
        fields["name"],
        fields["version"],
        rattler.BuildString.new_unchecked(fields["build"]),
        fields["build_number"],
        subdir,
        noarch=fields["noarch"],
        depends=fields["depends"],
        sha256=bytes.fromhex(fields["sha256"]) if fields["sha256"] else None,
        md5=bytes.fromhex(fields["md5"]) if fields["md5"] else None,
        size=fields["size"],
    )
    return RepoDataRecord(package, fields["filename"], fields["url"], f"{channel}/")


async def _serve() -> None:
    worker = _Worker(Path(sys.argv[1]), offline="--offline" in sys.argv)
    for line in sys.stdin:
        job = json.loads(worker.secrets.hide(line))
        try:
            answer = await getattr(worker, job["do"])(job)
        except Exception as error:  # py-rattler's exceptions share no base class
            answer = {"error": str(error).strip() or type(error).__name__}
        print(worker.secrets.restore(json.dumps(answer)), flush=True)
    os._exit(0)


def main() -> None:
    """Answer jobs until stdin ends."""
    asyncio.run(_serve())


class _Channel(NamedTuple):
    written: str
    """As the main process knows it."""
    public: str
    real: str
    login: Login | None


class _Secrets:
    """The secrets of channels.

    py-rattler writes a channel's URL into caches and prefixes, so it sees only a public one.
    """

    def __init__(self) -> None:
        self._channels: list[_Channel] = []

    def __len__(self) -> int:
        return len(self._channels)

    def add(self, written: str) -> str:
        """Keep the secrets of a channel, and return the name or URL that py-rattler may see."""
        public = redact(written, values=False)
        if public == written and "${" not in written:
            return written
        real, login = split_login(expand(written).rstrip("/") + "/")
        if "://" not in real:  # a variable held a name on the default server
            real = rattler.Channel(real).base_url
        if "${" in public:  # that is no URL, so a name that cannot exist stands in
            public = f"http://{hashlib.sha256(real.encode()).hexdigest()[:16]}.invalid/channel"
        channel = _Channel(written.rstrip("/") + "/", rattler.Channel(public).base_url, real, login)
        if channel not in self._channels:
            self._channels.append(channel)
            self._channels.sort(key=lambda known: len(known.public), reverse=True)
        return channel.public

    def hide(self, text: str) -> str:
        """Put the public URL of each channel in place of the written one."""
        for channel in self._channels:
            text = text.replace(channel.written, channel.public)
        return text

    def restore(self, text: str) -> str:
        """Put the written URL of each channel back."""
        for channel in self._channels:
            text = text.replace(channel.public, channel.written)
        return text

    def client(self) -> rattler.Client:
        """Return a client that sends requests for public URLs to the real ones, with logins."""
        if not self._channels:
            return rattler.Client.default_client()
        moved = {
            channel.public: [channel.real]
            for channel in self._channels
            if channel.real != channel.public
        }
        layers = [AddHeadersMiddleware(self._headers), MirrorMiddleware(moved)]
        return rattler.Client([RetryMiddleware(3), *layers, AuthenticationMiddleware()])  # type: ignore[list-item]

    def _headers(self, host: str, path: str) -> dict[str, str] | None:
        for channel in self._channels:
            place = urlsplit(channel.public)
            if host.strip("[]") == place.hostname and path.startswith(place.path) and channel.login:
                pair = f"{channel.login.user}:{channel.login.password}".encode()
                return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
        return None


class _Watcher(InstallerReporter):
    """Shows an install's progress, and stops it before a package links a file outside the prefix.

    py-rattler keeps an archive's members inside the cache, but believes the package's own list.
    """

    def __init__(self, records: list[dict[str, Any]], cache: Path, shown: bool) -> None:
        self._folders = {
            record["name"].lower(): cache / "{name}-{version}-{build}".format(**record)
            for record in records
        }
        self._shown = shown
        self._drawn_at = 0.0
        self._linked = 0
        self._received: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        self._draw()

    def on_link_start(self, operation: int, package_name: str) -> int:
        try:
            for path in _listed_paths(self._folders[package_name.lower()] / "info"):
                if path.startswith("/") or ".." in path.split("/"):
                    raise ValueError(f"it has a path outside the prefix, {path!r}")
        except Exception as error:  # py-rattler would ignore it, and go on
            print(json.dumps({"error": f"{package_name} is not linked: {error}"}), flush=True)
            os._exit(1)
        return operation

    def on_link_complete(self, index: int) -> None:
        self._linked += 1
        self._draw()

    def _draw(self) -> None:
        if self._shown and time.monotonic() > self._drawn_at + 0.1:
            self._drawn_at = time.monotonic()
            megabytes = sum(list(self._received.values())) >> 20
            line = f"{self._linked} of {len(self._folders)} conda packages, {megabytes} MB fetched"
            sys.stderr.write(f"\r\x1b[K  {line}")
            sys.stderr.flush()


def _listed_paths(info: Path) -> list[str]:
    present = os.listdir(info)
    if "paths.json" in present:
        return [row["_path"] for row in json.loads((info / "paths.json").read_bytes())["paths"]]
    return (info / "files").read_text(errors="replace").splitlines() if "files" in present else []
