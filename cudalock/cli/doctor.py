"""`cudalock doctor`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from cudalock.cli.doctor_report import facts_json, markdown, rows
from cudalock.cli.examination import environment_options, examination_of
from cudalock.cli.options import PATH, json_option
from cudalock.cli.output import print_findings, print_json, print_rows
from cudalock.core.findings import Refused, bad_input, errors
from cudalock.doctor.input_file import input_text
from cudalock.files.storage import write_text


@click.command("doctor")
@click.argument("file", required=False, type=PATH, metavar="[FILE.so]")
@environment_options
@click.option("--write", type=PATH, metavar="FILE", help="Write its packages as an input file.")
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "markdown"]),
    default="text",
    help="`markdown` is for a bug report.",
)
@json_option
def command(file: Path | None, write: Path | None, style: str, **given: Any) -> int:
    """Audit an environment, by default the active one, or one built extension in it.

    No package is imported, and nothing in the environment is changed.
    """
    if write and os.path.lexists(write):
        raise bad_input(f"{write} exists, and is not replaced", "move it, or name another file")
    if file and file.is_dir() and not given["prefix"]:
        file, given["prefix"] = None, file
    examination = examination_of(given, file)
    findings = examination.findings
    if write:
        write_text(write, input_text(examination))
    if given["as_json"]:
        print_json(findings, **facts_json(examination))
    elif style == "markdown":
        click.echo(markdown(examination), nl=False)
    else:
        print_rows(rows(examination))
        print_findings(findings)
        if not errors(findings):
            click.echo("No error was found in the files. `cudalock verify` also runs kernels.")
        if write:
            click.echo(f"Wrote {write}")
    return Refused.exit_status if errors(findings) else 0
