"""Symptoms, and their merging under one cause."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from cudalock.core.findings import SEVERITIES, Finding, Severity, by_severity
from cudalock.core.wording import first_few
from cudalock.diagnosis.commands import finding_of
from cudalock.diagnosis.remedies import Diagnosis, Remedy
from cudalock.doctor.installation import Installation
from cudalock.doctor.remedies import tools_of

_MOST_SHOWN = 4
# Where several things are wrong, those that can bring about the others come first.
_ROOTS = ("libcuda", "driver", "package-clobber", "cpu-build", "gpu-too", "cuda-lib-shadowed")


@dataclass(frozen=True, slots=True)
class Symptom:
    """One thing that an audit found wrong."""

    finding: Finding
    cause: str
    """Symptoms with one code and one cause are reported together."""
    packages: tuple[str, ...] = ()
    """Those that a remedy may have to change."""
    remedies: Sequence[Remedy] = ()
    """The finding's fix as data, where it came from a diagnosis."""


def symptom_of(
    installation: Installation,
    diagnosis: Diagnosis,
    cause: str,
    *packages: str,
    severity: Severity = "error",
) -> Symptom:
    """Return a diagnosis as a symptom, with its remedies as commands for this environment."""
    finding = finding_of(diagnosis, tools_of(installation), severity)
    return Symptom(replace(finding, packages=packages), cause, packages, diagnosis.remedies)


def merge(symptoms: Iterable[Symptom]) -> list[Finding]:
    """Return one finding for each code and cause, the likeliest root first."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for symptom in symptoms:
        finding = symptom.finding
        # A CPU build is one fault, however many packages stumble over it.
        cause = finding.severity if finding.code == "cpu-build" else symptom.cause
        groups.setdefault((finding.code, cause), []).append(finding)
    return sorted((_merged(by_severity(group)) for group in groups.values()), key=_rank)


def _merged(findings: list[Finding]) -> Finding:
    _, *others = dict.fromkeys(finding.headline for finding in findings)
    lines = first_few([f"also: {headline}" for headline in others], _MOST_SHOWN)
    return replace(findings[0], message="\n".join([findings[0].message, *lines]))


def _rank(finding: Finding) -> tuple[int, int]:
    places = (place for place, root in enumerate(_ROOTS) if finding.code.startswith(root))
    return SEVERITIES.index(finding.severity), next(places, len(_ROOTS))
