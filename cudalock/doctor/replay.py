"""What the loader would do for each package, and where it would fail."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from cudalock.binary.elf import Dynamic
from cudalock.binary.loader import Loaded, Process
from cudalock.cuda.libraries import component_of, components, is_driver_library, soname_version
from cudalock.cuda.symbols import owner_of
from cudalock.cuda.tables import table
from cudalock.doctor.installation import Installation
from cudalock.install.hooks.plans import hooked_libraries
from cudalock.installed.packages import TORCH_LIBRARY, Package

# imports: a framework's import needs it. late: its first work on a GPU does.
# maybe: it is one of the libraries of a package that no table describes.
Stage = Literal["imports", "late", "maybe"]

_STAGES: dict[str, Stage] = {"first": "imports", "imports": "imports", "late": "late"}
_LOADS_BY_PATH = r"CDLL\(|LoadLibrary\(|load_library\(|pathfinder|\b(import|from) torch\b"
_PARTS = {"nvrtc": rb"libnvrtc-builtins[\w.-]*?\.so(?:\.[0-9]+)*", "cudnn": rb"libcudnn_\w+\.so"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Load:
    """One dlopen."""

    package: Package
    stage: Stage
    name: str
    group: Sequence[Loaded]
    """The file and all that it links. Empty if it was not found."""
    by: Loaded | None = None
    is_part: bool = False
    """`by` opens it as a part of itself, so both have to be of one release."""
    row: dict[str, Any] = field(default_factory=dict)
    """The package's, in data/loading.toml."""


@dataclass(slots=True)
class Replay:
    installation: Installation
    loads: list[Load] = field(default_factory=list)
    with_torch: Process | None = None
    """After `import torch`."""

    def start(self) -> Process:
        return Process(self.installation.machine, str(self.installation.environment.python))

    def run(self, packages: Iterable[Package]) -> None:
        followed: set[str] = set()
        for package in sorted(packages, key=lambda each: each is not self.installation.torch):
            family = package.family
            if family and (family.component or family.is_optional or family.role == "bindings"):
                continue
            row = _row_of(package)
            if row is None:
                self.open_files(package, _entries(package))
            elif row["marker"] not in followed:
                followed.add(row["marker"])
                self._follow(package, row)

    def open_files(self, package: Package, paths: Sequence[str]) -> None:
        files = list(filter(None, map(self.installation.machine.read, paths)))
        needed = [soname for file in files for soname in file.needed]
        uses_torch = any(map(TORCH_LIBRARY.match, needed)) or any(
            owner_of(symbol.name) == "torch"
            for file in files
            for symbol in file.imports
            if symbol.name.startswith(("_ZN", "TH"))
        )
        if self.with_torch and not package.version:  # a loose file is loaded by a torch program
            uses_torch |= any(self.with_torch.by_name(n) for n in needed if component_of(n))
        process = self.with_torch.fork() if uses_torch and self.with_torch else self.start()
        self._run_hook(package, process)
        own = {os.path.basename(path): path for path in package.library_paths}
        # Such a package, or the torch that it imports, may bring in any library of the environment.
        loads_by_path = cache(lambda: not uses_torch and package.mentions(_LOADS_BY_PATH))

        def fallback(soname: str) -> str | None:
            copies = self.installation.copies(soname)
            return own.get(soname) or (copies[0] if copies and loads_by_path() else None)

        process.fallback = fallback
        for path in paths:
            self._open(package, process, path, "maybe")

    def _follow(self, package: Package, row: dict[str, Any]) -> None:
        process = self._prepared(package, row)
        for key, stage in _STAGES.items():
            if key == "late" and package is self.installation.torch:
                self.with_torch = process.fork()
            for path in package.on_disk(*row.get(key, ())):
                if self.installation.machine.read(path):
                    self._open(package, process, path, stage, row, share=key == "first")
        opener = package.on_disk(*filter(None, [row.get("opener")]))
        by = next(iter(process.open(opener[0])), None) if opener else None
        for soname in self._opened_by_name(package, row):
            self._open(package, process, soname, "late", row, by=by)

    def _prepared(self, package: Package, row: dict[str, Any]) -> Process:
        """A process in which the package has loaded what it finds by itself."""
        process = self.start()
        self._run_hook(package, process)
        searches = row.get("searches")
        if searches and package.mentions(searches["text"], searches["file"]):
            process.fallback = lambda soname: next(iter(self._findable(soname)), None)
            own = (
                path
                for name in self._opened_by_name(package, row)
                for path in self._with_links(name)
            )
            _open_all(process, filter(self.installation.environment.holds, own))
        if "rescues" in row:
            stems = re.findall(r"""['"](lib[\w-]+\.so)\.\*""", _text(package.path(row["rescues"])))
            names = [n for stem in stems for n in self.installation.sonames if n.startswith(stem)]
            paths = {name: path for name in names for path in self.installation.copies(name)[:1]}
            trial = process.fork().open(package.on_disk(*row["first"])[0])
            if any(
                each.missing or (component_of(each.name) and each.undefined()) for each in trial
            ):
                _open_all(process, paths.values())
            process.fallback = paths.get
        return process

    def _findable(self, soname: str) -> list[str]:
        homes = (self.installation.environment.variables.get(n) for n in ("CUDA_HOME", "CUDA_PATH"))
        in_homes = (os.path.join(home, "lib64", soname) for home in homes if home)
        return [*self.installation.copies(soname), *filter(os.path.exists, in_homes)]

    def _with_links(self, soname: str, depth: int = 3) -> Iterator[str]:
        for path in self.installation.copies(soname)[:1]:
            file = self.installation.machine.read(path)
            if file and depth:
                for needed in file.needed:
                    if component_of(needed):
                        yield from self._with_links(needed, depth - 1)
            yield path

    def _opened_by_name(self, package: Package, row: dict[str, Any]) -> list[str]:
        build = package.evidence
        names = list(build.needs) if package.family and package.family.loads else []
        if build.cuda:
            for library in (components()[name] for name in row.get("opens", ())):
                assert build.cuda
                held = [
                    n for n in self.installation.sonames if n.startswith(f"{library.files[0]}.so.")
                ]
                names += filter(None, [library.soname(build.cuda) or min(held, default=None)])
        return [name for name in names if soname_version(name)]

    def _run_hook(self, package: Package, process: Process) -> None:
        if self.installation.environment.variables.get("CUDALOCK_PRELOAD") != "0":
            modules = {folder.partition(".")[0] for folder in package.folders}
            _open_all(process, map(str, hooked_libraries(Path(package.site), modules)))

    def _open(
        self,
        package: Package,
        process: Process,
        name: str,
        stage: Stage,
        row: dict[str, Any] | None = None,
        **how: Any,
    ) -> None:
        group, row = process.open(name, **how), row or {}
        wanted = [soname for each in group for soname in each.missing] if group else [name]
        if group and stage == "late":
            wanted += group[0].links
        if any(re.match(row.get("optional", "$^"), soname) for soname in wanted):
            return
        by = how.get("by")
        self.loads.append(
            Load(package=package, stage=stage, name=name, group=group, by=by, row=row)
        )
        later: Stage = "maybe" if stage == "maybe" else "late"
        for library in group:
            for part in _parts_of(library.file, library.name):
                found = process.open(part, library)
                self.loads.append(
                    Load(
                        package=package,
                        stage=later,
                        name=part,
                        group=found,
                        by=library,
                        is_part=True,
                    )
                )


def _row_of(package: Package) -> dict[str, Any] | None:
    for row in table("loading")["package"]:
        has_folder = fnmatch.filter(package.folders, row["marker"].partition("/")[0])
        if has_folder and package.on_disk(row["marker"]):
            return dict(row)
    return None


def _open_all(process: Process, paths: Iterable[str]) -> None:
    for path in paths:
        if not process.by_name(os.path.basename(path)):
            process.open(path)


def _entries(package: Package) -> list[str]:
    """The libraries that no other of the package links. A conda package's lie in site-packages."""
    linked = {soname for library in package.libraries for soname in library.needed}
    return [
        path
        for path in package.library_paths
        for name, library in [(os.path.basename(path), package.read(path))]
        if library and name not in linked and library.soname not in linked
        if not (component_of(name) or is_driver_library(name) or ".libs/" in path)
        if not package.record or path.startswith(package.site)
    ]


@cache
def _parts_of(library: Dynamic, name: str) -> list[str]:
    """Return the sonames that a library opens as parts of itself.

    NVRTC opens its builtins by name, and cuDNN its parts. Their constants have the names.
    """
    component = component_of(name)
    if not component or component.name not in _PARTS or re.match(r"libcudnn_|.*builtins", name):
        return []
    number = f".{soname_version(name).partition('.')[0]}" if component.name == "cudnn" else ""
    blocks = (re.findall(_PARTS[component.name], block) for block in library.constants())
    return sorted({part.decode() + number for part in next(filter(None, blocks), [])})


def _text(path: str) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text("utf-8", "replace")
    return ""
