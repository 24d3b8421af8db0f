"""All that is said about a solution in its lock, besides its fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cudalock.core.findings import Finding
from cudalock.solve.compat import compat_findings
from cudalock.solve.completion import late_compiler_findings
from cudalock.solve.explain.cpu_builds import cpu_wheels
from cudalock.solve.explain.held_back import HeldBack
from cudalock.solve.explain.notes import notes_on_conda, notes_on_wheels
from cudalock.solve.explain.vendor_wheels import notes_on_vendor_wheels
from cudalock.solve.problem import Problem
from cudalock.solve.session import Session
from cudalock.solve.solution import Solution
from cudalock.solve.toolchain import toolchain_findings


@dataclass(frozen=True, slots=True)
class Annotation:
    findings: Sequence[Finding]
    held_back: Mapping[str, str] = field(default_factory=dict)
    held_back_in_conda: Mapping[str, str] = field(default_factory=dict)
    """For each package of a layer, why it is not newer."""


def notes_on(session: Session, solution: Solution) -> list[Finding]:
    """What holds for the chosen packages, whatever else the indexes have."""
    findings = list(solution.findings)
    if solution.conda:
        findings += notes_on_conda(
            solution, solution.conda, session.conda(solution.problem).channels
        )
    findings += [*toolchain_findings(solution), *notes_on_vendor_wheels(solution)]
    findings += [*compat_findings(solution), *late_compiler_findings(solution)]
    return [*findings, *cpu_wheels(session, solution), *notes_on_wheels(solution)]


def with_held_back(
    session: Session, problem: Problem, solution: Solution, findings: Sequence[Finding]
) -> Annotation:
    """Add why packages are not the newest. That may read other releases, and solve again."""
    findings, in_conda = list(findings), {}
    if layer := solution.conda:
        from cudalock.solve.explain.conda_held_back import held_back_in_conda

        resolver = session.conda(solution.problem)
        asked = replace(
            resolver.state(solution.problem, solution.combination), need_cuda=layer.need_cuda
        )
        for name, reason, newest in held_back_in_conda(resolver, asked, layer):
            in_conda[name] = reason
            if newest:
                message = f"{layer.records[name]} is not the newest ({newest})\n{reason}"
                findings.append(Finding("held-back", "note", message))
    wheels = HeldBack(session, problem, solution)
    preferences = solution.problem.preferences
    if not (preferences.nearest or solution.problem.request.options.as_of):  # those have one note
        findings += wheels.findings()
    return Annotation(
        findings, {name: wheels.why_not_newer(name) for name in solution.choices}, in_conda
    )
