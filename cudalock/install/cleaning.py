"""Removing the generations that no job uses any more."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from cudalock.install.environment import CURRENT
from cudalock.install.generations import Generations
from cudalock.install.prefix import Prefix
from cudalock.install.usage import ended_leases, is_used_here
from cudalock.install.users_files import UsersFiles
from cudalock.system.files import is_folder, remove
from cudalock.system.locking import exclusive

_ESSENTIAL_LINKS = ("pyvenv.cfg", "include", "lib64", "bin", "lib", "conda-meta")
# Each Slurm job leaves a lease. Below this number they are not worth a question to Slurm.
_MANY_LEASES = 1000


def clean_if_free(generations: Generations) -> None:
    """Clean unless an install is at work, which will do it, or the prefix is read-only."""
    with contextlib.suppress(OSError), exclusive(generations.meta / "lock", None) as is_free:
        if is_free:
            clean(generations)


def clean(generations: Generations) -> None:
    """Remove what is unused and mend the prefix's links. What fails is left for the next time."""
    current = generations.current()
    for generation in generations.all():
        with contextlib.suppress(OSError):
            if generation != current:
                _remove_if_unused(generation, current, generations)
    if current is None:
        return
    with contextlib.suppress(OSError):
        _remove_dead_links(generations)
        generations.link(current)
        _remove_unused_pythons(generations)
        if is_folder(current.leases) and len(os.listdir(current.leases)) > _MANY_LEASES:
            _drop_ended_leases(current)


def _remove_if_unused(generation: Prefix, current: Prefix | None, generations: Generations) -> None:
    """Remove a generation that no job uses, once the user's files in it are safe."""
    is_disposable = generation.disposable_mark.exists() or not generation.parts()
    if not (is_disposable or current) or not _retire(generation, generations):
        return
    if current and not is_disposable:
        UsersFiles(generation, current).set_aside({})
    generation.discard()


def _retire(generation: Prefix, generations: Generations) -> bool:
    """Close a generation to new jobs and return True, unless a job uses it."""
    if not generation.meta.exists():
        return True
    with exclusive(generation.lease_lock, None) as is_free:
        if not is_free:
            return False
        if is_folder(generation.leases):
            _drop_ended_leases(generation)
        if is_used_here(generation):
            return False
        if is_folder(generation.leases):
            try:
                generation.leases.rmdir()
            except OSError:
                return False
        if generation == generations.current():  # another host has just finished it
            generation.prepare_for_leases()
            return False
        # A job with no right to write knows by the state that its generation is open.
        with contextlib.suppress(FileNotFoundError):
            generation.state_file.replace(generation.last_state_file)
    return True


def _drop_ended_leases(generation: Prefix) -> None:
    """Keep them while a job's children run here, since only a lease tells other hosts of those."""
    ended = list(ended_leases(generation))
    if ended and not is_used_here(generation):
        for lease in ended:
            remove(lease)


def _remove_dead_links(generations: Generations) -> None:
    """Remove the links to entries that are gone, and those that a clone put in our place."""
    parts = _ESSENTIAL_LINKS if generations.all() == generations.numbered() else ()
    for path in filter(Path.is_symlink, generations.root.iterdir()):
        is_ours = os.readlink(path) == f"{CURRENT}/{path.name}"
        if (is_ours and not path.exists()) or (not is_ours and path.name in parts):
            path.unlink()


def _remove_unused_pythons(generations: Generations) -> None:
    users = generations.all()
    if all(each.state_file.exists() for each in users):  # or a draft may be about to use one
        used = {part for each in users for part in each.base_python().parts}
        for folder in generations.meta.glob("python-*"):
            if folder.name not in used:
                remove(folder)
