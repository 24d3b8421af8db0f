"""From the log of a build that failed to a finding."""

from __future__ import annotations

import re
from pathlib import Path

from cudalock.core.findings import Finding, Refused
from cudalock.core.redaction import redact
from cudalock.logs.causes import find_causes

_MOST_LINES = 8
_LONGEST = 200
_MOST_READ = 8 << 20
_DECISIVE = re.compile(
    r"(?i)\berror\b *[:(]|\bfatal\b|undefined reference|cannot find -l|\bkilled\b"
    r"|^\w+(Error|Exception)\b"
)
# What every failed build says, whatever went wrong.
_NOISE = re.compile(
    r"Error compiling objects|CalledProcessError|returned an error|^FAILED|build stopped"
    r"|(?i:failed to build)"
)


def build_failure(what: str, log: Path, fix: str = "") -> Refused:
    """Return the refusal for a failed build, with the decisive lines of its log.

    The log is kept for the user to read, so its secrets are taken out of the file too.
    """
    whole = redact(log.read_bytes().decode(errors="replace"))
    log.write_text(whole, encoding="utf-8")
    text = whole[-_MOST_READ:]
    shown = _decisive_lines(text)
    code = "build-failed"
    causes = (cause for cause in find_causes([text], "the build") if not cause.is_incidental)
    if cause := next(causes, None):
        code = cause.finding.code
        fix = cause.finding.fix
        what = f"{what}: {cause.finding.message}"
        evidence = _shortened(cause.hit.line)
        if not any(evidence[-30:] in line for line in shown):
            shown = [evidence, *shown][:_MOST_LINES]
    message = "\n".join([what, *shown, f"the whole log is {log}"])
    return Refused(Finding(code, "error", message, fix))


def _decisive_lines(text: str) -> list[str]:
    """Return the first lines that tell of an error, or else the last lines."""
    plain = re.sub(r"\x1b\[[0-9;]*m", "", text)
    lines = [line.strip() for line in plain.splitlines() if line.strip()]
    decisive = [line for line in lines if _DECISIVE.search(line) and not _NOISE.search(line)]
    # A compiler's command line can hold any word, and is never the message.
    shown = list(dict.fromkeys(line for line in decisive if len(line) < 1000))[:_MOST_LINES]
    return [_shortened(line) for line in shown or lines[-_MOST_LINES:]]


def _shortened(line: str) -> str:
    line = re.sub(r"/\S{30,}/(?=[^/\s]+/[^/\s]+)", ".../", line)
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]}..."
