"""The DLLs that a Windows environment cannot load, and the files that want them.

Windows says only that "the specified module could not be found". This follows its search: beside
the file, in Python's folder, in the folders that code has added, and in System32.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from cudalock.binary.pe import Dll, read_dll
from cudalock.core.findings import Finding, Severity
from cudalock.cuda.constraints import supplier
from cudalock.cuda.libraries import as_on_linux, as_on_windows, component_of, is_driver_library
from cudalock.cuda.tables import table
from cudalock.doctor.installation import Installation
from cudalock.doctor.libraries import missing_torch_library
from cudalock.doctor.remedies import for_this_torch
from cudalock.doctor.symptoms import Symptom
from cudalock.evidence.names import cuda_of_sonames
from cudalock.install.hooks.plans import hooked_folders
from cudalock.install.prefix import Prefix
from cudalock.installed.packages import TORCH_LIBRARY, Package
from cudalock.system import driver, layout, places

_API_SET = re.compile(r"(?i)(api|ext)-ms-")  # names that Windows resolves without a file
_PYTHON = re.compile(r"(?i)python3([0-9]+)t?\.dll")
_ADDS_FOLDERS = r"add_dll_directory|pathfinder|\b(import|from) torch\b"


def dll_symptoms(installation: Installation, packages: Sequence[Package]) -> Iterator[Symptom]:
    search = _Search(installation)
    for package in packages:
        if not (package.family and (package.family.component or package.family.role == "bindings")):
            yield from search.check(package)


class _Search:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        environment, root = installation.environment, installation.environment.root
        folders = [Prefix(root).base_python(), *map(Path, layout.command_folders(root))]
        if environment.variables.get("CUDALOCK_PRELOAD") != "0":
            folders += (Path(each) for site in environment.sites for each in hooked_folders(site))
        self._everywhere = [*map(str, folders), str(places.system_dlls())]
        self._on_path = list(filter(None, environment.variables.get("PATH", "").split(os.pathsep)))
        self._read = cache(read_dll)

    def check(self, package: Package) -> Iterator[Symptom]:
        folders = self._folders_of(package)
        waiting = [each for each in package.dlls if _is_loaded_by_python(package, each)]
        family = package.family
        opens_by_name = (
            family and family.loads and (self._installation.target.gpus or family.needs_gpu)
        )
        for name in map(as_on_windows, package.evidence.needs if opens_by_name else ()):
            if found := self._find(name, [*folders, *self._on_path]):
                waiting.append(found)
            elif "*" not in name:
                yield from self._missing(package, name, None)
        seen = {each.path for each in waiting}
        for user in waiting:
            for name, symbols in user.imports.items():
                if _API_SET.match(name):
                    continue
                found = self._find(name, [os.path.dirname(user.path), *folders])
                if found is None:
                    yield from self._missing(package, name, user)
                elif self._installation.environment.holds(found.path):
                    yield from self._lacking(package, user, found, symbols)
                    if found.path not in seen:
                        seen.add(found.path)
                        waiting.append(found)
            yield from self._missing_parts(package, user, folders)

    def _folders_of(self, package: Package) -> list[str]:
        """A package is trusted to add its own folders, and torch's if it has to do with torch."""
        installation, owners = self._installation, [package]
        if installation.torch and package.uses_gpu:
            owners.append(installation.torch)
        if package.uses_gpu and package.mentions(_ADDS_FOLDERS):
            owners += (
                each for each in installation.packages if each.family and each.family.component
            )
        own = dict.fromkeys(os.path.dirname(p) for each in owners for p in each.library_paths)
        toolkit = installation.environment.variables.get("CUDA_PATH")
        borrowed = [os.path.join(toolkit, each) for each in ("bin", "bin/x64")] if toolkit else []
        return [*own, *self._everywhere, *borrowed]

    def _find(self, name: str, folders: Sequence[str]) -> Dll | None:
        return next(filter(None, (self._read(os.path.join(each, name)) for each in folders)), None)

    def _missing_parts(self, package: Package, user: Dll, folders: list[str]) -> Iterator[Symptom]:
        """Check the parts that NVRTC and cuDNN open by name, which no table of imports has."""
        component = component_of(os.path.basename(user.path))
        if component is None or component.name not in ("nvrtc", "cudnn"):
            return
        for owner in self._installation.owners(user.path):
            for name in map(os.path.basename, owner.library_paths):
                is_part = component_of(name) is component and ".alt" not in name
                if is_part and not self._find(name, [os.path.dirname(user.path), *folders]):
                    yield from self._missing(package, name, user)

    def _missing(self, package: Package, name: str, user: Dll | None) -> Iterator[Symptom]:
        installation, soname = self._installation, as_on_linux(name)
        lines = [f"{package} cannot load {name}"]
        lines.append(
            f"{installation.short(user.path)} imports it" if user else "it is opened by name"
        )
        code, cause, fix = "library-missing", package.name, "install the program that has it"
        severity: Severity = "error" if package.uses_gpu else "warning"
        if re.fullmatch(table("loading")["visual-c"]["names"], name.lower()):
            lines.append("it is part of Microsoft's Visual C++ runtime")
            cause, fix, severity = "Visual C++", table("loading")["visual-c"]["fix"], "error"
        elif owner := installation.lost(name):
            lines.append(f"{owner}'s copy is gone or damaged")
            fix, severity = installation.reinstall(owner), "error"
            if component_of(name):
                code = "nvrtc-builtins" if "builtins" in name else "cuda-lib-missing"
        elif _is_for_an_optional_module(package, soname):
            return
        elif is_driver_library(name):
            code, cause, fix = "libcuda-missing", driver.CUDA, driver.INSTALL
            severity = "error" if installation.target.gpus else "warning"
        elif component_of(name):
            code, fix = "cuda-lib-missing", self._cuda_fix(package, name, lines)
        elif TORCH_LIBRARY.match(soname):
            code, detail, fix = missing_torch_library(installation, package, soname)
            lines.append(detail)
        elif python := _PYTHON.fullmatch(name):
            lines.append(f"it was built for Python 3.{python[1]}")
            code, fix = "stale-build", installation.reinstall(package)
        elif not package.uses_gpu or re.match(table("loading")["plug-ins"], soname.lower()):
            return  # an optional module, as of a database, may well need a program that is not here
        elif package is not installation.torch:
            severity = "warning"
        if package.family and package.family.is_optional:
            severity = "warning"
        yield Symptom(Finding(code, severity, "\n".join(lines), fix), cause, (package.name,))

    def _cuda_fix(self, package: Package, name: str, lines: list[str]) -> str:
        """Return the fix for a CUDA library that is not found, and add the reason to `lines`."""
        installation, soname = self._installation, as_on_linux(name)
        cuda = cuda_of_sonames([soname]) or package.evidence.cuda
        torch = installation.torch.evidence.cuda if installation.torch else None
        if copies := installation.copies(name):
            folder = installation.short(os.path.dirname(copies[0]))
            lines.append(f"it lies in {folder}, which is not searched")
        elif cuda and torch and not cuda.overlaps(torch) and package.evidence.torch_link:
            lines.append(f"it was built for CUDA {cuda}, and {installation.torch} for CUDA {torch}")
            return for_this_torch(installation, package)
        elif cuda and (wheel := supplier(soname, cuda)):
            lines.append(f"neither the environment nor the system has it; its wheel is {wheel[0]}")
        return installation.relock()

    def _lacking(
        self, package: Package, user: Dll, library: Dll, symbols: Sequence[bytes]
    ) -> Iterator[Symptom]:
        """Yield the cause of "the specified procedure could not be found"."""
        installation, name = self._installation, os.path.basename(library.path)
        is_torchs = TORCH_LIBRARY.match(as_on_linux(name))
        if not (is_torchs or component_of(name)):
            return
        symbol = next((each for each in symbols if each not in library.exports), None)
        if symbol is None:
            return
        needs = f"{installation.short(user.path)} needs {symbol.decode(errors='replace')[:200]}"
        needs += f", which {installation.short(library.path)} lacks"
        if is_torchs and installation.torch:
            message = (
                f"{package} was built for another torch than {installation.torch.version}\n{needs}"
            )
            fix = for_this_torch(installation, package)
            finding = Finding("torch-abi-mismatch", "error", message, fix)
        else:
            code = "cudnn-mismatch" if name.startswith("cudnn") else "cuda-build-mismatch"
            message = f"{package} gets a {name} of another release\n{needs}"
            finding = Finding(code, "error", message, installation.relock())
        yield Symptom(finding, package.name, (package.name,))


def _is_for_an_optional_module(package: Package, soname: str) -> bool:
    """Is it torch's or CUDA's, though the package's main libraries do not need it?"""
    if not package.version or package.record:  # a loose file, or one whose evidence has no links
        return False
    if TORCH_LIBRARY.match(soname):
        return not package.evidence.torch_link
    return bool(component_of(soname)) and soname not in package.evidence.needs


def _is_loaded_by_python(package: Package, dll: Dll) -> bool:
    """Is it a module, or a library that a GPU package opens? Of variants, `fit` judges the one."""
    if dll.path.lower().endswith(".pyd"):
        return True
    if package.record and not dll.path.startswith(package.site):
        return False
    return package.uses_gpu and not (package.family and package.family.variants)
