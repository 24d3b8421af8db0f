"""Options that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from cudalock.cli.nearest import nearest_lock
from cudalock.lock.model import DEFAULT_LOCK
from cudalock.lock.parts import Selection

PATH = click.Path(path_type=Path, readable=False)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
lock_option = click.option(
    "--lock",
    "lock_path",
    type=PATH,
    metavar="FILE",
    help=f"The lock.  [default: {DEFAULT_LOCK}, here or above]",
)
target_option = click.option(
    "--target", "target_name", metavar="NAME", help="Which of the lock's environments."
)


def lock_at(given: Path | None) -> Path:
    """Return the lock that --lock names, else the nearest one, here or above."""
    return given or Path(nearest_lock())


def selection_options(command: Callable[..., int]) -> Callable[..., int]:
    """Add the options that choose a project's parts. The command gets them as `selection`."""

    @click.option("--group", "groups", multiple=True, metavar="NAME", help="With this group too.")
    @click.option("--extra", "extras", multiple=True, metavar="NAME", help="With this extra too.")
    @click.option("--no-dev", is_flag=True, help="Without the default groups, such as dev.")
    @functools.wraps(command)
    def with_selection(groups: list[str], extras: list[str], no_dev: bool, **given: Any) -> int:
        return command(selection=Selection(groups, extras, not no_dev), **given)

    return with_selection
