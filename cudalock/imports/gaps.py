"""The findings that say which code the import check did not read."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from cudalock.core.findings import Finding

_MOST_NAMED = 6


def unread_files(reasons: Mapping[str, str]) -> list[Finding]:
    """One warning for each reason. `reasons` says of each path why it was not read."""
    paths: dict[str, list[str]] = {}
    for path, reason in reasons.items():
        paths.setdefault(reason, []).append(path)
    findings = []
    for reason, (first, *others) in paths.items():
        message = f"{first} {reason}\nso its imports were not read"
        if others:
            message += f"\nthe same goes for {_listed(others)}"
        fix = "add what the code needs to the input yourself"
        findings.append(Finding("input-changed", "warning", message, fix))
    return findings


def unsearched_folders(folders: Collection[str]) -> list[Finding]:
    """A note on the folders in which the search for code stopped, if there are any."""
    if not folders:
        return []
    message = (
        f"not searched to the end for code: {_listed([f'{name}/' for name in folders])}\n"
        "a module there is read if an import or the README leads straight to it"
    )
    return [Finding("input-changed", "note", message)]


def partly_checked(packages: Collection[str]) -> list[Finding]:
    """A note on the packages of which the check read only a part, if there are any."""
    if not packages:
        return []
    message = f"too large for the import check to read whole: {_listed(packages)}"
    return [Finding("input-changed", "note", message, "`cudalock verify` runs the imports")]


def _listed(names: Collection[str]) -> str:
    text = ", ".join(sorted(names)[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        text += f" and {len(names) - _MOST_NAMED} more"
    return text
