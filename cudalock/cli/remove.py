"""`cudalock remove`."""

from __future__ import annotations

from typing import Any

import click

from cudalock.cli.editing import edit_and_report, editing_options
from cudalock.cli.requesting import Sectioned
from cudalock.commands.edit.inputs import remove_packages


@click.command("remove", cls=Sectioned)
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@editing_options
def command(names: tuple[str, ...], **given: Any) -> int:
    """Remove packages from the input, and solve. If that fails, nothing changes."""
    return edit_and_report(remove_packages, names, given)
