"""Deciding what to solve for: flags and the input file, then the lock, then this machine."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache

from packaging.specifiers import SpecifierSet

from cudalock.core.findings import Finding, Refused, Undetermined, bad_input
from cudalock.cuda import toolkits
from cudalock.cuda.gpus import generation_of, is_arm_only, newest_driver
from cudalock.cuda.target import MACHINES, Driver, Gpu, Target, can_have_gpus, is_linux
from cudalock.cuda.values import Glibc, PythonVersion
from cudalock.host.model import DEFAULT_GLIBC, Host
from cudalock.host.nodes import compress
from cudalock.host.probe import current_platform, probe_host
from cudalock.host.profile import load_profiles
from cudalock.request.model import Options
from cudalock.solve.tags import full_version


@dataclass(frozen=True, slots=True)
class Targeting:
    target: Target
    defaults: dict[str, str] = field(default_factory=dict)
    """Where each of `gpu`, `driver` and `glibc` came from, if the user did not give it."""
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, slots=True)
class _Machine:
    """Part of a target, with words for where it came from."""

    gpus: tuple[Gpu, ...]
    driver: Driver | None
    glibc: Glibc | None
    platform: str | None
    source: str


def choose_target(
    options: Options, locked: Target | None, python: PythonVersion, command: str
) -> Targeting:
    """`command` is what the user ran, for a suggestion that can be pasted."""
    here = cache(probe_host)
    hosts = hosts_of(options)
    machines = [_from_host(h, compress(h.nodes, 30) or "from the profile") for h in hosts]
    findings: list[Finding] = []
    defaults: dict[str, str] = {}
    if options.platform and options.gpus is None and not machines:
        # Another system's target is for the CPU unless a GPU is named, or its lock has one.
        is_known = options.platform in (current_platform(), locked and locked.platform)
        if not (is_linux(options.platform) or (is_known and can_have_gpus(options.platform))):
            options = replace(options, gpus=())
    if options.gpus is not None:
        machines += _from_names(options.gpus, locked, here)
    elif not machines and locked:
        machines = [_from_lock(locked)]
        findings += _other_machine(locked, here(), command)
        defaults["gpu"] = machines[0].source
    elif not machines:
        machines = [_from_this_machine(here(), command)]
        findings += here().findings
        defaults["gpu"] = machines[0].source

    gpus = tuple(
        sorted({gpu for m in machines for gpu in m.gpus}, key=lambda g: (g.capability, g.name))
    )
    driver = None
    if gpus and options.driver:
        driver = _named_driver(toolkits.driver_of(options.driver), gpus, machines)
    elif gpus:
        drivers = [(m.driver, m.source) for m in machines if m.driver]
        driver, defaults["driver"] = min(drivers, key=lambda d: (d[0].cuda.earliest, d[0].version))
    fallback = (locked.glibc, "from the lock") if locked else (DEFAULT_GLIBC, "assumed")
    glibcs = [(m.glibc, m.source) if m.glibc else fallback for m in machines]
    glibc = options.glibc
    if glibc is None:
        glibc, defaults["glibc"] = min(glibcs)
    platform = options.platform or _platform(machines, locked)
    if gpus and not can_have_gpus(platform):
        raise bad_input(f"a {platform} target can only be for the CPU", "solve it with --gpu none")
    target = Target(gpus=gpus, driver=driver, python=python, platform=platform, glibc=glibc)
    return Targeting(target, defaults, tuple(findings))


def hosts_of(options: Options) -> list[Host]:
    return load_profiles(options.hosts or (), options.exclude_nodes or ())


def _from_host(host: Host, source: str) -> _Machine:
    return _Machine(
        host.gpus, host.driver if host.gpus else None, host.glibc, host.platform, source
    )


def _from_lock(locked: Target) -> _Machine:
    return _Machine(locked.gpus, locked.driver, locked.glibc, locked.platform, "from the lock")


def _from_this_machine(host: Host, command: str) -> _Machine:
    if host.gpus:
        return _from_host(host, "this machine's")
    stop = Finding(
        "no-gpu",
        "error",
        "no GPU is named, and this machine has none that answers",
        f"name the GPU and its driver: {command} --gpu A100 --driver 535\n"
        f"or run `cudalock host --save gpu.json` on the GPU machine: {command} --host gpu.json\n"
        f"or, for a CPU environment: {command} --gpu none",
    )
    if shutil.which("sinfo"):
        gather = "on this cluster: cudalock host --slurm --save cluster.json"
        stop = replace(stop, fix=f"{gather} && {command} --host cluster.json\n{stop.fix}")
    raise Undetermined(*(each for each in host.findings if each.code != "no-gpu"), stop)


def _from_names(
    gpus: Sequence[Gpu], locked: Target | None, here: Callable[[], Host]
) -> list[_Machine]:
    if locked and _kinds(locked.gpus) == _kinds(gpus):
        return [
            _Machine(tuple(gpus), locked.driver, locked.glibc, locked.platform, "from the lock")
        ]
    machines = [] if gpus else [_Machine((), None, None, None, "assumed")]
    for gpu in gpus:
        host = here()
        if gpu.capability in {each.capability for each in host.gpus}:
            machines.append(
                _Machine((gpu,), host.driver, host.glibc, host.platform, "this machine's")
            )
        else:
            driver = toolkits.driver_of(newest_driver(gpu.capability))
            platform = "linux-aarch64" if is_arm_only(gpu) else None
            machines.append(_Machine((gpu,), driver, None, platform, "assumed: the newest for it"))
    return machines


def _kinds(gpus: Sequence[Gpu]) -> set[object]:
    return {(gpu.capability, is_arm_only(gpu)) for gpu in gpus}


def _other_machine(locked: Target, host: Host, command: str) -> list[Finding]:
    if {gpu.capability for gpu in host.gpus} <= {gpu.capability for gpu in locked.gpus}:
        return []
    theirs = " and ".join(map(str, locked.gpus)) or "CPU"
    message = f"solved for the lock's {theirs}, but this machine has the {host.gpus[0]}"
    flags = " ".join(dict.fromkeys(f"--gpu {gpu.capability}" for gpu in host.gpus))
    return [Finding("other-gpu", "warning", message, f"to solve for this one: {command} {flags}")]


def _named_driver(driver: Driver, gpus: Sequence[Gpu], machines: Sequence[_Machine]) -> Driver:
    """Refuse a driver that cannot drive the GPU at all: no package could make up for that."""
    for machine in machines:
        if machine.driver and machine.driver.version == driver.version:
            return machine.driver  # what it reports outranks the table
    for gpu in gpus:
        first, generation = toolkits.first_toolkit(gpu.capability), generation_of(gpu.capability)
        if first and driver.version.branch < first.driver.branch:
            message = f"the {gpu} needs driver {first.driver.branch} or newer, not {driver.version}"
            fix = "check the driver's version with `cudalock host` on that machine"
            raise Refused(Finding("driver-too-old", "error", message, fix))
        last = generation.last_driver if generation else None
        if last and driver.version.branch > last.branch:
            message = f"driver {driver.version} no longer drives the {gpu}; {last} is its last"
            raise Refused(Finding("gpu-too-old", "error", message, f"use driver {last}"))
    return driver


def _platform(machines: Sequence[_Machine], locked: Target | None) -> str:
    platforms = sorted({machine.platform for machine in machines if machine.platform})
    if len(platforms) > 1:
        message = f"one environment cannot serve both {' and '.join(platforms)}"
        raise bad_input(message, "give each its own --target")
    if platforms and platforms[0] not in MACHINES:
        raise bad_input(f"cudalock solves for {', '.join(MACHINES)}, not for {platforms[0]}")
    keeps = locked and not any(map(is_arm_only, locked.gpus))
    here = locked.platform if locked and keeps else current_platform()
    if platforms:
        return platforms[0]
    return here if here in MACHINES else "linux-64"


_OLDEST_MINOR = 6
_OLDEST_CHOSEN = 7  # no torch for 3.6 runs on a GPU from after 2020
# The newest stable Python when this was written. Packages with wheels for the next one appear
# before it does, so the index cannot tell.
_NEWEST_MINOR = max(15, sys.version_info.minor)


def allowed_pythons(
    specifier: SpecifierSet | None, locked: PythonVersion | None = None, day: date | None = None
) -> list[PythonVersion]:
    """In order of preference: the lock's, the one running cudalock, then the newest.

    For code of some `day`, the lock's is followed by the one in use then, and by later ones.
    """
    specifier = specifier or SpecifierSet()
    series = [PythonVersion(3, minor) for minor in range(_NEWEST_MINOR, _OLDEST_MINOR - 1, -1)]
    for clause in specifier:
        numbers = clause.version.removesuffix(".*")
        if clause.operator == "==" and numbers.replace(".", "").isdigit() and "." in numbers:
            major, minor, *patch = map(int, numbers.split("."))
            named = PythonVersion(major, minor, next(iter(patch), None))
            series = (
                [named]
                if named.major == 3 and _OLDEST_MINOR <= named.minor <= _NEWEST_MINOR + 2
                else []
            )
    allowed = [python for python in series if _admits(specifier, python)]
    if not allowed:
        known = f"3.{_OLDEST_MINOR} to 3.{_NEWEST_MINOR}"
        raise bad_input(f"python{specifier} matches no Python from {known}")
    preferred = [locked.series if locked else None]
    if day:
        usual = _usual_minor(day)
        allowed.sort(key=lambda each: (each.minor < usual, abs(each.minor - usual)))
    else:
        preferred.append(sys.version_info[:2])
    return sorted(allowed, key=lambda python: [python.series != each for each in preferred])


def in_use_since(python: PythonVersion) -> date:
    """A year after it came out, by when packages and build tools support it."""
    return _released(python.minor + 1)


def _released(minor: int) -> date:
    """About when a Python 3 came out. Since 3.8 that has been each October."""
    return date(2011 + minor, 10, 15)


def _usual_minor(day: date) -> int:
    """The newest Python that had been out for a year, by when packages have wheels for it."""
    minors = range(_OLDEST_CHOSEN, _NEWEST_MINOR + 1)
    return max((each for each in minors if _released(each + 1) <= day), default=_OLDEST_CHOSEN)


def _admits(specifier: SpecifierSet, python: PythonVersion) -> bool:
    """`<=3.11` is meant to include 3.11.9."""
    return specifier.contains(full_version(python)) or specifier.contains(str(python))


def other_pythons(allowed: Sequence[PythonVersion]) -> list[PythonVersion]:
    """Those that are not allowed: nearest to the first that is, and a later before an earlier."""
    minor, series = allowed[0].minor, [each.series for each in allowed]
    others = [each for each in allowed_pythons(None) if each.series not in series]
    return sorted(others, key=lambda each: (abs(each.minor - minor), -each.minor))
