"""Turning a solution into a lock's target."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from cudalock.core.findings import Finding, Refused, by_severity
from cudalock.core.redaction import redact
from cudalock.cuda.audit import audit
from cudalock.cuda.building import compiled_for
from cudalock.cuda.runs_on import architectures, lowest_driver
from cudalock.cuda.target import Target
from cudalock.cuda.values import Arch, PythonVersion
from cudalock.index.channels import Record, spec_name
from cudalock.index.files import Origin, local_path
from cudalock.index.metadata import parse_declared
from cudalock.lock.file import with_contents_hash
from cudalock.lock.integrity import packages_hash
from cudalock.lock.model import CondaFacts, LockedPackage, LockedTarget, RunsOn, needed_names
from cudalock.request.digest import input_hash
from cudalock.request.options import lasting_flags
from cudalock.request.sent_variables import variables_sent, written_addresses
from cudalock.solve.build_requirements import locked_requirements
from cudalock.solve.compat import compat_lines
from cudalock.solve.explain.held_back import added_for
from cudalock.solve.explain.notes import Annotation
from cudalock.solve.job import Job
from cudalock.solve.problem import Problem
from cudalock.solve.session import Session
from cudalock.solve.solution import Choice, CondaLayer, Solution
from cudalock.solve.supplied import Supplied
from cudalock.solve.tags import allows_python, marker_holds
from cudalock.solve.toolchain import toolchain_of
from cudalock.system.files import relative

_MOST_PATCHES = 30
# Findings that tell of the index on the day of the solve, not of the locked packages.
_TRANSIENT_CODES = (
    "held-back",
    "nodes-hold-back",
    "prebuilt",
    "torch-index-unreachable",
    "vendor-unreachable",
)


def to_lock(session: Session, name: str, solution: Solution, notes: Annotation) -> LockedTarget:
    """The target, without what only its inputs can tell."""
    solution = _as_compiled(solution)
    problem, target, builds = solution.problem, solution.target, solution.builds
    own = replace(target, driver=problem.own_driver or target.driver)
    choices = [choice for _, choice in sorted(solution.choices.items())]
    conda = (
        list(_conda_packages(session, solution, solution.conda, notes)) if solution.conda else []
    )
    trusted = problem.rules.trusted & {build.name for build in builds}
    if target.gpus:  # a wanted CPU build counts as trusted, which keeps `install` from refusing it
        on_cpu = (each for each in builds if each.kind == "cpu")
        trusted |= {each.name for each in on_cpu if each.conda or each.name in problem.rules.on_cpu}
    judged = [build for build in builds if build.name not in trusted]
    tools = {each.name: locked_requirements(session, solution, each) for each in choices}
    findings = [*audit(builds, own, trusted), *notes.findings]
    findings += [finding for each in tools.values() for finding in each.findings]
    raised = {replace(each, severity="note") for each in findings if each.severity == "warning"}
    findings = [
        replace(f, message=_relative(f.message, problem)) for f in findings if f not in raised
    ]
    driver = lowest_driver(judged, target, Supplied([b for b in judged if b.conda]).cuda)
    wheels = [
        _package(session, solution, e, notes.held_back, tools[e.name].packages) for e in choices
    ]
    glibcs = [package.glibc for package in (*conda, *wheels)]
    return LockedTarget(
        name=name,
        request_hash=problem.request.digest(),
        requested=tuple(sorted([*problem.request.lines, *compat_lines(solution)])),
        project=problem.request.name,
        parts=tuple(problem.request.names_by_part().items()),
        default_parts=problem.request.default_parts,
        solved_for=own,
        cuda=solution.cuda,
        runs_on=RunsOn(
            driver=driver,
            architectures=architectures(judged, target),
            glibc=max(filter(None, glibcs), default=None),
            python=_lowest_python(choices, target),
        ),
        trusted=tuple(sorted(trusted | solution.trusted_imports)),
        findings=tuple(by_severity(findings)),
        toolchain=toolchain_of(solution),
        variables=problem.request.variables,
        packages=(*conda, *wheels),
    )


def _as_compiled(solution: Solution) -> Solution:
    """Give each source package the architectures that it will be compiled for."""
    toolchain, choices = toolchain_of(solution), dict(solution.choices)
    chips = compiled_for(solution.target.gpus, toolchain.cuda) if toolchain else []
    for name, choice in solution.choices.items():
        if choice.evidence.compiles_cuda:
            compiled = replace(choice.evidence, sass=tuple(map(Arch, chips)))
            choices[name] = replace(choice, evidence=compiled)
    return replace(solution, choices=choices)


def _package(
    session: Session,
    solution: Solution,
    choice: Choice,
    held_back: Mapping[str, str],
    requirements: tuple[LockedPackage, ...],
) -> LockedPackage:
    problem, file, origin = solution.problem, choice.file, choice.origin or Origin("file")
    pin = problem.preferences.kept_pin(choice.name)
    if origin.kind != "file":
        sha256, size = "", None
    elif pin and pin.url == file.url and not file.sha256:
        sha256, size = pin.sha256, pin.size  # learning it again would take the whole file
    else:
        sha256, size = session.file_of(solution, choice).digest()
    suppliers = (solution.combination.supplied.supplier(need.name) for need in choice.needs)
    needed = {build.name for build in suppliers if build}
    needed |= _needed_wheels(session, solution, choice)
    # Only a placeholder can keep an archive's address from ending in its name.
    hides_name = origin.kind == "file" and "${" in file.url.partition("?")[0].rpartition("/")[2]
    path = file.path and file.path.parent.resolve() / file.path.name
    kind_of_file: Literal["wheel", "sdist"] = "wheel" if file.is_wheel else "sdist"
    return LockedPackage(
        name=choice.name,
        version=str(choice.version),
        source=kind_of_file if origin.kind == "file" else origin.kind,
        commit=origin.commit,
        ref=origin.ref,
        subdirectory=origin.subdirectory,
        editable=origin.editable,
        compiled=not file.is_wheel and choice.metadata.language in ("compiled", "cuda"),
        url=None if path else file.url,
        page=file.page,
        real_filename=file.filename if hides_name else None,
        path=relative(path, problem.lock_dir.resolve()) if path else None,
        sha256=sha256,
        size=size,
        dependencies=tuple(sorted(needed - {choice.name})),
        evidence=choice.evidence,
        build_requirements=requirements,
        added_for=solution.additions.get(choice.name) or added_for(solution, choice.name),
        held_back=_relative(held_back.get(choice.name, ""), problem) or None,
    )


def _needed_wheels(session: Session, solution: Solution, choice: Choice) -> set[str]:
    """An extra of a conda package may add wheels that the choice does not name itself."""
    needs = session.candidates_of(solution).unsupplied(list(choice.needs))
    return {need.name for need in needs} & solution.choices.keys()


def _conda_packages(
    session: Session, solution: Solution, layer: CondaLayer, notes: Annotation
) -> Iterator[LockedPackage]:
    problem = solution.problem
    _check_digests(problem, layer)
    added = set(map(spec_name, layer.added)) - {spec.name for spec in problem.request.conda}
    added -= {name for record in layer.records.values() for name in record.needed_names}
    for name, record in layer.records.items():
        path = local_path(record.url)
        why = "conda's tools expect it beside Python" if name == "pip" else "the wheels need it"
        yield LockedPackage(
            name=name,
            version=record.version,
            source="conda",
            url=None if path else redact(record.url, values=False),
            path=relative(path, problem.lock_dir.resolve()) if path else None,
            sha256=session.store.conda_evidence.sha256(record),
            size=record.size,
            dependencies=needed_names(record.depends),
            evidence=layer.builds[name],
            conda=_conda_facts(record),
            added_for=why if name in added else None,
            held_back=notes.held_back_in_conda.get(name),
        )


def _conda_facts(record: Record) -> CondaFacts:
    is_named = re.fullmatch(r"\w[\w.+/-]*", record.channel)
    return CondaFacts(
        build=record.build,
        build_number=record.build_number,
        channel=record.channel if is_named else None,
        md5=record.md5,
        noarch=record.noarch,
        depends=tuple(sorted(record.depends)),
    )


def _check_digests(problem: Problem, layer: CondaLayer) -> None:
    for spec in problem.request.conda:
        record = layer.records.get(spec.name)
        if record and spec.digest and spec.digest.lower() not in (record.md5, record.sha256):
            message = f"{record.filename} does not have the hash that {spec.origin} gives"
            raise Refused(Finding("hash-mismatch", "error", message, "check the channel"))


def _relative(message: str, problem: Problem) -> str:
    """Name input files as seen from the lock, so that its bytes do not depend on the folder."""
    request = problem.request
    lines = (*request.wanted, *request.constraints, *request.conda, request.cuda)
    origins = (
        {line.origin.rpartition(":")[0] for line in lines if line} if ":" in message else set()
    )
    for path in origins - {""}:
        message = message.replace(f"{path}:", f"{relative(path, problem.lock_dir)}:")
    return message


def _lowest_python(choices: Sequence[Choice], target: Target) -> PythonVersion:
    """A series was solved as its newest release; some requirements differ for early ones."""
    if target.python.patch is not None:
        return target.python
    bounds = {each.metadata.requires_python for each in choices}
    declared = (text for each in choices for text in each.metadata.requires if "full_v" in text)
    markers = [each.marker for text in declared if (each := parse_declared(text)) and each.marker]

    def same(python: PythonVersion) -> bool:
        return all(allows_python(bound, python) for bound in bounds) and all(
            marker_holds(marker, python, target.platform)
            <= marker_holds(marker, target.python, target.platform)
            for marker in markers
        )

    differing = [p for p in range(_MOST_PATCHES) if not same(replace(target.python, patch=p))]
    return replace(target.python, patch=max(differing, default=-1) + 1)


def sealed_target(
    job: Job, name: str, session: Session, problem: Problem, solution: Solution, notes: Annotation
) -> LockedTarget:
    """Add to the solution's target what its inputs tell, and seal it."""
    target = to_lock(session, name, solution, notes)
    is_relaxed = any(finding.code == "relaxed" for finding in notes.findings)
    requested = problem.request.lines if is_relaxed else target.requested
    as_written = job.as_written()
    target = replace(
        target,
        request_hash=input_hash(as_written),
        requested=tuple(map(_without_values, requested)),
        sends=tuple(sorted(variables_sent(written_addresses(as_written), target.servers))),
        inputs=tuple(sorted({relative(path, problem.lock_dir) for path in job.inputs})),
        flags=lasting_flags(job.flags),
        packages_hash=packages_hash(target.packages),
        trusted_by_flag=tuple(sorted(job.flags.trusted or ())),
    )
    return with_contents_hash(target)


def is_same_lock(old: LockedTarget, new: LockedTarget) -> bool:
    def essence(target: LockedTarget) -> object:
        files = [(p.url, p.page, p.path, p.sha256) if p.sha256 else p for p in target.files]
        findings = [finding for finding in target.findings if finding.code not in _TRANSIENT_CODES]
        return replace(target, packages=(), findings=()), files, findings

    return essence(old) == essence(new)


def _without_values(line: str) -> str:
    """A requested line, with a variable's value left only in its name and version."""
    requirement, mark, marker = line.partition(";")
    return requirement + mark + redact(marker)
