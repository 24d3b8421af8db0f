"""Asking the index for the pin that a log's error calls for."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from cudalock.core.findings import CudalockError, Finding, errors
from cudalock.cuda.target import Target
from cudalock.cuda.values import PythonVersion
from cudalock.evidence.distribution import Distribution
from cudalock.host.model import DEFAULT_GLIBC
from cudalock.imports.site import Presence, Site
from cudalock.index.metadata import plain_requirements
from cudalock.logs.causes import Cause
from cudalock.logs.fixes import pip_install
from cudalock.logs.guesses import MissingName, PythonsOf, TorchOf
from cudalock.request.model import Options
from cudalock.request.sources import configured_options, sources_of
from cudalock.solve.repair.history import History
from cudalock.solve.session import Session
from cudalock.solve.wheels.releases import Release, Releases

# Any wheel of a release has the same Python code, so the target only has to be a common one.
_ANY_TARGET = Target(
    gpus=(), driver=None, python=PythonVersion(3, 11), platform="linux-64", glibc=DEFAULT_GLIBC
)
_SYSTEMS = {"linux": "Linux", "win": "Windows", "macosx": "macOS"}


def with_pins(
    causes: Sequence[Cause], flags: Options, on_read: Callable[[str], None]
) -> list[Cause]:
    """Answer the causes' questions. Where the index fails, a cause stays as the log gave it."""
    if flags.offline or not any(cause.question for cause in causes):
        return list(causes)
    with Session(sources_of(configured_options(flags, Path())), progress=on_read) as session:
        return [_answered(cause, session) for cause in causes]


def _answered(cause: Cause, session: Session) -> Cause:
    releases = Releases(session.store.releases, _ANY_TARGET)
    with contextlib.suppress(CudalockError, InvalidVersion):
        if isinstance(cause.question, MissingName):
            return _with_release(cause, cause.question, session, releases)
        if isinstance(cause.question, TorchOf):
            return _with_torch(cause, cause.question, releases.of(cause.question.package))
        if isinstance(cause.question, PythonsOf):
            return _with_pythons(cause, cause.question, session)
    return cause


def _with_release(cause: Cause, asked: MissingName, session: Session, releases: Releases) -> Cause:
    """Find the release that removed or added a name, as the solver does."""
    provider, use = asked.provider, asked.use

    def presence(wheel: Distribution) -> Presence:
        session.progress(f"looking for {use.dotted} in {wheel}")
        return Site({provider: session.code(wheel)}).look_up(use).presence

    def has_it(wheel: Distribution) -> bool:
        return presence(wheel) == Presence.PRESENT

    listed = [r for r in releases.of(provider) if r.any_wheel and not r.version.is_prerelease]
    if not (listed and listed[0].any_wheel):
        return cause
    history = History(listed, has_it)
    unknown = Version("0") if has_it(listed[0].any_wheel) else listed[0].version
    lacking = Version(asked.version) if asked.version else unknown
    change = history.change(lacking, "", searches=True)
    if change is None and lacking < unknown:  # it may have come and gone since that release
        change = history.change(unknown, "", searches=True)
    if change is None or (change.version == listed[-1].version and not change.is_removal):
        return cause  # no release has it, or all do
    if not change.is_removal:
        pin = f"{provider}>={change.version}"
        how = f"{provider} has it from {change.version} on"
    elif lacking >= change.version and presence(listed[0].any_wheel) <= Presence.DOUBTFUL:
        pin = f"{provider}<{change.version}"
        how = f"{provider} {change.version} removed it"
    else:  # this release is older than the name, or later ones do not show their names
        earlier = [each for each in listed if each.version < change.version]
        added = History(earlier, has_it).change(Version("0"), "", searches=True)
        first = added.version if added else earlier[0].version
        pin = f"{provider}>={first},<{change.version}"
        how = f"{provider} has it from {first} to {earlier[0].version}"
    fixes = [pip_install(pin)]
    if asked.importer and change.is_removal:
        fixes.append(f"or move on: {pip_install(asked.importer, flags='--upgrade')}")
    return _settled(cause, how, fixes)


def _with_torch(cause: Cause, asked: TorchOf, releases: Sequence[Release]) -> Cause:
    version = Version(Version(asked.version).public)
    wheel = next((each.any_wheel for each in releases if each.version == version), None)
    if wheel:
        for requirement in plain_requirements(wheel.metadata()):
            if requirement.name == "torch" and "==" in str(requirement.specifier):
                pin = f"torch{requirement.specifier}"
                fixes = [
                    pip_install(f"{asked.package}=={version}", pin),
                    f"or: {cause.finding.fix}",
                ]
                return _settled(cause, f"{asked.package} {version} asks for {pin}", fixes)
    return cause


def _with_pythons(cause: Cause, asked: PythonsOf, session: Session) -> Cause:
    """Add the Pythons and the systems that the newest of the wanted releases has wheels for."""
    releases = session.store.releases(asked.package)
    version = max(SpecifierSet(asked.bounds).filter(releases), default=None)
    tags = [tag for file in (releases[version] if version else ()) for tag in file.tags or ()]
    exact = (re.fullmatch(r"cp3(\d+)", tag.interpreter) for tag in tags if tag.abi != "abi3")
    minors = sorted({int(match[1]) for match in exact if match})
    if not minors:
        return cause
    pythons = " to ".join(dict.fromkeys(f"3.{minor}" for minor in (minors[0], minors[-1])))
    systems = [name for mark, name in _SYSTEMS.items() if any(mark in t.platform for t in tags)]
    reason = f"{asked.package} {version} has wheels for Python {pythons}, on {', '.join(systems)}"
    fix = f"use such a Python: conda create -n py3{minors[-1]} python=3.{minors[-1]}"
    message = f"{cause.finding.message}\n{reason}"
    finding = replace(cause.finding, message=message, fix=f"{fix}\n{cause.finding.fix}")
    return replace(cause, finding=finding)


def _settled(cause: Cause, reason: str, fixes: Sequence[str]) -> Cause:
    message = f"{cause.finding.message}\n{reason}"
    finding = replace(cause.finding, message=message, fix="\n".join(fixes))
    is_incidental = cause.is_incidental and not cause.is_unfounded
    return replace(
        cause, finding=finding, is_likely=False, is_unfounded=False, is_incidental=is_incidental
    )


# Causes that one error text does not tell apart.
_ALIKE = (
    {"gpu-too-new", "gpu-too-old", "compiler-arch-unsupported"},
    {"cuda-lib-missing", "cuda-lib-shadowed", "cudnn-mismatch", "package-clobber"},
    {"driver-too-old", "libcuda-stub", "libcuda-missing", "driver-library-mismatch", "ptx-too-new"},
    {
        "no-gpu",
        "cpu-build",
        "libcuda-missing",
        "libcuda-stub",
        "driver-too-old",
        "driver-not-ready",
    },
    {"torch-abi-mismatch", "cuda-build-mismatch", "cpu-build", "stale-build"},
    {"cuda-home-unset", "missing-dev-files"},
)
# Two findings with one of these codes need not be about the same thing.
_BROAD = ("build-tooling", "library-missing", "no-gpu", "version-skew")


def confirm(causes: Sequence[Cause], audit: Sequence[Finding], *, is_named: bool) -> list[Finding]:
    """Put first what the audit bears out, in its words and with its fix.

    Only an environment that `is_named` is known to be the log's. Of another, no more is said.
    """
    confirmed: dict[Finding, Cause] = {}
    open_causes = []
    for cause in causes:
        code = cause.finding.code
        named = [cause.hit.values[key] for key in ("symbol", "library") if key in cause.hit.values]
        if isinstance(cause.question, MissingName):
            named.append(cause.question.use.dotted)
        alike = {each for group in _ALIKE if code in group for each in group}
        matches = [each for each in audit if any(name in each.message for name in named)]
        matches += [each for each in audit if each.code == code and code not in _BROAD]
        matches += [each for each in errors(audit) if each.code in alike]
        if not is_named:
            matches = [each for each in matches if each.severity == "error"]
        if matches and cause.question:  # whose fix is a pin, which the audit cannot look up
            confirmed.setdefault(replace(matches[0], fix=cause.finding.fix), cause)
        elif matches:
            confirmed.setdefault(matches[0], cause)
        elif is_named:
            open_causes.append(_with_line(cause.with_evidence(), "the audit does not show this"))
        else:
            open_causes.append(cause.with_evidence())
    shown = [
        _with_line(Cause(finding, cause.hit).with_evidence(), "confirmed in the environment")
        for finding, cause in confirmed.items()
    ]
    told = {each.message for each in confirmed}
    others = (each for each in errors(audit) if is_named and each.message not in told)
    return [*shown, *open_causes, *(_with_line(f, "the log does not show this") for f in others)]


def _with_line(finding: Finding, line: str) -> Finding:
    return replace(finding, message=f"{finding.message}\n{line}")
