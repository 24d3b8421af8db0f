"""Which file to read where none is named."""

from __future__ import annotations

import re
from pathlib import Path

from cudalock.core.findings import Finding, bad_input
from cudalock.files.storage import read_text

DEFAULT_INPUT = "environment.in"
_USUAL = (
    "requirements.in",
    "requirements.txt",
    "pyproject.toml",
    "environment.yml",
    "environment.yaml",
    "conda.yml",
    "conda.yaml",
)
_LAST = ("setup.py", "pixi.toml")


def is_configured(pyproject: Path) -> bool:
    """Does it have a [tool.cudalock] table?"""
    text = read_text(pyproject) if pyproject.is_file() else ""
    return re.search(r"""(?m)^\s*\[\s*tool\s*\.\s*["']?cudalock\b""", text) is not None


def has_input(folder: Path) -> bool:
    named = (folder / name for name in (DEFAULT_INPUT, *_LAST))
    return (
        any(path.exists() for path in named)
        or is_configured(folder / "pyproject.toml")
        or any(lists_packages(folder / name) for name in _USUAL)
    )


def find_input(folder: Path) -> tuple[Path, list[Finding]]:
    if (folder / DEFAULT_INPUT).exists():
        return folder / DEFAULT_INPUT, []
    if is_configured(folder / "pyproject.toml"):
        return folder / "pyproject.toml", []
    found = [folder / name for name in _USUAL if lists_packages(folder / name)]
    if folder / "requirements.in" in found:  # requirements.txt is then made from it
        found = [path for path in found if path.name != "requirements.txt"]
    found = found or [path for name in _LAST if (path := folder / name).is_file()][:1]
    if len(found) == 1:
        message = f"there is no {DEFAULT_INPUT}, so {found[0].name} is the input"
        return found[0], [Finding("input-chosen", "note", message)]
    problem = f"there is no {DEFAULT_INPUT} in this folder"
    if found:
        names = " and ".join(path.name for path in found)
        fix = f"name one or several: cudalock solve {found[0]}"
        raise bad_input(f"{problem}, and {names} all list packages", fix)
    fix = f"run `cudalock init`, name an input file, or create one: echo torch > {DEFAULT_INPUT}"
    raise bad_input(problem, fix)


def lists_packages(path: Path) -> bool:
    text = read_text(path) if path.is_file() else ""
    if path.suffix == ".toml":
        return (
            re.search(r"(?m)^(\s*dependencies *=|dynamic.*depend|\[(tool.poetry.)?dependenc)", text)
            is not None
        )
    return bool(text.strip()) and "Exported by cudalock" not in text
