"""What compiled code does not find: symbols, versions of them, and NumPy's ABI."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from cudalock.binary.elf import Dynamic, Import
from cudalock.binary.loader import Loaded
from cudalock.binary.numpy_abi import is_for_numpy_1
from cudalock.core.findings import Severity
from cudalock.core.wording import listing
from cudalock.cuda.libraries import component_of, components
from cudalock.cuda.symbols import first_release, is_from_nvcc, owner_of
from cudalock.diagnosis.libraries import from_conda_forge
from cudalock.diagnosis.remedies import Advice, Diagnosis, Install, Relock, Remedy
from cudalock.diagnosis.symbols import MissingSymbol, cause_of_symbol
from cudalock.doctor.installation import Installation
from cudalock.doctor.integrity import overwritten
from cudalock.doctor.libraries import DRIVER, hiding
from cudalock.doctor.replay import Load, Replay
from cudalock.doctor.symptoms import (
    Symptom,
    known_about,
    known_package,
    patched,
    symptom_of,
    unshadow,
)
from cudalock.installed.packages import InstalledPackage

_MODULE = re.compile(r"\.(cpython-[\w-]+|abi3)\.so$|/lib\w+_python\.so[.0-9]*$")


def missing_versions(
    installation: Installation, package: InstalledPackage, user: Loaded
) -> Iterator[Symptom]:
    """Yield a symptom for each library that lacks a symbol version, such as GLIBCXX_3.4.32."""
    newest = dict(sorted(user.missing_versions(), key=_order))
    for library, version in newest.items():
        lines = [
            f"{installation.short(user.path)} needs {version}, which this {library.name} lacks",
            _route_of(installation, library),
        ]
        remedies: list[Remedy] = [Relock()]
        if better := _copy_with(installation, library, version):
            lines.append(f"it hides {installation.short(better)}, which has it")
            remedies = unshadow(installation, library, better)
        code = "cuda-lib-shadowed" if component_of(library.name) else "system-abi"
        owner = next(iter(installation.owners(library.path)), None)
        if owner and owner.record and code == "system-abi":
            remedies = [from_conda_forge(f"{owner.name}>{owner.version}")]
        cause = Diagnosis(code, "\n".join(lines), remedies)
        yield symptom_of(installation, cause, library.name, package.name)


def missing_symbols(installation: Installation, load: Load, user: Loaded) -> Iterator[Symptom]:
    """Yield a symptom for each owner of the symbols that a loaded file leaves undefined."""
    by_owner: dict[str | None, list[Import]] = {}
    for symbol in user.undefined():
        by_owner.setdefault(owner_of(symbol.name), []).append(symbol)
    if any(DRIVER in library.missing for library in user.scope):
        by_owner.pop("driver", None)
    if load.row.lazy:
        by_owner.pop("torch", None)
        by_owner.pop(None, None)
    for owner, symbols in by_owner.items():
        # The release that brought a symbol is worth more than the first in the table.
        symbols.sort(key=lambda symbol: first_release(symbol.name) is None)
        if found := _of_symbols(installation, load, user, owner, symbols):
            yield found


def system_symptoms(replay: Replay, packages: Iterable[InstalledPackage]) -> Iterator[Symptom]:
    """Yield what any compiled module misses in glibc or libstdc++, whether or not it uses a GPU."""
    start = replay.start()
    for package in packages:
        process = start.fork()
        loaded = (library for module in _modules(package) for library in process.open(module.path))
        for library in dict.fromkeys(loaded):
            yield from missing_versions(replay.installation, package, library)


def numpy_symptoms(
    installation: Installation, packages: Iterable[InstalledPackage]
) -> Iterator[Symptom]:
    """Yield a symptom for each package that was built against NumPy 1, if NumPy is later."""
    numpy = installation.with_file("numpy/version.py")
    if numpy is None or numpy.version.startswith("1."):
        return
    for package in packages:
        if package is not numpy and _is_for_numpy_1(package):
            message = f"{package} was built against NumPy 1, and cannot use {numpy}"
            remedy = Install(["numpy<2"], with_conda=numpy.record is not None)
            cause = Diagnosis("numpy-abi", message, [remedy])
            yield symptom_of(installation, cause, "numpy", package.name, "numpy")


def _of_symbols(
    installation: Installation,
    load: Load,
    user: Loaded,
    owner: str | None,
    symbols: Sequence[Import],
) -> Symptom | None:
    """Return the one symptom of the undefined symbols that have one owner."""
    package = load.package
    symbol = symbols[0]
    names = [undefined.name for undefined in symbols]
    needs = f"{installation.short(user.path)} needs {listing(names, 1)}"
    if since := first_release(symbol.name):
        needs += f" (CUDA {since} or newer)"
    if owner != "torch" and (hidden := _hidden_definition(installation, user, symbol, needs)):
        return hidden
    missing = MissingSymbol(
        symbol.name,
        owner,
        needs,
        is_linked=owner != "driver" or bool(user.links.get(DRIVER)),
        is_for_cuda=all("cuda" in name.lower() for name in names),
    )
    if owner in components():
        return _of_cuda_library(installation, package, user, symbol, missing)
    has_known_provider = (
        owner == "mkl"
        or (owner == "torch" and installation.torch)
        or (owner == "driver" and missing.is_linked)
    )
    severity: Severity = "error"
    if not has_known_provider and load.stage != "imports":
        # Python code may load the provider first, with its symbols shared.
        if any(file.defines(symbol) for file in package.libraries):
            return None
        if package.version:
            severity = "warning"
    cause = cause_of_symbol(missing, known_about(installation, package))
    return symptom_of(installation, cause, package.name, package.name, severity=severity)


def _hidden_definition(
    installation: Installation, user: Loaded, symbol: Import, needs: str
) -> Symptom | None:
    """Return the symptom of a linked library that hides a copy which has the symbol."""
    for soname, link in user.links.items():
        if link is None:
            continue
        for hidden in installation.hidden_by(link, soname):
            file = installation.machine.read(hidden)
            if file and file.defines(symbol):
                headline = f"{needs}, which this {soname} lacks"
                return hiding(installation, link, hidden, headline, "error")
    return None


def _of_cuda_library(
    installation: Installation,
    package: InstalledPackage,
    user: Loaded,
    symbol: Import,
    missing: MissingSymbol,
) -> Symptom:
    library = components()[str(missing.owner)]
    linked = [link for link in user.links.values() if link and component_of(link.name) is library]
    present = linked or [other for other in user.scope if component_of(other.name) is library]
    missing = missing._replace(is_linked=bool(linked))
    if present:
        owners = installation.owners(present[0].path)
        supplier = known_package(owners[0]) if owners else None
        missing = missing._replace(loaded=_route_of(installation, present[0]), supplier=supplier)
    if linked and not is_from_nvcc(symbol.name):
        clash = overwritten(installation, linked[0].path, missing.needs)
        if clash:
            return clash
    cause = cause_of_symbol(missing, known_about(installation, package))
    if cause.code == "link-library-missing":
        cause = _with_definition(installation, cause, user, library.files[0], symbol)
    return symptom_of(installation, cause, package.name, package.name)


def _with_definition(
    installation: Installation, cause: Diagnosis, user: Loaded, stem: str, symbol: Import
) -> Diagnosis:
    """Add the file that has a symbol which was not linked, and how to link it after all."""
    paths = []
    for soname in installation.sonames:
        if soname.startswith(stem):
            paths += installation.copies(soname)
    for soname, cached in installation.machine.cache.items():
        if soname.startswith(stem):
            paths += cached
    files = filter(None, map(installation.machine.read, paths))
    file = next((file for file in files if file.defines(symbol)), None)
    if file is None:
        return cause
    has_it = f"{installation.short(file.path)} has it; no search path can make up for that"
    remedies = list(cause.remedies)
    if installation.environment.holds(file.path):
        needed = f"--add-needed {shlex.quote(file.soname or stem)}"
        rpath = f"--add-rpath {shlex.quote(os.path.dirname(file.path))}"
        remedies.append(Advice(patched(user.path, needed, rpath), lead="or: "))
    return Diagnosis(cause.code, f"{cause.message}\n{has_it}", remedies)


def _route_of(installation: Installation, library: Loaded) -> str:
    return f"{installation.short(library.path)} is loaded, through {library.route}"


def _copy_with(installation: Installation, library: Loaded, version: str) -> str | None:
    """Return the path of another copy of a library, which has a symbol version."""
    machine = installation.machine
    paths = [*installation.hidden_by(library, library.name), *machine.cache.get(library.name, ())]
    for file in map(machine.read, paths):
        if file and version in file.versions.values():
            return file.path
    return None


def _order(missing: tuple[Loaded, str]) -> tuple[int, list[str]]:
    _, version = missing
    return len(version), version.split(".")


def _is_for_numpy_1(package: InstalledPackage) -> bool:
    """Go by the first of a package's modules that uses NumPy."""
    for module in _modules(package):
        verdict = is_for_numpy_1(module.constants())
        if verdict is not None:
            return verdict
    return False


def _modules(package: InstalledPackage) -> list[Dynamic]:
    """Return a package's extension modules. A loose file counts whatever its name."""
    paths = [path for path in package.library_paths if _MODULE.search(path) or not package.version]
    return list(filter(None, map(package.read, paths)))
