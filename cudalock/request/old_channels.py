"""What lines written for the `pytorch`, `nvidia` and `defaults` channels mean without them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from cudalock.core.findings import Finding
from cudalock.cuda.conda import conda_row, is_native
from cudalock.cuda.tables import table
from cudalock.request.conda_specs import parse_conda_spec
from cudalock.request.entries import Entry
from cudalock.request.model import CondaSpec, Options

_MOST_SHOWN = 12


def translate(
    entries: Sequence[Entry], options: Options, flags: Options
) -> tuple[list[Entry], list[Finding]]:
    """The entries in the words of conda-forge or of wheels, and a note on those that changed."""
    default = table("conda")["default-channel"]
    names = {channel.rstrip("/").rpartition("/")[2] for channel in options.channels or ()}
    on_forge, on_wheels = names == {default}, options.ecosystem == "wheels"
    if not (on_forge or on_wheels):
        return list(entries), []
    in_conda = (each for each in entries if each.syntax == "conda" and each.role == "wanted")
    specs = {each: parse_conda_spec(each) for each in in_conda}
    listed = {spec.name for spec in specs.values()}
    result, changes = [], []
    for entry in entries:
        spec, text = specs.get(entry), None
        if spec and on_wheels and not (entry.fixed or is_native(spec.name)):
            text = _for_wheels(spec, listed)
        elif spec and on_forge and (spec.channel is None or flags.channels):
            text = _for_forge(spec, listed)
        if text is not None:
            changes.append(f"{spec} -> {text or 'left out'}")
        if text != "":
            result.append(replace(entry, text=text, template="") if text else entry)
    return result, [_note(changes, "wheels" if on_wheels else default)] if changes else []


def _for_forge(spec: CondaSpec, listed: set[str]) -> str | None:
    """The line to write in its place: empty to leave it out, and None to keep it."""
    rows = table("conda")["old-channels"]
    if _asks_for_cpu(spec):
        return "pytorch=*=*cpu*"
    if spec.name == "pytorch-cuda":
        # conda-forge builds for other releases of each major.
        major = re.match(r"=*([0-9]+)", spec.version)
        return f"cuda-version={major[1]}" if major else ""
    if spec.name in rows["renamed"]:
        return str(CondaSpec(rows["renamed"][spec.name], spec.version))
    if conda_row(spec.name).get("cpu-group") and re.fullmatch(rows["builds"], spec.build):
        return str(CondaSpec(spec.name, spec.version, "*cpu*" if "cpu" in spec.build else ""))
    is_old_compiler = spec.name in table("building")["conda-requests"] and (
        re.match(r"=*11\b", spec.version) or "cuda-11." in (spec.channel or "")
    )
    return _nvcc(spec) if is_old_compiler else _for_either(spec, listed)


def _for_wheels(spec: CondaSpec, listed: set[str]) -> str | None:
    if _asks_for_cpu(spec):
        return ""  # the target decides that
    if spec.name in ("cuda-nvcc", "cuda-compiler"):
        return _nvcc(spec)
    return None if spec.name == "pytorch-cuda" else _for_either(spec, listed)


def _for_either(spec: CondaSpec, listed: set[str]) -> str | None:
    if spec.name == "cudatoolkit-dev":
        return _nvcc(spec)
    row = conda_row(spec.name)
    is_part = "component" in row or row.get("role") == "bindings"
    # An export lists all the parts of CUDA that pytorch-cuda brought.
    came_along = "pytorch-cuda" in listed and is_part and spec.version
    came_along = came_along and not spec.name.startswith(("tensorflow", "pytorch"))
    is_marker = re.fullmatch(table("conda")["old-channels"]["left-out"], spec.name)
    return "" if came_along or is_marker else None


def _asks_for_cpu(spec: CondaSpec) -> bool:
    return spec.name == "cpuonly" or (spec.name == "pytorch-mutex" and spec.build == "cpu")


def _nvcc(spec: CondaSpec) -> str:
    release = re.search(r"(?:^=*|/cuda-)([0-9]+\.[0-9]+)", spec.version or spec.channel or "")
    return f"nvcc=={release[1]}" if release else "nvcc"


def _note(changes: Sequence[str], where: str) -> Finding:
    lines = [f"lines for the pytorch, nvidia or defaults channel were translated for {where}"]
    lines += changes[:_MOST_SHOWN]
    if len(changes) > _MOST_SHOWN:
        lines.append(f"and {len(changes) - _MOST_SHOWN} more")
    return Finding("input-changed", "note", "\n".join(lines))
