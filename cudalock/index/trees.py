"""The files of a source folder: which are code and which are data, and fingerprints of them."""

from __future__ import annotations

import hashlib
import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cudalock.core.findings import BadInput, bad_input
from cudalock.files.storage import MAX_TEXT
from cudalock.system.files import HAS_LINKS, walk

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
"""The files that make a folder a Python package, and state its requirements."""
NATIVE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".pyx", ".rs", ".f90")
HEADER_SUFFIXES = (".h", ".hpp", ".hh", ".hxx", ".inl", ".inc", ".ipp", ".tpp", ".pxd", ".pxi")
_BUILD_FILES = (*PROJECT_FILES, "CMakeLists.txt")
_OUTPUTS = ("build", "dist")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta", "cudalock-meta")
DEEPEST = 200
"""How far folders may be nested in sources that are copied. Python's own tools recurse on them."""

_SUFFIXES = (".py", ".ipynb", ".so", ".pyd", *NATIVE_SUFFIXES, *HEADER_SUFFIXES)
_INSTALLED = ("node_modules", "site-packages")
_CODE_FOLDERS = ("src", "scripts", "bin", "notebooks")
_ALLOWANCE = 5_000
# Over a hundred folders side by side are most likely a data set's classes, or the results of runs.
_MANY_FOLDERS = 100
_ALLOWANCE_AMONG_MANY = 50


def source_files(folder: Path, without: Collection[Path] = ()) -> Iterator[Path]:
    """Return a project's files, sorted, without hidden folders, environments and old builds."""
    for parent, names in _walk(folder, without):
        if names and len(parent.parts) - len(folder.parts) > DEEPEST:
            raise too_deep(str(folder), parent.parts[len(folder.parts)])
        yield from (path for name in names if (path := parent / name) not in without)


def too_deep(sources: str, top: str) -> BadInput:
    """Return the error for sources whose folder `top` nests too far to be copied."""
    message = f"{sources} cannot be built: its folder {top} is nested over {DEEPEST} deep"
    return bad_input(message, "move that folder out of the package")


def is_left_out(folder: str) -> bool:
    """Tell whether a folder is hidden, an environment, or one that Python's tools write."""
    name = os.path.basename(folder)
    if name.startswith(".") or name.endswith(".egg-info") or name == "__pycache__":
        return True
    return any(os.path.exists(os.path.join(folder, mark)) for mark in _ENVIRONMENT_MARKS)


def is_old_build(folder: str) -> bool:
    """Tell whether a build left a `build` or `dist`. One with modules is the project's own."""
    if os.path.basename(folder) not in _OUTPUTS:
        return False
    try:
        names = os.listdir(folder)
    except OSError:
        return True
    return "CMakeCache.txt" in names or not any(name.endswith(".py") for name in names)


def _walk(top: Path, without: Collection[Path] = ()) -> Iterator[tuple[Path, list[str]]]:
    """Yield each source folder with the names of its files."""

    def is_source(folder: Path) -> bool:
        is_output = folder.parent == top and is_old_build(str(folder))
        return not (is_output or folder in without or is_left_out(str(folder)))

    for parent, folders, files in walk(top):
        yield parent, list(filter(_is_source_file, files))
        folders[:] = [name for name in folders if is_source(parent / name)]


def _is_source_file(name: str) -> bool:
    return not name.endswith((".pyc", ".o", "cudalock.lock")) and ".cpython-" not in name


def build_inputs(folder: Path, *, compiled: bool) -> list[Path]:
    """Return the files after a change to which an editable install has to be made again."""
    inputs = [folder / name for name in _BUILD_FILES]
    if compiled:
        endings = (*NATIVE_SUFFIXES, *HEADER_SUFFIXES, ".cmake")
        for parent, names in _walk(folder):
            inputs += [
                parent / name for name in names if name.endswith(endings) or name in _BUILD_FILES
            ]
    return inputs


def quick_fingerprint(paths: Iterable[Path]) -> str:
    """Hash the sizes and times of some files. That may change when the content has not."""
    facts = []
    for path in filter(os.path.exists, paths):
        status = path.stat()
        facts.append((path, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def content_fingerprint(folder: Path) -> str:
    """Hash the names and content of a project's source files."""
    return files_fingerprint(folder, source_files(folder))


def files_fingerprint(folder: Path, paths: Iterable[Path]) -> str:
    """Hash the content of some files, and their names below a folder."""
    digest = hashlib.sha256()
    for path in paths:
        digest.update(os.fsencode(f"\0{path.relative_to(folder)}\0"))
        if os.path.isfile(path):
            with path.open("rb") as stream:
                while chunk := stream.read(1 << 20):
                    digest.update(chunk)
    return digest.hexdigest()


@dataclass(slots=True)
class FoundCode:
    """The code in a folder. All paths start at that folder, and have forward slashes."""

    files: set[str] = field(default_factory=set)
    folder_names: set[str] = field(default_factory=set)
    """The names of the folders and links that were met."""
    unsearched: set[str] = field(default_factory=set)
    """The folders that were taken for data, or could not be listed."""


@dataclass(slots=True)
class _Allowance:
    """How many more entries are looked at in a folder and below it."""

    folder: str
    entries: int


def find_code(root: Path) -> FoundCode:
    """Find the code in a folder, without reading through the data that lies beside it.

    A folder that holds code is listed whole. Each of its subfolders is searched, nearest entries
    first, until more code turns up or the subfolder's allowance is spent. What is left then is
    taken for data.

    Links to folders are not followed. Environments, hidden folders and builds are left out.
    """
    search = _Search(root)
    while search.waiting:
        search.visit(*search.waiting.popleft())
    return search.found


class _Search:
    def __init__(self, root: Path) -> None:
        self._root = os.fspath(root)
        self.found = FoundCode()
        self.waiting = deque([("", _Allowance("", 0))])

    def visit(self, folder: str, allowance: _Allowance) -> None:
        """Record a folder's code, and queue its subfolders."""
        path = os.path.join(self._root, folder)
        if folder and (is_left_out(path) or is_old_build(path)):
            return
        prefix = f"{folder}/" if folder else ""
        has_code = folder in ("", *_CODE_FOLDERS) or os.path.isfile(f"{path}/__init__.py")
        subfolders: list[str] = []
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    if not entry.is_file(follow_symlinks=False):
                        self._note_folder(entry, prefix, subfolders)
                    if entry.name.endswith(_SUFFIXES) and _is_ordinary(entry.name):
                        self.found.files.add(prefix + entry.name)
                        has_code = True
                    if not has_code:
                        allowance.entries -= 1
                        if allowance.entries < 0:
                            self.found.unsearched.add(allowance.folder)
                            return
        except OSError:
            self.found.unsearched.add(allowance.folder or os.curdir)
        size = _ALLOWANCE_AMONG_MANY if len(subfolders) > _MANY_FOLDERS else _ALLOWANCE
        for subfolder in sorted(subfolders):
            self.waiting.append((subfolder, _Allowance(subfolder, size) if has_code else allowance))

    def _note_folder(self, entry: os.DirEntry[str], prefix: str, subfolders: list[str]) -> None:
        """Record the name of a folder or a link. A real folder is added to `subfolders`."""
        if _is_ordinary(entry.name) and entry.name not in _INSTALLED:
            self.found.folder_names.add(entry.name)
            if entry.is_dir(follow_symlinks=False):
                subfolders.append(prefix + entry.name)


def _is_ordinary(name: str) -> bool:
    return name.isprintable() and not name.startswith(".")


class SourcesAndData:
    """A folder's files, with its data folders and large files set apart."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        code = find_code(folder)
        folders = {folder / name for name in code.unsearched} - {folder}
        files = set(source_files(folder, without=folders))
        large = {path for path in files if os.path.isfile(path) and path.stat().st_size > MAX_TEXT}
        outermost = {path for path in folders if folders.isdisjoint(path.parents)}
        self._data = outermost | large
        self.linked = self._data if HAS_LINKS else set()
        """What a copy of the sources can leave to `link_data`."""
        self._sources = (files | {folder / name for name in code.files}) - large

    def fingerprint(self) -> str:
        """Hash the sources' content, and the data's sizes and times."""
        sources = files_fingerprint(self._folder, sorted(self._sources))
        return sources + quick_fingerprint(sorted(self._data))

    def link_data(self, copy: Path) -> None:
        """Let a copy of the sources reach the data."""
        for path in self.linked:
            link = copy / path.relative_to(self._folder)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.absolute())
