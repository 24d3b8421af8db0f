"""Asking a source folder for its requirements without reading or copying the data in it."""

from __future__ import annotations

import os
from pathlib import Path

from cudalock.files.storage import MAX_TEXT
from cudalock.index.code_search import find_code
from cudalock.index.trees import files_fingerprint, quick_fingerprint, source_files
from cudalock.system.files import HAS_LINKS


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
        """Of the sources' content, and of the data's sizes and times."""
        sources = files_fingerprint(self._folder, sorted(self._sources))
        return sources + quick_fingerprint(sorted(self._data))

    def link_data(self, copy: Path) -> None:
        """Let a copy of the sources reach the data."""
        for path in self.linked:
            link = copy / path.relative_to(self._folder)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.absolute())
