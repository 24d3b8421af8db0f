"""The checks that need no probe: the lock against the GPUs, and the files against the lock."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from cudalock.core.findings import errors
from cudalock.cuda.audit import audit
from cudalock.cuda.target import Driver, Gpu
from cudalock.install.integrity import locked_losses
from cudalock.install.prefix import Prefix
from cudalock.lock.model import LockedTarget
from cudalock.verify.frameworks import FRAMEWORKS
from cudalock.verify.inventory import find_damage
from cudalock.verify.report import Report
from cudalock.verify.subject import Subject


def check_fit(
    target: LockedTarget, gpus: Sequence[Gpu], driver: Driver | None, report: Report
) -> None:
    """Audit for the GPUs that will be used, else for those that the lock was solved for."""
    machine = target.solved_for
    if gpus:
        machine = replace(machine, gpus=tuple(gpus), driver=driver or machine.driver)
    findings = audit([package.evidence for package in target.packages], machine, target.trusted)
    report.findings += findings
    if misfits := errors(findings):
        report.add("audit", "failed", misfits[0].message)
    else:
        where = ", ".join(map(str, machine.gpus)) or "the CPU"
        report.add("audit", "passed", f"{'no misfit with' if findings else 'fits'} {where}")


def check_packages(subject: Subject, report: Report) -> bool:
    """False if something is missing."""
    generation = Prefix(subject.prefix)
    state = generation.read_state()
    repair = "run `cudalock install`" if state else "reinstall that package"
    losses = locked_losses(generation, state) if state else []
    damage = list(find_damage(subject.installed, subject.target, losses, repair))
    report.findings += damage
    if damage:
        report.add("packages", "failed", damage[0].message.splitlines()[1])
    elif subject.target:
        count = len(subject.target.packages)
        report.add("packages", "passed", f"{count} as locked, on Python {subject.python_version}")
    else:
        count = len({each.name for each in subject.installed.values()})
        report.add("packages", "passed", f"{count} installed, on Python {subject.python_version}")
    return not damage


def list_unprobed(target: LockedTarget, report: Report) -> None:
    """Name the GPU packages that nothing here exercises, so that silence is not read as a pass."""
    for package in target.packages:
        family, names = package.evidence.family, package.evidence.python_names
        supporting = not names or (family and (family.component or family.role == "bindings"))
        probed = any(each.comes_from(name) for each in FRAMEWORKS for name in names)
        probed |= any(each.name.startswith(f"{package.name}: kernels") for each in report.checks)
        if package.evidence.kind == "gpu" and not supporting and not probed:
            report.add(package.name, "not-run", "cudalock has no probe for it")
