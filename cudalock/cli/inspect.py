"""`cudalock inspect`."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from packaging.specifiers import SpecifierSet

from cudalock.cli.options import json_option, lock_at, lock_option, target_option
from cudalock.cli.output import format_size, print_findings, print_json, print_rows, progress
from cudalock.cli.requesting import Sectioned, flags_of, request_options
from cudalock.commands.inspect import Inspection, grid_cell, grid_columns, inspect
from cudalock.core.findings import Refused, errors
from cudalock.cuda.constraints import constraints
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.fit import fit
from cudalock.cuda.gpus import describe_code
from cudalock.cuda.target import Target
from cudalock.cuda.toolkits import minimum_driver
from cudalock.cuda.values import Capability
from cudalock.evidence.distribution import Distribution
from cudalock.lock.file import read_lock

_MARKS = {"fits": "yes", "limited": "~", "unknown": "?", "misfit": "-"}
_VERDICTS = {
    "fits": "fits",
    "limited": "fits, with a limit,",
    "unknown": "may or may not fit",
    "misfit": "does not fit",
}
_KINDS = {"plain": "no GPU code", "cpu": "built without CUDA", "source": "a source package"}


@click.command("inspect", cls=Sectioned)
@click.argument("subject", metavar="SPEC|FILE")
@request_options
@lock_option
@target_option
@json_option
def command(subject: str, **given: Any) -> int:
    """Show what a package needs, and whether it fits.

    A wheel, or a bound such as torch==2.4.1, shows one build. A bare name shows its releases
    against GPU generations. Only the build itself is judged, not what it requires.
    """
    locked = _locked_machine(given["lock_path"], given["target_name"])
    with progress("Reading") as on_progress:
        found = inspect(subject, flags_of(given), locked, on_progress)
    judged = found.target.gpus and not found.is_grid
    findings = fit(found.files[0].evidence(), found.target).findings if judged else ()
    if given["as_json"]:
        print_json(findings, builds=[_json(file, found.target) for file in found.files])
    elif found.is_grid:
        _print_grid(found)
    else:
        click.secho(found.files[0].file.filename, bold=True)
        print_rows(_rows(found.files[0], found.target))
        print_findings(findings)
    return Refused.exit_status if errors(findings) else 0


def _locked_machine(lock_path: Path | None, name: str | None) -> Target | None:
    """Return the machine of the named target, else of the first, if there is a lock."""
    path = lock_at(lock_path)
    if not (lock_path or name or path.exists()):
        return None
    lock = read_lock(path)
    return (lock.select(name) if name else lock.targets[0]).solved_for


def _json(file: Distribution, target: Target) -> dict[str, Any]:
    build = file.evidence()
    return {
        "name": build.name,
        "version": build.version,
        "file": file.file.filename,
        "kind": build.kind,
        "cuda": build.cuda and str(build.cuda),
        **_code(build),
        "variants": [
            {"cuda": str(variant.cuda), **_code(build.as_variant(variant))}
            for variant in build.variants
        ],
        "needs": list(build.needs),
        "provides": list(build.provides),
        "torch_link": build.torch_link,
        "cxx11_abi": build.cxx11_abi,
        "sampled": build.sampled,
        "gap": build.gap and str(build.gap),
        "fit": fit(build, target).status if target.gpus else None,
    }


def _code(build: Evidence) -> dict[str, list[str]]:
    return {"sass": list(map(str, build.sass)), "ptx": list(map(str, build.ptx))}


def _rows(file: Distribution, target: Target) -> Iterator[tuple[str, str]]:
    build = file.evidence()
    if file.file.size:
        yield "Size", format_size(file.file.size)
    if build.kind in _KINDS:
        yield "Kind", _KINDS[build.kind]
    if build.cuda:
        driver = minimum_driver(build.cuda)
        yield "CUDA", f"{build.cuda}" + (f", for driver {driver} or newer" if driver else "")
    if build.sass or build.ptx:
        yield "Kernels", describe_code(build.sass, build.ptx)
    if build.some_sass:
        yield "", f"some also for sm_{', '.join(map(str, build.some_sass))}"
    for variant in build.variants:
        yield f"CUDA {variant.cuda}", describe_code(variant.sass, variant.ptx)
    if build.torch_link:
        release = f"torch {build.torch_release}" if build.torch_release else "one release"
        yield "Torch", "the stable ABI" if build.torch_link == "stable" else f"the ABI of {release}"
    if build.cxx11_abi is not None:
        yield "C++ ABI", "C++11" if build.cxx11_abi else "pre-C++11"
    bounds: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
    for demand in constraints(build, target):
        bounds[demand.name] &= demand.specifier
    added = [f"{name}{specifier}" for name, specifier in bounds.items()]
    lists = {"Loads": build.needs, "Carries": build.provides, "Implies": added}
    yield from ((label, ", ".join(items)) for label, items in lists.items() if items)
    if build.gap:
        yield "Unknown", str(build.gap)
    yield "Read", ", ".join(build.learned) or "its name and file list"
    if target.gpus:
        verdict = _VERDICTS[fit(build, target).status]
        yield "Verdict", f"{verdict} the {' and '.join(map(str, target.gpus))}, {target.driver}"
    else:
        yield "Verdict", "none: name a GPU with --gpu"


def _print_grid(found: Inspection) -> None:
    target = found.target
    columns = grid_columns(target)
    own = {gpu.capability for gpu in target.gpus}

    def cells(build: Evidence) -> tuple[str, ...]:
        cuda = "each" if build.variants else str(build.cuda or "none")
        return (build.name, cuda, *(_MARKS[grid_cell(build, chip, target)] for chip in columns))

    rows = []
    for (name, *rest), group in itertools.groupby(
        (file.evidence() for file in found.files), key=cells
    ):
        newest, *older = (build.version for build in group)
        rows.append([name, f"{older[-1]} to {newest}" if older else newest, *rest])
    width = max(len(text) for row in rows for text in row[:2])
    for name, group_rows in itertools.groupby(rows, key=lambda row: row[0]):
        click.secho(_line([name, "CUDA", *map(str, columns)], width, columns, own), bold=True)
        for row in group_rows:
            click.echo(_line(row[1:], width, columns, own))
    click.echo("\nyes: fits   ~: with a limit   ?: unknown   -: does not fit")
    if target.gpus:
        click.echo(f"[ ]: the {' and '.join(map(str, target.gpus))}, {target.driver}")
    if found.left_out:
        click.echo(f"{found.left_out} older releases are not read; name one with ==VERSION")


def _line(texts: list[str], width: int, columns: list[Capability], own: set[Capability]) -> str:
    label, cuda, *marks = texts
    marks = [
        f"[{cell}]" if chip in own else cell for chip, cell in zip(columns, marks, strict=True)
    ]
    return f"{label:<{width}} {cuda:<5}{''.join(f'{mark:^6}' for mark in marks)}".rstrip()
