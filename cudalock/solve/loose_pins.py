"""`solve --relax`: the smallest change to a request that lets it run on the target."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from cudalock.cuda.conda import conda_row, is_native
from cudalock.cuda.families import meanings
from cudalock.cuda.values import PythonVersion
from cudalock.evidence.conda import leading_numbers
from cudalock.request.model import CondaSpec, Request, Wanted
from cudalock.solve.input_lines import (
    NEEDS_OLDER,
    InputLine,
    broken_lines,
    family_of_line,
    is_gpu_package,
    public_bounds,
)
from cudalock.solve.pipeline import solve
from cudalock.solve.problem import Nearest, Problem
from cudalock.solve.search import noting_the_limit
from cudalock.solve.session import Session
from cudalock.solve.solution import Failure, Result, Solution
from cudalock.solve.targets import other_pythons

_ROUNDS = 10_000
_MOST_RESTORED = 12
_MOST_SERIES = 25
_NOT_THE_GPU = ("unresolvable-spec", "numpy-abi", "build-tooling")


@dataclass(frozen=True, slots=True, kw_only=True)
class Freedom:
    """What may move. Frozen libraries, build strings and variants always may."""

    frameworks: bool = False
    others: bool = False
    python: bool = False
    upward: bool = True
    """Whether GPU packages look at later releases first."""
    kept: frozenset[InputLine] = frozenset()
    """Lines whose versions stay although the step would free them."""

    def frees(self, line: InputLine) -> bool:
        return (self.frameworks if is_gpu_package(line) else self.others) and line not in self.kept


def relax(session: Session, problem: Problem, failure: Failure, code: str) -> Result:
    """Free more and more until it solves. `code` is the cause of the failure.

    The failure that is returned is that of the loosest request.
    """
    tried = [] if problem.preferences.as_of else [problem.request]
    for freedom in steps(code):
        asked = loosened(problem, freedom)
        if asked.request in tried and not (freedom.python and asked.other_pythons):
            continue
        tried.append(asked.request)
        result = solve(session, asked)
        if isinstance(result, Solution):
            return _nearest_in_conda(session, *_tightened(session, problem, freedom, result))
        failure = noting_the_limit(failure, "--relax") if result.gave_up else result
    return failure


def with_wheels(session: Session, solution: Solution) -> Solution:
    """Move each pin that needs a compiler or a system library to the next release that does not."""
    for name, choice in sorted(solution.choices.items()):
        problem = solution.asked
        assert problem
        lines = [each for each in problem.request.wanted if each.name == name and each.is_bounded]
        is_plain_source = not choice.file.is_wheel and choice.metadata.language != "compiled"
        if not lines or choice.origin or solution.keeps_pin(name):
            continue
        releases = session.candidates_of(solution).releases.of(name)
        # A release with wheels for other Pythons alone is compiled, whatever its sdist holds.
        if is_plain_source and not any(
            r.any_wheel for r in releases if r.version == choice.version
        ):
            continue
        later = (each for each in reversed(releases) if each.version >= choice.version)
        whole = next((e for e in later if e.has_whole_wheel and not e.version.is_prerelease), None)
        if whole and whole.version != choice.version and not choice.version.is_prerelease:
            moved = {each: each.with_bounds(f"=={whole.version}") for each in lines}
            wanted = tuple(moved.get(each, each) for each in problem.request.wanted)
            if isinstance(found := solve(session, problem.with_request(wanted=wanted)), Solution):
                solution = found
    return solution


def steps(code: str) -> list[Freedom]:
    """A project depends most on its framework, which moves first only for the GPU's sake."""
    least = Freedom(upward=code not in NEEDS_OLDER)
    first = replace(least, others=True) if code in _NOT_THE_GPU else replace(least, frameworks=True)
    both = replace(least, frameworks=True, others=True)
    return [least, first, both, replace(both, python=True)]


def loosened(problem: Problem, freedom: Freedom) -> Problem:
    """The problem without the freed bounds, and with a preference for what they asked for."""
    request, preferences = problem.request, problem.preferences
    kept = set(_kept_lines(request, freedom))
    nearest, preferred = dict(preferences.nearest), dict(preferences.preferred)
    lines: list[InputLine] = [*request.wanted, *request.constraints, *request.conda]
    for line in lines:
        is_freed = line in kept and line.name != "python" and freedom.frees(line)
        if is_freed and (bounds := public_bounds(line)):
            for name in [line.name] if isinstance(line, CondaSpec) else meanings(line.name):
                preferred[name] = bounds
                if origin := _origin(bounds):
                    nearest[name] = Nearest(origin, freedom.upward or not is_gpu_package(line))
    problem = problem.with_preferences(nearest=nearest, preferred=preferred).with_request(
        wanted=tuple(_loose_wheel(line, freedom) for line in request.wanted if line in kept),
        constraints=tuple(
            _loose_wheel(line, freedom) for line in request.constraints if line in kept
        ),
        conda=tuple(_loose_spec(line, freedom) for line in request.conda if line in kept),
    )
    if request.cuda and freedom.frameworks:
        problem = problem.with_request(cuda=request.cuda.with_bounds(""))
    others = other_pythons([problem.target.python, *problem.other_pythons])
    if freedom.python and others:
        problem = problem.with_request(options=replace(request.options, python=None))
        problem = problem.with_pythons([*others, *problem.other_pythons])
    return problem.with_rules(max_rounds=min(_ROUNDS, problem.rules.max_rounds))


def _kept_lines(request: Request, freedom: Freedom) -> Iterator[InputLine]:
    """A frozen library is left out, so that its framework brings the release that it needs."""
    asked: list[InputLine] = [*request.wanted, *request.conda]
    has_framework = any(is_gpu_package(each) and not _is_library(each) for each in asked)
    for line in (*asked, *request.constraints):
        if isinstance(line, CondaSpec):
            if line.build and is_native(line.name) and freedom.others:
                continue  # part of a full export, which what needs it brings back
            if not (line.build or freedom.frameworks):
                yield line
                continue
        if not (has_framework and _is_library(line)):
            yield line


def _loose_wheel(line: Wanted, freedom: Freedom) -> Wanted:
    bounds = SpecifierSet() if freedom.frees(line) else public_bounds(line)
    return line if bounds == line.requirement.specifier else line.with_bounds(str(bounds))


def _loose_spec(line: CondaSpec, freedom: Freedom) -> CondaSpec:
    is_free = freedom.python if line.name == "python" else freedom.frees(line)
    loose = line.with_bounds("" if is_free else line.version)
    return replace(loose, build="*cpu*") if "cpu" in line.build else loose


def _tightened(
    session: Session, problem: Problem, freedom: Freedom, solution: Solution
) -> tuple[Problem, Solution]:
    """Put back each pin that need not have moved, frameworks first."""
    python = problem.target.python
    if python.series != solution.combination.python.series:
        python = PythonVersion(*solution.combination.python.series)
    asked = loosened(problem, freedom).with_pythons([python])
    broken = broken_lines(problem.request, solution)
    moved = [line for line, version in broken if version and not _is_library(line)]
    if len(moved) < 2:
        return asked, solution
    moved.sort(key=_is_framework, reverse=True)
    for line in moved[:_MOST_RESTORED]:
        stricter = replace(freedom, kept=freedom.kept | {line})
        tighter = loosened(problem, stricter).with_pythons([python])
        found = solve(session, tighter)
        if isinstance(found, Failure):
            continue
        now = broken_lines(problem.request, found)
        if len(now) < len(broken):
            asked, solution, freedom, broken = tighter, found, stricter, now
    return asked, solution


def _nearest_in_conda(session: Session, problem: Problem, solution: Solution) -> Solution:
    """py-rattler takes the newest, so each series back to the wanted one is tried in turn."""
    nearest = problem.preferences.nearest
    names = sorted(
        filter(conda_row, nearest), key=lambda n: conda_row(n).get("role") != "framework"
    )
    for name in names[:2]:
        if not (solution.conda and name in solution.conda.records):
            continue
        origin = nearest[name].version.release[:2]
        chosen = leading_numbers(solution.conda.records[name].version).release[:2]
        listed = session.conda(solution.problem).channels.matching(name)
        known = {leading_numbers(version).release[:2] for version, _ in listed}
        between = [each for each in known if min(origin, chosen) <= each <= max(origin, chosen)]
        for series in sorted(between, reverse=chosen < origin)[:_MOST_SERIES]:
            bound = f"{name} {'.'.join(map(str, series))}.*"
            asked = problem.with_rules(conda_bounds=(*problem.rules.conda_bounds, bound))
            found = solution if series == chosen else solve(session, asked)
            if isinstance(found, Solution):
                problem, solution = asked, found
                break
    return solution


def _is_framework(line: InputLine) -> bool:
    family = family_of_line(line)
    return family is not None and family.role == "framework"


def _is_library(line: InputLine) -> bool:
    """Is it what a framework brings by itself, in the release that it needs?"""
    family = family_of_line(line)
    if family is None or line.name.startswith(("pytorch-gpu", "tensorflow", "cuda-nvcc")):
        return False
    is_triton = family.role == "feature" and "triton" in line.name
    return family.follows_framework or family.role == "bindings" or is_triton


def _origin(bounds: SpecifierSet) -> Version | None:
    with contextlib.suppress(InvalidVersion):
        named = (each.version.removesuffix(".*") for each in bounds if each.operator != "!=")
        return max((Version(Version(each).public) for each in named), default=None)
    return None
