"""The project's own files and folders that its README says to install, as in `cd core`."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from cudalock.commands.init.mentions import is_forbidden
from cudalock.imports.tree import Tree
from cudalock.index.trees import PROJECT_FILES
from cudalock.request.install_commands import INSTALLER, parse_arguments

Kind = Literal["pip", "conda", "package"]

_GUIDE = r"(install(ation)?|setup|getting[-_]started)(\.md|\.rst|\.txt)?"
_COMMAND = re.compile(
    r"(?<![\w/.-])(?:cd +(?P<folder>[^\s`&|;#]+)"
    r"|git clone (?P<clone>[^`&|;#]*)"
    r"|(?P<setup>python[0-9.]* +setup\.py +(?:\w+ +)?(?:install|develop))"
    rf"|{INSTALLER} +(?:env +)?(?:install|create|update|sync)\b(?P<arguments>[^`&|;#]*))"
)
_ABOUT_SETUP = re.compile(
    r"(?i)install|set[- ]?up|environment|requi[rs]|depend|get\w* started|quick ?start"
)
_OPTIONAL = re.compile(r"(?i)optional|contribut|for develop|if you (also )?(want|wish|need|plan)")
_ASIDE = re.compile(
    r"(?i)(^|[/_.-])(dev(elop\w*)?|docs?|test(s|ing)?|lint|ci|demos?|gradio|optional|extras?"
    r"|cpu|mac(os)?|osx|mps|win(dows)?|rocm|amd|[nxt]pu)([/_.-]|$)"
)


class Step(NamedTuple):
    """One list or package of the project's that a text says to install."""

    kind: Kind
    path: str
    """From the project's top, which is itself `.`."""
    origin: str
    block: str
    """Where its block of commands starts. Any other line, such as `# or`, starts a new one."""
    extras: tuple[str, ...] = ()
    is_optional: bool = False
    """It is for one feature, and not part of the setup."""


def read_steps(tree: Tree) -> list[Step]:
    """Return the steps of a project's README and install guides, one for each path."""
    names = [*tree.named_like(r"readme(\.md|\.rst|\.txt)?"), *tree.named_like(_GUIDE)]
    for folder in ("docs", "doc"):
        guides = filter(re.compile(_GUIDE, re.I).fullmatch, sorted(tree.names_in(folder)))
        names += [f"{folder}/{name}" for name in guides]
    steps = [step for name in names for step in _Text(tree, name).steps()]
    first: dict[str, Step] = {}
    for step in sorted(steps, key=lambda step: step.is_optional):
        if not _ASIDE.search(step.path):
            first.setdefault(step.path, step)
    return list(first.values())


def is_package(tree: Tree, folder: str) -> bool:
    """Tell whether a folder can be installed, with all of its build files inside the project."""
    paths = (posixpath.normpath(f"{folder}/{name}") for name in PROJECT_FILES)
    texts = [tree.text(path) for path in paths if tree.has_file(path)]
    marks = r"setup\(|\[(build-system|options|project)\]"
    return all(texts) and re.search(marks, "".join(texts)) is not None


class _Text:
    """Follows the commands of one text, as a reader who types them would."""

    def __init__(self, tree: Tree, filename: str) -> None:
        self._tree = tree
        self._filename = filename
        self._folder: str | None = "."
        """None in a folder that is not the project's, such as another clone."""
        self._clones: dict[str, bool] = {}
        """The folders that `git clone` made, each with whether it is this project."""
        self._headings: dict[int, str] = {}
        self._block = ""
        self._first_section: dict[int, str] | None = None
        """The headings above the first install command."""

    def steps(self) -> Iterator[Step]:
        is_code = False
        previous = ""
        for number, line in _joined_lines(self._tree.text(self._filename)):
            if not re.match(r"[\s$>]*(cd|git|python|source|uv|\w*(conda|mamba|pip))", line):
                self._block = f"{self._filename}:{number}"
            if line.lstrip().startswith(("```", "~~~")):
                is_code = not is_code
            elif not is_code and (heading := re.match(r"(#+) (.*)", line)):
                self._enter_section(len(heading[1]), heading[2])
                previous = ""
            elif line.strip():
                if not line.lstrip().startswith("#"):
                    is_optional = bool(_OPTIONAL.search(f"{previous}\n{line}"))
                    yield from self._commands(line, f"{self._filename}:{number}", is_optional)
                previous = "" if _COMMAND.search(line) and " cd " not in f" {line}" else line

    def _enter_section(self, level: int, title: str) -> None:
        above = {other: text for other, text in self._headings.items() if other < level}
        is_title = level == 1 and not self._headings and self._filename.lower().startswith("readme")
        self._headings = {**above, level: "" if is_title else title}
        self._folder = "."

    def _commands(self, line: str, origin: str, is_optional: bool) -> Iterator[Step]:
        for match in _COMMAND.finditer(line):
            if is_forbidden(line[: match.start()]):
                continue
            if match["folder"]:
                self._change_folder(match["folder"].strip("\"'"))
            elif match["clone"] is not None:
                self._clone(match["clone"].split())
            else:
                is_setup = self._is_in_setup()
                for kind, written in _named_paths(match):
                    if step := self._step(kind, written, origin):
                        yield step._replace(is_optional=is_optional or not is_setup)

    def _is_in_setup(self) -> bool:
        """Is this the first section that installs anything, or one that is titled as the setup?"""
        if self._first_section is None:
            self._first_section = self._headings
        titles = " ".join(self._headings.values())
        is_setup = self._headings == self._first_section or _ABOUT_SETUP.search(titles)
        return bool(is_setup) and not _OPTIONAL.search(titles)

    def _clone(self, words: list[str]) -> None:
        places = [word for word in words if not word.startswith("-")]
        if not places:
            return
        name = places[-1].rstrip("/").rpartition("/")[2].removesuffix(".git")
        is_first = not self._clones and self._first_section is None
        self._clones[name] = is_first or self._tree.root.name.lower().endswith(name.lower())

    def _change_folder(self, written: str) -> None:
        top, _, below = posixpath.normpath(written).partition("/")
        if top == "..":
            place = posixpath.normpath(f"{self._folder or 'elsewhere'}/{written}")
            self._folder = place if self._tree.names_in(place) and ".." not in place else "."
            return
        places = [f"{self._folder or '.'}/{written}", written]
        if self._clones.get(top) and self._folder == ".":
            self._clones[top] = False  # a package of the same name may lie within
            places.insert(0, below or ".")
        elif top not in self._clones and self._tree.root.name.lower().endswith(top.lower()):
            places.append(below or ".")
        inside = (place for place in map(posixpath.normpath, places) if place[0] not in "/~")
        self._folder = next(filter(self._tree.names_in, inside), None)

    def _step(self, kind: Kind, written: str, origin: str) -> Step | None:
        """Find a path from the current folder. Texts often start again at the top, unsaid."""
        place, _, extras = written.strip("\"'").partition("[")
        if self._folder is None or not place or place.startswith(("/", "~")):
            return None
        for folder in (self._folder, "."):
            path = posixpath.normpath(f"{folder}/{place}")
            if is_package(self._tree, path) if kind == "package" else self._tree.has_file(path):
                return Step(kind, path, origin, self._block, tuple(re.findall(r"[\w.-]+", extras)))
        return None


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its number. A backslash at the end joins the next to it."""
    number = 1
    for line in re.split(r"(?<!\\)\n", text.replace("\r", "")):
        yield number, line.replace("\\\n", " ")
        number += 1 + line.count("\n")


def _named_paths(command: re.Match[str]) -> Iterator[tuple[Kind, str]]:
    """Yield what an install command names that may be a list or a package's folder."""
    if command["setup"]:
        yield "package", "."
        return
    is_conda = bool(command["conda"])
    words = re.sub(r", +(?=[^\[]*\])", ",", command["arguments"]).replace("\\", "").split()
    for flag, value, _ in parse_arguments(words, is_conda=is_conda):
        if is_conda:
            if flag in ("-f", "--file"):
                yield "conda", value
        elif flag in ("-r", "--requirement"):
            yield "pip", value
        elif flag in ("-e", "--editable") or (not flag and re.match(r"""["']?\.|.*/""", value)):
            yield "package", value
