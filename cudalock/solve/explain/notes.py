"""What a user should know of a solution, besides its fit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from cudalock.core.findings import Finding
from cudalock.cuda.building import recipe_of
from cudalock.cuda.compilers import compiler_findings
from cudalock.cuda.families import TRITON_PORT, meanings
from cudalock.cuda.fit import fit
from cudalock.cuda.target import is_windows
from cudalock.index.channels import Channels
from cudalock.index.metadata import declared_extras
from cudalock.solve.explain.cpu_builds import cpu_conda_packages
from cudalock.solve.problem import applies
from cudalock.solve.solution import Choice, CondaLayer, Solution


def notes_on_wheels(solution: Solution) -> Iterator[Finding]:
    for _, choice in sorted(solution.choices.items()):
        yield from _on_choice(solution, choice)
    for replaced, name in sorted(solution.combination.stand_ins):
        if name in solution.choices:
            message = (
                f"{solution.choices[name]} stands in for {replaced}, which has the same modules"
            )
            yield Finding("stand-in", "note", f"{message}\nan export of this lock needs --no-deps")
    yield from _offer_of_triton(solution)
    cuda = solution.problem.request.cuda
    if cuda and solution.cuda is None:
        message = f"no wheel supplies {cuda}, so the environment has no CUDA libraries"
        yield Finding("cuda-lib-missing", "warning", message)


def _offer_of_triton(solution: Solution) -> Iterator[Finding]:
    """Offer Triton's port to Windows. It has other makers, so it is not added unasked."""
    names = {name for build in solution.builds for name in build.python_names}
    has_gpu_on_windows = solution.target.gpus and is_windows(solution.target.platform)
    if has_gpu_on_windows and "torch" in names and names.isdisjoint(("triton", TRITON_PORT)):
        message = "no torch.compile or other Triton kernels: Triton has no wheel for Windows"
        yield Finding("feature-lost", "note", message, f"cudalock add {TRITON_PORT}")


def notes_on_conda(solution: Solution, layer: CondaLayer, channels: Channels) -> Iterator[Finding]:
    for wanted in solution.problem.request.wanted:
        builds = map(solution.combination.supplied.supplier, meanings(wanted.name))
        build = next((each for each in builds if each and each.kind != "plain"), None)
        if build and applies(wanted, solution.target):
            message = f"conda's {build} serves {wanted}, so no wheel of it is locked"
            yield Finding("stand-in", "note", message)
    if solution.target.gpus:
        yield from cpu_conda_packages(solution, layer, channels)


def _on_choice(solution: Solution, choice: Choice) -> Iterator[Finding]:
    asked = [edge.need for edge in solution.edges[choice.name] if edge.parent is None]
    if choice.file.yanked is not None:
        reason = choice.file.yanked or "no reason given"
        yield Finding("yanked", "warning", f"{choice} was withdrawn by its authors: {reason}")
    is_project = any(
        e.is_project and e.name == choice.name for e in solution.problem.request.direct
    )
    if not (choice.file.is_wheel or is_project):
        yield _source_build(choice)
    if choice.name in solution.problem.rules.trusted:
        yield Finding("trusted", "note", f"{choice} is trusted: its fit is not checked")
    elif asked or _is_what_a_request_runs_on(solution, choice):
        build, target = choice.evidence, solution.target
        for finding in (
            *fit(build, target).findings,
            *compiler_findings(build, solution.builds, target),
        ):
            if finding.code == "feature-lost":
                yield replace(finding, severity="warning")
    extras = {extra for need in asked for extra in need.extras}
    for extra in sorted(extras - declared_extras(choice.metadata)):
        known = ", ".join(sorted(declared_extras(choice.metadata)))
        fix = f"it has {known}" if known else ""
        yield Finding("unknown-extra", "warning", f"{choice} has no extra [{extra}]", fix)


def _is_what_a_request_runs_on(solution: Solution, choice: Choice) -> bool:
    """Is it Triton, and required by a requested package that has no kernels of its own?"""
    family = choice.evidence.family
    parents = {edge.parent.name for edge in solution.edges[choice.name] if edge.parent}
    users = [solution.choices[name] for name in parents.intersection(solution.requested.values())]
    return bool(family and family.ptxas_variable) and any(not e.evidence.family for e in users)


def _source_build(choice: Choice) -> Finding:
    metadata = choice.metadata
    lines = [f"{choice} is built from source when it is installed, which runs its code"]
    if metadata.was_built:
        lines.append(
            "its build script was also run to learn its requirements; --no-build forbids that"
        )
    if not (metadata.certain or recipe_of(choice.name)):
        lines.append("that code was not run, so the lock may lack some of its requirements")
        fix = "if you trust it, run `cudalock solve`"
        return Finding("source-build", "warning", "\n".join(lines), fix)
    # One that compiles CUDA code has a toolchain locked, and a verdict of its own.
    needs_the_system = metadata.language == "compiled" and not choice.evidence.compiles_cuda
    if needs_the_system:
        lines.append("that may need a compiler and system libraries")
    return Finding("source-build", "warning" if needs_the_system else "note", "\n".join(lines))
