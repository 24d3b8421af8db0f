"""Doctor's audit of the installed files, as one of verify's checks."""

from __future__ import annotations

import re

from cudalock.core.findings import Finding, errors
from cudalock.cuda.target import Target
from cudalock.doctor.environment import find_environment
from cudalock.doctor.examination import examine_packages
from cudalock.doctor.installation import Installation
from cudalock.lock.model import LockedTarget
from cudalock.verify.report import Report
from cudalock.verify.subject import Subject

CHECK = "installed files"


def read_files(subject: Subject, machine: Target) -> Installation:
    # The probes see neither of these places, so the audit must not.
    variables = {**subject.runner.env, "PYTHONPATH": "", "PYTHONNOUSERSITE": "1"}
    return Installation(find_environment(subject.runner.python, variables), machine)


def check_files(subject: Subject, installation: Installation, report: Report) -> list[Finding]:
    waived = _waived(subject.target) if subject.target else []
    faults = errors(examine_packages(installation, waived))
    if faults:
        report.add(CHECK, "failed", faults[0].headline)
    else:
        report.add(CHECK, "passed", "their libraries and symbols resolve")
    return faults


def _waived(target: LockedTarget) -> list[str]:
    """Return the packages to hold nothing against.

    A lock leaves out a framework's CUDA plugin only on request, as for `jax[cpu]`.
    """
    names, waived = [package.name for package in target.packages], list(target.trusted)
    for package in target.packages:
        plugin = package.evidence.family.plugin if package.evidence.family else None
        if package.conda or not plugin:
            continue
        if not any(re.fullmatch(plugin.format(major="[0-9]+"), name) for name in names):
            waived.append(package.name)
    return waived
