"""Holding a package, or Python, below a release that refuses the project's code as written."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from cudalock.cuda.values import PythonVersion
from cudalock.diagnosis.changes import edits_for_change, reason_of_change
from cudalock.diagnosis.commands import render
from cudalock.evidence.conda import leading_numbers
from cudalock.imports.changes.matching import find_matches
from cudalock.imports.table import PYTHON
from cudalock.solve.repair.faults import Constraint, Fault, OlderPython, Repair, Review
from cudalock.solve.solution import Solution


def change_faults(review: Review) -> Iterator[Fault]:
    """Yield the known changes that the project's code meets in the chosen releases."""
    versions = _versions(review.solution)
    for change, matches in find_matches(review.project.uses.sources).items():
        name = next((name for name in change.packages if name in versions), None)
        if name is None or leading_numbers(versions[name]) < Version(change.since):
            continue
        repair: Repair = Constraint(name, f"<{change.since}")
        if name == PYTHON:
            repair = OlderPython(PythonVersion.parse(change.since))
        yield Fault(
            reason=reason_of_change(change, matches[0].place, name),
            culprit=None,
            neighbour=name,
            repairs=[repair],
            advice=render(edits_for_change(change, matches)),
        )


def _versions(solution: Solution) -> dict[str, str]:
    builds = solution.combination.supplied.builds
    versions = {name: build.version for build in builds for name in build.pypi_names}
    versions |= {name: str(choice.version) for name, choice in solution.choices.items()}
    versions[PYTHON] = "{}.{}".format(*solution.combination.python.series)
    return versions
