"""Gives a Python that was started without activation, as by an editor, the toolchain's variables.

This is a hook's body. cudalock copies it into site-packages and adds a call to `start`. It runs at
every start of the environment's Python, which may be 3.6, so it imports only what is loaded then.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping
    from typing import Any

MARK = "CUDALOCK_TOOLCHAIN"
"""Names the toolchain whose variables are set. They may then be changed for one command."""
UNSET = ("PYTORCH_NVCC", "NVCC_CCBIN")


def start(plan: "dict[str, Any]") -> None:
    """Set the plan's variables in this process."""
    apply(os.environ, plan["variables"], plan["folders"], plan["extensions"])


def apply(
    env: "MutableMapping[str, str]",
    variables: "dict[str, str]",
    folders: "list[str]",
    extensions: str,
) -> None:
    """Set the toolchain's variables in `env`, unless activation has.

    `folders` go first on PATH. `extensions` names this environment's folder of JIT builds.
    """
    if env.get(MARK) == variables[MARK]:
        return
    for name in UNSET:
        env.pop(name, None)
    cache = cache_folder(env)
    if cache:
        env["TORCH_EXTENSIONS_DIR"] = os.path.join(cache, "extensions", extensions)
    env.update(variables)
    env["PATH"] = os.pathsep.join([*folders, env.get("PATH") or os.defpath])


def cache_folder(env: "MutableMapping[str, str]") -> "str | None":
    """Return cudalock's cache as some variables name it. There is none without a home."""
    home = env.get("HOME")
    caches = env.get("XDG_CACHE_HOME") or (home and os.path.join(home, ".cache"))
    return env.get("CUDALOCK_CACHE_DIR") or (caches and os.path.join(caches, "cudalock"))
