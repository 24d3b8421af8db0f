"""Files that two packages own."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from cudalock.core.findings import Finding, Severity
from cudalock.cuda.families import stand_ins
from cudalock.cuda.libraries import component_of
from cudalock.cuda.library_names import is_shared_library
from cudalock.doctor.installation import Installation
from cudalock.doctor.packages import Package
from cudalock.doctor.symptoms import Symptom
from cudalock.install.records import record_hash

_LARGEST_HASHED = 64 << 20


def overlap_symptoms(installation: Installation) -> Iterator[Symptom]:
    shared: dict[tuple[Package, ...], list[str]] = {}
    first: dict[tuple[str, str], Package] = {}
    for package in installation.packages:
        for file, facts in package.files.items():
            is_code = file.endswith("/__init__.py") or is_shared_library(file)
            other = first.setdefault((package.site, file), package) if is_code else package
            if other is not package and _differ(other, package, file, facts):
                shared.setdefault((other, package), []).append(file)
    for owners, files in shared.items():
        files.sort(
            key=lambda file: (not component_of(os.path.basename(file)), not is_shared_library(file))
        )
        if any(each.uses_gpu for each in owners) or is_shared_library(files[0]):
            yield _clash(installation, owners, files[0], "")


def overwritten(installation: Installation, path: str, effect: str) -> Symptom | None:
    owners = installation.owners(path)
    if len(owners) < 2:
        return None
    return _clash(installation, owners[:2], os.path.relpath(path, owners[0].site), effect)


def _differ(one: Package, other: Package, file: str, facts: tuple[str, str]) -> bool:
    if one.record or other.record:  # conda's own packages often share files, on purpose
        return not (one.record and other.record) and is_shared_library(file)
    return one.files[file] != facts and (is_shared_library(file) or not file.startswith("nvidia/"))


def _clash(
    installation: Installation, owners: Sequence[Package], file: str, effect: str
) -> Symptom:
    winner, wanted = _winner(owners, file), _wanted(installation, owners)
    lines = [f"{owners[0]} and {owners[1]} both install {file}"]
    if winner:
        lines.append(f"the file on disk is that of {winner}")
    if effect:
        lines.append(f"{effect}, which that one lacks")
    both_gpu = all(each.uses_gpu for each in owners) and not component_of(os.path.basename(file))
    wrong_won = wanted and wanted.uses_gpu and winner and winner is not wanted
    severity: Severity = "error" if effect or both_gpu or wrong_won else "warning"
    keep = wanted or winner or owners[-1]
    names = dict.fromkeys(each.name for each in owners if not each.record)
    fix = f"{installation.pip('uninstall', *names)} && {installation.reinstall(keep)}"
    finding = Finding("package-clobber", severity, "\n".join(lines), fix)
    # NVIDIA's wheels for two CUDA majors clash in a dozen pairs, for one reason.
    is_nvidia = all(each.family and each.family.component for each in owners)
    losers = tuple(each.name for each in owners if each is not keep)
    return Symptom(finding, "nvidia" if is_nvidia and severity != "error" else keep.name, losers)


def _winner(owners: Sequence[Package], file: str) -> Package | None:
    try:
        size = os.path.getsize(path := owners[0].path(file))
        fitting = [each for each in owners if each.files.get(file, "  ")[1] == str(size)]
        if len(fitting) > 1 and size <= _LARGEST_HASHED:
            digest = record_hash(path)
            fitting = [each for each in fitting if each.files[file][0].endswith(digest)]
    except OSError:
        return None
    return fitting[0] if len(fitting) == 1 else None


def _wanted(installation: Installation, owners: Sequence[Package]) -> Package | None:
    """The GPU variant of a pair, or the one for the CUDA that the rest of the environment uses."""
    by_name = {each.name: each for each in owners}
    for pair in stand_ins():
        if {pair.package, pair.replaced} == by_name.keys() and not pair.yields:
            return by_name[pair.package]
    users = (
        p for p in installation.packages if p.family and p not in owners and not p.family.component
    )
    lines = {
        p.evidence.cuda.major
        for p in users
        if p.family and p.family.role != "bindings" and p.evidence.cuda
    }
    fitting = [
        p for p in owners if not p.record and (cuda := p.evidence.cuda) and cuda.major in lines
    ]
    return fitting[0] if len(fitting) == 1 else None
