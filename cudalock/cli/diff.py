"""`cudalock diff`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import click

from cudalock.cli.options import PATH, json_option
from cudalock.cli.output import print_changes, print_json
from cudalock.lock.changes import compare_locks
from cudalock.lock.file import read_lock


@click.command("diff")
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@json_option
def command(old: Path, new: Path, as_json: bool) -> int:
    """Show what differs between two locks, starting with what shuts a machine out."""
    locks = [read_lock(old), read_lock(new)]
    changes = compare_locks(*locks)
    if as_json:
        print_json([], changes=list(map(asdict, changes)))
    elif changes:
        print_changes(changes, named=any(len(lock.targets) > 1 for lock in locks))
    else:
        click.echo("The locks have the same packages")
    return 0
