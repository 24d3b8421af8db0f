"""Conda's requirements, and turning them into wheels' or back."""

from __future__ import annotations

import ast
import fnmatch
import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudalock.core.findings import Finding
from cudalock.core.redaction import address_in, redact, with_placeholders
from cudalock.cuda.building import building_table
from cudalock.cuda.conda import (
    conda_family_of,
    conda_name,
    conda_row,
    conda_table,
    is_native,
    pypi_names,
)
from cudalock.cuda.families import family_of
from cudalock.request.entries import Entry
from cudalock.request.model import CondaSpec, Options, bad_input_at
from cudalock.request.values import parse_channel

SELECTOR = re.compile(r"\s#\s*\[([^\[\]]*)\]")
"""A comment such as `# [linux and not aarch64]`, which limits a line to some platforms."""
_SUBDIR = r"/(noarch|(linux|osx|win)-\w+)$"
_FILE = re.compile(
    r"(.+/[\w-]+)/([^/]+)-([^-/]+)-([^-/]+?)\.(?:conda|tar\.bz2)(?:#(?:sha256:)?(\w+))?"
)


def parse_conda_spec(entry: Entry) -> CondaSpec:
    import rattler
    from rattler.exceptions import InvalidMatchSpecError

    channel, _, text = entry.text.rpartition("::")
    if file := _FILE.fullmatch(entry.text):  # a line of an explicit list
        channel, text = file[1], unquote(f"{file[2]} =={file[3]} {file[4]}")
    elif entry.syntax == "wheels":
        text = _in_conda_words(text, entry.origin)
    elif named := re.search(r"""channel=['"]?([^'",\]]+)""", text):
        channel = named[1]
    if entry.template and "://" in channel:
        channel = with_placeholders(channel, address_in(entry.template))
    try:
        spec = rattler.MatchSpec(text)
        name = spec.name.normalized
        channel = channel and parse_channel(re.sub(_SUBDIR, "", channel.strip()), entry.folder)
    except (InvalidMatchSpecError, ValueError, AttributeError) as error:
        shown = redact(entry.text)[:120]
        message = f"cannot understand {shown!r} as a conda package\n{error}"
        fix = "write name, name=1.2, name>=1.2 or name=1.2=build; put wheels under `pip:`"
        raise bad_input_at(entry.origin, message, fix) from None
    version, build = (
        "" if each in (None, "*") else str(each) for each in (spec.version, spec.build)
    )
    name = "pytorch" if name == "torch" else name
    family = conda_family_of(name)
    is_series = name in ("python", "cuda") or (family and (family.is_toolkit or family.component))
    if (
        is_series
        and re.fullmatch(r"==[0-9]+(\.[0-9]+)?", version)
        and not re.match(r"[^*]+$", build)
    ):
        version = f"{version[2:]}.*"
    if name == "cuda" and entry.syntax == "wheels":  # conda's `cuda` is every tool as well
        name = "cudatoolkit"
    return CondaSpec(
        name,
        version,
        build,
        channel or None,
        entry.origin,
        entry.platforms,
        digest=file[5] if file else None,
    )


def _in_conda_words(text: str, origin: str) -> str:
    """A line of environment.in under `--from conda` may be in either syntax."""
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError):
        name, rest = re.fullmatch(r"([\w.-]*)(.*)", text).groups()  # type: ignore[union-attr]
        return _name(name) + rest
    family = family_of(canonicalize_name(requirement.name))
    cpu = family and family.cpu_extras & requirement.extras
    # A GPU extra says what conda's build gives anyway.
    extras = requirement.extras and (
        cpu or not (family and (family.gpu_extra or family.skip_extras))
    )
    if extras or requirement.marker or requirement.url:
        message = "a conda package takes no extras, markers or URL"
        raise bad_input_at(origin, message, "start the line with `pip:` to take it from a wheel")
    bounds = ",".join(
        f"{s.operator[:2]}{s.version.partition('+')[0]}" for s in requirement.specifier
    )
    name = _name(requirement.name)
    on_gpu = "gpu" in requirement.name and "gpu" not in name  # one conda name has both builds
    build = "*cpu*" if "+cpu" in text else "*cuda*" if on_gpu else ""
    return f"{name} {bounds or (build and '*')} {build}"


def _name(written: str) -> str:
    normalised = canonicalize_name(written)
    return written if conda_name(normalised) == normalised else conda_name(normalised)


def as_wheel_entry(spec: CondaSpec, entry: Entry) -> Entry:
    """What a conda line means under `--from wheels`. Its build string and channel do not apply."""
    if "|" in spec.version or spec.name in conda_table().cpu_names:
        fix = "write one range of versions" if "|" in spec.version else "solve with --gpu none"
        raise bad_input_at(spec.origin, f"{spec} has no equivalent among wheels", fix)
    toolkit = spec.name in conda_table().cuda_markers
    name = "cuda" if toolkit else pypi_names(spec.name)[0]
    return replace(entry, text=f"{name}{pep_440(spec.version)}", syntax="wheels")


def pep_440(version: str) -> str:
    return ",".join(f"=={part}" if part[:1].isdigit() else part for part in version.split(","))


def matches_spec(spec: CondaSpec, version: str, build: str) -> bool:
    import rattler

    within = not spec.version or rattler.VersionSpec(spec.version).matches(rattler.Version(version))
    return within and fnmatch.fnmatchcase(build, spec.build or "*")


_MOST_SHOWN = 12


def translate(
    entries: Sequence[Entry], options: Options, flags: Options
) -> tuple[list[Entry], list[Finding]]:
    """The entries in the words of conda-forge or of wheels, and a note on those that changed."""
    default = conda_table().default_channel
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
    rows = conda_table().old_channels
    if _asks_for_cpu(spec):
        return "pytorch=*=*cpu*"
    if spec.name == "pytorch-cuda":
        # conda-forge builds for other releases of each major.
        major = re.match(r"=*([0-9]+)", spec.version)
        return f"cuda-version={major[1]}" if major else ""
    if spec.name in rows.renamed:
        return str(CondaSpec(rows.renamed[spec.name], spec.version))
    if conda_row(spec.name).cpu_group and re.fullmatch(rows.builds, spec.build):
        return str(CondaSpec(spec.name, spec.version, "*cpu*" if "cpu" in spec.build else ""))
    is_old_compiler = spec.name in building_table().conda_requests and (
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
    is_part = row.component is not None or row.role == "bindings"
    # An export lists all the parts of CUDA that pytorch-cuda brought.
    came_along = "pytorch-cuda" in listed and is_part and bool(spec.version)
    came_along = came_along and not spec.name.startswith(("tensorflow", "pytorch"))
    is_marker = re.fullmatch(conda_table().old_channels.left_out, spec.name)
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


_WORDS = {
    "linux-64": "linux linux64 unix x86 x86_64",
    "linux-aarch64": "linux aarch64 unix",
    "linux-ppc64le": "linux ppc64le unix",
    "osx-64": "osx osx64 unix x86 x86_64",
    "osx-arm64": "osx arm64 unix",
    "win-64": "win win64 x86 x86_64",
}
_KNOWN = {word for words in _WORDS.values() for word in words.split()} | {"linux32", "win32"}
_LONGEST = 200


def selected_platforms(expression: str) -> frozenset[str] | None:
    """None if this is no selector, but a comment that happens to be in brackets."""
    words = set(re.findall(r"[^\s()]+", expression)) - {"and", "or", "not"}
    if not words or not words <= _KNOWN or len(expression) > _LONGEST:
        return None
    try:
        tree = ast.parse(expression.strip(), mode="eval").body
    except SyntaxError:
        return None
    return frozenset(name for name, true in _WORDS.items() if _holds(tree, true.split()))


def _holds(node: ast.expr, true: list[str]) -> bool:
    if isinstance(node, ast.BoolOp):
        combine = all if isinstance(node.op, ast.And) else any
        return combine(_holds(value, true) for value in node.values)
    if isinstance(node, ast.UnaryOp):
        return not _holds(node.operand, true)
    return isinstance(node, ast.Name) and node.id in true
