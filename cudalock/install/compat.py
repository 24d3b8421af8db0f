"""Setting up an installed cuda-compat, by the rules that its library states."""

from __future__ import annotations

import json
import mmap
import os
import re
from pathlib import Path

from cudalock.core.findings import Finding, Refused
from cudalock.cuda import compat
from cudalock.files.storage import replace_file
from cudalock.install import compat_hook
from cudalock.lock.model import LockedTarget

_MODULE = "_cudalock_compat"
_NOTE = re.compile(rb'\{"format":1,"CUDA version":[^{}]{1,500}\}')


def write_compat(target: LockedTarget, root: Path, site: Path) -> None:
    """Write its rules and its hook. Refuses a library that does not lift the lock's driver."""
    package = next((each for each in target.conda_layer if each.name == compat.PACKAGE), None)
    if package is None:
        return
    note = _read_note(root / compat_hook.FOLDER / "libcuda.so.1")
    own_branch = int(package.version.partition(".")[0])
    branches = [each for each in note.get("driver", ()) if each < own_branch]
    release, driver = compat.release_in([package.evidence]), target.solved_for.driver
    if release and driver and release.lifts(driver) and driver.version.branch not in branches:
        message = f"{package.name} {package.version} does not list {driver}, as cudalock expected"
        raise Refused(Finding("cuda-compat", "error", message, "solve without `cuda-compat`"))
    oldest = compat.lowest_gpu(own_branch)
    rules = (branches, note.get("device", ()), [oldest.major * 10 + oldest.minor])
    lines = (" ".join(map(str, each)) for each in rules)
    replace_file(root / compat_hook.RULES, "".join(f"{line}\n" for line in lines).encode())
    source = Path(compat_hook.__file__).read_text(encoding="utf-8")
    here = "os.path.dirname(os.path.realpath(__file__))"
    call = f"load(os.path.normpath(os.path.join({here}, {os.path.relpath(root, site)!r})))"
    replace_file(site / f"{_MODULE}.py", f"{source}\n\n{call}\n".encode())
    replace_file(site / f"{_MODULE}.pth", f"import {_MODULE}\n".encode())


def _read_note(library: Path) -> dict[str, list[int]]:
    """Empty for a release from before the library had one."""
    with (
        library.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        match = _NOTE.search(data)
        return dict(json.loads(match[0])) if match else {}
