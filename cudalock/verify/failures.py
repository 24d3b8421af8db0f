"""From failed steps to findings, and from many findings to their few causes."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from cudalock.core.findings import Finding, errors
from cudalock.logs.causes import LogCause, find_causes
from cudalock.verify.process import StepResult

UNRECOGNISED = "check-failed"
_NEEDS_DRIVER = {"libcuda-missing", "libcuda-stub", "driver-library-mismatch", "no-gpu"}
# What a missing file or package can look like to the code that wanted it.
_SYMPTOMS_OF_DAMAGE = {
    "cuda-lib-missing",
    "cuda-lib-shadowed",
    "environment-changed",
    "nvrtc-builtins",
    "probe-crashed",
    "version-skew",
    UNRECOGNISED,
}

# Two findings with one of these codes may have two causes.
_VAGUE = {"probe-crashed", "probe-timeout", "version-skew", UNRECOGNISED}


def needs_driver(result: StepResult) -> bool:
    """Tell whether a step failed for want of a driver, which says nothing of the environment."""
    has_raised = result.status == "failed" and not result.death
    return has_raised and diagnose(result, result.probe).code in _NEEDS_DRIVER


def diagnose(result: StepResult, who: str) -> Finding:
    """Return the finding for a failed step: its cause in data/signatures.toml, or its words."""
    text = result.detail
    if result.death == "timeout":
        fix = "on a slow or busy machine, raise --timeout; else look for Xid errors in `dmesg`"
        return Finding("probe-timeout", "error", f"{who} hung\n{result.name} {text}", fix)
    how, _, output = text.partition("\n")
    # A probe's own code is known to be right, so a fault of "the program" is still a mystery.
    if cause := next(filter(_is_telling, find_causes([text], who, probe=True)), None):
        lines = [cause.finding.message, f"{result.name}: {cause.hit.line}"]
        if result.death:
            lines.append(f"the process ended: {how}")
        return replace(cause.finding, message="\n".join(lines))
    if result.death:
        message = f"{who} crashed\n{result.name}: {how}\n{output}".strip()
        return Finding("probe-crashed", "error", message)
    lines = [_shortened(line) for line in text.splitlines() if line.strip()]
    excerpt = lines if len(lines) <= 6 else [*lines[:3], "...", *lines[-2:]]
    headline = f'{who} failed its check "{result.step}"'
    return Finding(UNRECOGNISED, "error", "\n".join([headline, *excerpt]))


def _is_telling(cause: LogCause) -> bool:
    """Tell whether a cause is worth reporting for a probe.

    A guess at version skew does not count, since `verify` finds that by itself.
    """
    is_vague_skew = cause.diagnosis.code == "version-skew" and cause.is_likely
    return cause.diagnosis.code != "not-environment" and not is_vague_skew


def _shortened(line: str) -> str:
    return textwrap.shorten(line, 300, placeholder=" ...")


def root_causes(
    known: Sequence[Finding], damaged: bool, symptoms: Sequence[Finding]
) -> list[Finding]:
    """Add to what is `known` the symptoms that it, or an earlier symptom, does not explain.

    Nothing is lost by dropping one: its check stays failed, with the error's text.
    """
    findings = list(known)
    for symptom in symptoms:
        explained = {finding.code for finding in errors(findings)} - _VAGUE
        if symptom.code not in explained and not (damaged and symptom.code in _SYMPTOMS_OF_DAMAGE):
            findings.append(symptom)
    return findings
