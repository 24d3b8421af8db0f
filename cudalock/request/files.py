"""Gathering the lines and options of input files, and of the files that they include."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from cudalock.core.findings import Finding, bad_input
from cudalock.core.redaction import redact
from cudalock.files.containment import is_inside
from cudalock.files.storage import MAX_SETTINGS, check_size
from cudalock.request.entries import (
    HASH_OPTION,
    Entry,
    Gathered,
    Item,
    Role,
    filled_entry,
    filled_setting,
    is_remote,
)
from cudalock.request.formats.pixi import read_pixi
from cudalock.request.formats.pyproject import is_pyproject, read_pyproject, read_script
from cudalock.request.formats.script import is_script, script_metadata
from cudalock.request.install_commands import lines_of_command, read_as
from cudalock.request.model import bad_input_at
from cudalock.request.options import OPTIONS, GivenOption
from cudalock.system import shell

# What the lines of an included file are. The last two are uv's, and come from its settings only.
_INCLUDES: dict[str, Role] = {
    **dict.fromkeys(("-r", "--requirement"), "wanted"),
    **dict.fromkeys(("-c", "--constraint"), "constraint"),
    "--overrides": "override",
    "--excludes": "excluded",
}
# pip takes any start of these that fits only one.
_PIP_OPTIONS = [
    "--index-url",
    "--pypi-url",
    "--extra-index-url",
    "--no-index",
    "--constraint",
    "--requirement",
    "--find-links",
    "--no-binary",
    "--only-binary",
    "--prefer-binary",
    "--require-hashes",
    "--no-require-hashes",
    "--pre",
    "--all-releases",
    "--only-final",
    "--trusted-host",
    "--use-feature",
    "--config-settings",
]
_OTHER_NAMES = {
    "--pypi-url": "--index-url",
    "--uploaded-prior-to": "--exclude-newer",
    "-C": "--config-settings",
}
_INPUT_NAME = re.compile(r"(?i)require|reqs|constraint|environment|pyproject|conda|setup\.|\.in$")
_INPUT_SUFFIX = re.compile(r"\.(txt|in|pip|toml|ya?ml|lock|py|cfg)")
_PIP_ONLY = {
    **dict.fromkeys(
        ("--require-hashes", "--no-require-hashes"), "every file's hash is locked anyway"
    ),
    "--prefer-binary": "a release's wheel is always preferred to its source",
    "--no-build-isolation": "what builds against torch is not isolated anyway",
    "--no-deps": "every package's requirements are locked",
    **dict.fromkeys(
        ("--config-settings", "--global-option", "--install-option"),
        "set a build's options through its variables",
    ),
    **dict.fromkeys(
        ("--use-feature", "--use-deprecated", "--use-pep517", "--no-cache-dir", "--upgrade", "-U"),
        "it concerns only pip",
    ),
}
_MAX_DEPTH = 32
_MAX_LINE = 100_000
_MAX_LINES = 200_000  # each hash of a compiled requirements.txt has its own
# What `conda list --export` and `conda list --explicit` write.
_CONDA_LIST = re.compile(r"(?m)^(@EXPLICIT|# \$ conda create |[\w.-]+=[\w.+!]+=[\w.+]+ *$)")


def gather(path: Path, gathered: Gathered) -> None:
    _gather(path, gathered, Entry(text="", origin="", folder=path.parent), ())


def is_environment_yml(text: str) -> bool:
    return bool(re.search(r"""(?m)^[^\S\n]*["']?dependencies["']?[^\S\n]*:(?!:)""", text))


def take(items: Iterable[Item], gathered: Gathered, parents: tuple[str, ...] = ()) -> None:
    """Add what a table or a tool's settings gave."""
    for item in items:
        if isinstance(item, Entry):
            _line(item, gathered, parents)
        elif isinstance(item, GivenOption):
            outer = Entry(text="", origin=item.origin, folder=item.folder)
            _option(item, outer, gathered, parents)
        else:
            gathered.notes.append(item)


def _gather(path: Path, gathered: Gathered, outer: Entry, parents: tuple[str, ...]) -> None:
    """Read one input file.

    `outer` is the line that included this file, whose lines take after it.
    """
    gathered.paths.append(path)
    real = os.path.realpath(path)
    if (real, outer.role) in gathered.seen:
        return
    gathered.seen.add((real, outer.role))
    _check_place(path, outer, gathered)
    text = gathered.files.read(path)
    outer = replace(outer, folder=path.parent)
    parents = (*parents, real)

    def pip_line(line: str, origin: str, platforms: frozenset[str] | None) -> None:
        entry = replace(outer, origin=origin, fixed=True, platforms=platforms)
        for _, clean in _logical_lines(line, str(path)):
            _line(replace(entry, text=clean), gathered, parents)

    if path.name in ("setup.py", "setup.cfg"):
        _line(replace(outer, text="-e .", origin=f"{path}:1"), gathered, parents)
        return
    if is_script(path) and script_metadata(text) is not None:
        take(read_script(text, path, outer, gathered), gathered, parents)
        return
    if path.name == "pixi.toml":
        check_size(path, len(text), MAX_SETTINGS)
        take(read_pixi(text, path, outer, gathered), gathered, parents)
        return
    if is_pyproject(path, text):
        check_size(path, len(text), MAX_SETTINGS)
        take(read_pyproject(text, path, outer, gathered), gathered, parents)
        return
    if is_environment_yml(text):
        from cudalock.request.formats.environment_yml import read_environment

        check_size(path, len(text), MAX_SETTINGS)
        read_environment(text, path, gathered, pip_line)
        return
    is_conda_list = not outer.fixed and _CONDA_LIST.search(text)
    for origin, line in _logical_lines(text, str(path)):
        entry = replace(outer, text=line, origin=origin)
        if not is_conda_list:
            _line(entry, gathered, parents)
        elif match := re.fullmatch(r"([\w.-]+)=([^=]+)=pypi_0", line):
            _line(replace(entry, text=f"{match[1]}=={match[2]}", fixed=True), gathered, parents)
        elif line != "@EXPLICIT":
            _line(replace(entry, syntax="conda"), gathered, parents)


def _check_place(path: Path, outer: Entry, gathered: Gathered) -> None:
    """A clone can name any file on this machine. One outside it must at least look like input."""
    is_stream = not outer.origin and str(path).startswith(("/dev/fd/", "/dev/stdin"))
    is_stream = is_stream or str(path) == os.devnull
    if gathered.roots is None or is_stream or any(is_inside(path, each) for each in gathered.roots):
        return
    gathered.foreign_files.add(str(path))
    # A solve sends the names that it reads to an index, which a clone may have chosen.
    real = Path(os.path.realpath(path))
    is_above = real.parent != Path(os.path.expanduser("~")) and any(
        each.is_relative_to(real.parent) for each in gathered.roots
    )
    is_likely = outer.role != "wanted" or is_above
    is_input = _INPUT_NAME.search(f"{real.parent.name}/{real.name}") or is_likely
    if gathered.secrets and not (is_input and _INPUT_SUFFIX.fullmatch(real.suffix)):
        message = f"{real} is not read: it lies outside the project, and is not named like an input"
        raise bad_input_at(outer.origin, message, "if it is one, name it on the command line")


def _line(entry: Entry, gathered: Gathered, parents: tuple[str, ...]) -> None:
    gathered.count(entry.origin)
    if match := re.fullmatch(r"(?i)(conda|pip):(?!:) *(.*)", entry.text):
        in_conda = match[1].lower() == "conda"
        entry = replace(entry, text=match[2], syntax="conda" if in_conda else "wheels", fixed=True)
    if pasted := lines_of_command(entry.text, entry.origin):
        gathered.notes.append(read_as(entry.text, pasted))
        for line in pasted:
            _line(replace(entry, text=line), gathered, parents)
        return
    if match := re.fullmatch(r"(?:-e|--ed[itable]*)[ =]*(.+)", entry.text):
        entry = replace(entry, text=match[1].strip("\"'"), editable=True)
    options = entry.text
    if not entry.text.startswith("-"):
        hashes = "".join(re.findall(HASH_OPTION, entry.text))
        text, options = _split_requirement(re.sub(HASH_OPTION, "", entry.text))
        if filled := filled_entry(replace(entry, text=text + hashes), gathered):
            gathered.entries.append(filled)
    for setting in _split_options(options, entry.origin, entry.folder):
        _option(setting, entry, gathered, parents)


def _option(
    setting: GivenOption, entry: Entry, gathered: Gathered, parents: tuple[str, ...]
) -> None:
    if setting.flag in _PIP_ONLY:
        message = f"pip's {setting.flag} is not applied: {_PIP_ONLY[setting.flag]}"
        gathered.notes.append(Finding("input-changed", "note", message))
        return
    filled = filled_setting(setting, gathered, is_include=setting.flag in _INCLUDES)
    if filled and setting.flag in _INCLUDES:
        role = _INCLUDES[setting.flag] if entry.role == "wanted" else entry.role
        if parents and is_remote(parents[-1]) and not is_remote(filled.value):
            # The file's name keeps its placeholders, as the rest of its address does.
            folder = parents[-1].partition("?")[0].rpartition("/")[0]
            filled = replace(setting, value=f"{folder}/{setting.value}")
        _include(filled, replace(entry, syntax="wheels", role=role), gathered, parents)
    elif filled:
        gathered.settings.append(filled)


def _include(
    setting: GivenOption, outer: Entry, gathered: Gathered, parents: tuple[str, ...]
) -> None:
    place, path = setting.value, outer.folder / re.sub("^file:", "", setting.value)
    if (place if is_remote(place) else os.path.realpath(path)) in parents:
        raise bad_input_at(outer.origin, f"{setting.value} includes itself")
    if len(parents) > _MAX_DEPTH:
        raise bad_input_at(outer.origin, f"includes are nested more than {_MAX_DEPTH} deep")
    if is_remote(place):
        _gather_remote(place, outer, gathered, parents)
    elif os.path.isfile(path) or place == os.devnull:
        _gather(path, gathered, outer, parents)
    else:
        fix = f"correct {setting.name}, or pass --isolated" if setting.on_machine else ""
        raise bad_input_at(outer.origin, f"there is no file {setting.value!r} to include", fix)


def _gather_remote(url: str, outer: Entry, gathered: Gathered, parents: tuple[str, ...]) -> None:
    """Read an input that is named by its URL.

    `check` uses no network, so for it the address stands for the file.
    """
    shown = redact(url, values=False)
    if gathered.fetch is None:
        gathered.unread.append(f"{outer.role} {shown}")
    elif (url, outer.role) not in gathered.seen:
        gathered.seen.add((url, outer.role))
        for origin, line in _logical_lines(gathered.fetch(url, outer.origin), shown):
            _line(replace(outer, text=line, origin=origin), gathered, (*parents, url))


def _split_requirement(line: str) -> tuple[str, str]:
    """A requirement, and the options after it. Some other command stays whole, for its error."""
    match = re.search(r" (?=-[fi] |--(?!hash)[a-z])", line)
    if match is None or re.match(r"\S*(pip3?|python3?|uv|conda|mamba) ", line):
        return line, ""
    return line[: match.start()].rstrip(), line[match.end() :]


def _logical_lines(text: str, path: str) -> Iterator[tuple[str, str]]:
    """Lines without comments, joined at backslashes, each with the place where it starts."""
    if text.count("\n") > _MAX_LINES:
        raise bad_input(f"{path} has more than {_MAX_LINES} lines")
    pending, start = "", 0
    for number, line in enumerate([*text.split("\n"), ""], 1):
        # Text pasted from a web page or a word processor has odd spaces and invisible marks.
        line = re.sub(r"[^\S ]", " ", re.sub("[\u200b-\u200f\u2060\ufeff]", "", line))
        line = re.sub(r"(^| )#.*", "", line).rstrip()
        start = start if pending else number
        pending += line.removesuffix("\\")
        if len(pending) > _MAX_LINE:
            raise bad_input_at(f"{path}:{start}", f"the line is longer than {_MAX_LINE} characters")
        if not line.endswith("\\"):
            if pending.strip():
                yield f"{path}:{start}", pending.strip()
            pending = ""


def _split_options(line: str, origin: str, folder: Path) -> list[GivenOption]:
    """Split a line into its options.

    A value runs to the next option, so `--gpu RTX 4090` needs no quotes.
    """
    try:
        words = shell.split(line.translate(str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")))
    except ValueError:
        raise bad_input_at(origin, "a quotation mark is not closed") from None
    groups: list[list[str]] = []
    for word in words:
        if word.startswith("--"):
            groups.append(word.split("=", 1))
        elif word.startswith("-"):
            groups.append([word[:2], word[2:]])
        else:
            groups[-1].append(word)
    settings = []
    for flag, *values in groups:
        meant = [each for each in _PIP_OPTIONS if each.startswith(flag)]
        if len(meant) == 1 and flag not in OPTIONS:
            flag = meant[0]
        flag = _OTHER_NAMES.get(flag, flag)
        settings.append(GivenOption(flag, " ".join(filter(None, values)), origin, folder))
    return settings
