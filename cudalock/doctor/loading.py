"""The symptoms of a replay: of packages, and of built extensions that belong to none."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cudalock.binary.archive import DamagedFile
from cudalock.binary.elf import Dynamic
from cudalock.core.findings import Finding, bad_input, errors
from cudalock.doctor.fitting import misfits
from cudalock.doctor.installation import Installation
from cudalock.doctor.libraries import DRIVER, missing_library, missing_part, mixed_parts, shadowed
from cudalock.doctor.replay import Load, Replay
from cudalock.doctor.symbols import missing_symbols, missing_versions, numpy_symptoms
from cudalock.doctor.symptoms import Symptom, merge
from cudalock.evidence.installed import read_extension
from cudalock.installed.packages import InstalledPackage, loose_file

_ABANDONED_AFTER = 3600


def loading_symptoms(replay: Replay) -> Iterator[Symptom]:
    """Yield the symptoms of a replay's loads, without those of variants that are not needed."""
    seen: set[tuple[Dynamic, tuple[Dynamic | None, ...]]] = set()
    found = [(load, list(_symptoms(replay, load, seen))) for load in replay.loads]
    # A package may have a library for each CUDA or torch, and needs only one of them.
    working = {
        _kind(load)
        for load, symptoms in found
        if all(symptom.finding.severity != "error" for symptom in symptoms)
        and not any(file.missing for file in load.group)
    }
    for load, symptoms in found:
        for symptom in symptoms:
            is_error = symptom.finding.severity == "error"
            if is_error and load.stage == "maybe" and _kind(load) in working:
                continue
            yield _for_the_cpu(symptom) if is_error and _is_unused(replay, load) else symptom


def _symptoms(
    replay: Replay, load: Load, seen: set[tuple[Dynamic, tuple[Dynamic | None, ...]]]
) -> Iterator[Symptom]:
    installation = replay.installation
    if load.is_part:
        if load.group:
            yield from mixed_parts(installation, load)
        else:
            yield from missing_part(installation, load)
        return
    if not load.group:
        yield from missing_library(replay, load, None, load.name)
    # Symbols say nothing while a library that may have them is missing.
    lacking = {soname for file in load.group for soname in file.missing}
    for user in load.group:
        key = (user.file, tuple(link.file if link else None for link in user.links.values()))
        if key in seen and user is not load.group[0]:
            continue
        seen.add(key)
        yield from shadowed(installation, load, user)
        for soname in user.missing:
            yield from missing_library(replay, load, user, soname)
        if versions := list(missing_versions(installation, load.package, user)):
            yield from versions
        elif lacking <= {DRIVER}:
            yield from missing_symbols(installation, load, user)


def _kind(load: Load) -> tuple[InstalledPackage, str]:
    """Return what the variants of one library have in common: all but their numbers."""
    return load.package, re.sub(r"[0-9]+", "", os.path.normpath(load.name))


def _is_unused(replay: Replay, load: Load) -> bool:
    family = load.package.family
    return load.stage == "late" and not (
        replay.installation.target.gpus or (family and family.needs_gpu)
    )


def _for_the_cpu(symptom: Symptom) -> Symptom:
    message = f"{symptom.finding.message}\nthis matters only on a machine with a GPU"
    return replace(symptom, finding=replace(symptom.finding, severity="warning", message=message))


def extension_symptoms(replay: Replay, file: Dynamic) -> Iterator[Symptom]:
    """Yield the symptoms of one built extension, as a torch program would load it."""
    installation = replay.installation
    alone = loose_file(file.path, installation.environment)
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
        symptoms: list[Symptom] = []
        for path in folder.glob("*.so"):
            if file := replay.installation.machine.read(str(path)):
                symptoms += extension_symptoms(replay, file)
        faults = errors(merge(symptoms))
        problems = [fault.message for fault in faults if fault.code != "libcuda-missing"]
        lock = folder / "lock"
        if lock.exists() and time.time() - lock.stat().st_mtime > _ABANDONED_AFTER:
            problems.append("a build that was killed left its lock, which the next one waits for")
        if problems:
            message = f"the cached build of {folder.name} is stale\n{problems[0]}"
            fix = f"rm -r {shlex.quote(str(folder))}"
            yield Symptom(Finding("stale-build", "warning", message, fix), str(folder))


def _build_folders(installation: Installation) -> list[Path]:
    environment = installation.environment
    variables = environment.variables
    if not installation.torch or Path(environment.root, "cudalock-meta", "cuda").exists():
        return []
    cuda = installation.torch.evidence.cuda
    python = environment.version
    home = variables.get("XDG_CACHE_HOME") or os.path.join(variables.get("HOME", ""), ".cache")
    variant = f"cu{cuda}".replace(".", "") if cuda else "cpu"
    build = f"py{python.major}{python.minor}_{variant}"
    # Each of these was the place in some release.
    roots = [Path(home, "torch_extensions", build), Path(home, "torch_extensions")]
    roots.append(Path(tempfile.gettempdir(), "torch_extensions"))
    if installation.torch.mentions(r"py\{sys\.version_info", "torch/utils/cpp_extension.py"):
        roots = roots[:1]
    if chosen := variables.get("TORCH_EXTENSIONS_DIR"):
        roots = [Path(chosen)]
    return sorted(folder for root in roots for folder in root.glob("*/"))
