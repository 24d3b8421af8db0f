"""Finding the lock from a subfolder. `run` needs this to import quickly."""

from __future__ import annotations

import os

from cudalock.system.process import user_id

_LOCK = "cudalock.lock"
_INPUT = "environment.in"


def nearest_lock() -> str:
    """Return the path of the lock here or above, else of the one that would be here.

    The search ends at a project that is not solved yet, at the top of a git work tree, and at a
    lock that a stranger owns, as one in /tmp might be.
    """
    folder = os.getcwd()
    way = ""
    owners = (os.stat(folder).st_uid, user_id())
    while not os.path.exists(os.path.join(folder, _LOCK)):
        is_top = any(os.path.exists(os.path.join(folder, name)) for name in (_INPUT, ".git"))
        if is_top or folder == os.path.dirname(folder):
            return _LOCK
        folder = os.path.dirname(folder)
        way = os.path.join(way, os.pardir)
    if way and os.stat(os.path.join(folder, _LOCK)).st_uid not in owners:
        return _LOCK
    return os.path.join(way, _LOCK)
