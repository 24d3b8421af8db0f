"""`install --download`: one folder with all that a target needs, for a machine with no network."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cudalock.build.conda_python import python_records, save_records
from cudalock.core.findings import CudalockError, Finding, Refused
from cudalock.cuda.target import Target
from cudalock.files.containment import check_destination
from cudalock.index.files import File
from cudalock.index.git import Repository
from cudalock.index.source_metadata import sdist_metadata, tree_metadata
from cudalock.index.sources import Network, Sources
from cudalock.install.access import Access, access_for
from cudalock.install.mirrors import fetch_file, relocated
from cudalock.install.options import InstallOptions
from cudalock.install.toolchain import file_of
from cudalock.lock.model import LockedPackage, LockedTarget
from cudalock.solve.build_requirements import build_problem
from cudalock.solve.explain.refusal import diagnose
from cudalock.solve.pipeline import solve
from cudalock.solve.session import Session
from cudalock.solve.solution import Failure
from cudalock.system.files import remove

_AT_ONCE = 4


def download(
    target: LockedTarget, lock_dir: Path, folder: Path, options: InstallOptions
) -> list[Finding]:
    """A file that is already there, with the right hash, is not fetched again."""
    check_destination(folder)
    folder.mkdir(parents=True, exist_ok=True)
    access = access_for(target, lock_dir, options)
    network = access.sources.network
    packages = relocated(target.files, lock_dir, access, options)
    files = {_place(each, folder): _file(each, lock_dir) for each in packages if each.sha256}
    files |= {folder / each.filename: file_of(each) for each in target.archives}
    findings: list[Finding] = []
    if not target.conda_layer:
        findings += _add_python(target, folder, files, network)
    _fetch_all(files, access, options)
    for package in (each for each in packages if each.commit):
        check_destination(place := folder / "git" / str(package.commit))
        if not place.exists():
            tree = Repository(package.location(lock_dir), network).checkout(str(package.commit))
            remove(draft := place.with_suffix(".draft"))
            shutil.copytree(tree, draft, symlinks=True)
            draft.rename(place)
    for requires in dict.fromkeys(_build_requirements(target, lock_dir, folder)):
        tools = build_tools(requires, target.solved_for, access.sources)
        _fetch_all({folder / file.filename: file for file in tools}, access, options)
    return findings


def _place(package: LockedPackage, folder: Path) -> Path:
    """Return where a package's file goes in a folder of downloads.

    Conda's files go below their platform, as in a channel.
    """
    subdir = (package.url or package.path or "").split("/")[-2:-1] if package.conda else []
    return folder.joinpath(*map(_plain, [*subdir, package.filename]))


def _plain(name: str) -> str:
    return name if name not in ("", ".", "..") else "_"


def _file(package: LockedPackage, lock_dir: Path) -> File:
    return File(package.filename, package.location(lock_dir), package.sha256)


def _add_python(
    target: LockedTarget, folder: Path, files: dict[Path, File], network: Network
) -> Iterator[Finding]:
    try:
        records = python_records(
            target.runs_on.python, target.solved_for.platform, target.solved_for.glibc, network
        )
    except CudalockError as error:
        message = f"no Python was downloaded, so the other machine needs its own\n{error}"
        yield Finding("python-missing", "warning", message)
        return
    places = save_records(records, target.runs_on.python, folder)
    files |= {p: File(r.filename, r.url, r.sha256) for p, r in zip(places, records, strict=True)}


def _build_requirements(
    target: LockedTarget, lock_dir: Path, folder: Path
) -> Iterator[tuple[str, ...]]:
    """Those of the source packages for which the lock has none."""
    for package in target.wheel_layer:
        if package.source == "wheel" or package.evidence.torch_link or package.build_requirements:
            continue
        if package.source == "sdist":
            with _place(package, folder).open("rb") as stream:
                metadata = sdist_metadata(stream, package.filename)
        else:
            tree = (
                folder / "git" / package.commit if package.commit else lock_dir / str(package.path)
            )
            metadata = tree_metadata(tree / (package.subdirectory or ""))
        yield tuple(metadata.build_requires)


def _fetch_all(files: dict[Path, File], access: Access, options: InstallOptions) -> None:
    def fetch(place: Path) -> None:
        check_destination(place)
        fetch_file(files[place], place, http, options.progress)

    with ThreadPoolExecutor(_AT_ONCE) as pool, contextlib.closing(access.http()) as http:
        list(pool.map(fetch, files))


def build_tools(requires: Sequence[str], target: Target, sources: Sources) -> list[File]:
    with Session(sources) as session:
        result = solve(session, build_problem(requires, target))
        if isinstance(result, Failure):
            raise Refused(diagnose(session, result).finding)
        return [each.file for each in result.choices.values()]
