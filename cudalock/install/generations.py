"""The layout of the folder that a user names as the prefix.

    bin, lib, ...                links through cudalock-meta/current
    cudalock-meta/current        a link to envs/0002, replaced in one step
    cudalock-meta/envs/0001      a generation that a job still uses
    cudalock-meta/envs/0002      the current generation

A generation is a whole environment. It is built in its final place, because conda's files hold
their path, and no install changes it afterwards. The prefix itself is never renamed, so it may be
a mount point.

Windows has no links for ordinary users. There `current` is a file that names the generation, and
the prefix is a small venv that leads to it.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cudalock.core.findings import BadInput, Finding, Undetermined, bad_input
from cudalock.files.storage import replace_file, replacing
from cudalock.install.environment import CURRENT, GENERATIONS, LATE_VARIABLES, META
from cudalock.install.manifest import all_distributions, files_of
from cudalock.install.prefix import Prefix, make_folder
from cudalock.installed.records import installed_packages
from cudalock.system.files import HAS_LINKS, is_folder, remove
from cudalock.system.leases import Lease, take_lease
from cudalock.system.locking import exclusive

_USUAL_PARTS = ("CACHEDIR.TAG", "etc", "include", "lib64", "pyvenv.cfg", "share")
# These say which other parts there are, and that there is an environment at all.
_LAST_PARTS = ("bin", "lib", "conda-meta")


class FlatPrefix(Prefix):
    """An environment that lies in the prefix itself, where the links to a generation belong.

    A copy that follows links makes one, and so did the first release. It is out of date: it is
    replaced and removed as an old generation is.
    """

    def exists(self) -> bool:
        """Has the prefix real folders where the links should be?"""
        has_parts = any(is_folder(self.root / name) for name in _LAST_PARTS)
        return HAS_LINKS and is_folder(self.meta) and has_parts

    def parts(self) -> list[str]:
        """Return the folders that packages use. All else in the prefix is the user's, and stays."""
        files = [
            file for package in installed_packages(self.root).values() for file in package.files
        ]
        for _, info in all_distributions(self.root):
            files += files_of(info, self.root)
        used = {file.partition("/")[0] for file in files}.union(_USUAL_PARTS)
        names = [*sorted(used - {META, *_LAST_PARTS}), *_LAST_PARTS]
        present = set(os.listdir(self.root))
        return [name for name in names if name in present and not (self.root / name).is_symlink()]

    def _remove_bookkeeping(self) -> None:
        own = (self.root / LATE_VARIABLES, self.cuda_home, self.leases, self.lease_lock)
        for path in (*own, self.last_state_file, self.kept_file, self.disposable_mark):
            remove(path)


@dataclass(frozen=True, slots=True)
class Generations:
    """The environments in one prefix."""

    root: Path
    """The prefix, with links resolved."""

    @property
    def meta(self) -> Path:
        """cudalock's own folder. It is made first: having it is what makes a prefix cudalock's."""
        return self.root / META

    @property
    def folder(self) -> Path:
        """The folder of the numbered generations."""
        return self.root / GENERATIONS

    def check_claimable(self) -> None:
        """Raise BadInput unless the prefix is new, empty or cudalock's, and can be put on PATH."""
        if os.pathsep in str(self.root):
            message = f"{self.root} has a {os.pathsep!r} in it, so it cannot be put on PATH"
            raise bad_input(message, "choose another folder with --prefix")
        try:
            entries = set(os.listdir(self.root))
        except FileNotFoundError:
            return
        except OSError as error:
            raise self._unusable(error) from None
        # A newly mounted volume has lost+found.
        if META not in entries and entries - {"lost+found"}:
            message = f"{self.root} is not empty, and cudalock did not make it"
            fix = "choose a new or empty folder with --prefix"
            raise BadInput(Finding("foreign-prefix", "error", message, fix))
        for path in (self.meta, self.folder):
            if path.is_symlink():
                message = f"{path} is a link, and cudalock did not make it"
                fix = "delete the link; to keep the environment elsewhere, use --prefix"
                raise BadInput(Finding("foreign-prefix", "error", message, fix))

    @contextlib.contextmanager
    def claimed(self, progress: Callable[[str], None]) -> Iterator[None]:
        """Own the folder, and keep other installs out of it."""

        def announce() -> None:
            progress(f"Waiting for another install into {self.root}")

        with contextlib.ExitStack() as stack:
            try:
                self.meta.mkdir(parents=True, exist_ok=True)
                self._hide_from_git()
                stack.enter_context(exclusive(self.meta / "lock", announce))
            except OSError as error:
                raise self._unusable(error) from None
            yield

    def current(self) -> Prefix | None:
        """Return the generation that new jobs get. Nothing says yet that cudalock made it."""
        try:
            link = _read_link(self.root / CURRENT)
        except OSError:
            return None
        for generation in self.numbered():
            if link == self._link_to(generation):
                return generation
        return None

    def previous(self) -> Prefix | None:
        """Return the environment that the next generation replaces, even with its link lost."""
        if current := self.current():
            return current
        finished = [
            generation for generation in self.all() if not generation.disposable_mark.exists()
        ]
        return finished[-1] if finished else None

    def all(self) -> list[Prefix]:
        """Return every environment in the prefix, oldest first."""
        flat = FlatPrefix(self.root)
        return [flat, *self.numbered()] if flat.exists() else self.numbered()

    def numbered(self) -> list[Prefix]:
        """Return the generations, oldest first."""
        if not (is_folder(self.meta) and is_folder(self.folder)):
            return []
        paths = [self.folder / name for name in self._numbers()]
        return [
            Prefix(path) for path in paths if is_folder(path) and not (path / META).is_symlink()
        ]

    @contextlib.contextmanager
    def draft(self) -> Iterator[tuple[Prefix, Lease]]:
        """Make an empty generation, which becomes the current one unless the block fails.

        The caller then owns the lease. A failed draft's number is used again, so that a half-done
        build finds its paths unchanged.
        """
        generation = self._next()
        lease = None
        try:
            generation.meta.mkdir()
            generation.disposable_mark.touch()
            generation.prepare_for_leases()
            lease = take_lease(str(generation.root))
            if lease is None:
                message = f"an install on another machine is changing {self.root}"
                raise Undetermined(Finding("system-error", "error", message, "try again"))
            yield generation, lease
            self.link(generation)
            if is_folder(self.root / CURRENT):  # as in a copy that followed links
                (self.root / CURRENT).rename(self._next().root)
            generation.disposable_mark.unlink()
            _replace_link(self.root / CURRENT, self._link_to(generation))
        except BaseException:
            if lease:
                lease.release()
            if self.current() != generation:
                with contextlib.suppress(OSError):
                    generation.discard()
            raise

    def link(self, generation: Prefix) -> None:
        """Give the prefix a link for each of a generation's entries. The user's own files stay."""
        self._hide_from_git()
        if not HAS_LINKS:
            from cudalock.install.windows import write_front

            write_front(self.root, generation)
            return
        names = (name for name in os.listdir(generation.root) if not name.startswith("."))
        wanted = {self.root / name: f"{CURRENT}/{name}" for name in names}
        if generation.cuda_home.exists():
            wanted[Prefix(self.root).cuda_home] = f"current/{META}/cuda"
        for path, destination in wanted.items():
            if not os.path.lexists(path):
                with contextlib.suppress(FileExistsError):
                    path.symlink_to(destination)

    def _hide_from_git(self) -> None:
        with contextlib.suppress(FileExistsError), (self.root / ".gitignore").open("x") as stream:
            stream.write("*\n")  # git does not read this file through a link

    def _next(self) -> Prefix:
        try:
            make_folder(self.folder)
            while True:
                number = max(map(int, self._numbers()), default=0) + 1
                # Names of one length let a path be replaced inside a compiled file.
                path = self.folder / f"{number:04}"
                with contextlib.suppress(FileExistsError):  # where locks do not reach other hosts
                    path.mkdir()
                    return Prefix(path)
        except OSError as error:
            if isinstance(error, PermissionError) or not os.access(self.meta, os.W_OK):
                raise self._unusable(error) from None
            raise

    def _numbers(self) -> list[str]:
        return sorted(name for name in os.listdir(self.folder) if re.fullmatch("[0-9]+", name))

    def _link_to(self, generation: Prefix) -> str:
        return generation.root.relative_to(self.meta).as_posix()

    def _unusable(self, error: OSError) -> BadInput:
        return bad_input(f"cannot install into {self.root}: {error.strerror}")


def environment_in(folder: Path) -> Path:
    """Return the current generation of a prefix of cudalock's, and any other folder as it is."""
    current = Generations(folder.resolve()).current()
    return current.root if current else folder


def _read_link(path: Path) -> str:
    return os.readlink(path) if HAS_LINKS else path.read_text(errors="replace")


def _replace_link(path: Path, destination: str) -> None:
    if not HAS_LINKS:
        replace_file(path, destination.encode())
        return
    with replacing(path) as draft:
        draft.symlink_to(destination)
