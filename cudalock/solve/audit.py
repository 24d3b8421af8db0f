"""The last check of a solution, as a whole."""

from __future__ import annotations

from cudalock.cuda.audit import Problem as Flaw
from cudalock.cuda.audit import find_problems
from cudalock.solve.session import Session
from cudalock.solve.solution import Solution, path_to

__all__ = ["Flaw", "fatal_flaws"]


def fatal_flaws(session: Session, solution: Solution) -> list[Flaw]:
    """Every error among a solution's wheels, nearest to the user's request first."""
    rules, candidates = solution.problem.rules, session.candidates_of(solution)
    builds = [
        *(each.evidence for each in solution.choices.values()),
        *solution.combination.supplied.builds,
    ]
    flaws = []
    for flaw in find_problems(builds, solution.target, rules.trusted):
        wheels = tuple(name for name in flaw.packages if name in solution.choices)
        is_wanted = flaw.finding.code == "cpu-build" and flaw.packages[0] in rules.on_cpu
        if wheels and flaw.finding.severity == "error" and not is_wanted:
            flaws.append(Flaw(wheels, flaw.finding))
    # The audit knows nothing of a `cuda` pin, or of the line that was tried.
    blamed = {name for flaw in flaws for name in flaw.packages}
    for name, choice in solution.choices.items():
        if name not in blamed and (
            misfit := candidates.misfits.of(session.file_of(solution, choice))
        ):
            flaws.append(Flaw((name,), misfit))

    def rank(flaw: Flaw) -> tuple[bool, int]:
        depth = max(len(path_to(solution.edges, solution.edges[n][0])) for n in flaw.packages)
        return (flaw.finding.code == "cuda-build-mismatch", depth)

    return sorted(flaws, key=rank)
