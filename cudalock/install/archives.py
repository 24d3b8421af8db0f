"""Installing the parts of CUDA 11's toolkit that come as NVIDIA's own archives."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from pathlib import Path

from cudalock.build.unpacking import unpack
from cudalock.files.storage import cache_dir, writable
from cudalock.index.files import File
from cudalock.install.access import Access
from cudalock.install.fetching import fetch_file, has_file
from cudalock.install.mirrors import link_folders
from cudalock.install.options import InstallOptions
from cudalock.install.prefix import Prefix
from cudalock.lock.model import LockedTarget, ToolkitArchive

_HEADERS = r"^[^/]+/(include|lib/stubs)/"


def install_archives(
    target: LockedTarget, prefix: Prefix, access: Access, options: InstallOptions
) -> None:
    """Unpack them all into one folder, as NVIDIA's installer lays them out."""
    for archive in target.archives:
        path = _fetched(archive, access, options)
        options.progress(f"Unpacking {archive.filename}")
        with tempfile.TemporaryDirectory(dir=prefix.meta) as scratch, path.open("rb") as stream:
            only = _HEADERS if archive.headers_only else ""
            top = unpack(stream, archive.filename, Path(scratch), only=only)
            shutil.copytree(
                top, prefix.toolkit, symlinks=True, dirs_exist_ok=True, copy_function=shutil.move
            )


def file_of(archive: ToolkitArchive) -> File:
    return File(archive.filename, archive.url, archive.sha256, archive.size)


def _fetched(archive: ToolkitArchive, access: Access, options: InstallOptions) -> Path:
    """From a folder of downloads or the cache, or else from its address."""
    for folder in link_folders(options):
        if has_file(folder / archive.filename, archive.sha256):
            return folder / archive.filename
    kept = writable(cache_dir() / "files") / archive.sha256 / archive.filename
    with contextlib.closing(access.http()) as http:
        fetch_file(file_of(archive), kept, http, options.progress)
    return kept
