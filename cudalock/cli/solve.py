"""`cudalock solve`, and what it prints about a locked target."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from cudalock.cli.options import PATH, json_option, lock_at, lock_option, target_option
from cudalock.cli.output import (
    confirm,
    format_size,
    print_changes,
    print_findings,
    print_json,
    print_rows,
    progress,
)
from cudalock.cli.requesting import Sectioned, flags_of, request_options
from cudalock.commands.edit.transaction import solve_and_save
from cudalock.core.findings import Finding, bad_input
from cudalock.cuda import compat
from cudalock.cuda.target import is_linux
from cudalock.files.storage import is_stream
from cudalock.lock.changes import Change, compare_targets
from cudalock.lock.exports.formats import (
    caveats,
    format_for,
    reserve_paths,
    write_export,
)
from cudalock.lock.graph import packages_of
from cudalock.lock.model import DEFAULT_LOCK, DEFAULT_TARGET, NAME, LockedPackage, LockedTarget
from cudalock.lock.parts import selected
from cudalock.request.formats.registry import has_input
from cudalock.solve.job import Job
from cudalock.solve.project import Solved, solve_project

_HALVES = ("-pjrt", "-core", "libtorch")  # of packages that are shown under their other half
_NVCC_SOURCES = {
    "wheels": "from wheels",
    "conda": "from conda",
    "archives": "from NVIDIA's archives",
    "host": "of the machine",
}


@click.command("solve", cls=Sectioned)
@click.argument("inputs", nargs=-1, type=PATH, metavar="[INPUT]...")
@request_options
@click.option("--upgrade", is_flag=True, help="Let go of every pin in the lock.")
@click.option(
    "--upgrade-package", multiple=True, metavar="NAME", help="Let go of one pin. Repeatable."
)
@click.option("-o", "--output", type=PATH, metavar="FILE", help="Also write this export.")
@lock_option
@target_option
@json_option
def command(**given: Any) -> int:
    """Choose packages that run on the GPU, and write the lock.

    INPUT is a requirements file, a pyproject.toml or an environment.yml; by default environment.in,
    else the one that is here. The lock is written beside it.
    """
    inputs = given["inputs"]
    lock_path = given["lock_path"] or lock_for(inputs)
    name, output = given["target_name"], given["output"]
    if name is not None and not re.fullmatch(NAME, name):
        raise bad_input(f"--target: {name!r} may hold only letters, digits, '.', '_' and '-'")
    export_format = format_for(output) if output else None
    exports = reserve_paths(export_format, lock_path, output) if export_format else []

    def solve_and_export(job: Job) -> list[Solved]:
        results = solve_project(job)
        if export_format and len(results) > 1:
            message = "-o writes one target, and the lock has several"
            raise bad_input(message, "name it with --target")
        if export_format:
            write_export(selected(results[0].target), export_format, lock_path, output)
        return results

    with progress("Solving") as on_read:
        job = Job(
            inputs=inputs,
            lock_path=lock_path,
            export_paths=exports,
            flags=flags_of(given),
            target_name=name,
            upgrade=given["upgrade"],
            upgrade_packages=given["upgrade_package"],
            on_read=on_read,
            confirm=confirm,
        )
        results = solve_and_save(job, solve_and_export)
    exported = []
    if export_format:
        exported = caveats(selected(results[0].target), export_format, output)
    report(results, lock_path, exported, as_json=given["as_json"])
    return 0


def lock_for(inputs: Sequence[Path]) -> Path:
    """Return the path of the lock to write.

    Beside the first input; or above, from a subfolder that has no input of its own. The lock
    of a pipe goes into the working folder.
    """
    if inputs and is_stream(inputs[0]):
        return Path(DEFAULT_LOCK)
    if inputs:
        return inputs[0].parent / DEFAULT_LOCK
    above = lock_at(None)
    return Path(DEFAULT_LOCK) if above == Path(DEFAULT_LOCK) or has_input(Path()) else above


def report(
    results: Sequence[Solved], lock_path: Path, notes: Sequence[Finding], *, as_json: bool
) -> None:
    """Print what was locked, after some notes."""
    if not as_json:
        print_results(results, lock_path, notes)
        return
    solved = results[0]
    targets = [solved.target, *(t for t in solved.lock.targets if t is not solved.target)]
    changed = [c for r in results if r.previous for c in compare_targets(r.previous, r.target)]
    print_json(
        dict.fromkeys([*notes, *(finding for each in results for finding in each.findings)]),
        targets=[target_json(target, lock_path.parent) for target in targets],
        changes=list(map(asdict, changed)),
        sources=sources_json(results),
    )


def target_json(target: LockedTarget, lock_dir: Path) -> dict[str, Any]:
    machine, runs_on = target.solved_for, target.runs_on
    return {
        "name": target.name,
        "cuda": target.cuda and str(target.cuda),
        "gpus": [{"name": gpu.name, "capability": str(gpu.capability)} for gpu in machine.gpus],
        "driver": machine.driver and str(machine.driver.version),
        "python": str(machine.python),
        "platform": machine.platform,
        "glibc": str(machine.glibc),
        "runs_on": {
            "driver": runs_on.driver and str(runs_on.driver),
            "architectures": [str(capability) for capability in runs_on.architectures],
            "glibc": runs_on.glibc and str(runs_on.glibc),
        },
        "packages": [
            {
                "name": package.name,
                "version": package.version,
                "source": package.source,
                "url": package.location(lock_dir),
                "sha256": package.sha256 or None,
                **({"commit": package.commit} if package.commit else {}),
                "size": package.size,
                **({"build": package.conda.build} if package.conda else {}),
            }
            for package in target.packages
        ],
    }


def print_results(results: Sequence[Solved], lock_path: Path, notes: Sequence[Finding]) -> None:
    """Print what a solve did.

    Changes come first. After a small one, only warnings and new notes are printed again.
    """
    changes = [c for r in results if r.previous for c in compare_targets(r.previous, r.target)]
    if changes:
        click.echo("Changed:")
        _print_once(changes, [each.target.name for each in results if each.previous])
    lock, findings = click.format_filename(lock_path), list(notes)
    for solved in results:
        target, previous = solved.target, solved.previous
        count = f"{len(target.packages)} package{'' if len(target.packages) == 1 else 's'}"
        named = "" if target.name == DEFAULT_TARGET else f" as target {target.name}"
        click.echo(f"Locked {count} in {lock}{named}{' (unchanged)' if target is previous else ''}")
        is_same_stack = previous and (previous.solved_for, previous.cuda) == (
            target.solved_for,
            target.cuda,
        )
        if previous and is_same_stack and (target is not previous or len(results) > 1):
            findings += (each for each in solved.findings if _is_news(each, previous))
        else:
            print_rows([*_rows(target, solved.defaults), *_source_rows(solved)])
            print_findings(dict.fromkeys([*findings, *solved.findings]))
            findings = []
    print_findings(dict.fromkeys(findings))


def _is_news(finding: Finding, previous: LockedTarget) -> bool:
    is_known = finding in previous.findings or finding.code == "input-chosen"
    return finding.severity != "note" or not is_known


def _print_once(changes: Sequence[Change], targets: Sequence[str]) -> None:
    """A change that all targets share is printed once; any other names its targets."""
    by_text: dict[Change, list[str]] = {}
    for change in sorted(changes, key=lambda each: not each.narrows):
        by_text.setdefault(replace(change, target=""), []).append(change.target)
    for change, names in by_text.items():
        print_changes([replace(change, target=", ".join(names))], named=len(names) < len(targets))


def _rows(target: LockedTarget, defaults: dict[str, str]) -> Iterator[tuple[str, str]]:
    def noted(text: object, key: str) -> str:
        return f"{text} ({defaults[key]})" if key in defaults else str(text)

    machine = target.solved_for
    yield "GPU", noted(", ".join(map(str, machine.gpus)) or "none", "gpu")
    if driver := machine.driver:
        yield "Driver", noted(f"{driver.version}, up to CUDA {driver.cuda}", "driver")
    yield "Python", noted(machine.python, "python")
    yield (
        "System",
        (
            noted(f"{machine.platform}, glibc {machine.glibc}", "glibc")
            if is_linux(machine.platform)
            else machine.platform
        ),
    )
    stack = [f"CUDA {target.cuda}"] if target.cuda else []
    asked = {package.name for line in target.requested for package in packages_of(target, line)}
    known = [each for each in target.packages if each.name in asked or each.evidence.family]
    stack += dict.fromkeys(filter(None, map(_stack_entry, sorted(known, key=_prominence))))
    if stack:
        yield "Stack", ", ".join(stack)
    if target.parts:
        usual = (
            f"{part}{' (by default)' if part in target.default_parts else ''}"
            for part, _ in target.parts
        )
        yield "Parts", ", ".join(usual).replace(":", " ")
    if conda := target.conda_layer:
        channels = dict.fromkeys(
            (p.conda and p.conda.channel) or "a channel's address" for p in conda
        )
        yield "Conda", f"{len(conda)} of the packages, from {', '.join(channels)}"
    if tools := target.toolchain:
        gcc = [p.version for p in target.conda_layer if p.name.startswith("gxx_impl_")]
        host = f"gcc {gcc[0]}" if gcc else "the machine's gcc"
        yield "Compiler", f"nvcc {tools.cuda} {_NVCC_SOURCES[tools.nvcc]}, with {host}"
    if compiled := [each for each in target.wheel_layer if each.compiled]:
        yield "Compiles", ", ".join(map(_compiled_entry, compiled))
    sizes = [package.size for package in target.packages if package.sha256]
    sizes += [archive.size for archive in target.archives]
    yield "Download", f"{'' if all(sizes) else 'at least '}{format_size(sum(filter(None, sizes)))}"
    runs_on = target.runs_on
    chips = ", ".join(chip.sm.removeprefix("sm_") for chip in runs_on.architectures)
    limits = [
        f"sm_{chips}" if chips else None,
        _drivers(target),
        f"glibc {runs_on.glibc}+" if runs_on.glibc else None,
    ]
    yield "Runs on", "; ".join(filter(None, limits)) or f"any {machine.platform} machine"


def _compiled_entry(package: LockedPackage) -> str:
    chips = " and ".join(each.capability.sm for each in package.evidence.sass)
    return f"{package.name} {package.version}" + (f" (CUDA code, for {chips})" if chips else "")


def _drivers(target: LockedTarget) -> str | None:
    lowest = target.runs_on.driver
    release = compat.release_in([each.evidence for each in target.packages])
    lifted = (
        [each for each in release.hosts if not lowest or each < lowest.branch] if release else []
    )
    if lowest and lifted:
        return f"driver {lowest}+, or {', '.join(map(str, lifted))} through cuda-compat"
    return f"driver {lowest}+" if lowest else None


def _source_rows(solved: Solved) -> Iterator[tuple[str, str]]:
    """What was used in place of, or beside, the default sources and settings."""
    sources = [each for each in solved.sources if each.scope != "default"]
    settings = dict.fromkeys(f"{each.name}, set in {each.origin}" for each in solved.settings)
    for position, source in enumerate(sources):
        yield "" if position else "Sources", f"{source.address} ({source.provenance})"
    for position, setting in enumerate(settings):
        yield "" if position else "Settings", setting


def sources_json(results: Sequence[Solved]) -> list[dict[str, str]]:
    sources = (source for each in results for source in each.sources if source.scope != "default")
    return [
        {"url": each.address, "setting": each.setting, "origin": each.origin}
        for each in dict.fromkeys(sources)
    ]


def _prominence(package: LockedPackage) -> int:
    family = package.evidence.family
    return {"framework": 0, "library": 2}.get(family.role, 1) if family else 1


def _stack_entry(package: LockedPackage) -> str | None:
    family = package.evidence.family
    if family and family.component:
        shown = family.component.name == "cudnn"
        return f"{family.component.title} {package.version}" if shown else None
    minor = family and family.role in ("bindings", "feature")
    minor = minor or (family and family.is_toolkit) or package.name.endswith(_HALVES)
    shown = package.evidence.kind in ("gpu", "cpu") and not minor
    return f"{package.name} {package.version}" if shown else None
