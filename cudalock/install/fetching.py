"""Downloading whole files, where that cannot be left to uv or py-rattler."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from cudalock.core.findings import Finding, Refused
from cudalock.files.storage import sha256_of
from cudalock.index.files import Content, File
from cudalock.index.http import Http


def has_file(place: Path, sha256: str | None) -> bool:
    if not place.is_file():
        return False
    with place.open("rb") as stream:
        return sha256_of(stream).hex() == sha256


def fetch_file(file: File, place: Path, http: Http, progress: Callable[[str], None]) -> None:
    """A file that is already there, with the right hash, is not fetched again."""
    if has_file(place, file.sha256):
        return
    progress(f"Downloading {file.filename}")
    file = file._replace(url=http.credentials.learn(file.url))
    place.parent.mkdir(parents=True, exist_ok=True)
    draft = place.with_name(f".{place.name}.{os.urandom(4).hex()}.tmp")
    try:
        with contextlib.closing(Content(file, http)) as content, draft.open("xb") as stream:
            if file.sha256 not in (None, content.digest()[0]):
                message = f"{file.filename} is not the file that was locked"
                raise Refused(Finding("hash-mismatch", "error", message))
            shutil.copyfileobj(content.whole(), stream)
        draft.replace(place)
    finally:
        draft.unlink(missing_ok=True)
