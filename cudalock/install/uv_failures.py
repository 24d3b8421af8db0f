"""Turning uv's errors into findings."""

from __future__ import annotations

import re

from cudalock.core.findings import CudalockError, Finding, Refused, Undetermined
from cudalock.core.redaction import redact
from cudalock.logs.causes import find_causes

_MOST_LINES = 30

# The first row whose pattern is in uv's output applies.
_CAUSES: list[tuple[str, type[CudalockError], str, str, str]] = [
    (
        r"hash mismatch|size mismatch",
        Refused,
        "hash-mismatch",
        "a file is not the one that was locked",
        "if it was replaced on purpose, lock it again with `cudalock solve --upgrade-package NAME`",
    ),
    (
        r"no space left|disk quota|read-only file system|permission denied \(os error",
        Undetermined,
        "system-error",
        "the packages could not be written",
        "make room, or choose other folders with --prefix and CUDALOCK_CACHE_DIR",
    ),
    (
        r"build backend returned an error",
        Refused,
        "build-failed",
        "a source package did not build",
        "install what its build asks for, or lock a release that has a wheel",
    ),
    (
        r"\b40[13] (unauthorized|forbidden)",
        Undetermined,
        "network",
        "the server refused a download",
        "a lock holds no credentials: set the input's variables, or use ~/.netrc or the keyring",
    ),
    (
        r"network (connectivity is|was) disabled",
        Undetermined,
        "network",
        "a file is not in the cache, and the network may not be used",
        "install once without --offline",
    ),
    (
        r"failed to (download|fetch)|error sending request|request failed",
        Undetermined,
        "network",
        "a download failed",
        "check the connection and run the command again",
    ),
    (
        r"failed to build",
        Refused,
        "build-failed",
        "a source package did not build",
        "lock a release that has a wheel",
    ),
]


def explain_failure(status: int, output: str) -> CudalockError:
    text = redact(re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", output).replace("\r", "\n"))
    start = re.search(r"^\s*(error:|\N{MULTIPLICATION SIGN})", text, re.MULTILINE)
    lines = [line.strip() for line in text[start.start() if start else 0 :].splitlines()]
    lines = [line for line in lines if line] or [f"uv ended with status {status}"]
    words = " ".join(" ".join(lines).split()).lower()
    if len(lines) > _MOST_LINES:  # a build's log ends with its cause
        lines = [*lines[:3], "...", *lines[4 - _MOST_LINES :]]
    detail = "\n".join(lines)
    for pattern, failure, code, headline, fix in _CAUSES:
        if re.search(pattern, words):
            if code == "build-failed":
                for cause in find_causes([text], "the build")[:1]:
                    code, fix = cause.finding.code, cause.finding.fix
                    headline += f": {cause.finding.message}"
            return failure(Finding(code, "error", f"{headline}\n{detail}", fix))
    return Refused(Finding("install-failed", "error", f"uv could not install the lock\n{detail}"))
