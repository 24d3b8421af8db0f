"""Conda's requirements, and turning them into wheels' or back."""

from __future__ import annotations

import fnmatch
import re
from dataclasses import replace
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudalock.core.findings import bad_input
from cudalock.core.redaction import address_in, redact, with_placeholders
from cudalock.cuda.conda import conda_family_of, conda_name, pypi_names
from cudalock.cuda.families import family_of
from cudalock.cuda.tables import table
from cudalock.request.entries import Entry
from cudalock.request.model import CondaSpec
from cudalock.request.values import parse_channel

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
        message = f"{entry.origin}: cannot understand {shown!r} as a conda package\n{error}"
        fix = "write name, name=1.2, name>=1.2 or name=1.2=build; put wheels under `pip:`"
        raise bad_input(message, fix) from None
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
        message = f"{origin}: a conda package takes no extras, markers or URL"
        raise bad_input(message, "start the line with `pip:` to take it from a wheel")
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
    if "|" in spec.version or spec.name in table("conda")["cpu-names"]:
        fix = "write one range of versions" if "|" in spec.version else "solve with --gpu none"
        raise bad_input(f"{spec.origin}: {spec} has no equivalent among wheels", fix)
    toolkit = spec.name in table("conda")["cuda-markers"]
    name = "cuda" if toolkit else pypi_names(spec.name)[0]
    return replace(entry, text=f"{name}{pep_440(spec.version)}", syntax="wheels")


def pep_440(version: str) -> str:
    return ",".join(f"=={part}" if part[:1].isdigit() else part for part in version.split(","))


def matches_spec(spec: CondaSpec, version: str, build: str) -> bool:
    import rattler

    within = not spec.version or rattler.VersionSpec(spec.version).matches(rattler.Version(version))
    return within and fnmatch.fnmatchcase(build, spec.build or "*")
