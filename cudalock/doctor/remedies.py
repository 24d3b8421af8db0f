"""Commands that mend an environment."""

from __future__ import annotations

import os
import re
import shlex

from cudalock.binary.loader import LIBRARY_PATH, PRELOAD, Loaded
from cudalock.cuda.building import recipe_of
from cudalock.cuda.tables import table
from cudalock.doctor.installation import Installation
from cudalock.installed.packages import Package


def unshadow(installation: Installation, winner: Loaded, hidden: str) -> str:
    folder = os.path.normpath(os.path.dirname(winner.path))
    if winner.route == LIBRARY_PATH:
        kept = [
            each for each in installation.machine.library_path if os.path.normpath(each) != folder
        ]
        return _assignment(LIBRARY_PATH, kept)
    if winner.route == PRELOAD:
        kept = [each for each in installation.machine.preload if not each.endswith(winner.name)]
        return _assignment(PRELOAD, kept)
    owners = installation.owners(winner.path)
    if owners and owners[0].record:
        root = str(installation.environment.root)
        return shlex.join(["conda", "remove", "--force", "-p", root, owners[0].name])
    return f"{installation.relock()}\nas a last resort: export {PRELOAD}={shlex.quote(hidden)}"


def for_this_torch(installation: Installation, package: Package) -> str:
    """A package that pins torch has a release for each; any other has to be compiled."""
    requires = package.metadata.requires if package.metadata else ()
    torch = installation.torch
    if torch and package.record:
        return installation.conda(
            "--force-reinstall", package.name, f"{torch.name}={torch.version}"
        )
    if torch and (package.family or any(re.match(r"torch[ (]*==", line) for line in requires)):
        pin = f"torch=={torch.version.partition('+')[0]}"
        other = f"{package.name}!={package.version}"
        if package.name in table("loading")["numbered-like-torch"]:
            other += f",<={pin.removeprefix('torch==')}"
        return installation.pip("install", other, pin)
    has_source = package.origin or recipe_of(package.name) or not package.metadata
    return rebuilt(installation, package) if has_source else installation.relock()


def rebuilt(installation: Installation, package: Package) -> str:
    """Return the command that builds a package again, past the caches that hold the stale build."""
    torch = installation.torch.evidence.cuda if installation.torch else None
    toolkit = f"with CUDA_HOME at a CUDA {torch} toolkit" if torch else ""
    if not package.metadata:
        return f"delete its build folder, and build it again {toolkit}".strip()
    url = str(package.origin.get("url", ""))
    source = [url] if url.startswith("file:") and "dir_info" in package.origin else []
    source = source or [
        "--no-binary",
        package.name,
        f"{package.name}=={package.version.partition('+')[0]}",
    ]
    flags = ("--force-reinstall", "--no-deps", "--no-cache-dir", "--no-build-isolation")
    command = installation.pip("install", *flags, *source)
    command = f"{toolkit}: {command}" if toolkit else command
    return f"{command}\nor, with the compiler locked: {installation.relock()}"


def with_own_rpath(library: str) -> str:
    return patched(library, "--force-rpath --set-rpath '$ORIGIN'")


def patched(library: str, *changes: str) -> str:
    """Return the commands that change a library with patchelf.

    A new file takes its place: patchelf would write through a hard link into a cache.
    """
    path = os.path.realpath(library)
    old, new = shlex.quote(path), shlex.quote(f"{path}.new")
    # One change for each call: patchelf 0.14 garbles a file that is given two.
    steps = [f"cp {old} {new}", *(f"patchelf {each} {new}" for each in changes), f"mv {new} {old}"]
    return " && ".join(steps)


def _assignment(variable: str, entries: list[str]) -> str:
    return f"export {variable}={shlex.quote(':'.join(entries))}" if entries else f"unset {variable}"
