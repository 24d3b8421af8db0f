"""A set of packages as `import` would see them: does it have a module, or a name in one?"""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from cudalock.imports.code import Code
from cudalock.imports.summary import Summary
from cudalock.imports.table import import_names, likely_providers, providers
from cudalock.imports.uses import Use, absolute

_MOST_STARS = 30  # modules that are searched for one name


class Presence(enum.IntEnum):
    """Where several modules may supply a name, the highest of their answers counts."""

    MISSING = 0
    DOUBTFUL = 1
    """It is not to be seen, but the package could make it at run time."""
    UNKNOWN = 2
    PRESENT = 3


class Answer(NamedTuple):
    """What looking up a use has found."""

    presence: Presence
    name: str = ""
    """The dotted name at which the search ended."""
    package: Code | None = None
    """The package that lacks it; None if none has its top-level module."""


class Module(NamedTuple):
    """A module, with its package and its file. A folder with no `__init__` has an empty path."""

    name: str
    package: Code
    path: str

    @property
    def is_package(self) -> bool:
        """Whether it can have submodules."""
        return not self.path or "/__init__." in self.path

    @property
    def summary(self) -> Summary:
        """What it defines and uses."""
        return self.package.summary(self.path) if self.path else Summary("static")

    def resolve(self, relative: str) -> str:
        """Return the absolute name of a module that it imports."""
        return absolute(relative, self.name if self.is_package else self.name.rpartition(".")[0])


class Site:
    """The packages of one environment, as its site-packages would hold them."""

    def __init__(self, packages: Mapping[str, Code], unread: Collection[str] = ()) -> None:
        """`unread` names further packages, whose files are not to be had."""
        self.packages = packages
        self._unread = unread
        self._found: dict[str, Module | None] = {}
        self._owners: dict[str, list[Code]] = {}

    def find(self, name: str) -> Module | None:
        """Find a module. Unlikely packages are listed only if the likely ones lack it."""
        if name not in self._found:
            self._found[name] = self._search(name)
        return self._found[name]

    def look_up(self, use: Use) -> Answer:
        """Tell whether a use, which has an absolute module name, finds its name."""
        module = self.find(use.top)
        if module is None:
            return self._without_top(use)
        for part in use.module.split(".")[1:]:
            if (child := self.find(f"{module.name}.{part}")) is None:
                name = f"{module.name}.{part}"
                return Answer(self._of_submodule(module, part), name, module.package)
            module = child
        written = use.module
        for name in use.names:
            written += f".{name}"
            if (inner := self._module_named(module, name)) is None:
                return Answer(self._of_name(module, name), written, module.package)
            module = inner
        return Answer(Presence.PRESENT, written, module.package)

    def submodule(self, module: Module, name: str) -> Module | None:
        """One from the same package, so that no other's list is read for a plain name."""
        dotted = f"{module.name}.{name}"
        if not module.path:
            return self.find(dotted)
        path = module.package.modules.get(dotted)
        return None if path is None else Module(dotted, module.package, path)

    def _search(self, name: str) -> Module | None:
        top = name.partition(".")[0]
        likely = [
            self.packages[known] for known in likely_providers(name) if known in self.packages
        ]
        owners = self._owners.setdefault(top, [])
        if not (likely or owners) and self._is_unread(name):
            return None
        folder = None
        for package in self._likeliest_first([*owners, *likely], top):
            path = package.modules.get(name)
            if path is None:
                continue
            if package not in owners:
                owners.append(package)
            if path or package in likely or "." in name:
                return Module(name, package, path)
            folder = folder or Module(name, package, path)
        return folder

    def _likeliest_first(self, likely: Sequence[Code], top: str) -> Iterator[Code]:
        yield from likely
        part = top.strip("_").lower()[:4]
        yield from sorted(
            self.packages.values(), key=lambda package: (part not in package.name, package.name)
        )

    def _is_unread(self, module: str) -> bool:
        return any(name in self._unread for name in likely_providers(module))

    def _without_top(self, use: Use) -> Answer:
        known = [self.packages[name] for name in providers(use.dotted) if name in self.packages]
        if known and known[0].is_whole:
            return Answer(Presence.DOUBTFUL, use.top, known[0])
        sources = [package for package in self.packages.values() if not package.is_whole]
        if providers(use.dotted):
            may_be_hidden = bool(known) or self._is_unread(use.dotted)
        else:
            may_be_hidden = any(_may_build(package, use.top) for package in sources)
            may_be_hidden |= not all(map(import_names, self._unread))
        if may_be_hidden or any(
            _adds_folder_with(package, use.top) for package in self.packages.values()
        ):
            return Answer(Presence.UNKNOWN)
        return Answer(Presence.MISSING, use.top)

    def _of_submodule(self, parent: Module, name: str) -> Presence:
        """Judge a submodule that is no file."""
        is_shared = not parent.path and bool(self._unread)
        if is_shared or not (parent.is_package and parent.package.is_whole):
            return Presence.UNKNOWN
        redirecting = [module for module in self._lineage(parent) if module.summary.redirects]
        is_mentioned = any(name in module.summary.words for module in redirecting)
        if is_mentioned or name in parent.summary.defines or not self._is_readable(parent):
            return Presence.UNKNOWN
        return Presence.DOUBTFUL if redirecting else Presence.MISSING

    def _is_readable(self, module: Module) -> bool:
        return all(
            not ancestor.path or ancestor.path.endswith(".py") for ancestor in self._lineage(module)
        )

    def _lineage(self, module: Module) -> Iterator[Module]:
        name = module.name
        while name:
            if found := self.find(name):
                yield found
            name = name.rpartition(".")[0]

    def _module_named(self, module: Module, name: str) -> Module | None:
        """The module that a name in another one stands for, if that is certain."""
        summary = module.summary
        if name not in summary.defines:
            return None if summary.stars else self.submodule(module, name)
        alias = dict(summary.aliases).get(name)
        origin = alias and module.resolve(alias.module)
        if alias is None or origin not in module.package.modules:
            return None
        source = Module(origin, module.package, module.package.modules[origin])
        if alias.name is None:
            return source
        is_rebound = origin != module.name and alias.name in source.summary.defines
        return None if is_rebound else self.submodule(source, alias.name)

    def _of_name(self, module: Module, name: str) -> Presence:
        if name.startswith("__") or self.submodule(module, name):
            return Presence.PRESENT
        if not module.path:
            return self._of_submodule(module, name)
        presence = Presence.MISSING
        queue = [module]
        for searched in queue:
            presence = max(presence, self._in_own_text(searched, name))
            if presence == Presence.PRESENT:
                return presence
            for star in searched.summary.stars:
                dotted = searched.resolve(star)
                path = searched.package.modules.get(dotted)
                if path is None or len(queue) >= _MOST_STARS:
                    presence = max(presence, Presence.UNKNOWN)
                elif (source := Module(dotted, searched.package, path)) not in queue:
                    queue.append(source)
        if module.is_package and not module.package.is_whole:
            return Presence.UNKNOWN
        return presence

    def _in_own_text(self, module: Module, name: str) -> Presence:
        summary = module.summary
        stub = f"{module.path}i"
        if name in summary.defines or f"{module.name}.{name}" in module.package.modules:
            return Presence.PRESENT
        if summary.style == "static":
            return Presence.MISSING
        if name in summary.quoted:
            return Presence.PRESENT
        has_stub = stub in module.package.paths
        if has_stub and name in module.package.summary(stub).defines:
            return Presence.PRESENT
        lists_names = has_stub or len(summary.quoted - {"__main__"}) > 0
        if summary.style == "opaque" or name in summary.words or not lists_names:
            return Presence.UNKNOWN
        return Presence.DOUBTFUL


def _may_build(source: Code, top: str) -> bool:
    """A build may make a module that its sources do not show, most likely one named like it."""
    stem = top.strip("_").lower().partition("_")[0]
    return not source.modules or stem in source.name or top.startswith("_")


def _adds_folder_with(package: Code, top: str) -> bool:
    """A .pth file can put a folder of the package on the path."""
    has_pth = any(path.endswith(".pth") and "/" not in path for path in package.paths)
    shallow = (name for name in package.modules if name.count(".") < 3 and "_vendor" not in name)
    return has_pth and any(name.endswith(f".{top}") for name in shallow)
