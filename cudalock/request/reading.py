"""From input files of any format to one Request."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from cudalock.core.findings import BadInput, Finding
from cudalock.cuda.conda import is_native
from cudalock.files.containment import project_root
from cudalock.files.snapshot import Snapshot
from cudalock.index.files import local_path
from cudalock.index.sources import Source
from cudalock.request.conda_specs import as_wheel_entry, parse_conda_spec, pep_440, translate
from cudalock.request.entries import Entry, Gathered, filled_entry
from cudalock.request.files import gather
from cudalock.request.formats.pyproject import reserved_places
from cudalock.request.formats.script import is_script
from cudalock.request.model import CondaSpec, Direct, Options, Request, Wanted, bad_input_at
from cudalock.request.options import GivenOption, parse_options
from cudalock.request.requirements import (
    CUDA_NAMES,
    in_pips_words,
    parse_direct,
    parse_wanted,
    python_bounds,
    thaw,
)
from cudalock.request.settings.uv import python_version
from cudalock.request.values import parse_python

# A file that sets one of these has to be read again.
_FOR_READING = ("extras", "groups", "project", "isolated")
# The other two are conda's old ways to get nvcc: one downloads a toolkit, one wraps the system's.
_COMPILER = re.compile(r"(?i)(?:\S+::)?(?:nvcc|cudatoolkit-dev|nvcc_linux-64) *((?:[=<>!~].*)?)")


class EmptyInput(BadInput):
    """The inputs ask for no package."""


@dataclass(slots=True)
class _Parts:
    wanted: list[Wanted] = field(default_factory=list)
    constraints: list[Wanted] = field(default_factory=list)
    overrides: list[Wanted] = field(default_factory=list)
    cuda: list[Wanted] = field(default_factory=list)
    conda: list[CondaSpec] = field(default_factory=list)
    direct: list[Direct] = field(default_factory=list)
    reserved: list[Direct] = field(default_factory=list)
    members: list[Direct] = field(default_factory=list)
    ties: list[Wanted] = field(default_factory=list)
    excluded: set[str] = field(default_factory=set)
    pythons: list[tuple[SpecifierSet, frozenset[str]]] = field(default_factory=list)
    origins: list[Source] = field(default_factory=list)
    nvcc: bool = False
    settings: list[GivenOption] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)


def read_request(
    paths: Sequence[Path],
    flags: Options,
    *,
    secrets: bool = True,
    project: Path | None = None,
    fetch: Callable[[str, str], str] | None = None,
    files: Snapshot | None = None,
) -> Request:
    """What some input files ask for, without any tool's settings. `Gathered` explains the modes.

    `project` is the lock's folder, for paths that come from a lock and not from the user.
    """
    folders = [project] if project else [path.parent for path in paths]
    roots = [project_root(folder) for folder in folders]
    foreign: set[str] = set()
    files = files or Snapshot()

    def gathered_for(chosen: Options) -> Gathered:
        gathered = Gathered(
            files=files,
            extras=chosen.extras or (),
            groups=chosen.groups or (),
            whole_project=bool(chosen.project),
            left_out=chosen.left_out or (),
            secrets=secrets,
            isolated=bool(chosen.isolated),
            fetch=fetch,
            roots=roots,
            foreign_files=foreign,
        )
        for path in paths:
            gather(path, gathered)
        return gathered

    with _without_quoting(foreign):
        gathered = gathered_for(flags)
        chosen = flags.over(parse_options(gathered.settings))
        if any(getattr(chosen, name) != getattr(flags, name) for name in _FOR_READING):
            gathered = gathered_for(chosen)
        _check_offered(gathered)
        request = understand(gathered, flags)
    if series := python_version(paths[0].parent):
        request = replace(request, preferred_python=parse_python(series.value, Path()))
    may_be_empty = all(map(is_script, paths)) or request.parts
    if not (request.lines or request.unread or may_be_empty):
        names = ", ".join(map(str, paths))
        fix = "add a line for each, such as `torch`"
        raise EmptyInput(Finding("bad-input", "error", f"{names} asks for no package", fix))
    return request


def understand(gathered: Gathered, flags: Options) -> Request:
    """Turn gathered lines and options into a request."""
    given = flags.over(parse_options(gathered.settings))
    entries, changes = thaw(gathered.entries)
    entries, translated = translate(entries, given, flags)
    changes += translated
    parts = _Parts(settings=list(gathered.settings))
    for entry in entries:
        _add(entry, parts, flags, given.ecosystem)
    _add_local_sources(parts, gathered)
    options = flags.over(parse_options(parts.settings))
    conda, notes = _place_channels(parts.conda, flags)
    return Request(
        wanted=tuple(each for each in parts.wanted if each.requirement.name not in parts.excluded),
        constraints=tuple(parts.constraints),
        overrides=tuple(parts.overrides),
        cuda=_merged(parts.cuda),
        conda=conda,
        direct=tuple(parts.direct),
        reserved=tuple(dict.fromkeys(parts.reserved)),
        members=tuple({each.name: each for each in reversed(parts.members)}.values()),
        ties=tuple(parts.ties),
        excluded=frozenset(parts.excluded),
        pythons=() if flags.python else tuple(parts.pythons),
        adds_configured_channels=gathered.adds_configured_channels and not flags.channels,
        name=gathered.name,
        parts=tuple(sorted(gathered.parts)),
        default_parts=tuple(sorted(part for part in gathered.parts if gathered.parts[part])),
        nvcc=parts.nvcc,
        variables=tuple(sorted(gathered.variables.items())),
        platforms=tuple(gathered.platforms),
        notes=(*dict.fromkeys([*gathered.notes, *changes, *parts.notes]), *notes),
        options=options.over(Options(origins=tuple(parts.origins))),
        files=frozenset(real for real, _ in gathered.seen),
        paths=tuple(dict.fromkeys(gathered.paths)),
        has_variables=gathered.has_variables,
        edits=dict(gathered.files.edits),
        foreign_files=frozenset(gathered.foreign_files),
        unread=tuple(gathered.unread),
        templates=tuple((line.origin, line.template) for line in gathered.entries if line.template),
        is_quotable=not (gathered.foreign_files or gathered.unread or gathered.has_variables),
    )


@contextlib.contextmanager
def _without_quoting(foreign_files: Collection[str]) -> Iterator[None]:
    """Let an error in a file outside the project say where it is, and not what stands there."""
    try:
        yield
    except BadInput as error:
        origin = error.findings[0].origin
        path = origin if origin in foreign_files else origin.rpartition(":")[0]
        if path not in foreign_files:
            raise
        problem = "this cannot be understood"
        problem += "\nthe file lies outside the project, so it is not quoted"
        fix = f"to see why, name it: cudalock solve {shlex.quote(os.path.realpath(path))}"
        raise bad_input_at(origin, problem, fix) from None


def _check_offered(gathered: Gathered) -> None:
    asked = [*(f"--extra {e}" for e in gathered.extras), *(f"--group {g}" for g in gathered.groups)]
    if unknown := next((flag for flag in asked if flag not in gathered.offered), None):
        known = ", ".join(sorted(gathered.offered))
        raise bad_input_at(unknown, "no input has one of that name", known and f"there are {known}")


def _add(entry: Entry, parts: _Parts, flags: Options, ecosystem: str | None) -> None:
    if entry.index:
        parts.origins += parse_options([entry.index]).origins or ()
    direct = parse_direct(entry) if entry.syntax == "wheels" else None
    if direct and entry.role == "wanted":
        parts.direct.append(direct)
    elif direct and entry.role == "member":
        parts.members.append(direct)
    elif direct and direct.name:
        parts.reserved.append(direct)
    elif direct:
        message = "a path or URL needs a name here"
        raise bad_input_at(entry.origin, message, "write NAME @ URL")
    elif entry.role == "reserved":
        parts.ties.append(parse_wanted(entry))
    elif entry.role == "override":
        parts.overrides.append(parse_wanted(entry))
    elif entry.role == "excluded":
        parts.excluded.add(parse_wanted(entry).requirement.name)
    elif match := _COMPILER.fullmatch(entry.text):
        _add_compiler(match[1], entry, parts)
    elif re.fullmatch(r"(?i)cuda[-_]compat *([=<>].*)?", entry.text) and entry.role == "wanted":
        parts.conda.append(parse_conda_spec(replace(entry, text=entry.text.replace("_", "-"))))
    elif (entry.syntax if entry.fixed else ecosystem or entry.syntax) == "conda":
        _add_conda(parse_conda_spec(entry), entry, parts, flags)
    elif entry.syntax == "wheels":
        _add_wheel(in_pips_words(entry, parts.notes), parts)
    elif is_native((spec := parse_conda_spec(entry)).name):
        parts.conda.append(spec)
    else:
        _add_wheel(as_wheel_entry(spec, entry), parts)


def _add_local_sources(parts: _Parts, gathered: Gathered) -> None:
    """Each local project may say where its own requirements come from, and so on down."""
    seen = set()
    queue = [*parts.direct, *parts.reserved]
    for direct in queue:
        path = None if direct.is_git else local_path(direct.url)
        if path is None or (path, direct.extras) in seen:
            continue
        seen.add((path, direct.extras))
        known = len(parts.reserved)
        for entry in reserved_places(path, direct.extras, gathered):
            gathered.count(entry.origin)
            if filled := filled_entry(entry, gathered):
                _add(filled, parts, Options(), None)
        queue += parts.reserved[known:]


def _add_compiler(bounds: str, entry: Entry, parts: _Parts) -> None:
    parts.nvcc = True
    if bounds := re.sub(r"(?<=[0-9*])=[^=]*$", "", bounds):  # without a build string
        parts.cuda.append(parse_wanted(replace(entry, text=f"cuda{bounds}")))


def _add_conda(spec: CondaSpec, entry: Entry, parts: _Parts, flags: Options) -> None:
    if entry.role == "constraint":
        raise bad_input_at(entry.origin, "a constraints file cannot hold conda packages")
    if spec.name == "python" and ("|" not in spec.version or flags.python):
        _set_python("" if flags.python else pep_440(spec.version), entry, parts)
        if flags.python or not (spec.build or spec.channel):
            spec = CondaSpec("python", origin=spec.origin)  # the options hold its version
    parts.conda.append(spec)


def _add_wheel(entry: Entry, parts: _Parts) -> None:
    if (bounds := python_bounds(entry.text)) is not None:
        _set_python(bounds, entry, parts)
    elif (wanted := parse_wanted(entry)).requirement.name in CUDA_NAMES:
        parts.cuda.append(wanted)
    else:
        (parts.constraints if entry.role == "constraint" else parts.wanted).append(wanted)


def _set_python(bounds: str, entry: Entry, parts: _Parts) -> None:
    if not bounds:
        return
    setting = GivenOption("--python", bounds, entry.origin, entry.folder)
    if entry.platforms is not None:
        parts.pythons.append((parse_options([setting]).python or SpecifierSet(), entry.platforms))
    else:
        parts.settings.append(setting)


def _merged(lines: Sequence[Wanted]) -> Wanted | None:
    bounds = ",".join(str(clause) for each in lines for clause in each.requirement.specifier)
    return replace(lines[0], requirement=Requirement(f"cuda{bounds}")) if lines else None


def _place_channels(
    specs: Sequence[CondaSpec], flags: Options
) -> tuple[tuple[CondaSpec, ...], tuple[Finding, ...]]:
    """Apply the flags' channels to a request.

    `--channel` replaces all of the input's channels, also those in `channel::name`.
    """
    gone = [s for s in specs if flags.channels and s.channel and s.channel not in flags.channels]
    listed = ", ".join(map(str, gone))
    message = f"--channel replaces the channels that the input names\nalso in {listed}"
    notes = (Finding("input-changed", "note", message),) if gone else ()
    return tuple(replace(s, channel=None) if s in gone else s for s in specs), notes
