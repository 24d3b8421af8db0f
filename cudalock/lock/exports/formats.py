"""Writing a locked environment in another tool's format."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from cudalock.core.findings import Finding, bad_input
from cudalock.cuda import compat
from cudalock.cuda.fit import spare_ptxas
from cudalock.files.containment import check_destination
from cudalock.files.storage import write_text
from cudalock.lock.exports.common import (
    check_replaceable,
    sealed,
    servers_with_logins,
    variables_in,
)
from cudalock.lock.exports.conda import render_conda_lock, render_environment, render_explicit
from cudalock.lock.exports.constraints import render_constraints
from cudalock.lock.exports.containers import (
    render_apptainer,
    render_dockerfile,
    render_dockerignore,
)
from cudalock.lock.exports.pylock import is_pylock_name, render_pylock
from cudalock.lock.exports.requirements import render_requirements
from cudalock.lock.model import DEFAULT_LOCK, ENVIRONMENTS, LockedTarget

_RENDERERS: dict[str, Callable[[LockedTarget, Path, Path], str]] = {
    "requirements": render_requirements,
    "constraints": render_constraints,
    "pylock": render_pylock,
    "environment": render_environment,
    "conda-lock": render_conda_lock,
    "explicit": render_explicit,
    "dockerfile": render_dockerfile,
    "apptainer": render_apptainer,
}
FORMATS = tuple(_RENDERERS)
_RECIPES = ("dockerfile", "apptainer")


def render(target: LockedTarget, format: str, lock_dir: Path, output_dir: Path) -> str:
    """The text of an export that will be kept in `output_dir`."""
    if format not in _RENDERERS:
        raise bad_input(f"{format!r} is not an export format", f"use one of {', '.join(FORMATS)}")
    return sealed(_RENDERERS[format](target, lock_dir, output_dir))


def format_for(path: Path) -> str:
    """The format that a file's name implies."""
    if is_pylock_name(path.name):
        return "pylock"
    if re.search(r"(?i)(docker|container)file", path.name):
        return "dockerfile"
    if path.suffix == ".def":
        return "apptainer"
    if path.suffix in (".yml", ".yaml"):
        return "conda-lock" if path.stem.endswith("-lock") else "environment"
    if re.search(r"explicit|^spec-file\.txt$|^conda.*\.lock$", path.name):
        return "explicit"
    if path.suffix == ".txt":
        return "requirements"
    names = "requirements.txt, pylock.toml, environment.yml, conda-lock.yml, explicit.txt"
    names += ", Dockerfile or NAME.def"
    raise bad_input(f"the name {path} implies no export format", f"name it {names}")


def _export_files(
    target: LockedTarget, format: str, lock_dir: Path, output: Path
) -> dict[Path, str]:
    """The text of an export, and of the companion that holds what its format cannot."""
    files = {output: render(target, format, lock_dir, output.parent)}
    if format == "explicit" and target.wheel_layer and (output.is_file() or not output.exists()):
        files[companion_of(output)] = render(target, "requirements", lock_dir, output.parent)
    ignore = output.with_name(".dockerignore")
    if (
        format == "dockerfile"
        and (output.is_file() or not output.exists())
        and not os.path.lexists(ignore)
    ):
        files[ignore] = render_dockerignore()
    return files


def companion_of(output: Path) -> Path:
    return output.with_name(f"{output.stem}-requirements.txt")


def caveats(target: LockedTarget, format: str, output: Path | None) -> list[Finding]:
    """What the user has to know about an export that has been written."""
    return [
        *_of_format(target, format, output),
        *_of_addresses(target, format),
        *_of_setup(target, format),
    ]


def _of_setup(target: LockedTarget, format: str) -> Iterator[Finding]:
    """What only `cudalock install` sets up, and the lock counts on."""
    builds = [package.evidence for package in target.packages]
    if compat.release_in(builds):
        message = "an export does not switch cuda-compat on, and the lock needs it on its driver"
        message += f"\nit comes under {compat.LICENCE}"
        fix = "on such machines alone, put the environment's cuda-compat/ first on LD_LIBRARY_PATH"
        yield Finding("partial-export", "warning", message, fix)
    for build in builds:
        family = build.family
        if family and (
            wheel := spare_ptxas(build, builds, compat.lifted(target.solved_for, builds))
        ):
            message = f"an export does not lead {build} to the ptxas of {wheel}"
            yield Finding(
                "partial-export", "warning", message, f"set {family.ptxas_variable} to it"
            )
        is_set_up = format in _RECIPES and target.toolchain and target.toolchain.nvcc != "host"
        if family and family.compiles_late and target.toolchain and not is_set_up:
            message = f"an export does not set up nvcc and g++, which {build} runs at first use"
            yield Finding("partial-export", "warning", message, "install g++, and set CUDA_HOME")


def _of_addresses(target: LockedTarget, format: str) -> Iterator[Finding]:
    names = variables_in(target)
    signed = [package.name for package in target.packages if package.page]
    if signed and format in ("pylock", "conda-lock"):
        message = f"the {format} format cannot ask for a signed link, which {signed[0]} needs"
        yield Finding("partial-export", "warning", message, "use --format requirements")
    if format != "constraints" and (servers := servers_with_logins(target)):
        message = f"the export has no login for {', '.join(servers)}"
        fix = "put the login into the ~/.netrc of the machine that installs it"
        if format == "dockerfile":
            fix = "put it into ~/.netrc, then: docker build --secret id=netrc,src=$HOME/.netrc ."
        yield Finding("partial-export", "warning", message, fix)
    if names and format == "pylock":
        message = f"installers do not fill in {', '.join(names)} in a pylock file"
        yield Finding("partial-export", "warning", message, "use --format requirements")
    elif names and format in _RECIPES:
        message = f"the build needs {', '.join(names)}, and installers note addresses in the image"
        fix = "keep the image as private as the values"
        if format == "dockerfile":
            fix = f"docker build {' '.join(f'--secret id={name}' for name in names)} .\n{fix}"
        yield Finding("partial-export", "warning", message, fix)


def _of_format(target: LockedTarget, format: str, output: Path | None) -> list[Finding]:
    if format == "explicit" and target.wheel_layer:
        if output and companion_of(output).exists():
            message = f"an explicit file cannot hold wheels; they are in {companion_of(output)}"
            fix = "install that afterwards, with `pip install --no-deps -r`"
        else:
            message = "an explicit file cannot hold wheels, so the lock's are left out"
            fix = "export them too, with --format requirements"
        return [Finding("partial-export", "warning", message, fix)]
    if format in ("requirements", "pylock") and target.conda_layer:
        message = f"the {format} format cannot hold conda packages, so the lock's are left out"
        return [Finding("partial-export", "warning", message, "use --format environment")]
    ignore = output and output.with_name(".dockerignore")
    if (
        format == "dockerfile"
        and ignore
        and ignore.is_file()
        and ENVIRONMENTS.encode() not in ignore.read_bytes()
    ):
        message = f"{ignore} lets the installed environment into the build"
        return [Finding("partial-export", "warning", message, f"add the line {ENVIRONMENTS}")]
    if format == "pylock" and output and output.is_file() and not is_pylock_name(output.name):
        message = f"installers will not recognise {output} as a pylock file"
        return [Finding("bad-input", "warning", message, "name it pylock.toml or pylock.NAME.toml")]
    return []


def check_output(path: Path, lock_path: Path) -> None:
    """Refuse to export to a file that is the lock, or that holds anything but an export."""
    check_destination(path)
    if path.name == DEFAULT_LOCK or path.resolve() == lock_path.resolve():
        raise bad_input(f"the export would replace the lock {path}", "give -o another file")
    check_replaceable(path)


def write_export(target: LockedTarget, format: str, lock_path: Path, output: Path) -> None:
    """Write an export and its companions. If one of them is refused, none is written."""
    files = _export_files(target, format, lock_path.parent, output)
    for path in files:
        check_output(path, lock_path)
    for path, text in files.items():
        write_text(path, text)
