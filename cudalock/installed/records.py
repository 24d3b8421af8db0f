"""The distributions in a site-packages folder, and the files that each owns."""

from __future__ import annotations

import base64
import csv
import io
import os
import re
from pathlib import Path

from cudalock.files.storage import sha256_of


def distributions(site: Path) -> dict[str, Path]:
    """Each .dist-info folder, by normalised name."""
    try:
        folders = [name for name in sorted(os.listdir(site)) if name.endswith(".dist-info")]
    except (FileNotFoundError, NotADirectoryError):
        return {}
    return {normalise(Path(name).stem.rpartition("-")[0]): site / name for name in folders}


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def owned_files(dist_info: Path) -> dict[str, str]:
    """Paths relative to site-packages, each with its recorded hash."""
    return {row[0]: row[1] for row in _rows(dist_info)}


def recorded_files(dist_info: Path) -> dict[str, tuple[str, str]]:
    """The same, each with its hash and its size."""
    return {row[0]: (row[1], row[-1]) for row in _rows(dist_info)}


def record_hash(path: str) -> str:
    """A file's sha256 as a RECORD spells it."""
    with open(path, "rb") as stream:
        return base64.urlsafe_b64encode(sha256_of(stream)).decode().rstrip("=")


def _rows(dist_info: Path) -> list[list[str]]:
    try:
        text = (dist_info / "RECORD").read_text(encoding="utf-8", errors="surrogateescape")
        return [row for row in csv.reader(io.StringIO(text)) if len(row) > 1]
    except (OSError, csv.Error):
        return []
