"""uv's workspaces: several projects in one repository, which take each other from their folders."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from cudalock.core.findings import BadInput
from cudalock.files.storage import MAX_SETTINGS, parse_toml, read_text


def workspace_root(folder: Path) -> Path:
    """Return the root of the workspace that a folder is a member of, or else that folder."""
    if "workspace" in _uv_table(folder):
        return folder
    for parent in folder.parents:
        if os.path.isfile(parent / "pyproject.toml"):
            return parent if folder in _member_folders(parent) else folder
    return folder


def workspace_members(root: Path) -> dict[str, Path]:
    """Return the folder of each member, by name. A root that is a project is a member too."""
    members = {}
    for folder in (root, *_member_folders(root)):
        name = _table(_document(folder), "project").get("name")
        if isinstance(name, str):
            members[str(canonicalize_name(name))] = folder
    return members


def workspace_witnesses(folder: Path) -> Iterator[Path]:
    """Yield paths of which one changes, appears or goes when a folder's workspace changes."""
    for parent in folder.parents:
        yield parent / "pyproject.toml"
        if os.path.isfile(parent / "pyproject.toml"):
            break
    root = workspace_root(folder)
    for pattern in _patterns(root, "members"):
        yield from _glob_witnesses(root, Path(pattern, "pyproject.toml").parts)


def _glob_witnesses(folder: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    """Yield what a pattern could match, and the folders that it lists on the way."""
    if not parts:
        yield folder
    elif glob.has_magic(parts[0]):
        yield folder
        for match in filter(Path.is_dir, folder.glob(parts[0])):
            if parts[0] == "**":
                yield match
            yield from _glob_witnesses(match, parts[1:])
    else:
        yield from _glob_witnesses(folder / parts[0], parts[1:])


def _patterns(root: Path, key: str) -> list[str]:
    """Return a workspace's `members` or `exclude`, as far as they can be below its root."""
    listed = _table(_uv_table(root), "workspace").get(key)
    if not isinstance(listed, list):
        return []
    return [text for text in map(str, listed) if not os.path.isabs(text)]


def _member_folders(root: Path) -> list[Path]:
    def matching(key: str) -> set[Path]:
        patterns = _patterns(root, key)
        files = (file for pattern in patterns for file in root.glob(f"{pattern}/pyproject.toml"))
        return {Path(os.path.normpath(file.parent)) for file in files}

    return sorted(matching("members") - matching("exclude"))


def _uv_table(folder: Path) -> Mapping[str, Any]:
    return _table(_table(_document(folder), "tool"), "uv")


def _table(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    found = parent.get(key)
    return found if isinstance(found, dict) else {}


def _document(folder: Path) -> Mapping[str, Any]:
    """Empty where there is no usable file. Whoever reads that project says what is wrong."""
    try:
        return parse_toml(read_text(folder / "pyproject.toml", MAX_SETTINGS))
    except (BadInput, ValueError):
        return {}
