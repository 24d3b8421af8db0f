"""`cudalock doctor`, and what it says besides its findings."""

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
from cudalock.installed.packages import InstalledPackage

_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES")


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
        given["prefix"] = file
        file = None
    examination = examination_of(given, file)
    findings = examination.findings
    if write:
        write_text(write, input_text(examination))
    if given["as_json"]:
        print_json(findings, **_facts_json(examination))
    elif style == "markdown":
        click.echo(_markdown(examination), nl=False)
    else:
        print_rows(_rows(examination))
        print_findings(findings)
        if not errors(findings):
            click.echo("No error was found in the files. `cudalock verify` also runs kernels.")
        if write:
            click.echo(f"Wrote {write}")
    return Refused.exit_status if errors(findings) else 0


def _rows(examination: Examination) -> Iterator[tuple[str, str]]:
    """Yield the facts that stand above the findings, each with its label."""
    environment = examination.installation.environment
    target = examination.installation.target
    count = len(environment.packages)
    yield "Prefix", f"{environment.prefix}: Python {environment.version}, {count} packages"
    if target.gpus:
        yield "GPU", f"{', '.join(map(str, target.gpus))}, {target.driver}"
    else:
        yield "GPU", "none"
    if is_linux(target.platform):
        yield "System", f"{target.platform}, glibc {target.glibc}"
    else:
        yield "System", target.platform
    stack = [
        _described(package)
        for package in _gpu_packages(examination)
        if not package.family or package.family.role in ("framework", "companion")
    ]
    if stack:
        yield "Stack", ", ".join(stack)
    for nvcc in examination.compilers:
        taken = f"; builds take this one, through {nvcc.route}" if nvcc.route else ""
        yield "nvcc", f"{nvcc.cuda or 'none'} in {nvcc.path.parent}{taken}"


def _facts_json(examination: Examination) -> dict[str, Any]:
    environment = examination.installation.environment
    return {
        "prefix": str(environment.prefix),
        "python": str(environment.version),
        "packages": [
            {"name": p.name, "version": p.version, "cuda": p.evidence.cuda and str(p.evidence.cuda)}
            for p in _gpu_packages(examination)
        ],
        "compilers": [
            {"path": str(nvcc.path), "cuda": nvcc.cuda and str(nvcc.cuda), "used": bool(nvcc.route)}
            for nvcc in examination.compilers
        ],
    }


def _markdown(examination: Examination) -> str:
    """Return the whole examination for a bug report, with nothing private in it."""
    environment = examination.installation.environment
    facts = [f"{label}: {value}" for label, value in _rows(examination)]
    variables = environment.variables
    facts += [f"{name}={variables[name]}" for name in _VARIABLES if name in variables]
    parts = ["## cudalock doctor", _block(facts)]
    for finding in examination.findings:
        fixes = [f"fix: {fix}" for fix in finding.fix.splitlines()]
        parts += [f"### {finding.severity}: {finding.code}", _block([finding.message, *fixes])]
    packages = [_described(package) for package in _gpu_packages(examination)]
    parts += ["### GPU packages", _block(packages or ["none"])]
    return _anonymous("\n\n".join(parts) + "\n", environment.prefix)


def _gpu_packages(examination: Examination) -> list[InstalledPackage]:
    packages = examination.installation.packages
    return [
        package for package in packages if package.uses_gpu and package.evidence.kind != "plain"
    ]


def _described(package: InstalledPackage) -> str:
    build = package.evidence
    if build.kind == "cpu":
        return f"{package} (CPU)"
    return f"{package} (CUDA {build.cuda})" if build.cuda else str(package)


def _block(lines: list[str]) -> str:
    """Indent lines as code, so that no text in them can act as markup."""
    return "\n".join(f"    {line}" for line in "\n".join(lines).splitlines())


def _anonymous(text: str, root: Path) -> str:
    """Hide secrets, the prefix, and the names of the user and the machine."""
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
