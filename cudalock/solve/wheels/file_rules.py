"""Rules on one file that depend on its place in a problem, and not on its evidence alone."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from datetime import date, timedelta

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.core.findings import Finding
from cudalock.cuda.constraints import Demand
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.families import family_of, is_placeholder
from cudalock.cuda.target import is_windows
from cudalock.evidence.distribution import Distribution
from cudalock.imports.table import published_elsewhere
from cudalock.solve.problem import Combination, Problem
from cudalock.solve.solution import Need
from cudalock.solve.wheels.releases import Release

_RELEASE_CANDIDATES = timedelta(days=60)  # how long before a torch release one can build for it


def placeholder_objection(file: Distribution, *, is_requested: bool) -> str | None:
    """Say that a file is a placeholder, if a row says so or the summary of a requested one does."""
    says_so = is_requested and not file.origin and file.metadata().is_placeholder
    if not (says_so or is_placeholder(file.name, str(file.version))):
        return None
    if home := published_elsewhere(file.name.replace("-", "_")):
        return f"is an empty placeholder; its makers publish at {home}"
    return "is an empty placeholder"


def is_for_single_chips(build: Evidence) -> bool:
    code = build.sass + build.ptx
    return bool(code) and all(arch.suffix for arch in code) and not build.provides


def torch_of_its_time(uploaded: str, torch_releases: Iterable[Release]) -> Need | None:
    """Bound torch for a wheel that links one release of it, and does not say which."""
    day = date.fromisoformat(uploaded[:10]) + _RELEASE_CANDIDATES
    then = next((each.version for each in torch_releases if "" < each.day <= str(day)), None)
    if then is None:
        return None
    bound = SpecifierSet(f"<{then.major}.{then.minor + 1}")
    why = f"links a torch of {uploaded[:10]} or before"
    demand = Demand(name="torch", specifier=bound, code="torch-abi-mismatch", why=why)
    return Need("torch", bound, demand=demand)


def gpu_extra(file: Distribution, problem: Problem, combination: Combination) -> str | None:
    """Return the extra without which a package such as jax would quietly run on the CPU."""
    family, major = family_of(file.name), combination.line.major
    if not (family and family.gpu_extra and problem.target.gpus and problem.rules.strictness):
        return None
    if family.linux_only and is_windows(problem.target.platform):
        return None  # `on_windows` tells why
    usable = family.gpu_extra.releases.contains(file.version)
    below = family.plugin and combination.supplied.supplier(family.plugin.format(major=major))
    is_on_cpu = (below and below.kind == "cpu") or file.name in problem.rules.on_cpu
    if is_on_cpu or (family.loads and not usable):
        return None
    return family.gpu_extra.name.format(major=major)


def gpu_extra_misfit(
    file: Distribution, extra: str, asked: Collection[str], major: int
) -> Finding | None:
    """Tell why a file cannot have its GPU extra. `asked` has the extras that the user wrote."""
    stem = extra.rstrip("0123456789")
    others = [each for each in asked if each != extra and re.fullmatch(f"{stem}[0-9]+", each)]
    if others:
        message = f"{file.name}[{min(others)}] is for another CUDA than the rest, {major}"
        return Finding("cuda-build-mismatch", "error", message)
    declared = {canonicalize_name(each) for each in file.metadata().extras}
    releases = (family := family_of(file.name)) and family.gpu_extra and family.gpu_extra.releases
    if extra in declared and releases and releases.contains(file.version):
        return None
    return Finding("cpu-build", "error", f"{file} has no GPU build for CUDA {major} on this index")
