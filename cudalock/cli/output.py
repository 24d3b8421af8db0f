"""Printing findings and results, for people and as JSON."""

from __future__ import annotations

import itertools
import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from cudalock.core.findings import CudalockError, Finding

if TYPE_CHECKING:
    from cudalock.lock.changes import Change

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}

# The keys that each command's JSON has even when it fails.
_EMPTY_RESULTS: dict[str, dict[str, Any]] = {
    "host": {"driver": None, "cuda": None, "gpus": []},
    "solve": {"targets": []},
    "inspect": {"builds": []},
    "verify": {"checks": [], "benchmarks": []},
}


def print_json(findings: Iterable[Finding], **result: Any) -> None:
    click.echo(json.dumps({**result, "findings": [f.to_dict() for f in findings]}, indent=2))


def print_findings(findings: Iterable[Finding], *, err: bool = False) -> None:
    for finding in findings:
        label = f"{finding.severity}[{finding.code}]:"
        headline, *details = printable(finding.message).split("\n")
        lines = _wrap(f"{label} {headline}", "", err)
        for detail in details:
            lines += _wrap(detail, "  ", err)
        for fix in filter(None, printable(finding.fix).split("\n")):
            # The terminal folds a long command by itself, and that still pastes as one line.
            is_command = re.search(r" --?\w|`", fix)
            lines += [f"  fix: {fix}"] if is_command else _wrap(f"fix: {fix}", "  ", err)
        styled = click.style(label, fg=_COLOURS[finding.severity], bold=True)
        click.echo("\n".join(lines).replace(label, styled, 1), err=err)


def print_rows(rows: Iterable[tuple[str, str]]) -> None:
    """Print labelled values in two columns."""
    for label, value in rows:
        for line in _wrap(printable(value), "", err=False, margin=12, hang=""):
            click.echo(f"  {click.style(label.ljust(9), bold=True)} {line}")
            label = ""


def print_changes(changes: Iterable[Change], *, named: bool) -> None:
    for change in changes:
        line = printable(f"{change.target}: {change}" if named else str(change))
        click.echo(
            click.style(f"! {line}", fg="yellow", bold=True) if change.narrows else f"  {line}"
        )


def report_failure(failure: CudalockError, arguments: Sequence[str]) -> None:
    own = list(itertools.takewhile(lambda argument: argument != "--", arguments))
    if "--json" in own:
        print_json(failure.findings, **_EMPTY_RESULTS.get(own[0], {}))
    else:
        print_findings(failure.findings, err=True)


def format_size(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def printable(text: str) -> str:
    """Replace control characters, so that text from elsewhere cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def _wrap(text: str, indent: str, err: bool, margin: int = 0, hang: str = "    ") -> list[str]:
    """Wrap for a terminal only, so that piped lines can be searched and pasted whole."""
    if not (sys.stderr if err else sys.stdout).isatty():
        return [indent + text]
    return textwrap.wrap(
        text,
        max(40, shutil.get_terminal_size().columns - margin),
        initial_indent=indent,
        subsequent_indent=hang,
        break_long_words=False,
        break_on_hyphens=False,
    ) or [""]
