"""The list of export formats, and writing a locked environment in one of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cudalock.core.findings import Finding, bad_input
from cudalock.cuda import compat
from cudalock.cuda.fit import spare_ptxas
from cudalock.files.containment import check_destination
from cudalock.files.storage import write_text
from cudalock.lock.exports import conda, constraints, containers, pylock, requirements
from cudalock.lock.exports.common import check_replaceable, partial_export, sealed
from cudalock.lock.model import DEFAULT_LOCK, LockedTarget


@dataclass(frozen=True, kw_only=True)
class Format:
    """One kind of export."""

    render: Callable[[LockedTarget, Path, Path], str]
    """Returns the text, given the target, the lock's folder and the export's."""
    matches: Callable[[Path], bool]
    """Tells whether a file's name implies this format."""
    caveats: Callable[[LockedTarget, Path | None], Iterable[Finding]]
    """Says what the format could not hold, given the target and the file that was written."""
    companions: Callable[[LockedTarget, Path, Path], dict[Path, str]] | None = None
    """Returns the texts of the files that go with it, given the lock's folder and its own path."""
    reserves: Callable[[Path], Path] | None = None
    """Returns the path of a companion that it may replace, before there is a lock."""
    sets_up_nvcc: bool = False


# Where a name matches several, the first row has it.
FORMATS = {
    "pylock": Format(render=pylock.render, matches=pylock.matches, caveats=pylock.caveats),
    "dockerfile": Format(
        render=containers.render_dockerfile,
        matches=containers.matches_dockerfile,
        caveats=containers.dockerfile_caveats,
        companions=containers.dockerfile_companions,
        sets_up_nvcc=True,
    ),
    "apptainer": Format(
        render=containers.render_apptainer,
        matches=lambda path: path.suffix == ".def",
        caveats=containers.apptainer_caveats,
        sets_up_nvcc=True,
    ),
    "conda-lock": Format(
        render=conda.render_conda_lock,
        matches=lambda path: path.name.endswith(("-lock.yml", "-lock.yaml")),
        caveats=conda.conda_lock_caveats,
    ),
    "environment": Format(
        render=conda.render_environment,
        matches=lambda path: path.suffix in (".yml", ".yaml"),
        caveats=conda.environment_caveats,
    ),
    "explicit": Format(
        render=conda.render_explicit,
        matches=conda.matches_explicit,
        caveats=conda.explicit_caveats,
        companions=conda.explicit_companions,
        reserves=conda.wheels_file_of,
    ),
    "requirements": Format(
        render=requirements.render,
        matches=lambda path: path.suffix == ".txt",
        caveats=requirements.caveats,
    ),
    "constraints": Format(
        render=constraints.render, matches=lambda path: False, caveats=lambda target, output: ()
    ),
}


def format_for(path: Path) -> str:
    """Return the format that a file's name implies."""
    for name, format in FORMATS.items():
        if format.matches(path):
            return name
    names = "requirements.txt, pylock.toml, environment.yml, conda-lock.yml, explicit.txt"
    names += ", Dockerfile or NAME.def"
    raise bad_input(f"the name {path} implies no export format", f"name it {names}")


def render(target: LockedTarget, format: str, lock_dir: Path, output_dir: Path) -> str:
    """Return the text of an export that will be kept in `output_dir`."""
    if format not in FORMATS:
        raise bad_input(f"{format!r} is not an export format", f"use one of {', '.join(FORMATS)}")
    return sealed(FORMATS[format].render(target, lock_dir, output_dir))


def write_export(target: LockedTarget, format: str, lock_path: Path, output: Path) -> None:
    """Write an export and its companions. If one of them is refused, none is written."""
    files = {output: render(target, format, lock_path.parent, output.parent)}
    companions = FORMATS[format].companions
    if companions and (output.is_file() or not output.exists()):  # a pipe has none
        files |= companions(target, lock_path.parent, output)
    for path in files:
        _check_output(path, lock_path)
    for path, text in files.items():
        write_text(path, text)


def reserve_paths(format: str, lock_path: Path, output: Path) -> list[Path]:
    """Return the files that an export may replace. A refusal then comes before a long solve."""
    paths = [output]
    if reserves := FORMATS[format].reserves:
        paths.append(reserves(output))
    for path in paths:
        _check_output(path, lock_path)
    return paths


def _check_output(path: Path, lock_path: Path) -> None:
    """Refuse to export to a file that is the lock, or that holds anything but an export."""
    check_destination(path)
    if path.name == DEFAULT_LOCK or path.resolve() == lock_path.resolve():
        raise bad_input(f"the export would replace the lock {path}", "give -o another file")
    check_replaceable(path)


def caveats(target: LockedTarget, format: str, output: Path | None) -> list[Finding]:
    """Return what the user has to know about an export that has been written."""
    row = FORMATS[format]
    return [*row.caveats(target, output), *_setup_caveats(target, row)]


def _setup_caveats(target: LockedTarget, format: Format) -> Iterator[Finding]:
    """Warn of what only `cudalock install` sets up, and the lock counts on."""
    builds = [package.evidence for package in target.packages]
    if compat.release_in(builds):
        message = "an export does not switch cuda-compat on, and the lock needs it on its driver"
        message += f"\nit comes under {compat.LICENCE}"
        fix = "on such machines alone, put the environment's cuda-compat/ first on LD_LIBRARY_PATH"
        yield partial_export(message, fix)
    machine = compat.lifted(target.solved_for, builds)
    toolchain = target.toolchain
    lacks_nvcc = toolchain and (toolchain.nvcc == "host" or not format.sets_up_nvcc)
    for build in builds:
        family = build.family
        if family is None:
            continue
        if wheel := spare_ptxas(build, builds, machine):
            message = f"an export does not lead {build} to the ptxas of {wheel}"
            yield partial_export(message, f"set {family.ptxas_variable} to it")
        if family.compiles_late and lacks_nvcc:
            message = f"an export does not set up nvcc and g++, which {build} runs at first use"
            yield partial_export(message, "install g++, and set CUDA_HOME")
