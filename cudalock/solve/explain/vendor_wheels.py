"""Saying which packages come prebuilt from their makers, and what that changed."""

from __future__ import annotations

from collections.abc import Iterator

from cudalock.core.findings import Finding
from cudalock.cuda.vendors import maker_of
from cudalock.request.sources import vendors_root
from cudalock.solve.problem import Binaries
from cudalock.solve.solution import Solution


def notes_on_binaries(solution: Solution) -> Iterator[Finding]:
    binaries = solution.problem.binaries or Binaries()
    yield from solution.problem.vendor_faults
    taken = [name for name in sorted(binaries.files) if name in solution.choices]
    if taken:
        yield _prebuilt(solution, taken, binaries)
    for name, choice in sorted(solution.choices.items()):
        maker = maker_of(name)
        if maker is None or name in taken or choice.origin:
            continue
        if not choice.file.is_wheel and name in binaries.lacking:
            message = f"{name} is not taken prebuilt: {maker.host} has no wheel that serves here"
            yield Finding("prebuilt", "note", message)
        is_on_cpu = choice.file.is_wheel and choice.evidence.kind != "gpu"
        is_meant = name in solution.problem.rules.trusted or not solution.target.gpus
        if maker.cpu_on_index and is_on_cpu and not is_meant:
            message = f"{choice} has no GPU code; its makers publish that at {maker.host}"
            fix = f"add --trust {name} if the CPU will do"
            if name in binaries.lacking:
                message += "\nnone of their wheels serves here"
            elif vendors_root(solution.problem.request.options) is None:
                fix = f"let that host be asked, or name a mirror with --vendors URL; or {fix}"
            yield Finding("cpu-build", "warning", message, fix)


def _prebuilt(solution: Solution, names: list[str], binaries: Binaries) -> Finding:
    listed = ", ".join(str(solution.choices[name]) for name in names)
    lines = [f"taken prebuilt from the makers, which saves compiling: {listed}"]
    how = f"the line `--no-binary {','.join(names)}` builds from source"
    if binaries.passed_over and "torch" in solution.choices:
        lines.append(f"{solution.choices['torch']} is the newest that they are built for")
        how += f", for torch {binaries.passed_over}"
    return Finding("prebuilt", "note", "\n".join(lines), how if binaries.are_optional else "")
