"""The files of a source folder, and fingerprints of them."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from cudalock.core.findings import BadInput, bad_input

NATIVE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".pyx", ".rs", ".f90")
HEADER_SUFFIXES = (".h", ".hpp", ".hh", ".hxx", ".inl", ".inc", ".ipp", ".tpp", ".pxd", ".pxi")
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "CMakeLists.txt")
_OUTPUTS = ("build", "dist")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta", "cudalock-meta")
DEEPEST = 200
"""How far folders may be nested in sources that are copied. Python's own tools recurse on them."""


def source_files(folder: Path, without: Collection[Path] = ()) -> Iterator[Path]:
    """Return a project's files, sorted, without hidden folders, environments and old builds."""
    for parent, names in _walk(folder, without):
        if names and len(parent.parts) - len(folder.parts) > DEEPEST:
            raise too_deep(str(folder), parent.parts[len(folder.parts)])
        yield from (path for name in names if (path := parent / name) not in without)


def too_deep(sources: str, top: str) -> BadInput:
    """The error for sources whose folder `top` nests too far to be copied."""
    message = f"{sources} cannot be built: its folder {top} is nested over {DEEPEST} deep"
    return bad_input(message, "move that folder out of the package")


def is_left_out(folder: str) -> bool:
    """Is it a hidden folder, an environment, or one that Python's tools write?"""
    name = os.path.basename(folder)
    if name.startswith(".") or name.endswith(".egg-info") or name == "__pycache__":
        return True
    return any(os.path.exists(os.path.join(folder, mark)) for mark in _ENVIRONMENT_MARKS)


def is_old_build(folder: str) -> bool:
    """Is it a `build` or `dist` that a build left? One with modules in it is the project's own."""
    if os.path.basename(folder) not in _OUTPUTS:
        return False
    try:
        names = os.listdir(folder)
    except OSError:
        return True
    return "CMakeCache.txt" in names or not any(name.endswith(".py") for name in names)


def _walk(top: Path, without: Collection[Path] = ()) -> Iterator[tuple[Path, list[str]]]:
    """Each source folder with the names of its files. `os.walk` recurses before Python 3.12."""
    waiting = [top]
    while waiting:
        parent = waiting.pop()
        if parent in without:
            continue
        _, folders, files = next(os.walk(parent), ("", [], []))
        yield parent, sorted(filter(_is_source_file, files))
        for name in sorted(folders, reverse=True):
            path = os.path.join(parent, name)
            is_output = parent == top and is_old_build(path)
            if not (is_output or os.path.islink(path) or is_left_out(path)):
                waiting.append(parent / name)


def _is_source_file(name: str) -> bool:
    return not name.endswith((".pyc", ".o", "cudalock.lock")) and ".cpython-" not in name


def build_inputs(folder: Path, *, compiled: bool) -> list[Path]:
    """The files after a change to which an editable install has to be made again."""
    inputs = [folder / name for name in _BUILD_FILES]
    if compiled:
        endings = (*NATIVE_SUFFIXES, *HEADER_SUFFIXES, ".cmake")
        for parent, names in _walk(folder):
            inputs += [parent / n for n in names if n.endswith(endings) or n in _BUILD_FILES]
    return inputs


def quick_fingerprint(paths: Iterable[Path]) -> str:
    """From sizes and times. It may change when the content has not."""
    facts = []
    for path in filter(os.path.exists, paths):
        status = path.stat()
        facts.append((path, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def content_fingerprint(folder: Path) -> str:
    return files_fingerprint(folder, source_files(folder))


def files_fingerprint(folder: Path, paths: Iterable[Path]) -> str:
    """From the names below a folder, and the content, of some files."""
    digest = hashlib.sha256()
    for path in paths:
        digest.update(os.fsencode(f"\0{path.relative_to(folder)}\0"))
        if os.path.isfile(path):
            with path.open("rb") as stream:
                while chunk := stream.read(1 << 20):
                    digest.update(chunk)
    return digest.hexdigest()
