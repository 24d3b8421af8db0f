"""Reading other tools' locks: uv.lock, poetry.lock, pylock.toml, pixi.lock and conda-lock.yml."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.utils import canonicalize_name

from cudalock.core.findings import bad_input
from cudalock.cuda.values import PythonVersion
from cudalock.files.storage import parse_toml, parse_yaml, read_text

Table = Mapping[str, Any]
Environment = Mapping[str, str]
_MOST_BYTES = 64 << 20


class ForeignFile(NamedTuple):
    filename: str
    url: str | None
    """None where the lock gives only a name and a hash."""
    sha256: str | None
    size: int | None = None


@dataclass(frozen=True, slots=True)
class ForeignPackage:
    name: str
    version: str
    """Empty for a folder or a repository."""
    files: Sequence[ForeignFile] = ()
    conda: Table | None = None
    """Its `build`, `depends` and `constrains`, as a channel lists them."""
    index: str | None = None
    """Where its files are listed, if not on the usual index."""


_Reader = Callable[[Table, Path, str, Environment], Iterator[ForeignPackage]]


@dataclass(frozen=True, slots=True)
class ForeignLock:
    path: Path
    document: Table = field(repr=False)
    reader: _Reader

    def packages(self, platform: str, environment: Environment) -> list[ForeignPackage]:
        """Those for a platform, where markers see `environment`."""
        with _naming_faults(self.path):
            return list(self.reader(self.document, self.path.parent, platform, environment))

    def python_for(self, platform: str) -> PythonVersion | None:
        """The one that it locks, if it has conda packages."""
        listed = self.packages(platform, {}) if self.reader in (_pixi, _conda_lock) else []
        versions = (each.version for each in listed if each.conda and each.name == "python")
        series = re.match(r"[0-9]+\.[0-9]+", next(versions, ""))
        return PythonVersion.parse(series[0]) if series else None

    @property
    def requires_python(self) -> str:
        return str(self.document.get("requires-python", ""))


def find_foreign_lock(folder: Path) -> Path | None:
    names = (
        "uv.lock",
        "poetry.lock",
        "pylock.toml",
        "pixi.lock",
        "conda-lock.yml",
        "conda-lock.yaml",
    )
    return next((folder / name for name in names if (folder / name).is_file()), None)


def is_foreign_lock(path: Path) -> bool:
    return _reader_for(path.name) is not None


def read_foreign_lock(path: Path) -> ForeignLock:
    reader, text = _reader_for(path.name), read_text(path, _MOST_BYTES)
    assert reader
    with _naming_faults(path):
        document = (
            parse_yaml(text, path, as_text=True)
            if reader in (_pixi, _conda_lock)
            else parse_toml(text)
        )
        if document.keys().isdisjoint({"package", "packages"}):
            raise ValueError("it lists no packages")
    lock = ForeignLock(path, document, reader)
    lock.packages("linux-64", {})
    return lock


def _reader_for(name: str) -> _Reader | None:
    readers = {
        r"uv\.lock|.*\.py\.lock": _uv,
        r"poetry\.lock": _poetry,
        r"pylock(\..+)?\.toml": _pylock,
        r"pixi\.lock": _pixi,
        r".*-lock\.ya?ml": _conda_lock,
    }
    return next((readers[each] for each in readers if re.fullmatch(each, name.lower())), None)


@contextlib.contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise bad_input(f"{path} cannot be read: {str(error).splitlines()[0]}") from None
    except (TypeError, AttributeError, LookupError, RecursionError):
        raise bad_input(
            f"{path} cannot be read: it is not laid out as its tool writes it"
        ) from None


def _holds(marker: str | None, environment: Environment) -> bool:
    """A marker that asks for an extra does not hold; one that cannot be evaluated does."""
    if not marker:
        return True
    try:
        return Marker(marker).evaluate({**environment, "extra": ""})
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError):
        return True


def _file(place: str, folder: Path, sha256: str | None, size: object = None) -> ForeignFile:
    url = place if "://" in place else (folder / place).absolute().as_uri()
    filename = unquote(urlsplit(url).path).rpartition("/")[2]
    digest = (sha256 or "").lower().removeprefix("sha256:")
    is_sha256 = re.fullmatch("[0-9a-f]{64}", digest)
    return ForeignFile(
        filename, url, digest if is_sha256 else None, int(str(size)) if size else None
    )


def _uv(document: Table, folder: Path, platform: str, env: Environment) -> Iterator[ForeignPackage]:
    """Read the packages of a uv.lock.

    uv locks for all platforms at once, so the edges are followed from the project's own.
    """
    rows = document["package"]
    own = [r for r in rows if r["source"].keys() & {"virtual", "editable"}]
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
            edges += [
                e
                for part in (*row.get("dev-dependencies", {}).values(), *optional.values())
                for e in part
            ]
        for edge in edges:
            if _holds(_without_conflicts(edge.get("marker")), env):
                meant = (
                    r
                    for r in rows
                    if all(r.get(k) == edge[k] for k in ("name", "version", "source") if k in edge)
                )
                waiting += [(r, e) for r in meant for e in (None, *edge.get("extra", ()))]
    for row in found.values():
        source = row["source"]
        base = folder / source["registry"] if "://" not in source.get("registry", "://") else folder
        files = [
            _file(
                each.get("url") or each.get("path") or source["path"],
                base,
                each.get("hash"),
                each.get("size"),
            )
            for each in row.get("wheels", ())
        ]
        if "registry" in source and "sdist" in row:
            files.append(
                _file(
                    row["sdist"].get("url") or row["sdist"]["path"], base, row["sdist"].get("hash")
                )
            )
        yield ForeignPackage(
            canonicalize_name(row["name"]), row.get("version", "") if files else "", files
        )


def _without_conflicts(marker: str | None) -> str | None:
    """Settle a marker's conditions on extras.

    uv's markers on conflicting extras are taken to hold, so the first of the rivals counts.
    """
    return marker and re.sub(
        r"extra *[!=]= *'(extra|group|project)-[^']*'", "os_name != ''", marker
    )


def _poetry(
    document: Table, folder: Path, platform: str, env: Environment
) -> Iterator[ForeignPackage]:
    seen = set()
    for row in document["package"]:
        markers = row.get("markers") or ""
        markers = markers.values() if isinstance(markers, dict) else [markers]
        name, source = canonicalize_name(row["name"]), row.get("source", {})
        if name in seen or not any(_holds(each, env) for each in markers):
            continue
        seen.add(name)
        listed = row.get("files") or document.get("metadata", {}).get("files", {}).get(
            row["name"], ()
        )
        is_placed = source.get("type") in ("url", "file")
        files = [
            _file(source["url"] if is_placed else e["file"], folder, e.get("hash")) for e in listed
        ]
        if not is_placed:
            files = [each._replace(url=None) for each in files]
        index = source["url"] if source.get("type") == "legacy" else None
        yield ForeignPackage(name, row["version"] if files else "", files, index=index)


def _pylock(
    document: Table, folder: Path, platform: str, env: Environment
) -> Iterator[ForeignPackage]:
    for row in document["packages"]:
        if _holds(row.get("marker"), env):
            listed = [
                *row.get("wheels", ()),
                *(row[key] for key in ("archive", "sdist") if key in row),
            ]
            files = [
                _file(e.get("url") or e["path"], folder, e["hashes"].get("sha256"), e.get("size"))
                for e in listed
            ]
            yield ForeignPackage(canonicalize_name(row["name"]), row.get("version", ""), files)


def _pixi(
    document: Table, folder: Path, platform: str, env: Environment
) -> Iterator[ForeignPackage]:
    environments = document["environments"]
    chosen = environments.get("default") or next(iter(environments.values()))
    rows = {
        row.get("conda") or row.get("pypi") or row.get("url") or row["path"]: row
        for row in document["packages"]
    }
    names = [p["name"] for p in document.get("platforms", ()) if p.get("subdir") == platform]
    for entry in chosen["packages"].get(next(iter(names), platform), ()):
        place = entry.get("conda") or entry.get("pypi")
        if place in rows:
            row = rows[place]
            file = _file(place.removeprefix("direct+"), folder, row.get("sha256"), row.get("size"))
            if "conda" in entry:
                yield from _conda(file, row.get("depends") or (), row.get("constrains") or ())
            else:
                yield _wheel(row, file)


def _conda_lock(
    document: Table, folder: Path, platform: str, env: Environment
) -> Iterator[ForeignPackage]:
    for row in (each for each in document["package"] if each["platform"] == platform):
        file = _file(row["url"], folder, row.get("hash", {}).get("sha256"))
        if row["manager"] == "conda":
            needs = (row.get("dependencies") or {}).items()
            yield from _conda(file, [f"{name} {bounds}".strip() for name, bounds in needs], ())
        else:
            yield _wheel(row, file)


def _conda(
    file: ForeignFile, depends: Sequence[str], constrains: Sequence[str]
) -> Iterator[ForeignPackage]:
    """Read one conda package, unless it is built from a folder."""
    if match := re.fullmatch(r"(.+)-([^-]+)-([^-]+)\.(conda|tar\.bz2)", file.filename):
        record = {"build": match[3], "depends": tuple(depends), "constrains": tuple(constrains)}
        yield ForeignPackage(match[1], match[2], [file], record)


def _wheel(row: Table, file: ForeignFile) -> ForeignPackage:
    files = [file] if file.sha256 or file.filename.endswith(".whl") else []
    return ForeignPackage(
        canonicalize_name(row["name"]), row.get("version", "") if files else "", files
    )
