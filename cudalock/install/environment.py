"""The variables that a command gets inside an environment. `run` needs this to import quickly."""

from __future__ import annotations

import os

from cudalock.system import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

META = "cudalock-meta"
STATE = f"{META}/state.json"
CURRENT = f"{META}/current"
GENERATIONS = f"{META}/envs"
EARLY_VARIABLES = f"{META}/early-variables.sh"
LATE_VARIABLES = f"{META}/variables.sh"
VARIABLES = f"{META}/variables.json"
"""What those two scripts set, as data. Windows has only this."""


def prefix_of(environment: str) -> str:
    """Return the prefix that holds a generation, and any other environment itself."""
    folder = os.path.dirname(environment)
    ending = f"/{GENERATIONS}".replace("/", os.sep)
    return folder.removesuffix(ending) if folder.endswith(ending) else environment


def activated(prefix: Path | str, base_env: Mapping[str, str]) -> dict[str, str]:
    """Put an environment's commands first, and apply its activation scripts.

    LD_LIBRARY_PATH stays as it is: containers name the driver's folder there, and the
    environment's own libraries win without it. Only cuda-compat is added to it.
    """
    root = os.fspath(prefix) if os.path.isabs(prefix) else os.path.join(os.getcwd(), prefix)
    env = {name: value for name, value in base_env.items() if name != "PYTHONHOME"}
    env["PATH"] = os.pathsep.join(
        [*layout.command_folders(root), base_env.get("PATH") or os.defpath]
    )
    if layout.is_conda(root):
        env.pop("VIRTUAL_ENV", None)
        env["CONDA_PREFIX"] = root
    else:
        env["VIRTUAL_ENV"] = root
    if os.path.isdir(f"{root}/cuda-compat"):
        from cudalock.install.hooks.compat import library_path

        if path := library_path(root, env.pop("LD_LIBRARY_PATH", "")):
            env["LD_LIBRARY_PATH"] = path
    scripts = activation_scripts(root)
    theirs = [
        script for script in scripts if not script.endswith((EARLY_VARIABLES, LATE_VARIABLES))
    ]
    # A shell is slow to start, and is needed only to run cudalock's scripts around the packages'.
    needs_order = theirs and theirs != scripts
    if not needs_order and _set_variables(root, env):
        scripts = theirs
    return _after_scripts(scripts, env) if scripts else env


def _set_variables(root: str, env: dict[str, str]) -> bool:
    """Set what cudalock's own scripts would. Returns False where only they can."""
    if not os.path.exists(f"{root}/{VARIABLES}"):
        return False
    import json

    with open(f"{root}/{VARIABLES}", "rb") as stream:
        settings = json.load(stream)
    env.update(settings["variables"])
    if "toolchain" not in settings:
        return True
    from cudalock.install.hooks import toolchain as toolchain_hook

    if not toolchain_hook.cache_folder(env):
        return False
    env.pop(toolchain_hook.MARK, None)
    toolchain_hook.apply(env, *settings["toolchain"])
    return True


def _after_scripts(scripts: list[str], env: dict[str, str]) -> dict[str, str]:
    from cudalock.system.shell import ScriptsFailed, after_scripts  # slow, and seldom needed

    try:
        return after_scripts(scripts, env)
    except ScriptsFailed as error:
        from cudalock.core.findings import Finding, Refused

        lines = ["the environment's activation scripts failed", *str(error).splitlines()[-5:]]
        raise Refused(Finding("activation-failed", "error", "\n".join(lines))) from None


def for_job(generation: str, base_env: Mapping[str, str]) -> dict[str, str]:
    """Activate a generation, with the current one next on PATH.

    A job that the command queues, as with sbatch, may start after this generation is gone. It then
    gets the current Python, and not the system's.
    """
    env = activated(generation, base_env)
    folders = env.get("PATH", "").split(os.pathsep)
    if (own := f"{generation}/bin") in folders:
        folders.insert(folders.index(own) + 1, f"{prefix_of(generation)}/{CURRENT}/bin")
        env["PATH"] = os.pathsep.join(folders)
    return env


def activation_scripts(prefix: Path | str) -> list[str]:
    """Return the scripts in conda's order: variables, the packages', and last the toolchain's."""
    folder = f"{prefix}/etc/conda/activate.d"
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    packages = [f"{folder}/{name}" for name in names if name.endswith(layout.SCRIPT_SUFFIX)]
    scripts = [f"{prefix}/{EARLY_VARIABLES}", *packages, f"{prefix}/{LATE_VARIABLES}"]
    return [os.path.normpath(script) for script in scripts if os.path.exists(script)]
