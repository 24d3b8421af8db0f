"""Conda's settings: which channels there are, and where."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cudalock.core.findings import bad_input
from cudalock.core.redaction import redact
from cudalock.cuda.conda import conda_table
from cudalock.files.storage import MAX_SETTINGS, parse_yaml, read_text

_FILES_IN_A_FOLDER = (".condarc", "condarc", "condarc.d", ".mambarc")
_FROM_VARIABLES = ("channel_alias", "channel_priority", "ssl_verify")
_LISTS = ("channels", "default_channels", "denylist_channels", "allowlist_channels")
_OLDER_NAMES = {"whitelist_channels": "allowlist_channels", "verify_ssl": "ssl_verify"}


@dataclass(frozen=True, slots=True)
class Channel:
    """A conda channel, and where conda's settings put it."""

    name: str
    """As people write it, without credentials."""
    location: str = field(repr=False)
    """A URL, or a name on py-rattler's default server."""
    setting: str = ""
    """The key of conda's settings that says where it is, if one does."""


@dataclass(frozen=True, slots=True)
class CondaSettings:
    """The merged settings of conda and mamba on this machine."""

    values: dict[str, Any] = field(default_factory=dict, repr=False)
    origins: dict[str, str] = field(default_factory=dict)
    """For each key, the strongest file or variable that sets it."""

    def get(self, key: str) -> Any:
        """Return a setting, or None."""
        return self.values.get(key)

    def provenance(self, key: str) -> str:
        """Name a setting and where it was set, for a message."""
        return f"conda's {key}, set in {self.origins[key]}"

    def listed(self, key: str) -> list[str]:
        """Return a setting that is a list of channels."""
        return [with_braces(str(item)) for item in self.get(key) or ()]

    def resolve(self, written: str) -> list[Channel]:
        """Return the channels that a name stands for. There may be several, as for `defaults`."""
        name = redact(written, values=False).rstrip("/")
        groups = self.get("custom_multichannels") or {}
        members = [written]
        key = ""
        if name in groups:
            key = "custom_multichannels"
            members = groups[name]
        elif name == "defaults" and self.get("default_channels"):
            key = "default_channels"
            members = self.listed(key)
        elif name == "defaults":
            members = conda_table().defaults
        located = (self._locate(with_braces(str(member)).rstrip("/")) for member in members)
        return [Channel(name, location, setting or key) for location, setting in located]

    def forbidding(self, written: str) -> str | None:
        """Return the setting under which conda would refuse a channel, if there is one."""

        def places(names: Iterable[str]) -> set[str]:
            located = (channel.location for name in names for channel in self.resolve(name))
            return {_comparable(location) for location in located}

        if not (self.get("allowlist_channels") or self.get("denylist_channels")):
            return None
        own = places([written])
        allowed = places(self.listed("allowlist_channels"))
        if own & places(self.listed("denylist_channels")):
            return self.provenance("denylist_channels")
        return self.provenance("allowlist_channels") if allowed and own - allowed else None

    def _locate(self, name: str) -> tuple[str, str]:
        """Return where a channel is, and the setting that says so."""
        if re.match(r"[a-z0-9+]+://|\$\{", name):
            return name, ""
        # A label, such as nvidia/label/cuda-12.1.0, is found under its channel.
        for known in (name, name.partition("/")[0]):
            if mirrors := (self.get("mirrored_channels") or {}).get(known):
                location = _address(mirrors[0]) + name.removeprefix(known)
                return location, "mirrored_channels"
            if server := (self.get("custom_channels") or {}).get(known):
                return f"{_address(server)}/{name}", "custom_channels"
        if alias := self.get("channel_alias"):
            return f"{_address(alias)}/{name}", "channel_alias"
        return name, ""


def default_channel() -> str:
    """Return the channel that is used where none is named."""
    return conda_table().default_channel


def with_braces(text: str) -> str:
    """Rewrite $NAME as ${NAME} where that variable is set, since conda fills in both."""
    return re.sub(
        r"\$(\w+)", lambda match: f"${{{match[1]}}}" if match[1] in os.environ else match[0], text
    )


def conda_settings(*, isolated: bool) -> CondaSettings:
    """Merge conda's files and variables as conda does. Lists add up, the stronger first."""
    settings = CondaSettings()
    if isolated:
        return settings
    layers = [(str(path), _read(path)) for path in _files()]
    for origin, layer in [*layers, *_variables()]:
        for written, value in layer.items():
            key = _OLDER_NAMES.get(written, written)
            weaker = settings.values.get(key)
            if isinstance(value, dict) and isinstance(weaker, dict):
                value = {**weaker, **value}
            elif isinstance(value, list) and isinstance(weaker, list):
                value = [*value, *(item for item in weaker if item not in value)]
            if value is not None:
                settings.values[key] = value
                settings.origins[key] = origin
    return settings


def _variables() -> Iterator[tuple[str, dict[str, Any]]]:
    for tool in ("MAMBA", "CONDA"):
        for key in (*_FROM_VARIABLES, *_LISTS):
            if text := os.environ.get(name := f"{tool}_{key.upper()}"):
                yield name, {key: re.split(r"\s*,\s*", text) if key in _LISTS else text}


def _address(value: object) -> str:
    return with_braces(str(value)).rstrip("/")


def _comparable(location: str) -> str:
    import rattler

    public = redact(location, values=False)
    return (public if "${" in public else rattler.Channel(public).base_url).rstrip("/")


_SHAPES = {
    **dict.fromkeys(_LISTS, list),
    **dict.fromkeys(("custom_channels", "custom_multichannels", "mirrored_channels"), dict),
    "proxy_servers": dict,
}


def _read(path: Path) -> dict[str, Any]:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return {}
    settings = parse_yaml(read_text(path, MAX_SETTINGS), path) or {}
    if not isinstance(settings, dict):
        raise bad_input(f"{path} does not hold conda's settings")
    for key, shape in _SHAPES.items():
        if not isinstance(settings.get(key) or shape(), shape):
            raise bad_input(f"{path}: {key} has to be a {'list' if shape is list else 'mapping'}")
    return settings


def _files() -> Iterator[Path]:
    """Yield the files along conda's search path, weakest first."""
    env = os.environ
    beside_conda = env.get("CONDA_EXE") and os.path.dirname(os.path.dirname(env["CONDA_EXE"]))
    folders = [
        "/etc/conda",
        "/var/lib/conda",
        env.get("CONDA_ROOT") or beside_conda,
        env.get("MAMBA_ROOT_PREFIX"),
        env.get("XDG_CONFIG_HOME") and f"{env['XDG_CONFIG_HOME']}/conda",
        "~/.config/conda",
        "~/.conda",
    ]
    names: list[str | None] = [
        f"{folder}/{name}" for folder in folders if folder for name in _FILES_IN_A_FOLDER
    ]
    names += ["~/.condarc", "~/.mambarc"]
    if prefix := env.get("CONDA_PREFIX"):
        names += [f"{prefix}/{name}" for name in _FILES_IN_A_FOLDER]
    for name in filter(None, [*names, env.get("CONDARC"), env.get("MAMBARC")]):
        path = Path(os.path.expanduser(name))
        if os.path.isdir(path):
            yield from sorted([*path.glob("*.yml"), *path.glob("*.yaml")])
        else:
            yield path
