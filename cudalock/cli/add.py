"""`cudalock add`."""

from __future__ import annotations

from typing import Any

import click

from cudalock.cli.editing import edit_and_report, editing_options
from cudalock.cli.requesting import Sectioned
from cudalock.commands.edit.inputs import add_packages


@click.command("add", cls=Sectioned)
@click.argument("words", nargs=-1, required=True, metavar="SPEC...")
@editing_options
def command(words: tuple[str, ...], **given: Any) -> int:
    """Add packages to the input, and solve. If that fails, nothing changes.

    SPEC is a line such as 'torch>=2.4', conda:ffmpeg or nvcc. A package that is listed keeps its
    extras, and its bound unless SPEC has one.
    """
    return edit_and_report(add_packages, words, given)
