"""Saying what `solve --relax` changed."""

from __future__ import annotations

from collections.abc import Iterator

from cudalock.core.findings import Finding
from cudalock.request.model import Request
from cudalock.solve.lines import broken_lines
from cudalock.solve.pythons import allowed_pythons
from cudalock.solve.solution import Solution


def relaxed_finding(request: Request, solution: Solution) -> Finding:
    """Each change is a line that starts with the requirement that it broke."""
    lines = [*_settings(request, solution)]
    lines += [f"{line} -> {now or 'left out'}" for line, now in broken_lines(request, solution)]
    lines += _lifted_date(request, solution)
    count = "1 change" if len(lines) == 1 else f"{len(lines)} changes"
    headline = f"the request cannot run as written, so it was solved with {count}"
    return Finding("relaxed", "note", "\n".join([f"{headline}; the input is untouched", *lines]))


def _settings(request: Request, solution: Solution) -> Iterator[str]:
    python, cuda = solution.setting.python, solution.cuda
    if python.series not in [each.series for each in allowed_pythons(request.options.python)]:
        yield f"python{request.options.python} -> {python.major}.{python.minor}"
    if request.cuda and cuda and str(cuda) not in request.cuda.requirement.specifier:
        yield f"{request.cuda} -> {cuda}"


def _lifted_date(request: Request, solution: Solution) -> Iterator[str]:
    if request.options.exclude_newer is None:
        return
    day, choices = f"{request.options.exclude_newer:%Y-%m-%d}", sorted(solution.choices.items())
    if later := [name for name, each in choices if (each.file.uploaded or "")[:10] > day]:
        yield f"--exclude-newer {day} -> lifted for {', '.join(later)}"
    if solution.conda:
        yield f"--exclude-newer {day} -> lifted for the conda packages"
