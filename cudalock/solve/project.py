"""The whole of `solve`: input files in, lock out."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cudalock.core.findings import CudalockError, Finding, Refused, bad_input, by_severity
from cudalock.imports.compiling import headers_at_run_time
from cudalock.imports.project import read_project
from cudalock.imports.tree import Tree
from cudalock.index.pages import Freshness
from cudalock.index.sources import Source
from cudalock.lock.conflicts import read_pins
from cudalock.lock.graph import find_packages
from cudalock.lock.model import DEFAULT_TARGET, Lock, LockedPackage, LockedTarget
from cudalock.lock.parts import as_flag
from cudalock.request.digest import input_hash
from cudalock.request.model import Options, Request
from cudalock.request.options import GivenOption
from cudalock.request.sources import channel_sources
from cudalock.solve.explain.annotation import Annotation, notes_on, with_held_back
from cudalock.solve.explain.nodes import limiting_nodes
from cudalock.solve.explain.refusal import explain_refusal
from cudalock.solve.job import Job, completed, trusted_before
from cudalock.solve.lock_builder import is_same_lock, sealed_target
from cudalock.solve.pipeline import solve
from cudalock.solve.preferences import (
    earlier_lock,
    hardest_first,
    keeping_versions,
    preferring,
    what_moved,
)
from cudalock.solve.problem import Problem
from cudalock.solve.problem_builder import as_wheels, state_problem
from cudalock.solve.relax import Attempts, relaxed_finding
from cudalock.solve.repair.faults import Project
from cudalock.solve.repair.repairer import repair_solution
from cudalock.solve.session import Session
from cudalock.solve.solution import Failure, Solution
from cudalock.solve.sources import source_findings, sources_for
from cudalock.solve.targets import hosts_of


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


def lock_target(
    job: Job, name: str, problem: Problem, others: Sequence[LockedTarget]
) -> LockedTarget:
    """Solve, relax if that was asked for, mend, and lock. Raises the refusal if nothing solves."""
    is_upgrade = job.upgrade or bool(job.upgrade_packages)
    kept = None if is_upgrade else problem.previous
    headers = headers_at_run_time(Tree(problem.lock_dir.resolve())) if problem.request.nvcc else []
    project = Project(read_project(problem.lock_dir), job.adds_namesakes, headers)
    if kept and _still_holds(job, kept, problem, project):
        return kept
    freshness: Freshness = "newest" if is_upgrade else "usual"
    with contextlib.ExitStack() as stack:
        stack.enter_context(_hiding_foreign_lines(problem.request))

        def open_session(asked: Problem) -> Session:
            return stack.enter_context(_session(job, asked, freshness))

        attempts = Attempts(open_session, others)
        problem, session, result, is_relaxed = attempts.best(job, problem, project)
        if isinstance(result, Failure):
            raise _refusal(job, session, result.problem if is_relaxed else problem, result)
        result = repair_solution(session, result, project)
        job.on_solution(result)
        findings = _findings(session, problem, result)
        if is_relaxed:
            findings.insert(len(problem.request.notes), relaxed_finding(problem.request, result))
        locked = partial(sealed_target, job, name, session, problem, result)
        if kept and is_same_lock(kept, locked(Annotation(findings))):
            return kept  # or each new release on the index would reword a held-back note
        findings += _of_nodes(session, problem, result)
        return locked(with_held_back(session, problem, result, findings))


def _still_holds(job: Job, kept: LockedTarget, problem: Problem, project: Project) -> bool:
    """Does the lock come out the same from the cached pages? Then no index is asked.

    Pins stay while they fit, so a newer page would change nothing but a release's being yanked.
    """
    if kept.request_hash != input_hash(job.as_written()):
        return False
    offline = problem.with_request(options=replace(problem.request.options, offline=True))
    with contextlib.suppress(CudalockError), _session(job, offline, "usual") as session:
        with session.without_builds():
            result = solve(session, problem)
            if isinstance(result, Failure):
                return False
            result = repair_solution(session, result, project)
        notes = Annotation(_findings(session, problem, result))
        return is_same_lock(kept, sealed_target(job, kept.name, session, problem, result, notes))
    return False


def _session(job: Job, problem: Problem, freshness: Freshness) -> Session:
    session = Session(sources_for(problem.request, problem.target), freshness, job.on_read)
    session.store.may_run = job.may_run
    return session


def _refusal(job: Job, session: Session, problem: Problem, failure: Failure) -> CudalockError:
    error = explain_refusal(session, problem, failure, as_wheels(job, problem))
    if isinstance(error, Refused):
        return Refused(*error.findings, *_of_nodes(session, problem, None))
    return error


def _findings(session: Session, problem: Problem, solution: Solution) -> list[Finding]:
    of_sources = source_findings(solution, session.store.finder)
    return [*problem.request.notes, *notes_on(session, solution), *of_sources]


def _of_nodes(session: Session, problem: Problem, solution: Solution | None) -> list[Finding]:
    groups = [host for host in hosts_of(problem.request.options) if host.nodes]
    return list(limiting_nodes(session, problem, solution, groups)) if len(groups) > 1 else []


@contextlib.contextmanager
def _hiding_foreign_lines(request: Request) -> Iterator[None]:
    """Replace a refusal that quotes a file outside the project with one that gives only the place.

    A word there that names no package may be a secret.
    """
    try:
        yield
    except Refused as refusal:
        lines = [(each.origin, each.requirement.name) for each in request.wanted]
        lines += [(each.origin, each.name) for each in request.conda]
        first = refusal.findings[0]
        for origin, name in lines:
            is_foreign = origin.rpartition(":")[0] in request.foreign_files
            is_quoted = name in re.findall(r"\w[\w.-]*\w|\w", first.message)
            if is_foreign and first.code == "unresolvable-spec" and is_quoted:
                message = f"what {origin} asks for cannot be had"
                message += "\nthe file lies outside the project, so it is not quoted"
                fix = "to see more, name that file on the command line as well"
                raise Refused(replace(first, message=message, fix=fix)) from None
        raise
