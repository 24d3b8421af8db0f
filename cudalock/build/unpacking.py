"""Putting a package's source where it can be built."""

from __future__ import annotations

import lzma
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import IO

from cudalock.binary.archive import Bomb, DamagedFile, is_bomb
from cudalock.core.findings import Finding, Refused
from cudalock.index.trees import DEEPEST, source_files

_BLOCK = 4096  # what even an empty file costs


def unpack(stream: IO[bytes], filename: str, folder: Path, *, only: str = "") -> Path:
    """Unpack an archive, and return its top folder. `only` is a pattern for a tar's members."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    try:
        if filename.endswith(".zip"):
            _unpack_zip(stream, size, folder)
        else:
            _unpack_tar(stream, size, folder, only)
    except (
        DamagedFile,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
    ) as error:
        message = f"cannot unpack {filename}: {error}"
        raise Refused(Finding("damaged-file", "error", message)) from None
    return top_folder(folder)


def top_folder(folder: Path) -> Path:
    """Return the one folder that an archive has unpacked into a folder, or else that folder."""
    entries = list(folder.iterdir()) if folder.is_dir() else []
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder


def _unpack_zip(stream: IO[bytes], size: int, folder: Path) -> None:
    with zipfile.ZipFile(stream) as zipped:
        if is_bomb(sum(member.file_size for member in zipped.infolist()), size):
            raise Bomb
        for name in zipped.namelist():
            _check_inside(name, folder)
        zipped.extractall(folder)


def _unpack_tar(stream: IO[bytes], size: int, folder: Path, only: str) -> None:
    with tarfile.open(fileobj=stream) as tar:
        total = 0
        for member in tar:
            total += member.size + _BLOCK
            if is_bomb(total, size):
                raise Bomb
            if re.search(only, member.name):
                _extract(tar, member, folder)


def _check_inside(name: str, folder: Path) -> None:
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise DamagedFile(f"{name} lies outside it")
    if name.count("/") > DEEPEST:
        raise DamagedFile(f"its folders are nested over {DEEPEST} deep")


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    _check_inside(member.name, folder)
    if hasattr(tarfile, "data_filter"):
        tar.extract(member, folder, filter="data")
    elif member.isfile() or member.isdir():  # a Python from before 2023 cannot check links
        tar.extract(member, folder)


def copy_sources(source: Path, target: Path, without: Collection[Path] = ()) -> None:
    """Copy a working tree without the objects of earlier builds."""
    for path in source_files(source, without):
        copy = target / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            shutil.copy2(path, copy)
    if (source / ".git").exists():  # from which some packages take their version
        (target / ".git").symlink_to(source / ".git")
