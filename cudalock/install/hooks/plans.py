"""Making the hooks' plans from what is installed, and telling what a written plan will load.

The plan of the toolchain's hook is made with the activation scripts, which set the same variables.
"""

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

from cudalock.binary.elf import Dynamic, read_dynamic
from cudalock.core.findings import Finding, Refused
from cudalock.cuda import compat
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.fit import spare_ptxas
from cudalock.cuda.libraries import (
    component_of,
    components,
    is_dll,
    is_driver_library,
    is_shared_library,
)
from cudalock.cuda.target import Target, is_windows
from cudalock.files.storage import replace_file
from cudalock.install.hooks import compat as compat_hook
from cudalock.install.hooks import dlls, preload
from cudalock.install.hooks.writer import COMPAT, DLLS, LEASE, PRELOAD, Plan, read_plan, write_hook
from cudalock.install.prefix import Prefix
from cudalock.installed.records import distributions, installed_packages, normalise, owned_files
from cudalock.lock.model import LockedPackage, LockedTarget
from cudalock.system import layout, leases
from cudalock.system.files import relative

# NVIDIA's wheels share this package, although the older ones give it an __init__.py.
_VENDOR = "nvidia"
_TORCH_DLLS = "torch/lib"
_NOTE = re.compile(rb'\{"format":1,"CUDA version":[^{}]{1,500}\}')


@dataclass(frozen=True, slots=True)
class _Package:
    evidence: Evidence
    files: Sequence[str]
    binaries: dict[str, Dynamic]


def write_library_hook(target: LockedTarget, prefix: Prefix) -> None:
    """Write the hook that finds the installed CUDA libraries, or remove it if there are none."""
    site = prefix.site(target.runs_on.python)
    if is_windows(target.solved_for.platform):
        write_hook(site, DLLS, dlls, _dll_plan(prefix.root, site))
    else:
        write_hook(site, PRELOAD, preload, _preload_plan(target, prefix.root, site))


def write_lease_hook(target: LockedTarget, prefix: Prefix) -> None:
    """Write the hook by which each Python keeps its generation."""
    site = prefix.site(target.runs_on.python)
    write_hook(site, LEASE, leases, {"root": relative(prefix.root, site)})


def write_compat_hook(target: LockedTarget, prefix: Prefix) -> None:
    """Write the hook of a locked cuda-compat, with the rules that its library states.

    Refuses a library that does not lift the lock's driver.
    """
    for package in target.conda_layer:
        if package.name == compat.PACKAGE:
            rules = _compat_rules(package, target.solved_for, prefix.root)
            replace_file(prefix.root / compat_hook.RULES, rules.encode())
            site = prefix.site(target.runs_on.python)
            write_hook(site, COMPAT, compat_hook, {"root": relative(prefix.root, site)})


def hooked_libraries(site: Path, modules: Collection[str]) -> list[Path]:
    """Return what a written hook loads for some top-level modules, dependencies first."""
    plan = read_plan(site, PRELOAD)
    paths: dict[str, None] = {}

    def visit(path: str, above: tuple[str, ...]) -> None:
        if path not in paths and path not in above:
            library = plan["libraries"][path]
            for needed in library["needs"]:
                visit(needed, (*above, path))
            paths.update(dict.fromkeys([path, *library["parts"]]))

    with contextlib.suppress(LookupError, TypeError):
        for module, libraries in plan["modules"].items():
            if module.partition(".")[0] in modules:
                for path in libraries:
                    visit(path, ())
    return [site / path for path in paths]


def hooked_folders(site: Path) -> list[str]:
    """Return the folders of DLLs that a written hook adds."""
    with contextlib.suppress(LookupError, TypeError):
        return [os.path.normpath(site / folder) for folder in read_plan(site, DLLS)["folders"]]
    return []


def _compat_rules(package: LockedPackage, machine: Target, root: Path) -> str:
    """Return the text of `compat.RULES`."""
    note = _read_note(root / compat_hook.FOLDER / "libcuda.so.1")
    own_branch = int(package.version.partition(".")[0])
    branches = [branch for branch in note.get("driver", ()) if branch < own_branch]
    release = compat.release_in([package.evidence])
    driver = machine.driver
    if release and driver and release.lifts(driver) and driver.version.branch not in branches:
        message = f"{package.name} {package.version} does not list {driver}, as cudalock expected"
        raise Refused(Finding("cuda-compat", "error", message, "solve without `cuda-compat`"))
    oldest = compat.lowest_gpu(own_branch)
    rules = (branches, note.get("device", ()), [oldest.major * 10 + oldest.minor])
    return "".join(" ".join(map(str, numbers)) + "\n" for numbers in rules)


def _read_note(library: Path) -> dict[str, list[int]]:
    """Return the note in a cuda-compat's libcuda. It is empty for a release that has none."""
    with (
        library.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        match = _NOTE.search(data)
        return dict(json.loads(match[0])) if match else {}


def _dll_plan(root: Path, site: Path) -> Plan | None:
    """List the folders that hold the environment's CUDA DLLs.

    torch's own copies win over NVIDIA's wheels, since one process can have only one cuDNN.
    """
    names_in: dict[str, set[str]] = {}
    for info in distributions(site).values():
        for file in filter(is_dll, owned_files(info)):
            folder, name = posixpath.split(file)
            if component_of(name) and (folder == _TORCH_DLLS or folder.startswith(f"{_VENDOR}/")):
                names_in.setdefault(folder, set()).add(name)
    folders = []
    if in_torch := names_in.pop(_TORCH_DLLS, set()):
        folders.append(_TORCH_DLLS)
    for folder, names in sorted(names_in.items()):
        main_files = {name for name in names if name.count("_") == 1 or "nvrtc64" in name} or names
        if not main_files <= in_torch:
            folders.append(folder)
    if layout.is_conda(root):
        folders += [relative(root / name, site) for name in ("Library/bin", "Library/bin/x64")]
    return {"folders": folders} if folders else None


def _preload_plan(target: LockedTarget, root: Path, site: Path) -> Plan | None:
    """List the libraries for each module, and what each library needs in turn; all by path."""
    builds = [package.evidence for package in target.packages]
    packages = _read_packages(root, site, builds)
    catalogue = _Libraries(packages)
    modules: dict[str, list[str]] = {}
    for package in packages:
        for module, paths in _triggers(package, catalogue):
            if paths:
                modules[module] = list(dict.fromkeys([*modules.get(module, ()), *paths]))

    libraries: dict[str, Any] = {}
    waiting = [path for paths in modules.values() for path in paths]
    while waiting:
        if (path := waiting.pop()) not in libraries:
            libraries[path] = catalogue.describe(path)
            waiting += libraries[path]["needs"] + libraries[path]["parts"]

    variables = dict(_ptxas_variables(site, builds, compat.lifted(target.solved_for, builds)))
    if not (modules or variables):
        return None
    return {"modules": modules, "libraries": libraries, "variables": variables}


def _ptxas_variables(
    site: Path, builds: Sequence[Evidence], target: Target
) -> Iterator[tuple[str, str]]:
    """Yield the variables that lead a package to the locked ptxas, each with that file's path."""
    ptxas = min(site.glob(f"{_VENDOR}/*/bin/ptxas"), default=None)
    for build in builds:
        variable = build.family.ptxas_variable if build.family else None
        if variable and ptxas and spare_ptxas(build, builds, target):
            for name in (variable, variable.replace("_PATH", "_BLACKWELL_PATH")):
                yield name, str(ptxas.relative_to(site))


def _read_packages(root: Path, site: Path, builds: Sequence[Evidence]) -> list[_Package]:
    """Read the shared libraries of the installed packages that may use CUDA."""
    wheels = distributions(site)
    conda = installed_packages(root)
    packages = []
    for build in filter(_may_use_cuda, builds):
        if build.conda and build.name in conda:
            files = (relative(root / path, site) for path in conda[build.name].files)
            packages.append(_read_package(site, build, files))
        elif not build.conda and normalise(build.name) in wheels:
            packages.append(_read_package(site, build, owned_files(wheels[normalise(build.name)])))
    return packages


def _may_use_cuda(build: Evidence) -> bool:
    return build.kind in ("gpu", "source") or bool(build.needs or build.provides or build.family)


def _read_package(site: Path, build: Evidence, owned: Iterable[str]) -> _Package:
    files = sorted(owned)
    shared = [path for path in files if is_shared_library(path) and "/stubs/" not in path]
    if build.conda:
        shared = [path for path in shared if not os.path.islink(site / path)]
    binaries = {path: linkage for path in shared if (linkage := read_dynamic(str(site / path)))}
    return _Package(build, files, binaries)


class _Libraries:
    """The environment's CUDA libraries."""

    def __init__(self, packages: Sequence[_Package]) -> None:
        builds = [package.evidence for package in packages]
        named = {name for build in builds for name in (*build.needs, *build.provides)}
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
        """Return the path of each soname that is installed.

        The user's own copy comes first, then NVIDIA's, then conda's, then another package's.
        """

        def rank(path: str) -> tuple[bool, bool, bool]:
            return self.owners[path] is user, path.startswith(f"{_VENDOR}/"), path.startswith("../")

        present = [name for name in dict.fromkeys(sonames) if name in self.copies]
        return [max(self.copies[name], key=rank) for name in present]

    def sonames_of(self, component: str) -> list[str]:
        stems = components()[component].files[:1]
        return [name for name in self.copies if name.partition(".so")[0] in stems]

    def describe(self, path: str) -> dict[str, Any]:
        """Return a library's entry in the plan."""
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
            "finds-parts": _searches_own_folder(linkage),
        }


def _searches_own_folder(library: Dynamic) -> bool:
    folders = (folder for folder in library.runpath or library.rpath if ".." not in folder)
    return any(folder.rstrip("/.") in ("$ORIGIN", "${ORIGIN}") for folder in folders)


def _triggers(package: _Package, libraries: _Libraries) -> Iterator[tuple[str, list[str]]]:
    """Yield a package's modules, each with the libraries to load before it is imported."""
    family = package.evidence.family
    if family and family.component:
        return  # frameworks import NVIDIA's packages only to learn where they are
    users = {
        path: linkage for path, linkage in package.binaries.items() if path not in libraries.owners
    }
    loads = {}
    if family:
        loads = {component: libraries.sonames_of(component) for component in family.loads}

    # CuPy reaches each library through one module, imported on first use, so loading can wait
    # for that. The module either links the library or is named after it.
    deferred = set()
    if loads:
        for path, linkage in users.items():
            if module := _extension_name(path):
                names = [*linkage.needed, *loads.get(module.rpartition(".")[2], ())]
                deferred.update(names)
                yield module, libraries.find(names, package)

    opened = [name for names in loads.values() for name in names]
    linked = [name for linkage in users.values() for name in linkage.needed]
    early = [name for name in (*package.evidence.needs, *opened, *linked) if name not in deferred]
    for module in _import_roots(package.files):
        yield module, libraries.find(early, package)


def _extension_name(path: str) -> str | None:
    match = re.fullmatch(r"([\w/]+)\.(?:cpython-[\w-]+|abi3)\.so", path)
    return match[1].replace("/", ".") if match else None


def _import_roots(files: Sequence[str]) -> list[str]:
    """Return the outermost modules and packages: any import of these files goes through one."""
    packages = {posixpath.dirname(path) for path in files if path.endswith("/__init__.py")}
    packages.discard(_VENDOR)
    roots = set()
    for path in files:
        if match := re.fullmatch(r"([\w/]+)(?:\.py|(?:\.[\w-]+)?\.so)", path):
            parts = match[1].split("/")
            prefixes = ("/".join(parts[:end]) for end in range(1, len(parts)))
            roots.add(next((folder for folder in prefixes if folder in packages), match[1]))
    return sorted(root.replace("/", ".") for root in roots if not root.endswith("__init__"))
