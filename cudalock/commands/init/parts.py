"""The optional extras and groups of a project that its entry points cannot start without."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cudalock.commands.init.draft import Line
from cudalock.imports import table
from cudalock.imports.walk import LocatedUse
from cudalock.lock.model import LockedTarget
from cudalock.lock.parts import Selection, selected


def lines_for_parts(target: LockedTarget, imports: Sequence[LocatedUse]) -> Iterator[Line]:
    """Yield a line for each import whose package is locked, but is not installed by default.

    It selects the smallest extra that has the package. Where that extra is for developers or has
    something to build, it asks for the package alone.
    """
    if not target.parts:
        return
    locked = {package.name for package in target.packages}
    installed = {package.name for package in selected(target).packages}
    extras = _plain_extras(target, installed)
    for place in imports:
        names = [name for name in table.likely_providers(place.use.dotted) if name in locked]
        if not names or not installed.isdisjoint(names):
            continue
        why = f"{place.line} imports {place.use.top}"
        having = [extra for extra, packages in extras.items() if names[0] in packages]
        if having:
            extra = min(having, key=lambda extra: len(extras[extra]))
            installed |= extras[extra]
            yield Line(f"--extra {extra}", why, "inferred")
        else:
            installed.add(names[0])
            yield Line(names[0], f"{why}, which only an optional part has", "imported")


def _plain_extras(target: LockedTarget, installed: set[str]) -> dict[str, set[str]]:
    """Return the packages that each extra adds, for the users' extras that add only wheels."""
    extras = {}
    for part, _ in target.parts:
        kind, _, extra = part.partition(":")
        if kind != "extra" or table.is_for_developers(extra):
            continue
        packages = selected(target, Selection(extras=[extra])).packages
        added = [package for package in packages if package.name not in installed]
        if all(package.filename.endswith(".whl") for package in added):
            extras[extra] = {package.name for package in added}
    return extras
