"""A pixi.toml as lines: its default environment, and the features that `--group` names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from cudalock.core.findings import Finding
from cudalock.cuda.target import MACHINES
from cudalock.files.storage import parse_toml
from cudalock.request.entries import Entry, Gathered, Item
from cudalock.request.model import bad_input_at
from cudalock.request.options import GivenOption

Table = Mapping[str, Any]
_SYSTEMS = {"unix": ("linux", "osx"), "linux": ("linux",), "osx": ("osx",), "win": ("win",)}


def read_pixi(text: str, path: Path, outer: Entry, gathered: Gathered) -> list[Item]:
    try:
        return list(_Manifest(text, path, outer, gathered).items())
    except ValueError as error:
        raise bad_input_at(str(path), f"{error}") from None
    except (TypeError, AttributeError, KeyError):
        raise bad_input_at(str(path), "a table is not laid out as pixi requires") from None


class _Manifest:
    def __init__(self, text: str, path: Path, outer: Entry, gathered: Gathered) -> None:
        self._document, self._lines = parse_toml(text), text.split("\n")
        self._path, self._outer, self._gathered = path, outer, gathered

    def items(self) -> Iterator[Item]:
        document, gathered = self._document, self._gathered
        workspace = document.get("workspace") or document["project"]
        gathered.name = gathered.name or workspace.get("name")
        gathered.platforms += map(str, workspace.get("platforms", ()))
        features = {str(canonicalize_name(k)): v for k, v in document.get("feature", {}).items()}
        gathered.offered |= {f"--group {name}" for name in features}
        default = document.get("environments", {}).get("default", [])
        default = default if isinstance(default, dict) else {"features": default}
        chosen = [*map(canonicalize_name, default.get("features", ())), *gathered.groups]
        tables = [features[name] for name in dict.fromkeys(chosen) if name in features]
        for table in [*tables, workspace]:
            for channel in table.get("channels", ()):
                name = channel["channel"] if isinstance(channel, dict) else channel
                yield self._setting("--channel", name)
        for table in tables if default.get("no-default-feature") else [document, *tables]:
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
        variables = table.get("activation", {}).get("env", {})
        # pixi lets the shell expand a value, and a lock's variables are plain text.
        self._gathered.variables |= {k: str(v) for k, v in variables.items() if _is_plain(k, v)}
        for name in (name for name in variables if not _is_plain(name, variables[name])):
            yield Finding("input-changed", "warning", f"pixi.toml's variable {name} is not set")
        yield from self._dependencies(table, None)
        for selector, inner in table.get("target", {}).items():
            starts = _SYSTEMS.get(selector, (selector,))
            yield from self._dependencies(
                inner, frozenset(p for p in MACHINES if p.startswith(starts))
            )

    def _dependencies(self, table: Table, platforms: frozenset[str] | None) -> Iterator[Entry]:
        for name, spec in table.get("dependencies", {}).items():
            text = f"conda:{_conda_line(name, _as_table(spec))}"
            yield replace(self._outer, text=text, origin=self._origin(name), platforms=platforms)
        for name, spec in table.get("pypi-dependencies", {}).items():
            spec = _as_table(spec)
            yield replace(
                self._outer,
                text=f"pip:{_wheel_line(name, spec)}",
                origin=self._origin(name),
                platforms=platforms,
                editable=spec.get("editable") is True,
                index=self._setting("--index-url", spec["index"]) if "index" in spec else None,
            )

    def _setting(self, flag: str, value: str) -> GivenOption:
        return GivenOption(flag, value.strip(), self._origin(value), self._path.parent)

    def _origin(self, sought: str) -> str:
        pattern = rf"""^\s*["']?{re.escape(sought)}["']?\s*=|["']{re.escape(sought)}["']"""
        numbers = (n for n, line in enumerate(self._lines, 1) if re.search(pattern, line))
        return f"{self._path}:{next(numbers, 1)}"


def _is_plain(name: str, value: object) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)) and "$" not in str(value)


def _as_table(spec: str | Table) -> Table:
    return {"version": spec} if isinstance(spec, str) else spec


def _conda_line(name: str, spec: Table) -> str:
    if not spec.keys().isdisjoint({"path", "git"}):
        raise ValueError(f"{name} is a conda package that pixi builds from source")
    channel = f"{spec['channel']}::" if "channel" in spec else ""
    version = re.sub(r"\s*([,|<>=])\s*", r"\1", spec.get("version", "*").strip())
    return str(spec.get("url") or f"{channel}{name} {version} {spec.get('build', '')}".strip())


def _wheel_line(name: str, spec: Table) -> str:
    head = f"{name}[{','.join(spec['extras'])}]" if spec.get("extras") else name
    if "git" in spec:
        ref = spec.get("rev") or spec.get("tag") or spec.get("branch")
        folder = f"#subdirectory={spec['subdirectory']}" if "subdirectory" in spec else ""
        return f"{head} @ git+{spec['git'].removeprefix('git+')}{f'@{ref}' if ref else ''}{folder}"
    if "url" in spec:
        return f"{head} @ {spec['url']}"
    if "path" in spec:
        return f"{head} @ {'' if spec['path'].startswith(('.', '/', '~')) else './'}{spec['path']}"
    version = spec.get("version", "*").strip()
    return head if version == "*" else f"{head}{version}"
