"""A pyproject.toml as lines of a requirements file: PEP 621, dependency groups and uv's tables."""

from __future__ import annotations

import contextlib
import difflib
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.dependency_groups import DependencyGroupInclude, DependencyGroupResolver
from packaging.errors import ExceptionGroup
from packaging.utils import canonicalize_name

from cudalock.core.findings import Finding
from cudalock.files.storage import MAX_SETTINGS, parse_toml
from cudalock.request.entries import Entry, Gathered, Item
from cudalock.request.formats.poetry import as_standard, sources_in_order
from cudalock.request.formats.script import is_script, script_metadata
from cudalock.request.model import bad_input_at
from cudalock.request.options import OPTIONS, GivenOption
from cudalock.request.settings.uv import UvTable, python_version, uv_variables
from cudalock.request.workspace import workspace_members, workspace_root
from cudalock.system.files import relative

Table = Mapping[str, Any]
_KINDS = ("extra", "group")
_HEAD = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:\[([^\]]*)\])?")


def is_pyproject(path: Path, text: str) -> bool:
    tables = r"(?m)^[ \t]*\[(project|build-system|dependency-groups|tool\.[\w.-]+)\]"
    return path.suffix == ".toml" or re.search(tables, text) is not None


def read_pyproject(text: str, path: Path, outer: Entry, gathered: Gathered) -> list[Item]:
    with _naming_faults(path):
        return list(_Project(text, parse_toml(text), path, outer, gathered).items())


def read_script(text: str, path: Path, outer: Entry, gathered: Gathered) -> list[Item]:
    """A script's block is a pyproject.toml with the keys of `project` at its top."""
    block = script_metadata(text) or ""
    with _naming_faults(path):
        metadata = parse_toml(block)
        project = {"dependencies": [], **metadata}
        document = {"project": project, "tool": metadata.get("tool", {})}
        return list(_Project(block, document, path, outer, gathered).items())


def reserved_places(folder: Path, extras: Collection[str], gathered: Gathered) -> list[Entry]:
    """Where a local project says that its requirements come from. None of them is asked for."""
    path = Path(relative(folder / "pyproject.toml"))
    if not path.is_file():
        return []
    outer = Entry(text="", origin="", folder=path.parent)
    with _naming_faults(path):
        return list(_opened(path, outer, gathered).reserved(extras))


def dependency_files(document: Table) -> list[str]:
    """Return the files from which setuptools takes a project's dynamic dependencies."""
    found: Any = document
    for key in ("tool", "setuptools", "dynamic", "dependencies", "file"):
        found = found.get(key, []) if isinstance(found, dict) else []
    return list(found) if isinstance(found, list) else [found]


def _opened(path: Path, outer: Entry, gathered: Gathered) -> _Project:
    text = gathered.files.read(path, MAX_SETTINGS)
    return _Project(text, parse_toml(text), path, outer, gathered)


@contextlib.contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise bad_input_at(str(path), f"{error}") from None
    except RecursionError:
        raise bad_input_at(str(path), "its groups or extras are nested too deeply") from None
    except (TypeError, AttributeError, KeyError):
        message = "a table of dependencies or sources is not laid out as its tool requires"
        raise bad_input_at(str(path), message) from None


class _Project:
    def __init__(
        self, text: str, document: dict[str, Any], path: Path, outer: Entry, gathered: Gathered
    ) -> None:
        self._document = document = as_standard(document)
        self._is_script = is_script(path)
        self._path, self._outer, self._gathered = path, outer, gathered
        self._lines = [re.sub(r"[-_.]+", "-", line.lower()) for line in text.split("\n")]
        self._project: Table = document.get("project", {})
        uv: Table = document.get("tool", {}).get("uv", {})
        self._uv = UvTable(uv, path.parent, self._origin)
        self._extras = _by_name(self._project.get("optional-dependencies", {}))
        self._groups = _by_name(document.get("dependency-groups", {}))
        if development := uv.get("dev-dependencies"):
            self._groups["dev"] = [*self._groups.get("dev", ()), *development]
        self._included: set[str] = set()
        self._sources = _by_name(uv.get("sources", {}))
        self._root_folder = workspace_root(path.parent.resolve())
        self._root = self
        if self._root_folder != path.parent.resolve() and not self._is_script:
            root = Path(relative(self._root_folder / "pyproject.toml"))
            outer = replace(outer, folder=root.parent)
            self._root = _opened(root, outer, gathered)

    def items(self) -> Iterator[Item]:
        gathered = self._gathered
        gathered.offered |= {f"--extra {name}" for name in self._extras}
        gathered.offered |= {f"--group {name}" for name in self._groups}
        if python := self._project.get("requires-python"):
            yield self._entry(f"python{python.strip()}", "python")
        for project in dict.fromkeys([self, self._root]):
            gathered.seen.add((os.path.realpath(project._path), self._outer.role))
            yield from project._uv.items()
        for flag, row in sources_in_order(self._document):
            yield replace(self._uv.index(row, flag), tool="Poetry", key="source")
        table = self._document.get("tool", {}).get("cudalock")
        yield from tool_items(table or {}, self._outer, self._origin)
        gathered.name = gathered.name or self._project.get("name")
        is_whole = gathered.whole_project or (table is not None and table.get("project", True))
        if is_whole and not self._is_script:
            yield from self._whole()
        else:
            yield from self._chosen()
        if not self._is_script:
            yield from self.members()

    def _chosen(self) -> Iterator[Entry]:
        """Its dependencies, with the extras and groups that were named."""
        gathered = self._gathered
        lines = [*_strings(self._project.get("dependencies", []))]
        lines += [line for name in gathered.extras for line in _strings(self._extras.get(name, []))]
        lines += [line for name in gathered.groups for line in self._group(name, ())]
        yield from self._dynamic()
        for line in dict.fromkeys(self._without_itself(lines, gathered.extras)):
            yield from self._placed(line, gathered.extras, gathered.groups)
        self._note_what_is_left()

    def _whole(self) -> Iterator[Item]:
        """The package itself, its dependencies, and each line of each part."""
        gathered, parts = self._gathered, self._parts()
        gathered.parts |= parts
        extras, groups = (
            [part.partition(":")[2] for part in parts if part.startswith(kind)] for kind in _KINDS
        )
        if python := python_version(self._path.parent):
            yield python
        dynamic = list(self._dynamic())
        yield from dynamic
        if self._is_package() and all(each.text != "-e ." for each in dynamic):
            yield replace(self._entry("-e .", "name"), is_project=True)
        lines = {"": _strings(self._project.get("dependencies", []))}
        lines |= {f"extra:{name}": _strings(self._extras[name]) for name in extras}
        for name in groups:
            self._included.clear()
            lines[f"group:{name}"] = list(self._group(name, ()))
        for part, listed in lines.items():
            for line in dict.fromkeys(self._without_itself(listed, [])):
                yield from (replace(e, part=part) for e in self._placed(line, extras, groups))

    def _parts(self) -> dict[str, bool]:
        """The groups and extras to lock, each with whether it is installed by default."""
        gathered, uv = self._gathered, self._uv.values
        usual = uv.get("default-groups", ["dev"])
        usual = self._groups if usual == "all" else list(map(canonicalize_name, _strings(usual)))
        parts = {f"extra:{name}": name in gathered.extras for name in self._extras}
        parts |= {f"group:{name}": name in (*gathered.groups, *usual) for name in self._groups}
        for rivals in uv.get("conflicts", ()):
            names = [f"{k}:{canonicalize_name(e[k])}" for e in rivals for k in _KINDS if k in e]
            kept, *others = sorted(names, key=lambda name: not parts.get(name))
            if others := [name for name in others if parts.pop(name, None) is not None]:
                flags = [f"--{each.replace(':', ' ')}" for each in (kept, *others)]
                message = f"of {' and '.join(flags)}, which conflict, the first is locked"
                fix = f"for another, solve a --target with {flags[1]}"
                gathered.notes.append(Finding("input-changed", "note", message, fix))
        return {part: parts[part] for part in parts if part not in gathered.left_out}

    def _is_package(self) -> bool:
        """As for uv, a project with no build system is only a list of requirements."""
        poetry = self._document.get("tool", {}).get("poetry", {})
        is_buildable = "build-system" in self._document or (self._path.parent / "setup.py").exists()
        return bool(self._uv.values.get("package", poetry.get("package-mode", is_buildable)))

    def members(self) -> Iterator[Entry]:
        """The workspace's members, which no index may serve, whoever needs them."""
        for name in self._members:
            entry = self._root._from_source(name, name, {"workspace": True})
            yield replace(entry, role="member")

    def reserved(self, extras: Collection[str]) -> Iterator[Entry]:
        """The requirements that have a source, for a project that another one needs."""
        lines = [*_strings(self._project.get("dependencies", []))]
        lines += [line for name in extras for line in _strings(self._extras.get(name, []))]
        for line in dict.fromkeys(self._without_itself(lines, list(extras))):
            try:
                placed = list(self._placed(line, extras, groups=()))
            except ValueError as error:  # as in a copy of one member of a workspace
                message = f"{self._path}: {error}, so its source is not applied"
                self._gathered.notes.append(Finding("input-changed", "warning", message))
                continue
            with_source = (each for each in placed if each.index or each.text != line.strip())
            yield from (replace(each, role="reserved") for each in with_source)
        yield from self.members()

    @cached_property
    def _members(self) -> dict[str, Path]:
        return workspace_members(self._root_folder)

    def _group(self, name: str, above: Sequence[str]) -> Iterator[str]:
        """A group's lines. `resolve` would repeat a group each time that it is included."""
        if name in above or (above and name not in self._groups):
            raise ValueError(f"the group {name} includes itself, or does not exist")
        if name in self._included or name not in self._groups:
            return
        self._included.add(name)
        try:
            items = DependencyGroupResolver({name: self._groups[name]}).lookup(name)
        except ExceptionGroup as errors:
            raise ValueError(f"in the group {name}: {errors.exceptions[0]}") from None
        for item in items:
            if isinstance(item, DependencyGroupInclude):
                yield from self._group(canonicalize_name(item.include_group), [*above, name])
            else:
                yield str(item)

    def _dynamic(self) -> Iterator[Entry]:
        if "dependencies" not in self._project.get("dynamic", ()) and (
            self._project or self._groups
        ):
            return
        files = dependency_files(self._document)
        for file in files:
            yield self._entry(shlex.join(["-r", file]), "dependencies")
        is_package = self._document or any(self._path.parent.glob("setup.*"))
        if is_package and not files:  # only its build backend knows them
            yield self._entry("-e .", "dynamic")

    def _without_itself(self, lines: Sequence[str], seen: Sequence[str]) -> Iterator[str]:
        """Expand a project's requirements on itself.

        `name[extra]` among a project's own requirements stands for that extra's.
        """
        own = canonicalize_name(self._project.get("name", ""))
        for line in lines:
            head = _HEAD.match(line)
            if not head or canonicalize_name(head[1]) != own:
                yield line
                continue
            for extra in map(canonicalize_name, re.findall(r"[\w.-]+", head[2] or "")):
                inner = _strings(self._extras.get(extra, [])) if extra not in seen else []
                self._gathered.count(str(self._path), len(inner) * (1 + len(line) // 100))
                marked = [_with_marker(each, line.partition(";")[2]) for each in inner]
                yield from self._without_itself(marked, [*seen, extra])

    def _placed(
        self, line: str, extras: Collection[str], groups: Collection[str]
    ) -> Iterator[Entry]:
        """Yield a requirement with its sources.

        Once for each source that tool.uv.sources gives it, and once for everywhere else.
        """
        head = _HEAD.match(line)
        if head is None:
            yield self._entry(line, line)
            return
        name = canonicalize_name(head[1])
        owner = self if name in self._sources else self._root
        sources = owner._sources.get(name, [])
        if not sources and name in self._members and "@" not in line:
            sources = {"workspace": True}
        sources = [sources] if isinstance(sources, dict) else sources
        chosen = {"extra": extras, "group": groups}
        sources = [
            source
            for source in sources
            if all(canonicalize_name(source[k]) in chosen[k] for k in chosen if k in source)
        ]
        for source in sources:
            marked = _with_marker(line, source.get("marker", ""))
            yield owner._from_source(marked, head[0].strip(), source)
        if all("marker" in source for source in sources):
            yield self._entry(line, line)

    def _from_source(self, line: str, head: str, source: Table) -> Entry:
        entry, marker = self._entry(line, line), "".join(line.partition(";")[1:])
        if "index" in source:
            return replace(entry, index=self._index(source["index"], head))
        place = source.get("url") or source.get("path") or ""
        if "git" in source:
            ref = source.get("rev") or source.get("tag") or source.get("branch")
            place = f"git+{source['git'].removeprefix('git+')}{f'@{ref}' if ref else ''}"
        elif "workspace" in source:
            name = canonicalize_name(head.partition("[")[0])
            if name not in self._members:
                raise ValueError(f"{name} is not a member of its workspace")
            place = relative(self._members[name], self._path.parent.resolve())
        place = f"./{place}" if place and not re.match(r"[./~$]|[\w+]+:|git\+", place) else place
        place += f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        editable = bool(source.get("editable", "workspace" in source))
        return replace(entry, text=f"{head} @ {place} {marker}".strip(), editable=editable)

    def _index(self, name: str, package: str) -> GivenOption:
        """As in uv, an index of that name in a variable takes the place of the project's."""
        tables = [self._uv, self._root._uv]
        for table in tables if self._gathered.isolated else [uv_variables(), *tables]:
            for row in table.values.get("index", ()):
                if row.get("name") == name:
                    return table.index(row, "--index-url")
        raise ValueError(f"{package} is from the index {name}, which is not listed")

    def _entry(self, text: str, sought: str) -> Entry:
        return replace(self._outer, text=text.strip(), origin=self._origin(sought))

    def _origin(self, sought: str) -> str:
        """Return the file and line of a requirement.

        TOML parsers keep no positions, so the line is found by its text.
        """
        exact = re.sub(r"[-_.]+", "-", sought.lower())
        name = re.split(r"[^\w-]", exact)[0]
        patterns = (rf"""["']{re.escape(exact)}""", rf"(?<![\w-]){re.escape(name)}\b", name)
        places = (n for p in patterns for n, e in enumerate(self._lines, 1) if re.search(p, e))
        return f"{self._path}:{next(places, 1)}"

    def _note_what_is_left(self) -> None:
        gathered, name = self._gathered, self._path.name
        left = [f"--extra {each}" for each in self._extras if each not in gathered.extras]
        left += [f"--group {each}" for each in self._groups if each not in gathered.groups]
        fixes = [f"add any of {', '.join(left)}"] if left else []
        is_package = "build-system" in self._document and "dependencies" in self._project
        here = self._path.parent.resolve()
        is_listed = any(e.text == "." and e.folder.resolve() == here for e in gathered.entries)
        if is_package and not is_listed:
            left.insert(0, "the project itself")
            fixes.append("--project locks all of it")
        if left:
            message = f"{name} has more than is locked: {', '.join(left).replace('--', 'the ')}"
            gathered.notes.append(Finding("input-changed", "note", message, "\n".join(fixes)))


def _by_name(table: Table) -> dict[str, Any]:
    return {canonicalize_name(name): value for name, value in table.items()}


def _strings(value: object) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise ValueError("dependencies have to be a list of strings")
    return value


def _with_marker(line: str, marker: str) -> str:
    requirement, _, own = line.partition(";")
    markers = [each.strip() for each in (own, marker) if each.strip()]
    joined = " and ".join(f"({each})" for each in dict.fromkeys(markers))
    return f"{requirement.strip()} ; {joined}" if marker.strip() else line


LINES = "dependencies"
"""The key for lines such as `nvcc` and `conda:ffmpeg`, which pip would not take."""


def tool_items(
    table: Mapping[str, Any], outer: Entry, origin: Callable[[str], str]
) -> Iterator[Item]:
    """Read the table [tool.cudalock]. `origin` gives the file and line of some text."""
    for key, value in table.items():
        flag = f"--{key.lower().replace('_', '-')}"
        values = value if isinstance(value, list) else [value]
        if key == LINES:
            yield from (replace(outer, text=str(e).strip(), origin=origin(str(e))) for e in values)
        elif flag not in OPTIONS:
            close = difflib.get_close_matches(key, [LINES, *(each[2:] for each in OPTIONS)], n=1)
            fix = f"did you mean {close[0]}?" if close else "its keys are solve's long options"
            raise bad_input_at(origin(key), f"[tool.cudalock] has no key {key}", fix)
        elif OPTIONS[flag].metavar is None:
            if not isinstance(value, bool):
                raise bad_input_at(origin(key), f"{key} has to be true or false")
            if value and flag != "--project":  # that one concerns this file alone
                yield GivenOption(flag, "", origin(key), outer.folder)
        elif any(isinstance(each, float | bool | dict) for each in values):
            raise bad_input_at(origin(key), f"{key} has to be text", "put it in quotation marks")
        else:
            yield from (GivenOption(flag, str(each), origin(key), outer.folder) for each in values)
