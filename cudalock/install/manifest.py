"""The list of the files that an install made. Any other file in a generation is the user's.

The packages' own lists cannot serve for this: they get lost, and the user's packages have them too.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import posixpath
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cudalock.cuda.values import PythonVersion
from cudalock.install.conda_layer import stem
from cudalock.install.environment import META
from cudalock.install.prefix import Prefix, read_json, write_marked
from cudalock.installed.records import (
    CondaInstalled,
    distributions,
    installed_packages,
    normalise,
    record_hash,
    recorded_files,
)
from cudalock.lock.model import LockedTarget
from cudalock.system import layout
from cudalock.system.files import is_folder

_OWN_FILES = re.compile(
    r"\.lock|\.gitignore|CACHEDIR\.TAG|pyvenv\.cfg|lib64|conda-meta/history"
    r"|(bin|Scripts)/((de)?activate(_this)?|pydoc|pythonw?[0-9.]*|pip[0-9.]*)(\.[a-z0-9]+)?"
    r"|.*/site-packages/(_virtualenv|_+cudalock_[a-z]+)\.(py|pth|json)"
    rf"|{META}/.*"
)


class ManifestEntry(NamedTuple):
    """A file as it was installed."""

    size: int
    mtime_ns: int
    content: str
    """A file's sha256 as a RECORD spells it, or a link's destination. Empty if it is not known."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Manifest:
    """The files of a generation as its install left them."""

    root: Path
    """Where the generation lay when it was installed."""
    series: tuple[int, ...] | None
    """That of its Python. None if the files in site-packages cannot all be accounted for."""
    files: Mapping[str, ManifestEntry]


def write_manifest(
    generation: Prefix,
    target: LockedTarget,
    users: Collection[str],
    edited: Mapping[str, ManifestEntry],
) -> None:
    """List a finished generation's files but for the user's. `edited` ones keep their entries."""
    root = generation.root
    locked_conda = {stem(package) for package in target.conda_layer}
    hashes: dict[str, str] = {}
    for package in installed_packages(root).values():
        if _stem_of(package) in locked_conda:
            hashes |= _conda_hashes(package)
    wheels = distributions(generation.site(target.runs_on.python))
    for locked in target.wheel_layer:
        if not locked.is_built_last:  # a path may have been replaced in what was built
            hashes |= _wheel_hashes(wheels[normalise(locked.name)], root)
    files = {}
    for file in generation_files(generation):
        if file not in users:
            path = f"{root}/{file}"
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                content = os.readlink(path)
            elif file.startswith(f"{META}/"):  # a whole toolkit
                content = ""
            else:
                content = hashes.get(file) or record_hash(path)
            files[file] = ManifestEntry(status.st_size, status.st_mtime_ns, content)
    series = target.runs_on.python.series
    document = {"root": str(root), "series": series, "files": {**files, **edited}}
    write_marked(generation.manifest_file, json.dumps(document).encode())


def read_manifest(generation: Prefix, successor: Prefix) -> Manifest:
    """Return a generation's manifest. Where it has none, one is made from its packages' lists."""
    with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError):
        document = read_json(generation.manifest_file)
        files = {file: ManifestEntry(*entry) for file, entry in document["files"].items()}
        return Manifest(root=Path(document["root"]), series=tuple(document["series"]), files=files)
    return _reconstructed(generation, successor)


def is_own(file: str) -> bool:
    """Is it one of the files that uv, py-rattler and cudalock write, and no package lists?"""
    return bool(_OWN_FILES.fullmatch(file))


def is_as_installed(path: str, entry: ManifestEntry) -> bool:
    """Is a file unchanged? Only one with another time is read, as after an edit or a copy."""
    status = os.lstat(path)
    if (status.st_size, status.st_mtime_ns) == (entry.size, entry.mtime_ns):
        return True
    if not entry.content:
        return status.st_size == entry.size
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(path) == entry.content
    return record_hash(path) == entry.content


def generation_files(generation: Prefix) -> Iterator[str]:
    """Yield a generation's files and links, without bytecode and cudalock's bookkeeping."""
    names = generation.parts()
    for folder in (generation.cuda_home, generation.toolkit):  # users copy into $CUDA_HOME
        if is_folder(folder):
            names.append(f"{META}/{folder.name}")
    return (file for file in walk(generation.root, names) if "/__pycache__/" not in file)


def walk(root: Path, names: Iterable[str]) -> Iterator[str]:
    """Yield the files and links below some of a folder's entries, relative to the folder."""
    folders = []
    for name in names:
        if is_folder(root / name):
            folders.append(name)
        elif (root / name).is_symlink() or (root / name).is_file():
            yield name
    while folders:  # a user's folders may be nested deeper than Python can recurse
        folder = folders.pop()
        for entry in list(os.scandir(f"{root}/{folder}")):
            if entry.is_dir(follow_symlinks=False):
                folders.append(f"{folder}/{entry.name}")
            elif entry.is_symlink() or entry.is_file():
                yield f"{folder}/{entry.name}"


def all_distributions(root: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name and the .dist-info folder of each distribution, for whichever Python."""
    for site in root.glob(layout.SITE_PATTERN):
        if os.path.realpath(site) == str(site):  # conda links lib/python3.1 to lib/python3.11
            yield from distributions(site).items()


def files_of(info: Path, root: Path) -> list[str]:
    """Return a distribution's files, relative to its environment."""
    return list(_wheel_hashes(info, root))


def conda_record(package: CondaInstalled) -> str:
    """Return the path of a conda package's record, relative to its environment."""
    return f"conda-meta/{_stem_of(package)}.json"


def _stem_of(package: CondaInstalled) -> str:
    return f"{package.name}-{package.version}-{package.facts.get('build', '')}"


def _reconstructed(generation: Prefix, successor: Prefix) -> Manifest:
    """Count a package as installed by cudalock if the state lists it, or the successor has it."""
    root = generation.root
    is_open = generation.state_file.exists()
    state_file = generation.state_file if is_open else generation.last_state_file
    state = generation.read_state(state_file)
    installed_at = 0
    locked: set[str] = set()
    if state:
        installed_at = state_file.stat().st_mtime_ns
        locked = {info for _, info in state.packages.values()}
    hashes: dict[str, str] = {}
    for package in installed_packages(root).values():
        record = conda_record(package)
        is_locked = (root / record).exists() and (root / record).stat().st_mtime_ns <= installed_at
        if is_locked or (successor.root / record).exists():
            hashes |= {**_conda_hashes(package), record: ""}
    listed = set()
    for _, info in all_distributions(root):
        is_in_successor = (successor.root / info.relative_to(root)).exists()
        if info.name in locked or (is_in_successor and not state):
            hashes |= _wheel_hashes(info, root)
            if (info / "RECORD").exists():
                listed.add(info.name)
    files = {}
    for file in generation_files(generation):
        if file in hashes or is_own(file):
            status = os.lstat(f"{root}/{file}")
            is_link = stat.S_ISLNK(status.st_mode)
            content = "" if is_link else hashes.get(file, "")
            if state and status.st_mtime_ns > installed_at and not (content or is_link):
                continue  # it was changed after the install, and no hash can say otherwise
            files[file] = ManifestEntry(
                status.st_size, min(status.st_mtime_ns, installed_at), content
            )
    series = PythonVersion.parse(state.python).series if state and listed == locked else None
    return Manifest(root=root, series=series, files=files)


def _wheel_hashes(info: Path, root: Path) -> dict[str, str]:
    """Return a distribution's files, each with its sha256 where the RECORD has one."""
    site = info.parent.relative_to(root).as_posix()
    hashes = dict.fromkeys(walk(info.parent, [info.name]), "")
    for file, (digest, _) in recorded_files(info).items():
        algorithm, _, value = digest.partition("=")
        hashes[file] = value.rstrip("=") if algorithm == "sha256" else ""
    return {posixpath.normpath(posixpath.join(site, file)): hashes[file] for file in hashes}


def _conda_hashes(package: CondaInstalled) -> dict[str, str]:
    """Return a conda package's files, each with its sha256 where the record has one."""
    hashes = dict.fromkeys(package.files, "")
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
        for row in package.facts["paths_data"]["paths"]:
            digest = bytes.fromhex(row.get("sha256_in_prefix") or row.get("sha256") or "")
            hashes[row["_path"]] = base64.urlsafe_b64encode(digest).decode().rstrip("=")
    return hashes
