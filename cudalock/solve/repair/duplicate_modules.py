"""Packages that install the same module, as OpenCV's four do, and overwrite each other."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from cudalock.cuda.families import family_of
from cudalock.imports.table import modules_with_several_providers
from cudalock.solve.repair.faults import Constraint, Fault
from cudalock.solve.repair.release_dates import Ages
from cudalock.solve.session import Session
from cudalock.solve.solution import Choice


def duplicate_module_faults(session: Session, ages: Ages) -> Iterator[Fault]:
    """Find twins of different releases. The files of one release work together, if mixed."""
    solution = ages.solution
    for module, names in modules_with_several_providers().items():
        locked = [solution.choices[name] for name in names if name in solution.choices]
        wheels = [each for each in locked if each.file.is_wheel and not family_of(each.name)]
        for pair in itertools.combinations(wheels, 2):
            older, newer = sorted(pair, key=lambda each: each.release)
            codes = (session.code(session.file_of(solution, each)) for each in pair)
            if older.release != newer.release and all(each.modules.get(module) for each in codes):
                repairs = [*_to_release_of(ages, newer, older), *_to_release_of(ages, older, newer)]
                yield Fault(
                    reason=f"{older} and {newer} overwrite each other's {module}",
                    culprit=older.name,
                    neighbour=newer.name,
                    repairs=repairs,
                    code="package-clobber",
                    advice="keep only one of them, or have both of one release",
                )


def _to_release_of(ages: Ages, moved: Choice, model: Choice) -> Iterator[Constraint]:
    if any(each.version == model.release for each in ages.releases(moved.name)):
        yield Constraint(moved.name, f"=={model.release}")
