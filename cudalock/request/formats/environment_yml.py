"""Reading environment.yml.

The document is walked as nodes, never built: every value keeps its text and its line, and an
alias is not expanded.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

import yaml

from cudalock.core.findings import BadInput, Finding
from cudalock.files.storage import MAX_SETTINGS, compose_yaml
from cudalock.request.conda_specs import SELECTOR, selected_platforms
from cudalock.request.entries import VARIABLE_NAME, Entry, InputFile
from cudalock.request.formats.requirements_txt import INVISIBLE, logical_lines
from cudalock.request.model import bad_input_at
from cudalock.request.options import GivenOption

Platforms = frozenset[str] | None


def read_environment(file: InputFile) -> Iterator[Entry]:
    """Yield the lines of the `pip:` sections, and add all else to what is gathered.

    Conda's lines and channels are final as they stand: they hold no options, and no variables.
    """
    return _Document(file).read()


class _Document:
    def __init__(self, file: InputFile) -> None:
        # YAML allows no tab in an indent, nor the odd spaces of text pasted from a web page.
        text = re.sub(r"[^\S\n\t]", " ", INVISIBLE.sub("", file.text))
        self._lines = [line.expandtabs(4) for line in text.split("\n")]
        self._path = file.path
        self._outer = file.outer
        self._gathered = file.gathered
        self._sections: set[int] = set()
        self._characters = 0
        self._adds_configured_channels = True

    def read(self) -> Iterator[Entry]:
        gathered = self._gathered
        for key, value in self._pairs(self._compose(), "the file"):
            if key == "dependencies":
                for item in self._items(value, key):
                    yield from self._dependency(item)
            elif key == "channels" and self._outer.role != "constraint":
                for item in self._items(value, key):
                    self._channel(item)
            elif key == "name" and isinstance(value, yaml.ScalarNode):
                gathered.name = gathered.name or self._text(value)
            elif key == "platforms":
                gathered.platforms += map(self._text, self._items(value, key))
            elif key == "pip-repositories":
                for item in self._items(value, key):
                    yield from self._pip_lines(f"--extra-index-url {self._text(item)}", item, None)
            elif key == "variables":
                for name, node in self._pairs(value, key):
                    if not VARIABLE_NAME.fullmatch(name):
                        raise self._error(node, f"{name!r} is not the name of a variable")
                    gathered.variables[name] = self._text(node)
            elif key == "pip":
                raise self._error(value, "`pip:` has to be an item of `dependencies`")
        gathered.adds_configured_channels |= self._adds_configured_channels

    def _compose(self) -> yaml.Node:
        node = compose_yaml("\n".join(self._lines), self._path)
        assert node is not None
        return node

    def _channel(self, item: yaml.Node) -> None:
        name = self._text(item)
        if name == "nodefaults":
            self._adds_configured_channels = False
        elif any(platform.startswith("linux") for platform in self._selector(item) or ["linux"]):
            option = GivenOption("--channel", name, self._origin(item), self._path.parent)
            self._gathered.settings.append(option)

    def _dependency(self, item: yaml.Node) -> Iterator[Entry]:
        if not isinstance(item, yaml.MappingNode):
            self._conda_package(item, None)
            return
        for key, value in self._pairs(item, "a dependency"):
            selector = re.fullmatch(r"sel\((.*)\)", key)  # micromamba's form
            platforms = selected_platforms(selector[1]) if selector else None
            if key == "pip":
                yield from self._pip_section(value, self._selector(item))
            elif platforms and isinstance(value, yaml.ScalarNode):
                self._conda_package(value, platforms)
            else:
                raise self._error(item, f"`{key}:` is not a package or a `pip:` section")

    def _conda_package(self, item: yaml.Node, platforms: Platforms) -> None:
        text = self._text(item)
        if item.end_mark.line > item.start_mark.line:
            problem = "the next line is indented, or lacks its `- `"
            raise self._error(item, problem, "for a list of wheels, write `- pip:`")
        entry = Entry(text=text, origin=self._origin(item), folder=self._path.parent)
        if self._outer.role == "constraint":
            entry = replace(entry, role="constraint")
        entry = replace(entry, syntax="conda", platforms=platforms or self._selector(item))
        self._gathered.count(entry.origin)
        if text:
            self._gathered.entries.append(entry)

    def _pip_section(self, section: yaml.Node, outer: Platforms) -> Iterator[Entry]:
        for item in self._items(section, "pip"):
            own = self._selector(item)
            yield from self._pip_lines(self._text(item), item, outer if own is None else own)

    def _pip_lines(self, text: str, item: yaml.Node, platforms: Platforms) -> Iterator[Entry]:
        entry = replace(self._outer, origin=self._origin(item), fixed=True, platforms=platforms)
        for _, line in logical_lines(text, str(self._path)):
            yield replace(entry, text=line)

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
        match = SELECTOR.search(self._lines[node.start_mark.line])
        platforms = selected_platforms(match[1]) if match else None
        if match and platforms is None and re.search(r"\bpy[0-9<>=!]*\b", match[1]):
            message = f"{self._origin(node)}: the selector [{match[1]}] is ignored, as conda does"
            self._gathered.notes.append(Finding("input-changed", "note", message))
        return platforms

    def _origin(self, node: yaml.Node) -> str:
        return f"{self._path}:{node.start_mark.line + 1}"

    def _error(self, node: yaml.Node, problem: str, fix: str = "") -> BadInput:
        return bad_input_at(self._origin(node), f"{problem}", fix)
