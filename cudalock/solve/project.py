"""The whole of `solve`: input files in, lock out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from cudalock.core.findings import CudalockError, Finding, Refused, bad_input, by_severity
from cudalock.index.sources import Source
from cudalock.lock.conflicts import read_pins
from cudalock.lock.graph import find_packages
from cudalock.lock.model import DEFAULT_TARGET, Lock, LockedPackage, LockedTarget
from cudalock.lock.parts import as_flag
from cudalock.request.model import Options
from cudalock.request.options import GivenOption
from cudalock.request.sources import channel_sources
from cudalock.solve.job import Job, completed, trusted_before
from cudalock.solve.preferences import (
    earlier_lock,
    hardest_first,
    keeping_versions,
    preferring,
    what_moved,
)
from cudalock.solve.problem_builder import state_problem
from cudalock.solve.sources import sources_for
from cudalock.solve.stages import lock_target


@dataclass(frozen=True, slots=True, kw_only=True)
class Solved:
    lock: Lock
    target: LockedTarget
    previous: LockedTarget | None
    defaults: dict[str, str]
    sources: Sequence[Source]
    settings: Sequence[GivenOption]
    """Other tools' settings that were applied, besides those of sources."""
    findings: list[Finding]
    """The target's own, and those that concern only this run."""


def solve_project(job: Job) -> list[Solved]:
    """Solve one target, or all of the lock's if no target or machine is named. Writes nothing."""
    pins = read_pins(job.lock_path)
    lock = pins.lock
    flags, names = job.flags, [target.name for target in hardest_first(lock.targets)]
    names_machine = flags.gpus is not None or any(
        (flags.hosts, flags.driver, flags.platform, flags.glibc)
    )
    if job.target_name or not names or (names_machine and len(names) > 1):
        names = [job.target_name or DEFAULT_TARGET]
    if unsettled := sorted(pins.conflicted - set(names)):
        message = f"{job.lock_path} has merge conflicts in the target {unsettled[0]}"
        raise bad_input(message, "first run `cudalock solve` with no target or machine named")
    _check_upgrades(job, [target for target in lock.targets if target.name in names])
    notes: list[Finding] = []
    if not (lock.targets or job.upgrade):
        earlier, notes = earlier_lock(job.lock_path.parent)
        job = replace(job, earlier=earlier)
    results: list[Solved] = []
    for index, name in enumerate(names):
        # Those that are still to be solved may be about to move.
        others = [each for each in hardest_first(lock.targets) if each.name not in names[index:]]
        try:
            second_choices = pins.second_choices.get(name, ())
            results.append(_with_lasting_trust(job, lock, name, others, second_choices))
        except CudalockError as error:
            if len(names) > 1:
                first, *rest = error.findings
                error.findings = (
                    replace(first, message=f"{first.message}\nin the target {name}"),
                    *rest,
                )
            raise
        lock = results[-1].lock
    return [replace(each, lock=lock, findings=[*notes, *each.findings]) for each in results]


def _with_lasting_trust(
    job: Job,
    lock: Lock,
    name: str,
    others: Sequence[LockedTarget],
    second_choices: Sequence[LockedPackage],
) -> Solved:
    """What an earlier `--trust` flag waived stays waived, for as long as that pin stays."""
    previous = lock.find(name)
    job, notes = completed(job, previous or next(iter(others), None))
    job = replace(
        job, keeps_machine=bool(previous and name != DEFAULT_TARGET and len(lock.targets) > 1)
    )
    kept = trusted_before(job, previous) if previous else []
    while True:
        trusting = replace(job, flags=job.flags.over(Options(trusted=tuple(kept) or None)))
        solved = with_the_parts_that_solve(
            trusting, lambda each: _solve_target(each, lock, name, others, second_choices)
        )
        unmoved = [
            each for each in kept if _versions(previous, each) == _versions(solved.target, each)
        ]
        if unmoved == kept:
            break
        kept = unmoved
    if kept:
        message = f"solved with the lock's {' '.join(f'--trust {each}' for each in kept)}"
        notes.append(Finding("input-chosen", "note", message, "it lasts as long as that pin"))
    return replace(solved, findings=by_severity([*notes, *solved.findings]))


def with_the_parts_that_solve(job: Job, solve: Callable[[Job], Solved]) -> Solved:
    """Solve a whole project. An optional part that stands in the way is left out, and warned of."""
    try:
        return solve(job)
    except Refused:
        request = job.as_written()
        left_out = [part for part in request.parts if part not in request.default_parts]
        if not left_out:
            raise

    def without(parts: Sequence[str], warnings: Sequence[Finding]) -> Job:
        return replace(job, flags=replace(job.flags, left_out=tuple(parts)), findings=warnings)

    solve(without(left_out, []))
    warnings = []
    for part in list(left_out):
        fewer = [each for each in left_out if each != part]
        try:
            solve(without(fewer, []))
            left_out = fewer
        except Refused as refusal:
            cause = refusal.findings[0]
            message = f"{as_flag(part)} is left out, since it does not solve with the rest"
            warnings.append(
                Finding("part-left-out", "warning", f"{message}\n{cause.message}", cause.fix)
            )
    return solve(without(left_out, warnings))


def _versions(target: LockedTarget | None, name: str) -> list[str]:
    return [package.version for package in find_packages(target, name)] if target else []


def _solve_target(
    job: Job,
    lock: Lock,
    name: str,
    others: Sequence[LockedTarget],
    second_choices: Sequence[LockedPackage],
) -> Solved:
    previous = lock.find(name)
    stated = state_problem(job, previous, others)
    shared = [package for each in reversed(others) for package in each.packages]
    problem = preferring(stated.problem, [*shared, *second_choices])
    if job.earlier:
        problem = keeping_versions(problem, job.earlier)
    target = lock_target(job, name, problem, others)
    moves = [what_moved(job.earlier, target)] if job.earlier else []
    defaults, preferred = dict(stated.defaults), problem.target.python
    if target.solved_for.python.series != preferred.series:
        defaults["python"] = f"the request has no builds that fit for {preferred}"
    channels = channel_sources(problem.request) if target.conda_layer else []
    return Solved(
        lock=lock.with_target(target),
        target=target,
        previous=previous,
        defaults=defaults,
        sources=[*sources_for(problem.request, target.solved_for).all, *channels],
        settings=stated.settings,
        findings=by_severity([*stated.findings, *moves, *target.findings]),
    )


def _check_upgrades(job: Job, targets: Sequence[LockedTarget]) -> None:
    if targets:
        for name in job.upgrade_packages:
            if not any(find_packages(target, name) for target in targets):
                raise bad_input(f"--upgrade-package: {name} is not in the lock")
