"""Saying which packages come prebuilt from their makers, and what that changed."""

from __future__ import annotations

from collections.abc import Iterator

from cudalock.core.findings import Finding
from cudalock.cuda.vendors import vendor_of
from cudalock.request.sources import vendors_root
from cudalock.solve.problem import VendorWheels
from cudalock.solve.solution import Solution


def notes_on_vendor_wheels(solution: Solution) -> Iterator[Finding]:
    wheels = solution.problem.vendor_wheels or VendorWheels()
    yield from solution.problem.vendor_faults
    taken = [name for name in sorted(wheels.files) if name in solution.choices]
    if taken:
        yield _prebuilt(solution, taken, wheels)
    for name, choice in sorted(solution.choices.items()):
        vendor = vendor_of(name)
        if vendor is None or name in taken or choice.origin:
            continue
        if not choice.file.is_wheel and name in wheels.lacking:
            message = f"{name} is not taken prebuilt: {vendor.host} has no wheel that serves here"
            yield Finding("prebuilt", "note", message)
        is_on_cpu = choice.file.is_wheel and choice.evidence.kind != "gpu"
        is_meant = name in solution.problem.rules.trusted or not solution.target.gpus
        if vendor.cpu_on_index and is_on_cpu and not is_meant:
            message = f"{choice} has no GPU code; its makers publish that at {vendor.host}"
            fix = f"add --trust {name} if the CPU will do"
            if name in wheels.lacking:
                message += "\nnone of their wheels serves here"
            elif vendors_root(solution.problem.request.options) is None:
                fix = f"let that host be asked, or name a mirror with --vendors URL; or {fix}"
            yield Finding("cpu-build", "warning", message, fix)


def _prebuilt(solution: Solution, names: list[str], wheels: VendorWheels) -> Finding:
    listed = ", ".join(str(solution.choices[name]) for name in names)
    lines = [f"taken prebuilt from the makers, which saves compiling: {listed}"]
    how = f"the line `--no-binary {','.join(names)}` builds from source"
    if wheels.passed_over and "torch" in solution.choices:
        lines.append(f"{solution.choices['torch']} is the newest that they are built for")
        how += f", for torch {wheels.passed_over}"
    return Finding("prebuilt", "note", "\n".join(lines), how if wheels.are_optional else "")
