"""The options and variables that uv always gets."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from uv import find_uv_bin

from cudalock.files.storage import cache_dir, has_home, writable
from cudalock.index.credentials import expanded, split_login
from cudalock.index.files import local_path
from cudalock.index.sources import Source, Sources
from cudalock.system import places

# uv's settings for how files are fetched and stored. Any other could change what is installed,
# or where. Those that name sources come back through `Sources`.
_KEPT = (
    "UV_CACHE_DIR",
    "UV_COMPILE_BYTECODE",
    "UV_CONCURRENT_",
    "UV_CREDENTIALS_DIR",
    "UV_HTTP_",
    "UV_LINK_MODE",
    "UV_LOCK_TIMEOUT",
    "UV_NATIVE_TLS",
    "UV_NO_PROGRESS",
    "UV_SYSTEM_CERTS",
)
_OTHER_PYTHONS = ("CONDA_PREFIX", "PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV")


def uv_command() -> list[str]:
    """Return the start of every command line of uv's."""
    return [find_uv_bin(), "--no-config", "--no-python-downloads"]


def uv_environment(sources: Sources, own_cache: Path | None = None) -> dict[str, str]:
    """Return uv's variables. It asks `sources` only for the requirements of builds.

    It would write a token in an index's path into its cache. With such an index it gets
    `own_cache`, which the caller removes, or no cache at all.
    """
    network = sources.network
    env = {
        name: value
        for name, value in network.environment().items()
        if name not in _OTHER_PYTHONS and (name.startswith(_KEPT) or not name.startswith("UV_"))
    }
    env["UV_CACHE_DIR"] = str(writable(_uv_cache()))
    if any(map(_has_secret_path, sources.all)):
        env |= {"UV_CACHE_DIR": str(own_cache)} if own_cache else {"UV_NO_CACHE": "1"}
    if env.get("UV_LINK_MODE") == "symlink":
        del env["UV_LINK_MODE"]  # it would tie the environment to the cache
    indexes = list(dict.fromkeys([*sources.tied.values(), *sources.indexes]))
    flat = [source for source in indexes if source.is_flat]  # which no variable of uv's can name
    indexes = [source for source in indexes if not source.is_flat]
    extras = indexes[:-1]
    default = indexes[-1:]
    links = filter(_exists, [*sources.find_links, *flat])
    # A folder on this machine often holds a few releases of public packages, and must not hide
    # the rest. uv cannot tell that it is the same project, so it may look further, as pip does.
    are_local = extras and all(source.is_local and source.scope == "machine" for source in extras)
    # In variables, because any user can read a password on a command line.
    chosen = {
        "UV_DEFAULT_INDEX": "".join(expanded(source.url) for source in default),
        "UV_INDEX": " ".join(expanded(source.url) for source in extras),
        "UV_INDEX_STRATEGY": "unsafe-first-match" if are_local else "",
        "UV_FIND_LINKS": ",".join(expanded(source.url) for source in links),
        "UV_INSECURE_HOST": " ".join(network.trusted_hosts),
        "UV_KEYRING_PROVIDER": "subprocess" if network.keyring and shutil.which("keyring") else "",
        "UV_OFFLINE": "1" if network.offline else "",
    }
    if not indexes:  # uv has no variable for --no-index, but an empty folder is an index too
        chosen["UV_DEFAULT_INDEX"] = writable(cache_dir() / "empty-index").as_uri()
    return env | {name: value for name, value in chosen.items() if value}


def _has_secret_path(source: Source) -> bool:
    return not source.is_local and split_login(expanded(source.url))[0] != source.address


def _exists(source: Source) -> bool:
    path = local_path(source.url)
    return path is None or path.exists()


def _uv_cache() -> Path:
    """Return uv's own cache, so that both share downloads, unless cudalock's was moved."""
    if chosen := os.environ.get("UV_CACHE_DIR"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    if os.environ.get("CUDALOCK_CACHE_DIR") or not has_home():
        return cache_dir() / "uv"
    return places.uv_cache()
