"""Symptoms, and their merging under one cause."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from cudalock.core.findings import SEVERITIES, Finding, by_severity

_MOST_SHOWN = 4
# Where several things are wrong, those that can bring about the others come first.
_ROOTS = ("libcuda", "driver", "package-clobber", "cpu-build", "gpu-too", "cuda-lib-shadowed")


@dataclass(frozen=True, slots=True)
class Symptom:
    finding: Finding
    cause: str
    """Symptoms with one code and one cause are reported together."""
    packages: tuple[str, ...] = ()
    """Those that a remedy may have to change."""


def merge(symptoms: Iterable[Symptom]) -> list[Finding]:
    groups: dict[tuple[str, str], list[Finding]] = {}
    for symptom in symptoms:
        finding = symptom.finding
        # A CPU build is one fault, however many packages stumble over it.
        cause = finding.severity if finding.code == "cpu-build" else symptom.cause
        groups.setdefault((finding.code, cause), []).append(finding)
    return sorted((_merged(by_severity(group)) for group in groups.values()), key=_rank)


def _merged(findings: list[Finding]) -> Finding:
    others = list(dict.fromkeys(each.headline for each in findings))[1:]
    lines = [f"also: {headline}" for headline in others[:_MOST_SHOWN]]
    if len(others) > _MOST_SHOWN:
        lines.append(f"and {len(others) - _MOST_SHOWN} more")
    return replace(findings[0], message="\n".join([findings[0].message, *lines]))


def _rank(finding: Finding) -> tuple[int, int]:
    places = (place for place, root in enumerate(_ROOTS) if finding.code.startswith(root))
    return SEVERITIES.index(finding.severity), next(places, len(_ROOTS))
