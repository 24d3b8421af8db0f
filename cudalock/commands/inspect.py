"""Looking at builds without solving: what `inspect` shows."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from cudalock.core.findings import Finding, Refused, Undetermined, bad_input
from cudalock.cuda import toolkits
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.families import alias_of, family_of, meanings, torch_index_packages
from cudalock.cuda.fit import Status, fit
from cudalock.cuda.gpus import generations
from cudalock.cuda.target import Gpu, Target
from cudalock.cuda.values import Capability, DriverVersion
from cudalock.evidence.catalogue import catalogued
from cudalock.evidence.distribution import Distribution
from cudalock.request.model import Options
from cudalock.request.requirements import parse_requirement
from cudalock.request.sources import configured_options, sources_of, torch_index_root
from cudalock.request.values import series_specifier
from cudalock.solve.targets import allowed_pythons, choose_target
from cudalock.solve.wheels.releases import ByVersion, Releases, by_version
from cudalock.solve.wheels.store import Store

_MOST_READS = 8  # for a grid, of releases that the catalogue does not have


@dataclass(frozen=True, slots=True)
class Inspection:
    """The builds that were read, and the machine to judge them for."""

    target: Target
    """It has no GPUs if none is named, locked or present."""
    files: Sequence[Distribution]
    is_grid: bool
    left_out: int = 0


def inspect(
    subject: str, options: Options, locked: Target | None, on_progress: Callable[[str], None]
) -> Inspection:
    """Read a wheel on disk, the newest build that matches a bound, or a bare name's releases."""
    options = configured_options(options, Path())
    target = _target(options, locked)
    with Store(sources_of(options)) as store, ThreadPoolExecutor(4) as pool:
        if os.sep in subject or subject.endswith((".whl", ".tar.gz")):
            inspection = Inspection(target, [_local(store, Path(subject))], is_grid=False)
        else:
            requirement = parse_requirement(subject, "inspect")
            files = _matching(store, requirement, options, target)
            if requirement.specifier:
                inspection = Inspection(target, [_newest(files, target)], False)
            else:
                shown = _affordable(files)
                inspection = Inspection(target, shown, True, len(files) - len(shown))
        for build in pool.map(Distribution.evidence, inspection.files):
            on_progress(str(build))
    return inspection


def grid_columns(target: Target) -> list[Capability]:
    """Return one GPU of each generation that is still met, and the target's own."""
    usual = (generation.first for generation in generations() if generation.in_grid)
    return sorted({*usual, *(gpu.capability for gpu in target.gpus)})


def grid_cell(build: Evidence, capability: Capability, target: Target) -> Status:
    """Judge a build on one GPU: the target's under its driver, and others under the newest."""
    own = [gpu for gpu in target.gpus if gpu.capability == capability]
    newest = toolkits.driver_of(DriverVersion.parse(str(toolkits.toolkits()[-1].driver.branch)))
    driver = target.driver if own else newest
    return fit(build, replace(target, gpus=(Gpu(capability.sm, capability),), driver=driver)).status


def _target(options: Options, locked: Target | None) -> Target:
    python = allowed_pythons(options.python, locked.python if locked else None)[0]
    try:
        return choose_target(options, locked, python, "").target
    except Undetermined:  # there is no GPU here, but a build can still be described
        return choose_target(replace(options, gpus=()), locked, python, "").target


def _local(store: Store, path: Path) -> Distribution:
    if file := store.local(path):
        return file
    raise bad_input(f"{path} is not named like a wheel or an sdist")


def _matching(
    store: Store, requirement: Requirement, options: Options, target: Target
) -> list[Distribution]:
    """One file for each release, for the target's Python if there is one, else for any."""
    specifier = requirement.specifier
    alias = alias_of(requirement.name)
    if alias and alias.series:
        specifier = series_specifier(str(specifier), exact_from=4)
    variant = re.search(r"\+(cu[0-9]+|cpu)\b", str(specifier))
    root = torch_index_root(options)

    def listed(name: str) -> ByVersion:
        own = store.releases(name)
        missing = not any(specifier.contains(version, True) for version in own)
        if variant and root and missing and name in torch_index_packages():
            return by_version(store.variants(root, [variant[1]], name))
        return own

    pythons = allowed_pythons(options.python, target.python)
    roomy = replace(target, glibc=target.glibc._replace(minor=99))
    views = [Releases(listed, replace(roomy, python=python)) for python in pythons]
    files = []
    for name in _names(requirement.name):
        releases = [release for view in views for release in view.of(name) if release.files]
        usable = [release for release in releases if release.yanked is None or specifier]
        best = {release.version: release.files[0] for release in reversed(usable)}
        versions = sorted(specifier.filter(best), reverse=True)
        finals = [version for version in versions if specifier or not version.is_prerelease]
        files += [best[version] for version in (finals if alias else finals or versions)]
    if not files:
        message = f"no build of {requirement} for {target.platform} was found"
        raise Refused(Finding("unresolvable-spec", "error", message, "check the name and version"))
    return files


def _names(written: str) -> list[str]:
    """Return the packages to read for a name.

    jax has no GPU code; its plugins of the same version do.
    """
    family = family_of(written)
    if not (family and family.plugin):
        return meanings(written)
    majors = sorted({row.cuda.major for row in toolkits.toolkits()}, reverse=True)
    return [family.plugin.format(major=major) for major in majors]


def _newest(files: list[Distribution], target: Target) -> Distribution:
    """Pick a build. A name such as `cupy` has a newest on each CUDA line; one that fits wins."""
    firsts = list({file.name: file for file in reversed(files)}.values())[::-1]
    fitting = (file for file in firsts if fit(file.evidence(), target).status != "misfit")
    return next(fitting, firsts[0])


def _affordable(files: list[Distribution]) -> list[Distribution]:
    """Keep the files that cost no read, and the first few of the others."""
    shown = []
    reads = 0
    for file in files:
        family = family_of(file.name)
        is_bindings = family and family.role == "bindings"
        free = catalogued(file.name, file.file.sha256 or "") or is_bindings
        if not free:
            reads += 1
        if free or reads <= _MOST_READS:
            shown.append(file)
    return shown
