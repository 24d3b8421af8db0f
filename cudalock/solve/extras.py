"""The extras of a request's lines, as in `shimmy[gym-v21]`, which give way before any pin does."""

from __future__ import annotations

from collections.abc import Iterator

from cudalock.core.findings import Finding
from cudalock.cuda.families import meanings
from cudalock.request.model import Request, Wanted
from cudalock.solve.input_lines import broken_lines, is_gpu_package
from cudalock.solve.solution import Failure, Result, Solution


def lines_with_blocking_extras(request: Request, result: Result) -> list[Wanted]:
    """Return the lines with an extra that is part of a conflict, or that bounds a moved pin.

    A GPU package is never among them, since its extras choose its build.
    """
    if isinstance(result, Failure):
        edges = result.conflicting
    else:
        moved = [name for line, _ in broken_lines(request, result) for name in meanings(line.name)]
        edges = [edge for name in moved for edge in result.edges.get(name, ())]
    bounding = [edge for edge in edges if edge.need.for_extra and edge.need.specifier]
    parents = {edge.parent.name for edge in bounding if edge.parent}
    with_extras = [line for line in request.wanted if line.requirement.extras]
    return [line for line in with_extras if line.name in parents and not is_gpu_package(line)]


def with_fewer_extras(line: Wanted) -> Iterator[Wanted]:
    """Yield a line without each one of its extras, and then without all of them."""
    extras = line.requirement.extras
    for extra in sorted(extras):
        yield line.with_extras(extras - {extra})
    if len(extras) > 1:
        yield line.with_extras(())


def lost_extras(request: Request, solution: Solution) -> Iterator[tuple[Wanted, str]]:
    """Yield each line that was solved without some of its extras, with those as `[a,b]`."""
    for line in request.wanted:
        solved = [other for other in solution.problem.request.wanted if other.name == line.name]
        if not solved:
            continue
        kept = {extra for other in solved for extra in other.requirement.extras}
        if lost := line.requirement.extras - kept:
            yield line, f"[{','.join(sorted(lost))}]"


def lost_extra_warnings(request: Request, solution: Solution) -> Iterator[Finding]:
    """Yield a warning for each line that was solved without some of its extras."""
    for line, extras in lost_extras(request, solution):
        message = f"{line.name}{extras} is left out, since it does not solve with the rest"
        message += f"\n{line.origin} asks for {line}; {line.name} itself is locked"
        fix = "if the code needs that extra, loosen the pins that it conflicts with"
        yield Finding("part-left-out", "warning", message, fix)
