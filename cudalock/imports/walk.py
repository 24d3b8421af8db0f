"""Following imports from some starting points, to find what would fail."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.cuda.conda import allows
from cudalock.imports.code import Code
from cudalock.imports.site import Module, Presence, Site
from cudalock.imports.table import (
    OLD_PROTOC,
    PYTHON,
    Removal,
    is_followed,
    is_standard,
    likely_providers,
    removal_of,
)
from cudalock.imports.uses import Use

# The limits count modules and not time, so that the answer is the same with any cache.
_MOST_MODULES = 900
_MOST_IN_A_PACKAGE = 250


@dataclass(frozen=True, slots=True)
class LocatedUse:
    """Where a use stands."""

    package: Code | None
    """None in the project's own code."""
    path: str
    use: Use

    @property
    def line(self) -> str:
        """Return it as `file:line`."""
        return f"{self.path}:{self.use.line}"

    @property
    def importer(self) -> str | None:
        """Return the name of its package, or None in the project's own code."""
        return self.package.name if self.package else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Break:
    """A name that is used and seems not to be there. `diagnosis.imports` words it."""

    use: Use
    """The use, as it was looked up."""
    name: str
    importer: str | None
    """The package that has the use; None for the project."""
    provider: str | None
    """The package that lacks it; None if no package has its top-level module."""
    place: LocatedUse | None = None
    """None where only a log tells of it."""
    is_certain: bool = True
    """Otherwise it counts only if another release is seen to have the name."""
    removal: Removal | None = None


class Walk:
    """A walk over the modules that some imports load, which checks each of their uses."""

    def __init__(
        self, site: Site, versions: Mapping[str, str], follows: Callable[[str], bool]
    ) -> None:
        """`versions` has every package and Python. `follows` says whose own imports are checked."""
        self._site = site
        self._versions = versions
        self._follows = follows
        self._queue: deque[LocatedUse] = deque()
        self._loaded: set[str] = set()
        self._counts: dict[str, int] = {}
        self._patches: set[str] = set()
        self.unfinished: set[str] = set()
        """The packages that have modules which it came to and, at a limit, did not read."""

    def find_breaks(
        self, places: Iterable[LocatedUse], modules: Iterable[str], patches: Iterable[str] = ()
    ) -> list[Break]:
        """Return the breaks that some uses in the project, and the import of some modules, meet."""
        self._queue += places
        self._patches.update(patches)
        for name in modules:
            self._load_with_parents(name)
        breaks: dict[tuple[str | None, str], Break] = {}
        while self._queue:
            if found := self._check(self._queue.popleft()):
                breaks.setdefault((found.importer, found.name), found)
        return [found for found in breaks.values() if not is_patched(found.name, self._patches)]

    def _check(self, place: LocatedUse) -> Break | None:
        use = place.use
        if use.is_optional and not self._is_evaluated(use):
            return None
        if use.top == "distutils" and self._site_has_distutils():
            use = use._replace(module=f"setuptools._{use.module}")
        if found := self._known_removal(place, use):
            return found
        if is_standard(use.top) or use.module == OLD_PROTOC.name:
            return None
        is_own = place.package is not None and use.top in place.package.modules
        if use.kind == "import":
            self._load_with_parents(use.module, use.names)
            if not is_own:
                self._load_outward_uses(use)
        if is_own or use.top == "__main__":  # a release agrees with itself
            return None
        return self._look_up(place, use)

    def _look_up(self, place: LocatedUse, use: Use) -> Break | None:
        answer = self._site.look_up(use)
        if answer.presence > Presence.DOUBTFUL:
            return None
        if answer.package is None and (use.is_optional or use.kind == "attribute"):
            return None
        if answer.package is None and place.package and _has_inner_copy(place.package, use.top):
            return None
        # Compiled code can add names to any module, and an attribute can be set from anywhere.
        is_module = f"{use.module}.".startswith(f"{answer.name}.")
        is_plain = is_module or (use.kind == "import" and _is_pure(answer.package))
        provider = None
        if answer.package and not _is_shared_folder(self._site, answer.name):
            provider = answer.package.name
        return Break(
            place=place,
            use=use,
            name=answer.name.replace("setuptools._distutils", "distutils"),
            importer=place.importer,
            provider=provider,
            is_certain=answer.presence == Presence.MISSING and is_plain,
        )

    def _is_evaluated(self, use: Use) -> bool:
        """Tell whether the conditions of a use are known to hold."""
        if not all(self._versions.keys() & likely_providers(module) for module in use.only_with):
            return False
        if use.pythons and self._versions.get(PYTHON, "0") not in SpecifierSet(use.pythons):
            return False
        if not use.fallback_for:
            return True
        first = Use(use.line, use.fallback_for[0], use.fallback_for[1:])
        if is_standard(first.top):
            return self._known_removal(LocatedUse(None, "", first), first) is not None
        return first.top == use.top and self._site.look_up(first).presence <= Presence.DOUBTFUL

    def _site_has_distutils(self) -> bool:
        """From release 60, setuptools puts its own distutils in the place of Python's."""
        setuptools = self._site.packages.get("setuptools")
        return setuptools is not None and Version(setuptools.version).major >= 60

    def _known_removal(self, place: LocatedUse, use: Use) -> Break | None:
        removal = OLD_PROTOC if use.module == OLD_PROTOC.name else removal_of(use.dotted)
        if removal is None:
            return None
        for name in removal.packages:
            version = self._versions.get(name)
            if not (version and allows(removal.lacking, version)):
                continue
            is_backported = name == PYTHON and "." not in removal.name and self._site.find(use.top)
            if not is_backported:
                return Break(
                    place=place,
                    use=use,
                    name=removal.name,
                    importer=place.importer,
                    provider=name,
                    removal=removal,
                )
        return None

    def _load_with_parents(self, name: str, names: Iterable[str] = ()) -> None:
        """Load a module as Python does: its parents first, then the modules among `names`."""
        top, *parts = name.split(".")
        module = self._site.find(top)
        if module is None:
            return
        self._load(module)
        for part in parts:
            if not self._follows(module.package.name) and module.path:
                return
            module = self._site.submodule(module, part)
            if module is None:
                return
            self._load(module)
        for imported in names:
            child = self._site.submodule(module, imported)
            if child and self._follows(child.package.name):
                self._load(child)

    def _load_outward_uses(self, use: Use) -> None:
        """Of a package that is not followed, check what one part of it asks of other packages.

        `import torch` does not load torch.utils.tensorboard, which has needs that torch omits.
        """
        top = self._site.find(use.top)
        if top is None or is_followed(top.package.name):
            return
        name = use.dotted if use.dotted in top.package.modules else use.module
        path = top.package.modules.get(name)
        if path and "." in name and name not in self._loaded:
            self._loaded.add(name)
            for inner in top.package.summary(path).uses:
                if inner.kind != "siblings" and inner.top and inner.top not in top.package.modules:
                    self._queue.append(LocatedUse(top.package, path, inner))

    def _load(self, module: Module) -> None:
        package = module.package
        count = self._counts.get(package.name, 0)
        if not module.path or module.name in self._loaded or not self._follows(package.name):
            return
        if count >= _MOST_IN_A_PACKAGE or len(self._loaded) >= _MOST_MODULES:
            self.unfinished.add(package.name)
            return
        self._loaded.add(module.name)
        self._counts[package.name] = count + 1
        summary = module.summary
        self._patches.update(map(module.resolve, summary.patches))
        for use in summary.uses:
            if use.kind == "siblings":
                self._load_siblings(module, use.module)
            else:
                self._queue.append(
                    LocatedUse(
                        package, module.path, use._replace(module=module.resolve(use.module))
                    )
                )

    def _load_siblings(self, module: Module, ending: str) -> None:
        folder = module.path.rpartition("/")[0]
        for name, path in sorted(module.package.modules.items()):
            if path.endswith(ending) and path.rpartition("/")[0] == folder:
                self._load(Module(name, module.package, path))


def is_patched(name: str, patches: Iterable[str]) -> bool:
    """Tell whether some code supplies a dotted name, or something that holds it."""
    return any(f"{name}.".startswith(f"{patched}.") for patched in patches)


def _has_inner_copy(package: Code, top: str) -> bool:
    """Does it bundle a module of this name? It then puts that folder on sys.path itself."""
    return any(path.endswith(f"/{top}.py") or f"/{top}/" in path for path in package.paths)


def _is_pure(package: Code | None) -> bool:
    return package is None or not any(path.endswith((".so", ".pyd")) for path in package.paths)


def _is_shared_folder(site: Site, name: str) -> bool:
    """Would the missing module lie in a namespace such as `google`, which is nobody's own?"""
    if name.count(".") != 1:
        return False
    parent = site.find(name.partition(".")[0])
    if parent is None or parent.path:
        return False
    return parent.package.name not in likely_providers(name)
