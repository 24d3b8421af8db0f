"""Conda channels: their records, and py-rattler's solver over them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import unquote, urlsplit

from cudalock.core.findings import Finding, Undetermined
from cudalock.core.redaction import redact
from cudalock.cuda.conda import conda_table
from cudalock.cuda.target import MACHINES, MACOS
from cudalock.cuda.values import Glibc
from cudalock.index.condarc import Channel
from cudalock.index.credentials import expanded
from cudalock.index.rattler.process import Rattler, RattlerFailed

VirtualPackage = tuple[str, str, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """One file of a channel."""

    name: str
    version: str
    build: str
    build_number: int
    channel: str
    url: str = field(repr=False)
    """It may hold credentials and placeholders."""
    sha256: str | None
    md5: str | None
    size: int | None
    depends: tuple[str, ...]
    constrains: tuple[str, ...]
    noarch: str | None

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def filename(self) -> str:
        """The name of its file."""
        return unquote(urlsplit(self.url).path).rpartition("/")[2]

    @property
    def needed_names(self) -> list[str]:
        """The names of the packages that it depends on."""
        return [spec_name(spec) for spec in self.depends]


def spec_name(spec: str) -> str:
    """Return the package's name in one of conda's requirements."""
    return re.split(r"[^\w.-]", spec.rpartition("::")[2], maxsplit=1)[0].lower()


def system_packages(platform: str, glibc: Glibc | None) -> list[VirtualPackage]:
    """Return the virtual packages of a machine with no GPU. The kernel's version is assumed."""
    if platform == "win-64":
        return [("__win", "10", "0"), ("__archspec", "1", "x86_64")]
    if platform == "osx-arm64":
        return [("__unix", "0", "0"), ("__osx", f"{MACOS}.0", "0"), ("__archspec", "1", "arm64")]
    found = [
        ("__unix", "0", "0"),
        ("__linux", "5.10", "0"),
        ("__archspec", "1", MACHINES[platform]),
    ]
    return [*found, ("__glibc", str(glibc), "0")] if glibc else found


class Channels:
    """Some channels, in order of priority, for one platform."""

    def __init__(self, rattler: Rattler, platform: str, exclude_newer: datetime | None) -> None:
        self._rattler = rattler
        self._platforms = [platform, "noarch"]
        self._exclude_newer = exclude_newer and exclude_newer.timestamp()
        self._urls: dict[str, Channel] = {}
        self._urls_by_name: dict[str, list[str]] = {}
        """One channel may be written in several ways, as by its name and by its URL."""
        setting = str(rattler.settings.get("channel_priority")).lower()
        self._priority = {"strict": "Strict", "disabled": "Disabled"}.get(setting, "Flexible")
        self._loaded: set[str] = set()
        self.has_python = False
        self.watched: list[Record] = []
        """The loaded records of the packages in data/conda.toml that have GPU code."""

    @property
    def names(self) -> list[str]:
        """The channels' names, in order of priority."""
        return list(dict.fromkeys(channel.name for channel in self._urls.values()))

    def add(self, written: str, fix: str) -> None:
        """Read a channel's index. All channels have to be added before anything is loaded."""
        for channel in self._rattler.settings.resolve(written):
            place = redact(channel.location, values=False)
            expanded(channel.location)  # so that an unset variable is named, and a set one hidden
            try:
                answer = self._rattler.ask(
                    "reach", channel=channel.location, platforms=self._platforms
                )
            except RattlerFailed as error:
                cause = error.detail.splitlines()[-1].strip()
                where = "" if place == channel.name else f" at {place}"
                message = f"cannot read the channel {channel.name}{where}\n{cause}"
                if channel.setting:
                    message += f"\nthat is by {self._rattler.settings.provenance(channel.setting)}"
                    fix += "\n--isolated ignores this machine's settings"
                raise Undetermined(Finding("network", "error", message, fix)) from None
            self._urls.setdefault(answer["url"], channel)
            self._urls_by_name.setdefault(channel.name, []).append(answer["url"])
            self.has_python = self.has_python or answer["has_python"]

    def load(self, names: Iterable[str]) -> None:
        """Load all that these names may lead to."""
        names = sorted(set(names) - self._loaded)
        if not names:
            return
        self._loaded.update(names)
        rows = (row.names for row in conda_table().family if row.role != "bindings")
        answer = self._rattler.ask(
            "load",
            platforms=self._platforms,
            names=names,
            exclude_newer=self._exclude_newer,
            watch="|".join(f"(?x:{row.removeprefix('(?x)')})" for row in rows),
        )
        self.watched += map(self._record, answer["records"])

    def matching(self, spec: str) -> list[tuple[str, str]]:
        """Return the version and URL of each loaded record that matches, newest first."""
        answer = self._rattler.ask("matching", name=spec_name(spec), spec=spec)
        return [(version, url) for version, url in answer["records"]]

    def has(self, spec: str) -> bool:
        """Tell whether any channel has a record that matches."""
        self.load([spec_name(spec)])
        return bool(self.matching(spec))

    def comes_before(self, one: str, other: str) -> bool:
        """Tell whether the first file's channel is of higher priority than the second's."""
        first = [one.startswith(base) for base in self._urls]
        second = [other.startswith(base) for base in self._urls]
        return self._priority != "Disabled" and first > second

    def solve(
        self,
        specs: Sequence[str],
        *,
        virtual: Sequence[VirtualPackage],
        constraints: Sequence[str] = (),
        left_out: Collection[Record] = (),
        only_from: Mapping[str, str] | None = None,
        locked: Mapping[str, str] | None = None,
    ) -> list[Record] | str:
        """Return the records of a solution, or py-rattler's account of the conflict.

        `only_from` ties names to channels, and `locked` gives the file to prefer for a name.
        """
        files: dict[str, list[str]] = {}
        for record in left_out:
            files.setdefault(record.name, []).append(record.url)
        answer = self._rattler.ask(
            "solve",
            specs=specs,
            constraints=constraints,
            platforms=self._platforms,
            virtual=virtual,
            left_out=files,
            only_from={
                name: self._urls_by_name.get(channel, [])
                for name, channel in (only_from or {}).items()
            },
            locked=locked or {},
            priority=self._priority,
        )
        if "conflict" in answer:
            return redact(answer["conflict"])
        return sorted(map(self._record, answer["records"]), key=lambda record: record.name)

    def _record(self, fields: dict[str, Any]) -> Record:
        base = fields["url"].rsplit("/", 2)[0]
        channel = self._urls.get(f"{base}/")
        name = channel.name if channel else redact(base, values=False)
        specs: dict[str, Any] = {key: tuple(fields[key]) for key in ("depends", "constrains")}
        return Record(**(fields | specs), channel=name)
