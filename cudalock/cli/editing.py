"""What `add` and `remove` share."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click
from packaging.utils import InvalidName, canonicalize_name

from cudalock.cli.options import json_option, lock_option
from cudalock.cli.output import confirm, progress
from cudalock.cli.requesting import flags_of, request_options
from cudalock.cli.solve import lock_for, report
from cudalock.core.findings import bad_input
from cudalock.lock.parts import as_flag
from cudalock.request.options import OPTIONS
from cudalock.solve.job import Job
from cudalock.solve.project import Solved


def editing_options(command: Callable[..., int]) -> Callable[..., int]:
    """Give a command the options of `add` and `remove`."""
    decorators: list[Callable[[Any], Any]] = [
        click.option("--dev", is_flag=True, help="In the group dev."),
        click.option("--group", metavar="NAME", help="In this group of a pyproject.toml."),
        click.option("--extra", metavar="NAME", help="In this extra."),
        partial(request_options, only=OPTIONS.keys() - {"--group", "--extra"}),
        lock_option,
        json_option,
    ]
    for decorate in reversed(decorators):
        command = decorate(command)
    return command


def edit_and_report(
    edit: Callable[[Job, Sequence[str], str], list[Solved]],
    words: Sequence[str],
    given: dict[str, Any],
) -> int:
    """Make an edit with the given options, and print what was solved."""
    lock_path = given["lock_path"] or lock_for([])
    part = _part(given)
    verb = click.get_current_context().command.name
    command = f"cudalock {verb} {shlex.join(words)} {as_flag(part) if part else ''}".rstrip()
    with progress("Solving") as on_progress:
        job = Job(
            inputs=[],
            lock_path=lock_path,
            flags=flags_of(given),
            on_progress=on_progress,
            command=command,
            confirm=confirm,
        )
        results = edit(job, words, part)
    report(results, lock_path, [], as_json=given["as_json"])
    return 0


def _part(given: dict[str, Any]) -> str:
    named = [(kind, given[kind]) for kind in ("group", "extra") if given[kind] is not None]
    if given["dev"]:
        named.append(("group", "dev"))
    if len(named) > 1:
        raise bad_input("give only one of --dev, --group and --extra")
    try:
        return "".join(f"{kind}:{canonicalize_name(name, validate=True)}" for kind, name in named)
    except InvalidName:
        raise bad_input(f"{named[0][1]!r} is not the name of a group or an extra") from None
