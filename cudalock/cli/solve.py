"""`cudalock solve`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from cudalock.cli.options import PATH, json_option, lock_at, lock_option, target_option
from cudalock.cli.output import print_json
from cudalock.cli.progress import confirm, progress
from cudalock.cli.requesting import Sectioned, flags_of, request_options
from cudalock.cli.summary import print_results, sources_json, target_json
from cudalock.commands.edit.transaction import solve_and_save
from cudalock.core.findings import Finding, bad_input
from cudalock.files.storage import is_stream
from cudalock.lock.changes import compare_targets
from cudalock.lock.exports.formats import (
    caveats,
    check_output,
    companion_of,
    format_for,
    write_export,
)
from cudalock.lock.file import NAME
from cudalock.lock.model import DEFAULT_LOCK
from cudalock.lock.parts import selected
from cudalock.request.discovery import has_input
from cudalock.solve.job import Job
from cudalock.solve.project import Solved, solve_project


@click.command("solve", cls=Sectioned)
@click.argument("inputs", nargs=-1, type=PATH, metavar="[INPUT]...")
@request_options
@click.option("--upgrade", is_flag=True, help="Let go of every pin in the lock.")
@click.option(
    "--upgrade-package", multiple=True, metavar="NAME", help="Let go of one pin. Repeatable."
)
@click.option("-o", "--output", type=PATH, metavar="FILE", help="Also write this export.")
@lock_option
@target_option
@json_option
def command(**given: Any) -> int:
    """Choose packages that run on the GPU, and write the lock.

    INPUT is a requirements file, a pyproject.toml or an environment.yml; by default environment.in,
    else the one that is here. The lock is written beside it.
    """
    inputs = given["inputs"]
    lock_path = given["lock_path"] or lock_for(inputs)
    name, output = given["target_name"], given["output"]
    if name is not None and not re.fullmatch(NAME, name):
        raise bad_input(f"--target: {name!r} may hold only letters, digits, '.', '_' and '-'")
    export_format = format_for(output) if output else None
    exports = [output] if output else []
    if export_format == "explicit":
        exports.append(companion_of(output))
    for path in exports:
        check_output(path, lock_path)

    def solve_and_export(job: Job) -> list[Solved]:
        results = solve_project(job)
        if export_format and len(results) > 1:
            message = "-o writes one target, and the lock has several"
            raise bad_input(message, "name it with --target")
        if export_format:
            write_export(selected(results[0].target), export_format, lock_path, output)
        return results

    with progress("Solving") as on_read:
        job = Job(
            inputs=inputs,
            lock_path=lock_path,
            export_paths=exports,
            flags=flags_of(given),
            target_name=name,
            upgrade=given["upgrade"],
            upgrade_packages=given["upgrade_package"],
            on_read=on_read,
            confirm=confirm,
        )
        results = solve_and_save(job, solve_and_export)
    exported = []
    if export_format:
        exported = caveats(selected(results[0].target), export_format, output)
    report(results, lock_path, exported, as_json=given["as_json"])
    return 0


def lock_for(inputs: Sequence[Path]) -> Path:
    """Return the path of the lock to write.

    Beside the first input; or above, from a subfolder that has no input of its own. The lock
    of a pipe goes into the working folder.
    """
    if inputs and is_stream(inputs[0]):
        return Path(DEFAULT_LOCK)
    if inputs:
        return inputs[0].parent / DEFAULT_LOCK
    above = lock_at(None)
    return Path(DEFAULT_LOCK) if above == Path(DEFAULT_LOCK) or has_input(Path()) else above


def report(
    results: Sequence[Solved], lock_path: Path, notes: Sequence[Finding], *, as_json: bool
) -> None:
    """Print what was locked, after some notes."""
    if not as_json:
        print_results(results, lock_path, notes)
        return
    solved = results[0]
    targets = [solved.target, *(t for t in solved.lock.targets if t is not solved.target)]
    changed = [c for r in results if r.previous for c in compare_targets(r.previous, r.target)]
    print_json(
        dict.fromkeys([*notes, *(finding for each in results for finding in each.findings)]),
        targets=[target_json(target, lock_path.parent) for target in targets],
        changes=list(map(asdict, changed)),
        sources=sources_json(results),
    )
