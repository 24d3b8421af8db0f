"""The paths that decide what an input means, so that `run` can tell a change without reading."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from cudalock.core.findings import CudalockError
from cudalock.files.containment import project_root
from cudalock.request.digest import read_as_written
from cudalock.request.local_projects import BUILD_FILES, folder_of, requirement_files
from cudalock.request.model import Options, Request
from cudalock.request.workspace import workspace_witnesses


def input_witnesses(inputs: Sequence[Path], flags: Options, project: Path) -> list[Path] | None:
    """Return paths of which one changes, appears or goes whenever the inputs' meaning changes.

    None if no paths can tell: an input cannot be read, or a variable is part of a requirement.
    """
    if not any(path.is_file() for path in inputs):
        return list(inputs)
    if not all(path.is_file() for path in inputs):
        return None
    try:
        request = read_as_written(inputs, flags, project)
        return None if request.has_variables else [*inputs, *_witnesses(request)]
    except (CudalockError, OSError):
        return None


def _witnesses(request: Request) -> Iterator[Path]:
    projects = set()
    for path in request.paths:
        yield path
        root = project_root(path.parent)
        folder = path.parent.resolve()
        for above in (folder, *folder.parents):
            if above.is_relative_to(root):
                yield above / ".python-version"
        if path.suffix == ".toml":
            projects.add(folder)
    for direct in (*request.direct, *request.reserved):
        if local := folder_of(direct):
            yield from (local / name for name in BUILD_FILES)  # by way of any link
            projects.add(local.resolve())
    for folder in projects:
        yield from (folder / name for name in BUILD_FILES)
        yield from requirement_files(folder)
        yield from workspace_witnesses(folder)
