"""Run the examples of data/changes.toml on both sides of their releases.

    python benchmarks/changes.py PYTHON... [--only WORDS]

For each row, the old and the new side are the given Pythons whose releases lie nearest to its own.
A row passes if its example runs on the old side and fails on the new, `explain` knows that error,
and the edited example prints on the new side what the example printed on the old.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.imports.changes.matching import find_matches, matches_at
from cudalock.imports.changes.table import Change, known_changes
from cudalock.logs.causes import find_causes

_LIST_VERSIONS = """
import platform, sys
print("python", platform.python_version())
if sys.version_info >= (3, 8):
    from importlib.metadata import distributions
    for found in distributions():
        print(found.metadata["Name"], found.version)
"""


def run(python: str, program: str) -> subprocess.CompletedProcess[str]:
    """Run a program in an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "example.py").write_text(program, encoding="utf-8")
        command = [python, "example.py"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@cache
def versions_in(python: str) -> dict[str, Version]:
    """Return the releases that a Python has, its own too."""
    rows = map(str.split, run(python, _LIST_VERSIONS).stdout.splitlines())
    return {canonicalize_name(name): Version(version) for name, version in rows}


def edited_example(change: Change) -> str:
    """Return a row's example after its edit."""
    if change.rewrite is None:
        return change.edited
    source = change.example
    if change.needs_error:
        lines = range(source.count("\n"), 0, -1)
        matches = next(filter(None, (matches_at(change, "", source, line) for line in lines)))
    else:
        matches = find_matches({"example.py": source})[change]
    (edit,) = (match.edit for match in matches)
    assert edit
    return edit.applied(source)


def fault_of(change: Change, old: str, new: str) -> str | None:
    """Return what is wrong with a row, or None if it passes."""
    before = run(old, change.example)
    if before.returncode:
        return f"it fails on the old side:\n{before.stderr}"
    broken = run(new, change.example)
    if not broken.returncode:
        return "it runs on the new side"
    messages = [cause.diagnosis.message for cause in find_causes([broken.stderr])[:1]]
    if change.errors and not any(change.what in message for message in messages):
        return f"explain says {messages} of:\n{broken.stderr}"
    after = run(new, edited_example(change))
    if after.returncode or after.stdout != before.stdout:
        return f"the edit gives {after.stdout!r} for {before.stdout!r}\n{after.stderr}"
    return None


def main() -> int:
    """Print a line for each row. Return 1 if one has failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", metavar="PYTHON")
    parser.add_argument("--only", default="", help="words in a row's package or its `what`")
    options = parser.parse_args()
    pythons = [str(Path(python).absolute()) for python in options.pythons]
    status = 0
    for change in known_changes():
        package = change.packages[0]
        title = f"{package} {change.since}: {change.what}"
        if options.only not in title:
            continue
        having = [python for python in pythons if package in versions_in(python)]
        releases = {python: versions_in(python)[package] for python in having}
        earlier = [python for python in having if releases[python] < Version(change.since)]
        later = [python for python in having if python not in earlier]
        if not (change.example and earlier and later):
            print(f"not run  {title}")
            continue
        old = max(earlier, key=releases.__getitem__)
        new = min(later, key=releases.__getitem__)
        fault = fault_of(change, old, new)
        outcome = "FAILED" if fault else "passed"
        print(f"{outcome}   {title} ({releases[old]} and {releases[new]})", flush=True)
        if fault:
            print(fault)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
