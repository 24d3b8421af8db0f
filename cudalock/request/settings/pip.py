"""pip's variables and configuration files."""

from __future__ import annotations

import configparser
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cudalock.core.findings import Finding, bad_input
from cudalock.request.entries import Item
from cudalock.request.options import GivenOption
from cudalock.system import places

_LISTS = ("extra-index-url", "find-links", "constraint", "trusted-host")
_VALUES = [
    "index-url",
    "no-binary",
    "only-binary",
    "all-releases",
    "only-final",
    "keyring-provider",
    "cert",
    "client-cert",
    "proxy",
    "timeout",
]
_SWITCHES = ("no-index", "pre")
_OTHER_NAMES = {"pypi-url": "index-url", "default-timeout": "timeout"}
_NOT_APPLIED = {
    "no-deps": "every package's requirements are locked",
    "prefer-binary": "a newer release's source may be taken; --only-binary rules that out",
    "ignore-requires-python": "only the upper bounds of Requires-Python are ignored",
    "requirement": "name the file as an input",
    "build-constraint": "the requirements of builds are not locked",
    "platform": "name the target with --platform",
    "python-version": "name the target with --python",
}
_FALSE = ("0", "n", "no", "f", "false", "off")


class _Value(NamedTuple):
    text: str
    origin: str


def pip_settings() -> Iterator[Item]:
    """Yield the settings that `pip install` would use."""
    for key, (text, origin) in _values().items():
        flag = "--exclude-newer" if key == "uploaded-prior-to" else f"--{key}"
        if key in _LISTS:
            values = text.split()
        elif key in (*_VALUES, "uploaded-prior-to"):
            values = [text]
        elif key in _SWITCHES and text.lower() not in _FALSE:
            values = [""]
        else:
            values = []
        for value in values:
            yield GivenOption(flag, value, origin, Path(), "pip", key, on_machine=True)
        if key in _NOT_APPLIED and text.lower() not in _FALSE:
            message = f"pip's {key}, set in {origin}, is not applied: {_NOT_APPLIED[key]}"
            yield Finding("setting-not-applied", "note", message)


def _values() -> dict[str, _Value]:
    """A variable beats [install], which beats [global] whichever file has it."""
    sections: dict[str, dict[str, _Value]] = {"global": {}, "install": {}, "variables": {}}
    for path in _config_files():
        config = configparser.RawConfigParser(strict=False)
        try:
            config.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):
            # The parser's own message quotes the line, which may hold a password.
            message = f"pip's configuration {path} is malformed"
            raise bad_input(message, "correct it, or pass --isolated") from None
        for name in filter(config.has_section, ("global", "install")):
            for key, text in config.items(name):
                sections[name][_normalised(key)] = _Value(text.strip(), str(path))
    for name, text in os.environ.items():
        if name.startswith("PIP_"):
            sections["variables"][_normalised(name[4:])] = _Value(text.strip(), name)
    return {
        key: value for section in sections.values() for key, value in section.items() if value.text
    }


def _normalised(key: str) -> str:
    key = key.lower().replace("_", "-").removeprefix("--")
    return _OTHER_NAMES.get(key, key)


def _config_files() -> list[Path]:
    """In rising order of precedence."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    files = [folder / "pip" / places.PIP_SETTINGS for folder in places.machine_settings()]
    files.append(Path("/etc/pip.conf"))
    if not (chosen and os.path.exists(chosen)):
        files += places.user_pip_settings()
    # pip reads the file of the environment that it runs in: cudalock's own, or the active one.
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    files += [Path(prefix, places.PIP_SETTINGS) for prefix in (sys.prefix, active) if prefix]
    return [*files, Path(chosen)] if chosen else files
