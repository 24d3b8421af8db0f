"""`cudalock doctor`."""

from __future__ import annotations

import contextlib
import getpass
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from cudalock.cli.examination import environment_options, examination_of
from cudalock.cli.options import PATH, json_option
from cudalock.cli.output import print_findings, print_json, print_rows
from cudalock.core.findings import Refused, bad_input, errors
from cudalock.core.redaction import redact
from cudalock.cuda.target import is_linux
from cudalock.doctor.examination import Examination
from cudalock.doctor.input_file import input_text
from cudalock.files.storage import write_text
from cudalock.installed.packages import Package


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


_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES")


def rows(examination: Examination) -> Iterator[tuple[str, str]]:
    installation = examination.installation
    environment, target = installation.environment, installation.target
    count = len(installation.packages)
    yield "Prefix", f"{environment.prefix}: Python {environment.version}, {count} packages"
    gpus = f"{', '.join(map(str, target.gpus))}, {target.driver}"
    yield "GPU", gpus if target.gpus else "none"
    yield (
        "System",
        f"{target.platform}, glibc {target.glibc}"
        if is_linux(target.platform)
        else target.platform,
    )
    leading = (
        p
        for p in _gpu_packages(examination)
        if not p.family or p.family.role in ("framework", "companion")
    )
    if stack := ", ".join(map(_described, leading)):
        yield "Stack", stack
    for nvcc in examination.compilers:
        taken = f"; builds take this one, through {nvcc.route}" if nvcc.route else ""
        yield "nvcc", f"{nvcc.cuda or 'none'} in {nvcc.path.parent}{taken}"


def facts_json(examination: Examination) -> dict[str, Any]:
    environment = examination.installation.environment
    return {
        "prefix": str(environment.prefix),
        "python": str(environment.version),
        "packages": [
            {"name": p.name, "version": p.version, "cuda": p.evidence.cuda and str(p.evidence.cuda)}
            for p in _gpu_packages(examination)
        ],
        "compilers": [
            {"path": str(each.path), "cuda": each.cuda and str(each.cuda), "used": bool(each.route)}
            for each in examination.compilers
        ],
    }


def markdown(examination: Examination) -> str:
    environment = examination.installation.environment
    facts = [f"{label}: {value}" for label, value in rows(examination)]
    facts += [f"{n}={environment.variables[n]}" for n in _VARIABLES if n in environment.variables]
    parts = ["## cudalock doctor", _block(facts)]
    for finding in examination.findings:
        fixes = [f"fix: {fix}" for fix in finding.fix.splitlines()]
        parts += [f"### {finding.severity}: {finding.code}", _block([finding.message, *fixes])]
    parts += [
        "### GPU packages",
        _block(list(map(_described, _gpu_packages(examination))) or ["none"]),
    ]
    return _anonymous("\n\n".join(parts) + "\n", environment.prefix)


def _gpu_packages(examination: Examination) -> list[Package]:
    return [
        p for p in examination.installation.packages if p.uses_gpu and p.evidence.kind != "plain"
    ]


def _described(package: Package) -> str:
    build = package.evidence
    kind = "CPU" if build.kind == "cpu" else build.cuda and f"CUDA {build.cuda}"
    return f"{package} ({kind})" if kind else str(package)


def _block(lines: list[str]) -> str:
    """Indent lines as code, so that no text in them can act as markup."""
    return "\n".join(f"    {line}" for line in "\n".join(lines).splitlines())


def _anonymous(text: str, root: Path) -> str:
    text = redact(text)
    home = Path(os.path.expanduser("~"))  # which stays "~" if there is none
    for folder, name in ((root, "$PREFIX"), (home, "~")):
        if str(folder) not in ("/", "/usr", "/usr/local", "~"):
            text = re.sub(rf"{re.escape(str(folder))}(?![\w-])", name, text)
    text = re.sub(r"(/(?:home\d*|[Uu]sers|u))/[^/\s:']+", r"\1/USER", text)
    names = {home.name: "USER", socket.gethostname(): "HOST"}
    with contextlib.suppress(OSError, KeyError):
        names[getpass.getuser()] = "USER"
    for private, public in names.items():
        if len(private) > 1 and private != "home":
            text = re.sub(rf"(?<![A-Za-z]){re.escape(private)}(?![A-Za-z])", public, text)
    return text
