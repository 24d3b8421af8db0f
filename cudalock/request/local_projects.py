"""The local projects that an input names, and the files in which they list their requirements."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from cudalock.core.redaction import redact
from cudalock.files.containment import is_inside, project_root
from cudalock.files.storage import parse_toml
from cudalock.index.files import local_path
from cudalock.index.source_metadata import listed_requirements, tree_metadata
from cudalock.request.model import Direct, Request

BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_LIST_NAME = re.compile(r"[\w./-]+\.(?:txt|in)\b")
_OF_REQUIREMENTS = re.compile(r"(?i)req|dep")


def folder_of(direct: Direct) -> Path | None:
    """Return the local folder that a line names, which need not exist."""
    path = None if direct.is_git else local_path(direct.url)
    if path is None or path.is_file():
        return None
    return path / (direct.subdirectory or "")


def requirement_files(folder: Path) -> list[Path]:
    """Return the lists of requirements that a project's build files name, and those include."""
    root = project_root(folder)
    queue = [folder / name for name in BUILD_FILES]
    for path in queue:
        for name in _LIST_NAME.findall(_text(path)):
            listing = (path.parent / name.lstrip("/")).resolve()
            is_list = _OF_REQUIREMENTS.search(f"{path.name} {name}") or path.suffix == ".txt"
            if is_list and listing not in queue and is_inside(listing, root):
                queue.append(listing)
    return queue[len(BUILD_FILES) :]


def computed_needs(request: Request) -> Iterator[str]:
    """Yield what can be read of the requirements of projects whose backend computes metadata."""

    def text_of(path: Path) -> str:
        return request.edits.get(path.resolve(), _text(path))

    for direct in (*request.direct, *request.reserved):
        folder = folder_of(direct)
        if direct.is_project or folder is None or not folder.is_dir():
            continue
        if direct.subdirectory or not tree_metadata(folder, request.edits).certain:
            lines = [*_declared(text_of(folder / "pyproject.toml")), *listed_requirements(folder)]
            for path in requirement_files(folder):
                lines += re.sub(r"(?m)(^|\s)#.*", "", text_of(path)).splitlines()
            for line in filter(None, map(str.strip, lines)):
                yield f"{direct.written} lists {redact(line, values=False)}"


def _declared(pyproject: str) -> list[str]:
    try:
        project = parse_toml(pyproject)["project"]
        lines = list(map(str, project.get("dependencies", [])))
        for extra, listed in project.get("optional-dependencies", {}).items():
            lines += [f"[{extra}] {line}" for line in listed]
    except (ValueError, KeyError, TypeError, AttributeError):  # its backend says what is wrong
        return []
    return lines


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
