"""Packages that the input names by their place, and source packages that hide their needs."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.build.unpacking import copy_sources, unpack
from cudalock.core.findings import BadInput, Finding, Refused, bad_input
from cudalock.cuda.target import Target
from cudalock.evidence.distribution import Distribution
from cudalock.index.files import File, Filename, Origin, local_path, parse_filename
from cudalock.index.git import Repository
from cudalock.index.metadata import Metadata, parse_declared
from cudalock.index.source_metadata import listed_requirements, tree_metadata
from cudalock.index.trees import SourcesAndData
from cudalock.request.entries import Entry
from cudalock.request.model import Direct, Wanted
from cudalock.request.requirements import parse_direct
from cudalock.solve.problem import Problem
from cudalock.solve.tags import marker_holds
from cudalock.solve.wheels.store import Store

_BUILT = "built-metadata-v1"


def place_direct(store: Store, problem: Problem) -> Problem:
    """Make each such package the only file of its name, and ask for it by that name."""
    request = problem.request
    for direct in (*request.reserved, *request.members):
        if _applies(direct, problem):
            _reserve(store, problem, direct)
    named = []
    wanted = []
    placed: dict[str, Direct] = {}
    queue = [(direct, True) for direct in request.direct]
    for direct, is_asked in queue:
        if not _applies(direct, problem) or (direct.name in placed and not is_asked):
            if is_asked:
                named.append(direct)
            continue
        file = _Placer(store, problem, direct).place()
        earlier = placed.setdefault(file.name, direct)
        if (earlier.url, earlier.ref) != (direct.url, direct.ref):
            message = f"{earlier.origin} takes {file.name} from another place"
            raise bad_input(f"{direct.origin}: {message}")
        if is_asked:
            extras = f"[{','.join(sorted(direct.extras))}]" if direct.extras else ""
            wanted.append(Wanted(Requirement(file.name + extras), direct.origin, implied=True))
            named.append(replace(direct, name=file.name))
        queue += [(needed, False) for needed in _url_needs(file, direct, problem.target)]
    request = replace(request, direct=tuple(named), wanted=(*request.wanted, *wanted))
    return replace(problem, request=request)


def _applies(direct: Direct, problem: Problem) -> bool:
    if direct.platforms is not None and problem.target.platform not in direct.platforms:
        return False
    return _holds(direct.marker, problem.target, problem.request.options.extras or ())


def _reserve(store: Store, problem: Problem, direct: Direct) -> None:
    """Keep a package's name from the indexes, and read it only if something needs it."""

    def place() -> Distribution:
        file = _Placer(store, problem, direct).place()
        if file.name != direct.name:
            raise bad_input(f"{direct.origin}: {direct.written} is {file.name}, not {direct.name}")
        for needed in _url_needs(file, direct, problem.target):
            _reserve(store, problem, needed)
        return file

    store.reserve(str(direct.name), place)


def learn_requirements(store: Store, problem: Problem, file: Distribution) -> bool:
    """Run the build script of an sdist that does not list its needs, once for each Python.

    Returns False if the user does not let it run.
    """
    if file.origin:  # placing it has done what can be done
        return False
    key = f"{file.digest()[0]} {problem.target.python.series}"
    if known := store.disk.get(_BUILT, key):
        file.learn(Metadata(*known))
        return True
    # The sdist, or what it is built with, may come from a source that the project names.
    is_named_by_project = any(source.scope == "project" for source in store.sources.all)
    if is_named_by_project and not _may_run(store, problem, str(file)):
        return False
    with tempfile.TemporaryDirectory() as scratch, file.opened() as stream:
        folder = unpack(stream, file.file.filename, Path(scratch))
        metadata = _build(store, problem, folder, str(file), file.metadata())
    store.disk.put(_BUILT, key, metadata)
    file.learn(metadata)
    return True


def _may_run(store: Store, problem: Problem, label: str) -> bool:
    """Ask whether a package's code may run, unless `_build` is going to refuse anyway."""
    if problem.request.options.no_build or not store.may_build:
        return True
    return store.may_run(label)


def _build(store: Store, problem: Problem, folder: Path, label: str, known: Metadata) -> Metadata:
    if problem.request.options.no_build or not store.may_build:
        message = f"only running the code of {label} would tell its requirements"
        fix = "drop --no-build if you trust it, or supply a wheel with --find-links"
        raise Refused(Finding("source-build", "error", message, fix))
    from cudalock.build.metadata import build_metadata

    store.progress(f"running the build script of {label}")
    return build_metadata(folder, label, known, problem.target.python, store.sources)


def _holds(marker: Marker | None, target: Target, extras: Iterable[str]) -> bool:
    """Tell whether a marker holds with no extra, or with one of these."""
    if marker is None:
        return True
    return any(
        marker_holds(marker, target.python, target.platform, extra) for extra in ("", *extras)
    )


def _url_needs(file: Distribution, direct: Direct, target: Target) -> Iterator[Direct]:
    for needed in filter(None, map(parse_declared, file.metadata().requires)):
        if needed.url and _holds(needed.marker, target, direct.extras):
            url = needed.url.replace("${", "$%7B")  # only an input may ask for a variable
            entry = Entry(text=f"{needed.name} @ {url}", origin=str(file), folder=Path())
            if parsed := parse_direct(entry):
                yield parsed


class _Placer:
    """Reads one package from its place: a repository, a folder or a file."""

    def __init__(self, store: Store, problem: Problem, direct: Direct) -> None:
        self._store = store
        self._problem = problem
        self._direct = direct

    def place(self) -> Distribution:
        """Return its only file. That is read once in a session, however many problems ask."""
        key = (self._direct.url, self._direct.ref, self._direct.subdirectory, self._direct.editable)
        if key not in self._store.placed:
            self._store.placed[key] = self._read()
        return self._store.placed[key]

    def _read(self) -> Distribution:
        direct = self._direct
        path = local_path(direct.url)
        if path and not path.exists():
            fix = "paths start at the folder of the file that has them; are submodules checked out?"
            raise self._error("does not exist", fix)
        if direct.is_git:
            return self._repository()
        if path and path.is_dir():
            folder = path / (direct.subdirectory or "")
            origin = Origin("path", direct.editable)
            return self._tree(folder, File("", folder.as_uri()), origin, None)
        placed = self._archive()
        if direct.hashes and not placed.has_hash(direct.hashes):
            message = f"{placed.file.filename} does not have the hash that {direct.origin} gives"
            raise Refused(Finding("hash-mismatch", "error", message, "check the address"))
        return placed

    def _repository(self) -> Distribution:
        direct = self._direct
        repository = Repository(direct.url, self._store.sources.network)
        commit = self._pinned_commit(repository.address) or repository.resolve_commit(direct.ref)
        origin = Origin("git", direct.editable, direct.subdirectory, direct.ref, commit)
        return self._tree(repository.checkout(commit), File("", repository.address), origin, commit)

    def _pinned_commit(self, url: str) -> str | None:
        preferences = self._problem.preferences
        for name, pin in preferences.pins.items():
            is_kept = pin.commit and pin.ref == self._direct.ref and name not in preferences.upgrade
            if is_kept and pin.location(self._problem.lock_dir) == url:
                return pin.commit
        return None

    def _archive(self) -> Distribution:
        direct = self._direct
        sha256s = [digest for digest in direct.hashes if ":" not in digest]
        file = File(direct.filename, direct.url, sha256s[0] if len(sha256s) == 1 else None)
        if direct.editable:
            raise self._error("cannot be editable: it is not a folder or a git repository")
        if file.is_wheel:
            if (parsed := parse_filename(file.filename)) is None:
                raise self._error("is not named like a wheel")
            return self._register(file, parsed, Origin("file"))
        content = self._store.content(file)
        with contextlib.closing(content), tempfile.TemporaryDirectory() as scratch:
            sha256, size = content.digest()
            folder = unpack(content.whole(), file.filename, Path(scratch))
            origin = Origin("file", subdirectory=direct.subdirectory)
            return self._tree(folder, file._replace(sha256=sha256, size=size), origin, sha256)

    def _tree(self, top: Path, file: File, origin: Origin, key: str | None) -> Distribution:
        folder = top / (origin.subdirectory or "")
        if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
            raise self._error("has no pyproject.toml or setup.py")
        metadata = tree_metadata(folder, self._problem.request.edits)
        if self._direct.is_project and metadata.name:
            # A version that is computed, as from git, would change the lock with each commit.
            version = metadata.version or "0"
            metadata = metadata._replace(version=version, requires=[], certain=True)
        if not metadata.certain:
            metadata = self._learned(top, origin, key, metadata)
        try:
            name = canonicalize_name(metadata.name, validate=True)
            parsed = Filename(name, Version(metadata.version), (0, ""), None)
        except ValueError:
            raise self._error(f"calls itself {metadata.name!r} {metadata.version!r}") from None
        placed = self._register(file._replace(filename=file.filename or name), parsed, origin)
        placed.learn(metadata)
        return placed

    def _learned(self, top: Path, origin: Origin, key: str | None, known: Metadata) -> Metadata:
        """Get the metadata that a folder's build code computes. `key` names its content."""
        problem = self._problem
        label = self._direct.name or self._direct.written
        folder = top / (origin.subdirectory or "")
        edits = {
            path.relative_to(top.resolve()): text
            for path, text in problem.request.edits.items()
            if path.is_relative_to(top.resolve()) and path.exists()
        }
        source = key or SourcesAndData(folder).fingerprint()
        cache_key = f"{source} {origin.subdirectory} {problem.target.python.series} {edits or ''}"
        if cached := self._store.disk.get(_BUILT, cache_key.rstrip()):
            return Metadata(*cached)
        if not _may_run(self._store, problem, label):
            return self._read_without_running(folder, origin, known)
        with tempfile.TemporaryDirectory() as scratch:
            files = SourcesAndData(top)
            copy_sources(top, Path(scratch), without=files.linked)
            for path, text in edits.items():
                if Path(scratch, path).is_file():
                    Path(scratch, path).unlink()
                    Path(scratch, path).write_bytes(text.encode())
            files.link_data(Path(scratch))
            copy = Path(scratch, origin.subdirectory or "")
            metadata = _build(self._store, problem, copy, label, known)
        self._store.disk.put(_BUILT, cache_key.rstrip(), metadata)
        return metadata

    def _read_without_running(self, folder: Path, origin: Origin, known: Metadata) -> Metadata:
        """Take what the build files state outright. A computed version counts as 0."""
        metadata = tree_metadata(folder, self._problem.request.edits, version="0")
        if metadata.certain and origin.kind == "path":
            return metadata
        name = known.name or self._direct.name
        if not name:
            message = f"only running the code of {self._direct.written} would tell its name"
            fix = "if you trust it, run `cudalock init` in a terminal, and agree when it asks"
            raise Refused(Finding("source-build", "error", message, fix))
        requires = metadata.requires or listed_requirements(folder)
        return metadata._replace(name=name, version="0", requires=requires, certain=False)

    def _register(self, file: File, parsed: Filename, origin: Origin) -> Distribution:
        placed = self._store.place(file, parsed)
        placed.origin = origin
        return placed

    def _error(self, problem: str, fix: str = "") -> BadInput:
        return bad_input(f"{self._direct.origin}: {self._direct.written} {problem}", fix)
