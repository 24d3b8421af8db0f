"""Built extensions that belong to no package: one that is named, or those in torch's cache."""

from __future__ import annotations

import os
import shlex
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from cudalock.binary.archive import DamagedFile
from cudalock.binary.dynamic import Dynamic
from cudalock.core.findings import Finding, bad_input, errors
from cudalock.doctor.fitting import misfits
from cudalock.doctor.installation import Installation
from cudalock.doctor.loading import loading_symptoms
from cudalock.doctor.packages import Package
from cudalock.doctor.replay import Replay
from cudalock.doctor.symptoms import Symptom, merge
from cudalock.doctor.system_abi import numpy_symptoms
from cudalock.evidence.installed import read_extension

_ABANDONED_AFTER = 3600


def extension_symptoms(replay: Replay, file: Dynamic) -> Iterator[Symptom]:
    installation, name = replay.installation, os.path.basename(file.path)
    site = os.path.dirname(file.path)
    alone = Package(
        name=name, version="", site=site, files={name: ("", "")}, read=installation.machine.read
    )
    own = Replay(installation, with_torch=replay.with_torch)
    own.open_files(next(iter(installation.owners(file.path)), alone), [file.path])
    yield from loading_symptoms(own)
    yield from numpy_symptoms(installation, [alone])
    try:
        yield from misfits(installation, read_extension(file))
    except DamagedFile as error:
        raise bad_input(f"{file.path} cannot be read: {error}") from None


def cache_symptoms(replay: Replay) -> Iterator[Symptom]:
    """Yield the stale builds in torch's cache of extensions.

    torch builds again when the sources or flags change, but not when it does itself.
    """
    for folder in _build_folders(replay.installation):
        files = filter(
            None, (replay.installation.machine.read(str(p)) for p in folder.glob("*.so"))
        )
        faults = errors(merge(s for file in files for s in extension_symptoms(replay, file)))
        problems = [each.message for each in faults if each.code != "libcuda-missing"]
        lock = folder / "lock"
        if lock.exists() and time.time() - lock.stat().st_mtime > _ABANDONED_AFTER:
            problems.append("a build that was killed left its lock, which the next one waits for")
        if problems:
            message = f"the cached build of {folder.name} is stale\n{problems[0]}"
            fix = f"rm -r {shlex.quote(str(folder))}"
            yield Symptom(Finding("stale-build", "warning", message, fix), str(folder))


def _build_folders(installation: Installation) -> list[Path]:
    environment, variables = installation.environment, installation.environment.variables
    if not installation.torch or Path(environment.root, "cudalock-meta", "cuda").exists():
        return []
    cuda, python = installation.torch.evidence.cuda, environment.version
    home = variables.get("XDG_CACHE_HOME") or os.path.join(variables.get("HOME", ""), ".cache")
    build = f"py{python.major}{python.minor}_{f'cu{cuda}'.replace('.', '') if cuda else 'cpu'}"
    # Each of these was the place in some release.
    roots = [Path(home, "torch_extensions", build), Path(home, "torch_extensions")]
    roots.append(Path(tempfile.gettempdir(), "torch_extensions"))
    if installation.torch.mentions(r"py\{sys\.version_info", "torch/utils/cpp_extension.py"):
        roots = roots[:1]
    if chosen := variables.get("TORCH_EXTENSIONS_DIR"):
        roots = [Path(chosen)]
    return sorted(folder for root in roots for folder in root.glob("*/"))
