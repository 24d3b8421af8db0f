"""The stages that lead from one target's problem to its place in the lock."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from cudalock.core.findings import CudalockError, Finding, Refused
from cudalock.core.redaction import redact
from cudalock.imports.compiling import headers_at_run_time
from cudalock.imports.project import read_project
from cudalock.imports.tree import Tree
from cudalock.index.pages import Freshness
from cudalock.lock.file import with_contents_hash
from cudalock.lock.integrity import packages_hash
from cudalock.lock.model import LockedTarget
from cudalock.request.digest import input_hash
from cudalock.request.model import Request
from cudalock.request.options import lasting_flags
from cudalock.request.sent_variables import variables_sent, written_addresses
from cudalock.solve.explain.annotation import Annotation, notes_on, with_held_back
from cudalock.solve.explain.nodes import limiting_nodes
from cudalock.solve.explain.refusal import explain_refusal
from cudalock.solve.job import Job
from cudalock.solve.lock_builder import to_lock
from cudalock.solve.pipeline import solve
from cudalock.solve.problem import Problem
from cudalock.solve.problem_builder import as_wheels
from cudalock.solve.relax import Attempts, relaxed_finding
from cudalock.solve.repair.imports import Project
from cudalock.solve.repair.repairer import repair_solution
from cudalock.solve.session import Session
from cudalock.solve.solution import Failure, Solution
from cudalock.solve.sources import source_findings, sources_for
from cudalock.solve.targets import hosts_of
from cudalock.system.files import relative

# Findings that tell of the index on the day of the solve, not of the locked packages.
_TRANSIENT_CODES = (
    "held-back",
    "nodes-hold-back",
    "prebuilt",
    "torch-index-unreachable",
    "vendor-unreachable",
)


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
        locked = partial(_locked, job, name, session, problem, result)
        if kept and _is_same(kept, locked(Annotation(findings))):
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
        return _is_same(kept, _locked(job, kept.name, session, problem, result, notes))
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


def _locked(
    job: Job, name: str, session: Session, problem: Problem, solution: Solution, notes: Annotation
) -> LockedTarget:
    """Add to the solution's target what its inputs tell, and seal it."""
    target = to_lock(session, name, solution, notes)
    is_relaxed = any(finding.code == "relaxed" for finding in notes.findings)
    requested = problem.request.lines if is_relaxed else target.requested
    as_written = job.as_written()
    target = replace(
        target,
        request_hash=input_hash(as_written),
        requested=tuple(map(_without_values, requested)),
        sends=tuple(sorted(variables_sent(written_addresses(as_written), target.servers))),
        inputs=tuple(sorted({relative(path, problem.lock_dir) for path in job.inputs})),
        flags=lasting_flags(job.flags),
        packages_hash=packages_hash(target.packages),
        trusted_by_flag=tuple(sorted(job.flags.trusted or ())),
    )
    return with_contents_hash(target)


def _is_same(old: LockedTarget, new: LockedTarget) -> bool:
    def essence(target: LockedTarget) -> object:
        files = [(p.url, p.page, p.path, p.sha256) if p.sha256 else p for p in target.files]
        findings = [finding for finding in target.findings if finding.code not in _TRANSIENT_CODES]
        return replace(target, packages=(), findings=()), files, findings

    return essence(old) == essence(new)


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


def _without_values(line: str) -> str:
    """A requested line, with a variable's value left only in its name and version."""
    requirement, mark, marker = line.partition(";")
    return requirement + mark + redact(marker)
