"""Holding a package below a release that refuses the project's code as it is written."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from cudalock.evidence.conda import leading_numbers
from cudalock.imports.changes import changed_calls
from cudalock.solve.repair.faults import Constraint, Fault, Review


def change_faults(review: Review) -> Iterator[Fault]:
    """Yield the known changes that the project's code meets in the chosen releases."""
    solution = review.solution
    builds = solution.combination.supplied.builds
    versions = {name: build.version for build in builds for name in build.pypi_names}
    versions |= {name: str(choice.version) for name, choice in solution.choices.items()}
    for call, places in changed_calls(review.project.uses.sources).items():
        name = next((name for name in call.packages if name in versions), None)
        if name and leading_numbers(versions[name]) >= Version(call.since):
            yield Fault(
                reason=f"{places[0]} {call.what}, which fails from {name} {call.since} on",
                culprit=None,
                neighbour=name,
                repairs=[Constraint(name, f"<{call.since}")],
                advice=f"in {', '.join(dict.fromkeys(places))}, {call.edit}",
            )
