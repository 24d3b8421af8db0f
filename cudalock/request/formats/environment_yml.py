"""Reading environment.yml.

The document is walked as nodes, never built: every value keeps its text and its line, and an
alias is not expanded.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml

from cudalock.core.findings import BadInput, Finding
from cudalock.files.storage import MAX_SETTINGS
from cudalock.request.conda_specs import selected_platforms
from cudalock.request.entries import Entry, Gathered
from cudalock.request.model import bad_input_at
from cudalock.request.options import GivenOption

Platforms = frozenset[str] | None
PipLine = Callable[[str, str, Platforms], None]


def read_environment(text: str, path: Path, gathered: Gathered, pip_line: PipLine) -> None:
    """Read an environment.yml.

    `pip_line` is given each line of the pip sections, with its origin and selector.
    """
    _Document(text, path, gathered, pip_line).read()


class _Document:
    def __init__(self, text: str, path: Path, gathered: Gathered, pip_line: PipLine) -> None:
        # YAML allows no tab in an indent, nor the odd spaces of text pasted from a web page.
        text = re.sub(r"[^\S\n\t]", " ", re.sub("[\u200b-\u200f\u2060\ufeff]", "", text))
        self._lines = [line.expandtabs(4) for line in text.split("\n")]
        self._path = path
        self._gathered = gathered
        self._pip_line = pip_line
        self._sections: set[int] = set()
        self._characters = 0

    def read(self) -> None:
        gathered, folder = self._gathered, self._path.parent
        adds_configured = True
        for key, value in self._pairs(self._compose(), "the file"):
            if key == "dependencies":
                for item in self._items(value, key):
                    self._dependency(item)
            elif key == "channels":
                for item in self._items(value, key):
                    name = self._text(item)
                    if name == "nodefaults":
                        adds_configured = False
                    elif self._for_linux(item):
                        gathered.settings += [
                            GivenOption("--channel", name, self._origin(item), folder)
                        ]
            elif key == "name" and isinstance(value, yaml.ScalarNode):
                gathered.name = gathered.name or self._text(value)
            elif key == "platforms":
                gathered.platforms += map(self._text, self._items(value, key))
            elif key == "pip-repositories":
                for item in self._items(value, key):
                    self._pip_line(
                        f"--extra-index-url {self._text(item)}", self._origin(item), None
                    )
            elif key == "variables":
                for name, node in self._pairs(value, key):
                    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                        raise self._error(node, f"{name!r} is not the name of a variable")
                    gathered.variables[name] = self._text(node)
            elif key == "pip":
                raise self._error(value, "`pip:` has to be an item of `dependencies`")
        gathered.adds_configured_channels |= adds_configured

    def _compose(self) -> yaml.Node:
        try:
            node = yaml.compose("\n".join(self._lines), yaml.SafeLoader)
        except yaml.YAMLError as error:
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
            origin = f"{self._path}:{mark.line + 1 if mark else 1}"
            message = f"this is not valid YAML: {problem or 'it has a control character'}"
            raise bad_input_at(
                origin, message, "check the indentation, and that each item starts with `- `"
            ) from None
        except RecursionError:
            raise bad_input_at(str(self._path), "it is nested too deeply") from None
        assert node is not None
        return node

    def _dependency(self, item: yaml.Node, platforms: Platforms = None) -> None:
        if not isinstance(item, yaml.MappingNode):
            text, origin = self._text(item), self._origin(item)
            if item.end_mark.line > item.start_mark.line:
                raise self._error(
                    item,
                    "the next line is indented, or lacks its `- `",
                    "for a list of wheels, write `- pip:`",
                )
            platforms = self._selector(item) if platforms is None else platforms
            folder = self._path.parent
            entry = Entry(
                text=text, origin=origin, folder=folder, syntax="conda", platforms=platforms
            )
            self._gathered.count(origin)
            if text:
                self._gathered.entries.append(entry)
            return
        for key, value in self._pairs(item, "a dependency"):
            selected = re.fullmatch(r"sel\((.*)\)", key)  # micromamba's form
            if key == "pip":
                self._pip_section(value, self._selector(item))
            elif (
                selected and isinstance(value, yaml.ScalarNode) and selected_platforms(selected[1])
            ):
                self._dependency(value, selected_platforms(selected[1]))
            else:
                raise self._error(item, f"`{key}:` is not a package or a `pip:` section")

    def _pip_section(self, section: yaml.Node, outer: Platforms) -> None:
        for item in self._items(section, "pip"):
            own = self._selector(item)
            self._pip_line(self._text(item), self._origin(item), outer if own is None else own)

    def _pairs(self, node: yaml.Node, what: str) -> Iterator[tuple[str, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode) and not self._is_empty(node):
            raise self._error(node, f"{what} has to be a mapping")
        for key, value in node.value:
            yield self._text(key), value

    def _items(self, node: yaml.Node, key: str) -> list[yaml.Node]:
        if not isinstance(node, yaml.SequenceNode) and not self._is_empty(node):
            raise self._error(node, f"`{key}` has to be a list", "start each item with `- `")
        repeated = id(node) in self._sections  # through an alias, which adds nothing
        self._sections.add(id(node))
        return [] if repeated else list(node.value)

    @staticmethod
    def _is_empty(node: yaml.Node) -> bool:
        return isinstance(node, yaml.ScalarNode) and not node.value

    def _text(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self._error(node, "plain text is expected here", "check the indentation")
        self._characters += len(node.value) + 1
        if self._characters > 2 * MAX_SETTINGS:
            raise self._error(node, "its aliases expand to more than twice the limit of 1 MB")
        return str(node.value).strip()

    def _selector(self, node: yaml.Node) -> Platforms:
        match = re.search(r"\s#\s*\[([^\[\]]*)\]", self._lines[node.start_mark.line])
        platforms = selected_platforms(match[1]) if match else None
        if match and platforms is None and re.search(r"\bpy[0-9<>=!]*\b", match[1]):
            message = f"{self._origin(node)}: the selector [{match[1]}] is ignored, as conda does"
            self._gathered.notes.append(Finding("input-changed", "note", message))
        return platforms

    def _for_linux(self, node: yaml.Node) -> bool:
        return any(name.startswith("linux") for name in self._selector(node) or ["linux"])

    def _origin(self, node: yaml.Node) -> str:
        return f"{self._path}:{node.start_mark.line + 1}"

    def _error(self, node: yaml.Node, problem: str, fix: str = "") -> BadInput:
        return bad_input_at(self._origin(node), f"{problem}", fix)
