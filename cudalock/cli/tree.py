"""`cudalock tree`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import click

from cudalock.cli.options import json_option, lock_at, lock_option, target_option
from cudalock.cli.output import print_json, printable
from cudalock.lock.file import read_lock
from cudalock.lock.graph import name_in, packages_of, with_dependencies
from cudalock.lock.model import LockedPackage, LockedTarget


@click.command("tree")
@click.option(
    "--depth", type=click.IntRange(0), default=50, metavar="N", help="Show only this many levels."
)
@lock_option
@target_option
@json_option
def command(depth: int, lock_path: Path | None, target_name: str | None, as_json: bool) -> int:
    """Show what is locked, and through what. (*) marks what is spelled out further up."""
    target = read_lock(lock_at(lock_path)).select(target_name)
    roots = _roots(target)
    if as_json:
        packages = [
            {
                "name": package.name,
                "version": package.version,
                "dependencies": list(package.dependencies),
            }
            for package in target.packages
        ]
        print_json(
            [], target=target.name, roots=[package.name for package in roots], packages=packages
        )
        return 0
    shown: set[LockedPackage] = set()
    for root, label in roots.items():
        for line in _lines(target, root, f" ({label})" if label else "", depth, shown):
            click.echo(printable(line))
    return 0


def _roots(target: LockedTarget) -> dict[LockedPackage, str]:
    """Return the requested packages with their parts, and then what a rule added."""
    roots: dict[LockedPackage, str] = {}
    for line in target.requested:
        parts = (part.replace(":", " ") for part, names in target.parts if name_in(line) in names)
        roots |= dict.fromkeys(packages_of(target, line), ", ".join(parts))
    reached = with_dependencies(target, roots)
    others = [other for other in target.packages if other.name not in reached]
    needed = {name for other in others for name in other.dependencies}
    for package in sorted(others, key=lambda other: other.name in needed):
        if package.name not in reached:
            roots[package] = "added"
            reached |= with_dependencies(target, [package])
    return dict(sorted(roots.items(), key=lambda pair: (pair[1] == "added", pair[1])))


def _lines(
    target: LockedTarget, package: LockedPackage, label: str, depth: int, shown: set[LockedPackage]
) -> Iterator[str]:
    layer = target.conda_layer if package.conda else target.packages
    by_name = {other.name: other for other in layer}
    children = [by_name[name] for name in package.dependencies if name in by_name and depth]
    is_repeat = bool(children) and package in shown
    yield f"{package.name} {package.version}{label}{' (*)' if is_repeat else ''}"
    if is_repeat or not children:
        return
    shown.add(package)
    for child in children:
        first, *rest = _lines(target, child, "", depth - 1, shown)
        is_last = child is children[-1]
        yield ("└── " if is_last else "├── ") + first
        indent = "    " if is_last else "│   "
        yield from (indent + line for line in rest)
