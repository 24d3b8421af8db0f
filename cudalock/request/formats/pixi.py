"""A pixi.toml: its default environment, and the features that `--group` names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.utils import canonicalize_name

from cudalock.core.findings import Finding
from cudalock.cuda.target import MACHINES
from cudalock.files.storage import parse_toml
from cudalock.request.entries import VARIABLE_NAME, Entry, InputFile, Item, table_errors
from cudalock.request.options import GivenOption
from cudalock.request.settings.uv import Table, by_name, place_of

_SYSTEMS = {"unix": ("linux", "osx"), "linux": ("linux",), "osx": ("osx",), "win": ("win",)}


def read_pixi(file: InputFile) -> list[Item]:
    """Read a pixi.toml."""
    with table_errors(file.path, "a table is not laid out as pixi requires"):
        return list(_Manifest(file).items())


class _Manifest:
    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._lines = file.text.split("\n")

    def items(self) -> Iterator[Item]:
        document = parse_toml(self._file.text)
        gathered = self._file.gathered
        workspace = document.get("workspace") or document["project"]
        gathered.name = gathered.name or workspace.get("name")
        gathered.platforms += map(str, workspace.get("platforms", ()))
        features = by_name(document.get("feature", {}))
        gathered.offered |= {f"--group {name}" for name in features}
        default = document.get("environments", {}).get("default", [])
        if not isinstance(default, dict):
            default = {"features": default}
        chosen = [*map(canonicalize_name, default.get("features", ())), *gathered.groups]
        tables = [features[name] for name in dict.fromkeys(chosen) if name in features]
        for table in [*tables, workspace]:
            for channel in table.get("channels", ()):
                name = channel["channel"] if isinstance(channel, dict) else channel
                yield self._setting("--channel", name)
        if not default.get("no-default-feature"):
            yield from self._feature(document)
        for table in tables:
            yield from self._feature(table)
        if left := [name for name in features if name not in chosen]:
            message = f"pixi.toml has more than is locked: the features {', '.join(left)}"
            yield Finding("input-changed", "note", message, "add one with --group NAME")

    def _feature(self, table: Table) -> Iterator[Item]:
        options = table.get("pypi-options", {})
        if "index-url" in options:
            yield self._setting("--index-url", options["index-url"])
        for url in options.get("extra-index-urls", ()):
            yield self._setting("--extra-index-url", url)
        for links in options.get("find-links", ()):
            yield self._setting("--find-links", links.get("url") or links["path"])
        for name, value in table.get("activation", {}).get("env", {}).items():
            # pixi lets the shell expand a value, and a lock's variables are plain text.
            if VARIABLE_NAME.fullmatch(name) and "$" not in str(value):
                self._file.gathered.variables[name] = str(value)
            else:
                yield Finding("input-changed", "warning", f"pixi.toml's variable {name} is not set")
        yield from self._dependencies(table, None)
        for selector, inner in table.get("target", {}).items():
            starts = _SYSTEMS.get(selector, (selector,))
            platforms = frozenset(name for name in MACHINES if name.startswith(starts))
            yield from self._dependencies(inner, platforms)

    def _dependencies(self, table: Table, platforms: frozenset[str] | None) -> Iterator[Entry]:
        entry = replace(self._file.outer, platforms=platforms, fixed=True)
        for name, spec in table.get("dependencies", {}).items():
            text = _conda_spec(name, _as_table(spec))
            yield replace(entry, text=text, syntax="conda", origin=self._origin(name))
        for name, spec in table.get("pypi-dependencies", {}).items():
            spec = _as_table(spec)
            yield replace(
                entry,
                text=_requirement(name, spec),
                origin=self._origin(name),
                editable=spec.get("editable") is True,
                index=self._setting("--index-url", spec["index"]) if "index" in spec else None,
            )

    def _setting(self, flag: str, value: str) -> GivenOption:
        return GivenOption(flag, value.strip(), self._origin(value), self._file.path.parent)

    def _origin(self, sought: str) -> str:
        pattern = rf"""^\s*["']?{re.escape(sought)}["']?\s*=|["']{re.escape(sought)}["']"""
        numbers = (n for n, line in enumerate(self._lines, 1) if re.search(pattern, line))
        return f"{self._file.path}:{next(numbers, 1)}"


def _as_table(spec: str | Table) -> Table:
    return {"version": spec} if isinstance(spec, str) else spec


def _conda_spec(name: str, spec: Table) -> str:
    if not spec.keys().isdisjoint({"path", "git"}):
        raise ValueError(f"{name} is a conda package that pixi builds from source")
    channel = f"{spec['channel']}::" if "channel" in spec else ""
    version = re.sub(r"\s*([,|<>=])\s*", r"\1", spec.get("version", "*").strip())
    return str(spec.get("url") or f"{channel}{name} {version} {spec.get('build', '')}".strip())


def _requirement(name: str, spec: Table) -> str:
    head = f"{name}[{','.join(spec['extras'])}]" if spec.get("extras") else name
    if not spec.keys().isdisjoint({"git", "url", "path"}):
        return f"{head} @ {place_of(spec)}"
    version = spec.get("version", "*").strip()
    return head if version == "*" else f"{head}{version}"
