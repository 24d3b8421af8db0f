"""Reading other tools' locks: uv.lock, poetry.lock, pylock.toml, pixi.lock and conda-lock.yml."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, cast
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.utils import canonicalize_name

from cudalock.core.findings import BadInput, bad_input
from cudalock.cuda.values import PythonVersion
from cudalock.files.storage import parse_toml, parse_yaml, read_text

Table = Mapping[str, Any]
Environment = Mapping[str, str]
_MOST_BYTES = 64 << 20
_USUAL_NAMES = (
    "uv.lock",
    "poetry.lock",
    "pylock.toml",
    "pixi.lock",
    "conda-lock.yml",
    "conda-lock.yaml",
)
_UV_CONFLICT = re.compile(r"extra *[!=]= *'(extra|group|project)-[^']*'")


class ForeignFile(NamedTuple):
    """A file that another tool's lock lists."""

    filename: str
    url: str | None
    """None where the lock gives only a name and a hash."""
    sha256: str | None
    size: int | None = None


@dataclass(frozen=True, slots=True)
class ForeignPackage:
    """A package that another tool's lock pins, with its files for all platforms."""

    name: str
    version: str
    """Empty for a folder or a repository."""
    files: Sequence[ForeignFile] = ()
    conda: Table | None = None
    """Its `build`, `depends` and `constrains`, as a channel lists them."""
    index: str | None = None
    """Where its files are listed, if not on the usual index."""


class _Format(NamedTuple):
    filename: str
    """A pattern for the names that its files have."""
    read: Callable[[ForeignLock, str, Environment], Iterator[ForeignPackage]]
    has_conda: bool = False
    """Those that do are YAML, and the others TOML."""


@dataclass(frozen=True, slots=True)
class ForeignLock:
    """Another tool's lock, parsed."""

    path: Path
    document: Table = field(repr=False)
    format: _Format

    def packages(self, platform: str, environment: Environment) -> list[ForeignPackage]:
        """Return its packages for a platform, where markers see `environment`.

        All groups and extras count. Where they lock several releases of a package, the first does.
        """
        with _naming_faults(self.path):
            return list(self.format.read(self, platform, environment))

    def python_for(self, platform: str) -> PythonVersion | None:
        """Return the Python that it locks, if it has conda packages."""
        if not self.format.has_conda:
            return None
        for package in self.packages(platform, {}):
            if package.conda and package.name == "python":
                series = re.match(r"[0-9]+\.[0-9]+", package.version)
                return PythonVersion.parse(series[0]) if series else None
        return None

    @property
    def requires_python(self) -> str:
        """Its bounds on Python, which may be empty."""
        return str(self.document.get("requires-python", ""))


def find_foreign_lock(folder: Path) -> Path | None:
    """Return the lock that another tool keeps in a folder, if there is one."""
    return next((folder / name for name in _USUAL_NAMES if (folder / name).is_file()), None)


def is_foreign_lock(path: Path) -> bool:
    """Tell whether a file is named like another tool's lock."""
    return _format_of(path) is not None


def read_foreign_lock(path: Path) -> ForeignLock:
    """Parse another tool's lock, and check that its packages can be read."""
    format = _format_of(path)
    assert format
    text = read_text(path, _MOST_BYTES)
    with _naming_faults(path):
        document = parse_yaml(text, path, as_text=True) if format.has_conda else parse_toml(text)
        if document.keys().isdisjoint({"package", "packages"}):
            raise ValueError("it lists no packages")
    lock = ForeignLock(path, document, format)
    lock.packages("linux-64", {})
    return lock


def _format_of(path: Path) -> _Format | None:
    return next((row for row in _FORMATS if re.fullmatch(row.filename, path.name.lower())), None)


@contextlib.contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, BadInput) as error:
        raise bad_input(f"{path} cannot be read: {str(error).splitlines()[0]}") from None
    except (TypeError, AttributeError, LookupError, RecursionError):
        message = f"{path} cannot be read: it is not laid out as its tool writes it"
        raise bad_input(message) from None


def _holds(marker: str | None, environment: Environment) -> bool:
    """Evaluate a marker. One that asks for an extra is false; one that has no answer is true."""
    if not marker:
        return True
    try:
        return Marker(marker).evaluate({**environment, "extra": ""})
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError):
        return True


def _file(place: str, folder: Path, sha256: str | None, size: object = None) -> ForeignFile:
    url = place if "://" in place else (folder / place).absolute().as_uri()
    digest = (sha256 or "").lower().removeprefix("sha256:")
    return ForeignFile(
        filename=unquote(urlsplit(url).path).rpartition("/")[2],
        url=url,
        sha256=digest if re.fullmatch("[0-9a-f]{64}", digest) else None,
        size=int(str(size)) if size else None,
    )


def _python_package(
    row: Table, files: list[ForeignFile], index: str | None = None
) -> ForeignPackage:
    version = row.get("version", "") if files else ""
    return ForeignPackage(canonicalize_name(row["name"]), version, files, index=index)


def _read_uv(lock: ForeignLock, platform: str, env: Environment) -> Iterator[ForeignPackage]:
    for row in _reached_in_uv(lock.document["package"], env):
        source = row["source"]
        folder = lock.path.parent
        if "registry" in source and "://" not in source["registry"]:
            folder /= source["registry"]
        files = []
        for wheel in row.get("wheels", ()):
            place = wheel.get("url") or wheel.get("path") or source["path"]
            files.append(_file(place, folder, wheel.get("hash"), wheel.get("size")))
        if "registry" in source and (sdist := row.get("sdist")):
            files.append(_file(sdist.get("url") or sdist["path"], folder, sdist.get("hash")))
        yield _python_package(row, files)


def _reached_in_uv(rows: Sequence[Table], env: Environment) -> list[Table]:
    """Follow the edges from the project's own packages, since uv locks all platforms at once."""
    own = [row for row in rows if row["source"].keys() & {"virtual", "editable"}]
    waiting = [(row, None) for row in own or rows]
    found: dict[str, Table] = {}
    seen = set()
    for row, extra in waiting:
        if (id(row), extra) in seen or found.setdefault(row["name"], row) is not row:
            continue
        seen.add((id(row), extra))
        optional = row.get("optional-dependencies", {})
        edges = list(optional.get(extra, ()) if extra else row.get("dependencies", ()))
        if row in own:
            for part in (*row.get("dev-dependencies", {}).values(), *optional.values()):
                edges += part
        for edge in edges:
            # Conditions on conflicting extras are taken to hold, so the first rival counts.
            if not _holds(_UV_CONFLICT.sub("os_name != ''", edge.get("marker", "")), env):
                continue
            keys = edge.keys() & {"name", "version", "source"}
            for other in rows:
                if all(other.get(key) == edge[key] for key in keys):
                    waiting += [(other, name) for name in (None, *edge.get("extra", ()))]
    return list(found.values())


def _read_poetry(lock: ForeignLock, platform: str, env: Environment) -> Iterator[ForeignPackage]:
    folder = lock.path.parent
    files_by_name = lock.document.get("metadata", {}).get("files", {})  # as older locks have them
    seen = set()
    for row in lock.document["package"]:
        markers = row.get("markers") or ""
        markers = markers.values() if isinstance(markers, dict) else [markers]
        name = canonicalize_name(row["name"])
        if name in seen or not any(_holds(marker, env) for marker in markers):
            continue
        seen.add(name)
        source = row.get("source", {})
        files = []
        for entry in row.get("files") or files_by_name.get(row["name"], ()):
            if source.get("type") in ("url", "file"):
                files.append(_file(source["url"], folder, entry.get("hash")))
            else:
                files.append(_file(entry["file"], folder, entry.get("hash"))._replace(url=None))
        yield _python_package(row, files, source["url"] if source.get("type") == "legacy" else None)


def _read_pylock(lock: ForeignLock, platform: str, env: Environment) -> Iterator[ForeignPackage]:
    for name, row in _selected_in_pylock(lock.document, env).items():
        files = []
        for entry in filter(None, [*row.get("wheels", ()), row.get("archive"), row.get("sdist")]):
            place = entry.get("url") or entry["path"]
            sha256 = entry["hashes"].get("sha256")
            files.append(_file(place, lock.path.parent, sha256, entry.get("size")))
        yield ForeignPackage(name, row.get("version", ""), files)


def _selected_in_pylock(document: Table, env: Environment) -> dict[str, Table]:
    """Return the entries that an installer takes by default, then for each group and extra.

    `select` is shown only names and markers. It would refuse a lock that has no file for this
    Python or platform, whose versions can still be kept, and for which `check` names the package.
    """
    from packaging.pylock import Pylock, PylockSelectError, PylockValidationError

    outline = {key: document[key] for key in document.keys() - {"requires-python", "environments"}}
    outline["packages"] = [
        {
            "name": canonicalize_name(row["name"]),
            "marker": row.get("marker"),
            "directory": {"path": "."},
            "tool": row,
        }
        for row in document["packages"]
    ]
    rows: dict[str, Table] = {}
    try:
        pylock = Pylock.from_dict(outline)
        choices: list[dict[str, Any]] = [{}]
        choices += [{"dependency_groups": [name]} for name in pylock.dependency_groups or ()]
        choices += [{"extras": [name]} for name in pylock.extras or ()]
        for choice in choices:
            for package, _ in pylock.select(environment=cast(Any, env), tags=[], **choice):
                rows.setdefault(package.name, package.tool or {})
    except (PylockValidationError, PylockSelectError) as error:
        raise ValueError(error) from None
    return rows


def _read_pixi(lock: ForeignLock, platform: str, env: Environment) -> Iterator[ForeignPackage]:
    environments = lock.document["environments"]
    chosen = environments.get("default") or next(iter(environments.values()))
    rows = {
        row.get("conda") or row.get("pypi") or row.get("url") or row["path"]: row
        for row in lock.document["packages"]
    }
    named = lock.document.get("platforms", ())
    name = next((row["name"] for row in named if row.get("subdir") == platform), platform)
    for entry in chosen["packages"].get(name, ()):
        place = entry.get("conda") or entry.get("pypi")
        if place not in rows:
            continue
        row = rows[place]
        place = place.removeprefix("direct+")
        file = _file(place, lock.path.parent, row.get("sha256"), row.get("size"))
        if "conda" in entry:
            yield from _conda_package(file, row.get("depends") or (), row.get("constrains") or ())
        else:
            yield _wheel(row, file)


def _read_conda_lock(
    lock: ForeignLock, platform: str, env: Environment
) -> Iterator[ForeignPackage]:
    for row in lock.document["package"]:
        if row["platform"] != platform:
            continue
        file = _file(row["url"], lock.path.parent, row.get("hash", {}).get("sha256"))
        if row["manager"] == "conda":
            needs = (row.get("dependencies") or {}).items()
            depends = [f"{name} {bounds}".strip() for name, bounds in needs]
            yield from _conda_package(file, depends, ())
        else:
            yield _wheel(row, file)


def _conda_package(
    file: ForeignFile, depends: Sequence[str], constrains: Sequence[str]
) -> Iterator[ForeignPackage]:
    """Read one conda package, unless it is built from a folder."""
    if match := re.fullmatch(r"(.+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2)", file.filename):
        name, version, build = match.groups()
        record = {"build": build, "depends": tuple(depends), "constrains": tuple(constrains)}
        yield ForeignPackage(name, version, [file], record)


def _wheel(row: Table, file: ForeignFile) -> ForeignPackage:
    is_file = file.sha256 or file.filename.endswith(".whl")
    return _python_package(row, [file] if is_file else [])


_FORMATS = (
    _Format(r"uv\.lock|.*\.py\.lock", _read_uv),
    _Format(r"poetry\.lock", _read_poetry),
    _Format(r"pylock(\..+)?\.toml", _read_pylock),
    _Format(r"pixi\.lock", _read_pixi, has_conda=True),
    _Format(r".*-lock\.ya?ml", _read_conda_lock, has_conda=True),
)
