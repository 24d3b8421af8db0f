"""Deciding which CUDA libraries each import needs, and writing the hook that loads them."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cudalock.binary.dynamic import Dynamic, read_dynamic
from cudalock.core.findings import Finding, Refused
from cudalock.cuda import compat
from cudalock.cuda.compat import lifted
from cudalock.cuda.compilers import spare_ptxas
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.libraries import component_of, components, is_driver_library
from cudalock.cuda.library_names import is_shared_library
from cudalock.cuda.target import Target
from cudalock.files.storage import replace_file
from cudalock.install.hooks import compat as compat_hook
from cudalock.installed.records import distributions, installed_packages, normalise, owned_files
from cudalock.lock.model import LockedTarget
from cudalock.system.files import relative

MODULE = "_cudalock_preload"

# NVIDIA's wheels share this package, although the older ones give it an __init__.py.
_VENDOR = "nvidia"


@dataclass(frozen=True, slots=True)
class _Package:
    evidence: Evidence
    files: Sequence[str]
    binaries: dict[str, Dynamic]


def write_hook(root: Path, site: Path, target: LockedTarget) -> None:
    """Write the hook for what is installed, or remove it if there is nothing to load."""
    module, trigger = site / f"{MODULE}.py", site / f"{MODULE}.pth"
    builds = [package.evidence for package in target.packages]
    plan = plan_preloads(root, site, builds)
    if variables := dict(_ptxas_variables(site, builds, lifted(target.solved_for, builds))):
        plan["variables"] = variables
    for stale in (trigger, module, *site.glob(f"__pycache__/{MODULE}.*")):
        stale.unlink(missing_ok=True)
    if plan["modules"] or variables:
        source = Path(__file__).with_name("preload.py").read_text(encoding="utf-8")
        replace_file(module, f"{source}\n\ninstall({json.dumps(plan, indent=1)})\n".encode())
        replace_file(trigger, f"import {MODULE}\n".encode())


def _ptxas_variables(
    site: Path, builds: Sequence[Evidence], target: Target
) -> Iterator[tuple[str, str]]:
    """The variables that lead a package to the locked ptxas, each with that file's path."""
    ptxas = min(site.glob(f"{_VENDOR}/*/bin/ptxas"), default=None)
    for build in builds:
        variable = build.family.ptxas_variable if build.family else None
        if variable and ptxas and spare_ptxas(build, builds, target):
            for name in (variable, variable.replace("_PATH", "_BLACKWELL_PATH")):
                yield name, str(ptxas.relative_to(site))


def hooked_libraries(site: Path, modules: Collection[str]) -> list[Path]:
    """What a written hook loads for these top-level modules, dependencies first."""
    paths: dict[str, None] = {}

    def visit(path: str, above: tuple[str, ...]) -> None:
        if path not in paths and path not in above:
            for each in plan["libraries"][path]["needs"]:
                visit(each, (*above, path))
            paths.update(dict.fromkeys([path, *plan["libraries"][path]["parts"]]))

    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        text = (site / f"{MODULE}.py").read_text(encoding="utf-8")
        plan = json.loads(text.rpartition("\ninstall(")[2].rstrip(")\n"))
        for module, needed in plan["modules"].items():
            if module.partition(".")[0] in modules:
                for path in needed:
                    visit(path, ())
    return [site / path for path in paths]


def plan_preloads(root: Path, site: Path, builds: Sequence[Evidence]) -> dict[str, Any]:
    """The libraries for each module, and what each library needs in turn; all by path."""
    wheels, conda = distributions(site), installed_packages(root)
    packages = []
    for build in filter(_may_use_cuda, builds):
        if build.conda and build.name in conda:
            files = (relative(root / path, site) for path in conda[build.name].files)
            packages.append(_read_package(site, build, files))
        elif not build.conda and normalise(build.name) in wheels:
            packages.append(_read_package(site, build, owned_files(wheels[normalise(build.name)])))
    shelf = _Shelf(packages)
    modules: dict[str, list[str]] = {}
    for package in packages:
        for module, paths in _triggers(package, shelf):
            if paths:
                modules[module] = list(dict.fromkeys([*modules.get(module, ()), *paths]))

    libraries: dict[str, Any] = {}
    waiting = [path for paths in modules.values() for path in paths]
    while waiting:
        if (path := waiting.pop()) not in libraries:
            libraries[path] = entry = shelf.describe(path)
            waiting += entry["needs"] + entry["parts"]
    return {"modules": modules, "libraries": libraries}


def _may_use_cuda(build: Evidence) -> bool:
    return build.kind in ("gpu", "source") or bool(build.needs or build.provides or build.family)


def _read_package(site: Path, build: Evidence, owned: Iterable[str]) -> _Package:
    files = sorted(owned)
    shared = [p for p in files if is_shared_library(p) and "/stubs/" not in p]
    shared = [path for path in shared if not (build.conda and os.path.islink(site / path))]
    binaries = {path: linkage for path in shared if (linkage := read_dynamic(str(site / path)))}
    return _Package(build, files, binaries)


class _Shelf:
    """The environment's CUDA libraries."""

    def __init__(self, packages: Sequence[_Package]) -> None:
        named = {name for p in packages for name in (*p.evidence.needs, *p.evidence.provides)}
        self.owners: dict[str, _Package] = {}
        self.copies: dict[str, list[str]] = {}
        for package in packages:
            for path, linkage in package.binaries.items():
                soname = linkage.soname or posixpath.basename(path)
                vendor = path.startswith(f"{_VENDOR}/") and soname.startswith("lib")
                known = vendor or soname in named or component_of(soname)
                if known and not is_driver_library(soname):
                    self.owners[path] = package
                    self.copies.setdefault(soname, []).append(path)

    def find(self, sonames: Iterable[str], user: _Package) -> list[str]:
        """A package's own copy comes first, then NVIDIA's, then conda's, then another package's."""

        def rank(path: str) -> list[bool]:
            places = (f"{_VENDOR}/", "../")
            return [self.owners[path] is not user, *(not path.startswith(each) for each in places)]

        present = [name for name in dict.fromkeys(sonames) if name in self.copies]
        return [min(self.copies[name], key=rank) for name in present]

    def sonames_of(self, component: str) -> list[str]:
        stems = components()[component].files[:1]
        return [name for name in self.copies if name.partition(".so")[0] in stems]

    def describe(self, path: str) -> dict[str, Any]:
        owner = self.owners[path]
        linkage = owner.binaries[path]
        # libnvrtc opens libnvrtc-builtins by name, and libcudnn each libcudnn_*.
        stem = re.escape(path.partition(".so")[0])
        parts = [
            other
            for other in owner.binaries
            if other in self.owners and re.fullmatch(rf"{stem}[-_][\w-]+\.so[.0-9]*", other)
        ]
        return {
            "soname": linkage.soname or posixpath.basename(path),
            "needs": self.find(linkage.needed, owner),
            "parts": parts,
            "finds-parts": int(_searches_own_folder(linkage)),  # JSON's true is not Python
        }


def _searches_own_folder(library: Dynamic) -> bool:
    folders = (each for each in library.runpath or library.rpath if ".." not in each)
    return any(each.rstrip("/.") in ("$ORIGIN", "${ORIGIN}") for each in folders)


def _triggers(package: _Package, shelf: _Shelf) -> Iterator[tuple[str, list[str]]]:
    family = package.evidence.family
    if family and family.component:
        return  # frameworks import NVIDIA's packages only to learn where they are
    users = {path: each for path, each in package.binaries.items() if path not in shelf.owners}
    loads = {each: shelf.sonames_of(each) for each in (family.loads if family else ())}

    # CuPy reaches each library through one module, imported on first use, so loading can wait
    # for that. The module either links the library or is named after it.
    deferred = set()
    if loads:
        for path, linkage in users.items():
            if module := _extension_name(path):
                names = [*linkage.needed, *loads.get(module.rpartition(".")[2], ())]
                deferred.update(names)
                yield module, shelf.find(names, package)

    opened = [name for names in loads.values() for name in names]
    linked = [name for linkage in users.values() for name in linkage.needed]
    early = [name for name in (*package.evidence.needs, *opened, *linked) if name not in deferred]
    for module in _import_roots(package.files):
        yield module, shelf.find(early, package)


def _extension_name(path: str) -> str | None:
    match = re.fullmatch(r"([\w/]+)\.(?:cpython-[\w-]+|abi3)\.so", path)
    return match[1].replace("/", ".") if match else None


def _import_roots(files: Sequence[str]) -> list[str]:
    """The outermost modules and packages, one of which any import of these files goes through."""
    packages = {posixpath.dirname(path) for path in files if path.endswith("/__init__.py")}
    packages.discard(_VENDOR)
    roots = set()
    for path in (each for each in files if each.endswith((".py", ".so"))):
        if match := re.fullmatch(r"([\w/]+)(?:\.py|(?:\.[\w-]+)?\.so)", path):
            parts = match[1].split("/")
            prefixes = ("/".join(parts[:end]) for end in range(1, len(parts)))
            roots.add(next((each for each in prefixes if each in packages), match[1]))
    return sorted(root.replace("/", ".") for root in roots if not root.endswith("__init__"))


_MODULE = "_cudalock_compat"
_NOTE = re.compile(rb'\{"format":1,"CUDA version":[^{}]{1,500}\}')


def write_compat(target: LockedTarget, root: Path, site: Path) -> None:
    """Write its rules and its hook. Refuses a library that does not lift the lock's driver."""
    package = next((each for each in target.conda_layer if each.name == compat.PACKAGE), None)
    if package is None:
        return
    note = _read_note(root / compat_hook.FOLDER / "libcuda.so.1")
    own_branch = int(package.version.partition(".")[0])
    branches = [each for each in note.get("driver", ()) if each < own_branch]
    release, driver = compat.release_in([package.evidence]), target.solved_for.driver
    if release and driver and release.lifts(driver) and driver.version.branch not in branches:
        message = f"{package.name} {package.version} does not list {driver}, as cudalock expected"
        raise Refused(Finding("cuda-compat", "error", message, "solve without `cuda-compat`"))
    oldest = compat.lowest_gpu(own_branch)
    rules = (branches, note.get("device", ()), [oldest.major * 10 + oldest.minor])
    lines = (" ".join(map(str, each)) for each in rules)
    replace_file(root / compat_hook.RULES, "".join(f"{line}\n" for line in lines).encode())
    source = Path(compat_hook.__file__).read_text(encoding="utf-8")
    here = "os.path.dirname(os.path.realpath(__file__))"
    call = f"load(os.path.normpath(os.path.join({here}, {os.path.relpath(root, site)!r})))"
    replace_file(site / f"{_MODULE}.py", f"{source}\n\n{call}\n".encode())
    replace_file(site / f"{_MODULE}.pth", f"import {_MODULE}\n".encode())


def _read_note(library: Path) -> dict[str, list[int]]:
    """Empty for a release from before the library had one."""
    with (
        library.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        match = _NOTE.search(data)
        return dict(json.loads(match[0])) if match else {}
