"""Reducing many symptoms to their few causes."""

from __future__ import annotations

from collections.abc import Sequence

from cudalock.core.findings import Finding
from cudalock.verify.signatures import UNRECOGNISED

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


def root_causes(
    known: Sequence[Finding], damaged: bool, symptoms: Sequence[Finding]
) -> list[Finding]:
    """Add to what is `known` the symptoms that it, or an earlier symptom, does not explain.

    Nothing is lost by dropping one: its check stays failed, with the error's text.
    """
    findings = list(known)
    for symptom in symptoms:
        explained = {each.code for each in findings if each.severity == "error"} - _VAGUE
        if symptom.code not in explained and not (damaged and symptom.code in _SYMPTOMS_OF_DAMAGE):
            findings.append(symptom)
    return findings
