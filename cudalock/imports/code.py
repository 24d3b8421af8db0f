"""A package's modules, wherever its files lie."""

from __future__ import annotations

import abc
import re
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from cudalock.imports.summary import UNREADABLE, Summary, summarize
from cudalock.imports.table import import_names

MOST_BYTES = 2 << 20  # a larger module is data
_CODE = re.compile(r"((?:\w+/)*\w+)(\.py|\.pyc|(\.[\w-]+)?\.(so|pyd))")
_NOT_ITS_OWN = re.compile(
    r"_.*|tests?|testing|docs?|examples?|benchmarks?|scripts|setup|tools|utils"
)


def is_of_interest(path: str) -> bool:
    """Tell whether a file is a module, a stub, or a .pth file."""
    return path.endswith((".py", ".pyi", ".pth")) or _CODE.fullmatch(path) is not None


class Code(abc.ABC):
    """The modules of one release of one package."""

    def __init__(self, name: str, version: str) -> None:
        self.name = name
        self.version = version
        self._summaries: dict[str, Summary] = {}

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def is_whole(self) -> bool:
        """False for sources, whose build may add modules, and for what could not be read."""
        return True

    @cached_property
    def paths(self) -> Collection[str]:
        """Its files as they lie in site-packages, as far as they are of interest."""
        return self._list()

    @cached_property
    def modules(self) -> dict[str, str]:
        """The file of each module. A folder without an `__init__` has the empty path."""
        found: dict[str, str] = {}
        # As in Python, a package goes before a module, and a compiled one before its source.
        for path in sorted(
            self.paths, key=lambda path: ("/__init__." in path, not path.endswith(".py"))
        ):
            if match := _CODE.fullmatch(path):
                name = match[1].removesuffix("/__init__").replace("/", ".")
                found[name] = path
                while (name := name.rpartition(".")[0]) and name not in found:
                    found[name] = ""
        return found

    def summary(self, path: str) -> Summary:
        """Return what one of its files defines and uses."""
        if path not in self._summaries:
            is_source = path.endswith((".py", ".pyi"))
            self._summaries[path] = self._summarize(path) if is_source else UNREADABLE
        return self._summaries[path]

    def main_modules(self) -> list[str]:
        """What somebody who asks for the package means to import; nothing if that is unclear."""
        own = {name for name, path in self.modules.items() if path}
        for name in import_names(self.name):
            if name in own:
                return [name]
        plain = _squeezed(self.name)
        for name in sorted(own):
            if _squeezed(name) == plain:
                return [name]
        tops = [name for name in own if "." not in name and not _NOT_ITS_OWN.fullmatch(name)]
        return tops if len(tops) == 1 else []

    def command_modules(self) -> list[str]:
        """Those in which its console scripts start, where that is known."""
        return []

    @abc.abstractmethod
    def _list(self) -> Collection[str]: ...

    @abc.abstractmethod
    def _summarize(self, path: str) -> Summary: ...


class InstalledCode(Code):
    """The modules of a package on disk."""

    def __init__(self, name: str, version: str, folder: Path, files: Sequence[str]) -> None:
        super().__init__(name, version)
        self._folder = folder
        self._files = files

    def _list(self) -> Collection[str]:
        return set(filter(is_of_interest, self._files))

    def _summarize(self, path: str) -> Summary:
        source = _read_source(self._folder / path)
        return UNREADABLE if source is None else summarize(source)


def _read_source(path: Path) -> str | None:
    """None for what is not a readable file of a sane size."""
    try:
        if path.is_file() and path.stat().st_size <= MOST_BYTES:
            return path.read_text("utf-8-sig", errors="replace")
    except OSError:
        pass
    return None


def _squeezed(name: str) -> str:
    """Return a name without its separators, in lower case."""
    return re.sub(r"[-_.]", "", name).lower()
