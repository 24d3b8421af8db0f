"""From a failure to the refusal that the user sees: its cause, and the fixes that were solved."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from cudalock.core.findings import CudalockError, Finding, Refused, Undetermined
from cudalock.cuda import compat
from cudalock.cuda.families import TRITON_PORT, meanings
from cudalock.cuda.fit import USE_WSL, fit
from cudalock.cuda.target import is_windows
from cudalock.request.model import CondaSpec, Wanted
from cudalock.solve.explain.diagnosis import Diagnosis
from cudalock.solve.explain.what_if import (
    DRIVER_CODES,
    newer_drivers,
    solved,
    solved_with_compat,
    try_solving,
)
from cudalock.solve.explain.wheels import diagnose_wheels, intended_version
from cudalock.solve.input_lines import NEEDS_OLDER, InputLine, is_gpu_package, version_of
from cudalock.solve.problem import Nearest, Problem, applies
from cudalock.solve.session import Session
from cudalock.solve.solution import Failure, Need, Solution
from cudalock.solve.targets import other_pythons

_BEYOND_RELAXING = ("hash-mismatch", "source-build", "build-failed")


def explain_refusal(
    session: Session, problem: Problem, failure: Failure, as_wheels: Problem | None = None
) -> CudalockError:
    """`as_wheels` is the same request under `--from wheels`, where that means anything."""
    if failure.gave_up:
        return Undetermined(_gave_up(failure))
    session.progress("looking for the cause")
    diagnosis = true_cause(session, problem, failure)
    fixes = []
    if not (failure.finding or problem.request.options.relax):
        session.progress("looking for a fix")
        fixes = Remedies(session, problem, failure, diagnosis).find(as_wheels)
    # A rule's own advice is general, and a solved fix takes its place. conda's is about channels.
    if diagnosis.finding.fix and (failure.in_conda or not fixes):
        fixes.append(diagnosis.finding.fix)
    elif fixes == [USE_WSL] and diagnosis.finding.fix not in ("", USE_WSL):
        fixes.insert(0, diagnosis.finding.fix)
    if _could_relax(problem) and diagnosis.finding.code not in _BEYOND_RELAXING:
        fixes.append(f"`{problem.command} --relax` looks for the smallest change to the pins")
    return Refused(replace(diagnosis.finding, fix="\n".join(fixes)), *failure.findings)


def true_cause(session: Session, problem: Problem, failure: Failure) -> Diagnosis:
    """The driver is blamed only if a newer one solves. Otherwise what fails there is the cause."""
    found = diagnose(session, failure)
    newer = list(newer_drivers(problem.target, found.finding.code))
    if found.finding.code in DRIVER_CODES and newer:
        with contextlib.suppress(Undetermined):  # as when offline: what is known stands
            there = try_solving(session, replace(problem, target=newer[-1]))
            if isinstance(there, Failure) and not (there.gave_up or there.finding):
                return diagnose(session, there)
    return found


def diagnose(session: Session, failure: Failure) -> Diagnosis:
    if failure.finding:
        return Diagnosis(failure.finding)
    if failure.in_conda:
        from cudalock.solve.explain.conda import diagnose_conda

        return diagnose_conda(session.conda(failure.problem), failure)
    return diagnose_wheels(session, failure)


def _could_relax(problem: Problem) -> bool:
    request = problem.request
    lines: list[InputLine] = [*request.wanted, *request.constraints, *request.conda]
    if request.cuda:
        lines.append(request.cuda)
    has_bounds = any(line.is_bounded for line in lines) or bool(request.options.exclude_newer)
    return has_bounds and not request.options.relax


def _gave_up(failure: Failure) -> Finding:
    edges = (edge for conflict in failure.conflicts for edge in conflict)
    busiest = Counter(edge.parent.name for edge in edges if edge.parent).most_common(3)
    rounds = failure.problem.rules.max_rounds
    fix = f"narrow the search with bounds on {', '.join(name for name, _ in busiest)}"
    message = f"gave up after {rounds} rounds; a solution may still exist"
    return Finding("solver-gave-up", "error", message, fix if busiest else "")


_MOST = 3
_MOST_ALONE = 3  # lines that are tried one by one
_MOST_NAMED = 12  # a longer list of changes is left to --relax


class Remedies:
    def __init__(
        self, session: Session, problem: Problem, failure: Failure, diagnosis: Diagnosis
    ) -> None:
        self._session, self._problem = session, problem
        self._failure, self._diagnosis = failure, diagnosis
        self._code = diagnosis.finding.code

    def find(self, as_wheels: Problem | None) -> list[str]:
        searches = [
            self._triton_port(),
            self._other_releases(),
            self._other_cuda(),
            self._newer_driver(),
            self._compat(),
            self._other_python(),
            self._newer_glibc(),
            self._fewer_gpus(),
            self._as_wheels(as_wheels),
            self._under_wsl(),
        ]
        remedies: list[str] = []
        for search in searches:
            # The refusal stands even if a remedy cannot be checked, as when offline.
            with contextlib.suppress(Undetermined):
                remedies += search
            if len(remedies) >= _MOST:
                break
        return list(dict.fromkeys(remedies))[:_MOST]

    def _solved(self, problem: Problem) -> Solution | None:
        return solved(self._session, problem)

    def _other_releases(self) -> Iterator[str]:
        """Move one of the user's bounds to the nearest release that works; else move several."""
        request, target = self._problem.request, self._problem.target
        lines: list[InputLine] = [each for each in request.wanted if applies(each, target)]
        lines += [e for e in request.conda if e.platforms is None or target.platform in e.platforms]
        bounded = [line for line in lines if line.is_bounded and not line.implied]
        blamed = [line for line in bounded if line in self._diagnosis.culprits]
        alone = list(filter(None, (self._move([line]) for line in blamed[:_MOST_ALONE])))
        has_no_direction = self._code not in (*NEEDS_OLDER, "gpu-too-new")
        if len(alone) == 1 and has_no_direction and _is_pin(blamed[0]):
            alone += filter(None, [self._move(blamed[:1], downward=True)])
        yield from alone
        if alone:
            return
        related = [line for line in bounded if line in blamed or is_gpu_package(line)]
        groups = []
        if len(blamed) > 1:
            groups.append(blamed)
        if related != blamed:
            groups.append(related)
        for group in groups:
            if moved := self._move(group):
                yield moved
                return

    def _move(self, lines: Sequence[InputLine], *, downward: bool = False) -> str | None:
        nearest = {name: near for line in lines for name, near in self._nearest(line)}
        if downward:
            nearest = {name: near._replace(upward=False) for name, near in nearest.items()}
        freed = _with_lines(self._problem, {line: line.with_bounds("") for line in lines})
        solution = self._solved(freed.with_preferences(nearest=nearest))
        changes = self._as_written(lines, solution, nearest) if solution else {}
        if not 0 < len(changes) <= _MOST_NAMED:
            return None
        solution = self._solved(_with_lines(self._problem, changes))
        return self._worded(list(changes.values()), solution) if solution else None

    def _nearest(self, line: InputLine) -> Iterator[tuple[str, Nearest]]:
        """Both directions are searched. This says which comes first."""
        if isinstance(line, CondaSpec):
            return
        candidates = self._session.candidates_of(self._failure)
        is_floor = all(each.operator in (">", ">=") for each in line.requirement.specifier)
        for need in (each for each in candidates.roots if each.wanted == line):
            origin = self._diagnosis.versions.get(need.name) or intended_version(candidates, need)
            if origin:
                upward = self._code not in NEEDS_OLDER and not is_floor
                yield need.name, Nearest(Version(origin.public), upward)

    def _as_written(
        self, lines: Sequence[InputLine], solution: Solution, nearest: Mapping[str, Nearest]
    ) -> dict[InputLine, InputLine]:
        """For each line that the solution breaks, the line to write in its place."""
        changes: dict[InputLine, InputLine] = {}
        for line in lines:
            version, is_met = version_of(line, solution)
            if is_met or (version is None and isinstance(line, Wanted)):
                continue
            if isinstance(line, CondaSpec):
                changes[line] = line.with_bounds(f"{version or solution.cuda}.*")
                continue
            after = Version(Version(str(version)).public)
            before = next((nearest[n].version for n in meanings(line.name) if n in nearest), after)
            operator = ">=" if after > before else "<="
            is_exact = len(lines) > 1 or after == before
            changes[line] = line.with_bounds(f"{'==' if is_exact else operator}{after}")
        return changes

    def _worded(self, lines: Sequence[InputLine], solution: Solution) -> str:
        listed, several = " ".join(map(_bounds_only, lines)), len(lines) > 1
        target, is_conda = self._problem.target, isinstance(lines[0], CondaSpec)
        if is_conda:
            return f"{listed} {'solve' if several else 'solves'}"
        if self._code in ("unresolvable-spec", "numpy-abi") or not target.gpus:
            return f"{listed} solves"
        if any(
            fit(each.evidence, target).status == "unknown" for each in solution.choices.values()
        ):
            return f"{listed} solves, with a warning that its fit is unknown"
        gpus = "this GPU" if len(target.gpus) == 1 else "these GPUs"
        return f"{listed} {'run' if several else 'runs'} on {gpus}"

    def _other_cuda(self) -> Iterator[str]:
        pin = self._problem.request.cuda
        if not (pin and pin.is_bounded):
            return
        solution = self._solved(self._problem.with_request(cuda=pin.with_bounds("")))
        if solution and solution.cuda:
            written = pin.with_bounds(f"=={solution.cuda}.*")
            if self._solved(self._problem.with_request(cuda=written)):
                yield f"cuda=={solution.cuda} solves"

    def _newer_driver(self) -> Iterator[str]:
        if self._code in ("unresolvable-spec", "system-abi"):
            return
        if self._failure.in_conda and self._code not in DRIVER_CODES:
            return
        for target in newer_drivers(self._problem.target, self._code):
            if target.driver and self._solved(replace(self._problem, target=target)):
                yield f"driver {target.driver.version} or newer runs the request as it is"
                return

    def _compat(self) -> Iterator[str]:
        if self._code in DRIVER_CODES and solved_with_compat(self._session, self._problem):
            yield f"the line `cuda-compat` runs it on this driver, under {compat.LICENCE}"

    def _other_python(self) -> Iterator[str]:
        """The search moves on to another Python only where that has builds which this one lacks."""
        problem, request = self._problem, self._problem.request
        tried = [problem.target.python, *problem.other_pythons]
        if not (others := other_pythons(tried)):
            return
        conda = tuple(CondaSpec("python") if s.name == "python" else s for s in request.conda)
        problem = problem.with_request(options=replace(request.options, python=None), conda=conda)
        solution = self._solved(problem.with_pythons([problem.target.python, *others]))
        if solution and solution.combination.python.series not in [each.series for each in tried]:
            series = "{}.{}".format(*solution.combination.python.series)
            yield f"python={series} solves" if request.conda else f"python=={series} solves"

    def _newer_glibc(self) -> Iterator[str]:
        releases = self._session.candidates_of(self._failure).releases
        supplied = self._failure.combination.supplied
        needs = {edge.need for conflict in self._failure.conflicts for edge in conflict}
        needed = {
            release.obstacle.glibc
            for need in needs
            if not supplied.supplier(need.name)
            for release in releases.of(need.name)
            if need.allows(release.version) and release.obstacle and release.obstacle.glibc
        }
        if self._diagnosis.glibc:
            needed.add(self._diagnosis.glibc)
        for glibc in sorted(needed):
            if self._solved(self._problem.with_target(glibc=glibc)):
                how = f"if yours has, add --glibc {glibc}"
                yield f"a system with glibc {glibc} or newer runs it; {how}"
                return

    def _fewer_gpus(self) -> Iterator[str]:
        gpus = self._problem.target.gpus
        if len(gpus) < 2 or self._code == "unresolvable-spec":
            return
        by_age = sorted(gpus, key=lambda gpu: gpu.capability)
        for left_out in (by_age[0], by_age[-1]):
            rest = tuple(gpu for gpu in gpus if gpu != left_out)
            if self._solved(self._problem.with_target(gpus=rest)):
                yield f"it solves without the {left_out}; give that GPU a --target of its own"
                return

    def _as_wheels(self, problem: Problem | None) -> Iterator[str]:
        is_worth_trying = self._code != "unresolvable-spec" or not self._failure.in_conda
        if problem and is_worth_trying and self._solved(problem):
            yield "--from wheels solves it with wheels"

    def _triton_port(self) -> Iterator[str]:
        needed = {edge.need.name for conflict in self._failure.conflicts for edge in conflict}
        if "triton" in needed and is_windows(self._problem.target.platform):
            others = (each for each in self._problem.request.wanted if each.name != "triton")
            port = Wanted(Requirement(TRITON_PORT), "a remedy")
            if self._solved(self._problem.with_request(wanted=(*others, port))):
                yield f"{TRITON_PORT}, a port of Triton, solves in its place"

    def _under_wsl(self) -> Iterator[str]:
        target = self._problem.target
        on_linux = self._problem.with_target(platform="linux-64")
        if target.gpus and is_windows(target.platform) and self._solved(on_linux):
            yield USE_WSL


def _is_pin(line: InputLine) -> bool:
    return isinstance(line, Wanted) and Need(line.name, line.requirement.specifier).is_pin


def _with_lines(problem: Problem, changes: Mapping[InputLine, InputLine]) -> Problem:
    request = problem.request
    return problem.with_request(
        wanted=tuple(changes.get(line, line) for line in request.wanted),
        conda=tuple(changes.get(line, line) for line in request.conda),
    )


def _bounds_only(line: InputLine) -> str:
    """Without its marker, which stays as it is."""
    if isinstance(line, CondaSpec):
        return str(replace(line, channel=None))
    return str(line).partition(";")[0]
