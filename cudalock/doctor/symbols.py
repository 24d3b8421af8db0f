"""Why a symbol, or a version of one, is not found."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from cudalock.binary.elf import Dynamic, Import
from cudalock.binary.loader import Loaded
from cudalock.binary.numpy_abi import is_for_numpy_1
from cudalock.core.findings import Finding, Severity
from cudalock.cuda.libraries import Component, component_of, components
from cudalock.cuda.symbols import first_release, is_from_nvcc, owner_of
from cudalock.doctor.installation import Installation
from cudalock.doctor.integrity import overwritten
from cudalock.doctor.libraries import hiding
from cudalock.doctor.remedies import for_this_torch, patched, rebuilt, unshadow
from cudalock.doctor.replay import Load, Replay
from cudalock.doctor.symptoms import Symptom
from cudalock.installed.packages import Package


def missing_versions(
    installation: Installation, package: Package, user: Loaded
) -> Iterator[Symptom]:
    newest = dict(sorted(user.missing_versions(), key=_order))
    for library, version in newest.items():
        headline = (
            f"{installation.short(user.path)} needs {version}, which this {library.name} lacks"
        )
        files = map(installation.machine.read, _other_copies(installation, library))
        better = next((f.path for f in files if f and version in f.versions.values()), None)
        lines = [headline, f"{installation.short(library.path)} is loaded, through {library.route}"]
        if better:
            lines.append(f"it hides {installation.short(better)}, which has it")
        code = "cuda-lib-shadowed" if component_of(library.name) else "system-abi"
        fix = unshadow(installation, library, better) if better else installation.relock()
        if (
            (owners := installation.owners(library.path))
            and owners[0].record
            and code == "system-abi"
        ):
            fix = installation.conda("-c", "conda-forge", f"{owners[0].name}>{owners[0].version}")
        yield Symptom(Finding(code, "error", "\n".join(lines), fix), library.name, (package.name,))


def missing_symbols(installation: Installation, load: Load, user: Loaded) -> Iterator[Symptom]:
    by_owner: dict[str | None, list[Import]] = {}
    for symbol in user.undefined():
        by_owner.setdefault(owner_of(symbol.name), []).append(symbol)
    if "libcuda.so.1" in [soname for each in user.scope for soname in each.missing]:
        by_owner.pop("driver", None)
    if load.row.get("lazy"):
        for owner in ("torch", None):
            by_owner.pop(owner, None)
    for owner, symbols in by_owner.items():
        # The release that brought a symbol is worth more than the first in the table.
        symbols.sort(key=lambda symbol: first_release(symbol.name) is None)
        if found := _cause(installation, load, user, owner, symbols):
            yield found


def _cause(
    installation: Installation,
    load: Load,
    user: Loaded,
    owner: str | None,
    symbols: Sequence[Import],
) -> Symptom | None:
    package, symbol = load.package, symbols[0]
    since = first_release(symbol.name)
    needs = f"{installation.short(user.path)} needs {symbol.name}"
    if len(symbols) > 1:
        needs += f" and {len(symbols) - 1} more"
    if since:
        needs += f" (CUDA {since} or newer)"

    def symptom(code: str, message: str, fix: str, severity: Severity = "error") -> Symptom:
        return Symptom(Finding(code, severity, message, fix), package.name, (package.name,))

    for soname, link in user.links.items():
        if link and owner != "torch":
            for hidden in installation.hidden_by(link, soname):
                file = installation.machine.read(hidden)
                if link and file and file.defines(symbol):
                    return hiding(
                        installation, link, hidden, f"{needs}, which this {soname} lacks", "error"
                    )
    if owner == "torch" and installation.torch:
        if installation.torch.evidence.kind == "cpu" and all(
            "cuda" in s.name.lower() for s in symbols
        ):
            message = f"{installation.torch} is built without CUDA\n{needs}"
            return symptom("cpu-build", message, installation.relock())
        if package is installation.torch:
            message = f"the files of {package} are not of one build\n{needs}"
            return symptom("torch-abi-mismatch", message, installation.reinstall(package))
        message = (
            f"{package} was built for another torch than {installation.torch.version}\n{needs}"
        )
        return symptom("torch-abi-mismatch", message, for_this_torch(installation, package))
    if owner == "mkl":
        fix = installation.install(installation.named("mkl"), "mkl<2024.1")
        return symptom("mkl-symbol", f"{needs}, which this MKL lacks", fix)
    if owner == "driver" and user.links.get("libcuda.so.1"):
        return symptom("driver-too-old", f"{needs}, which this driver lacks", installation.relock())
    if owner in components():
        return _of_library(installation, load, user, components()[owner], symbol, needs)
    # Python code may load the provider first, with its symbols shared.
    if load.stage != "imports" and any(file.defines(symbol) for file in package.libraries):
        return None
    is_certain = load.stage == "imports" or not package.version
    code = {"libstdc++": "system-abi", "python": "stale-build"}.get(owner or "")
    message = f"{needs}, which nothing that it links has"
    fix = rebuilt(installation, package)
    return symptom(
        code or "link-library-missing", message, fix, "error" if is_certain else "warning"
    )


def _of_library(
    installation: Installation,
    load: Load,
    user: Loaded,
    library: Component,
    symbol: Import,
    needs: str,
) -> Symptom:
    package = load.package
    linked = [e for e in user.links.values() if e and component_of(e.name) is library]
    present = linked or [each for each in user.scope if component_of(each.name) is library]
    if is_from_nvcc(symbol.name) and present:
        message = (
            f"{package} was compiled by an nvcc that is not of the CUDA runtime that it gets\n"
            f"{needs}, which {installation.short(present[0].path)} lacks"
        )
        finding = Finding("nvcc-torch-mismatch", "error", message, rebuilt(installation, package))
    elif not linked:
        finding = _unlinked(installation, user, library, symbol, needs)
    elif clash := overwritten(installation, linked[0].path, needs):
        return clash
    else:
        message = f"{needs}, which this {library.title.removeprefix('the ')} lacks"
        message += f"\n{installation.short(linked[0].path)} is loaded, through {linked[0].route}"
        fix, since = installation.relock(), first_release(symbol.name)
        if (owners := installation.owners(linked[0].path)) and since:
            fix = installation.install(owners[0], f"{owners[0].name}>={since},<{since.major + 1}")
        code = "cudnn-mismatch" if library.name == "cudnn" else "cuda-build-mismatch"
        finding = Finding(code, "error", message, fix)
    return Symptom(finding, package.name, (package.name,))


def _unlinked(
    installation: Installation, user: Loaded, library: Component, symbol: Import, needs: str
) -> Finding:
    stem = library.files[0]
    message = f"{needs}, and does not link {stem}"
    fix = f"add -l{stem[3:]} to its link line (libraries=['{stem[3:]}'] in setup.py), and rebuild"
    paths = [
        path for n in installation.sonames if n.startswith(stem) for path in installation.copies(n)
    ]
    paths += [
        p for n, each in installation.machine.cache.items() if n.startswith(stem) for p in each
    ]
    files = (
        file for file in map(installation.machine.read, paths) if file and file.defines(symbol)
    )
    if file := next(files, None):
        message += f"\n{installation.short(file.path)} has it; no search path can make up for that"
        if installation.environment.holds(file.path):
            folder = shlex.quote(os.path.dirname(file.path))
            needed = f"--add-needed {shlex.quote(file.soname or stem)}"
            fix += f"\nor: {patched(user.path, needed, f'--add-rpath {folder}')}"
    return Finding("link-library-missing", "error", message, fix)


def _other_copies(installation: Installation, library: Loaded) -> list[str]:
    return [
        *installation.hidden_by(library, library.name),
        *installation.machine.cache.get(library.name, ()),
    ]


def _order(pair: tuple[Loaded, str]) -> tuple[int, list[str]]:
    return len(pair[1]), pair[1].split(".")


_MODULE = re.compile(r"\.(cpython-[\w-]+|abi3)\.so$|/lib\w+_python\.so[.0-9]*$")


def system_symptoms(replay: Replay, packages: Iterable[Package]) -> Iterator[Symptom]:
    start = replay.start()
    for package in packages:
        process = start.fork()
        loaded = (each for module in _modules(package) for each in process.open(module.path))
        for each in dict.fromkeys(loaded):
            yield from missing_versions(replay.installation, package, each)


def numpy_symptoms(installation: Installation, packages: Iterable[Package]) -> Iterator[Symptom]:
    numpy = installation.with_file("numpy/version.py")
    if numpy and not numpy.version.startswith("1."):
        for package in packages:
            modules = _modules(package) if package is not numpy else []
            verdicts = (is_for_numpy_1(module.constants()) for module in modules)
            known = (verdict for verdict in verdicts if verdict is not None)
            if next(known, False):
                message = f"{package} was built against NumPy 1, and cannot use {numpy}"
                finding = Finding(
                    "numpy-abi", "error", message, installation.install(numpy, "numpy<2")
                )
                yield Symptom(finding, "numpy", (package.name, "numpy"))


def _modules(package: Package) -> list[Dynamic]:
    paths = package.library_paths
    found = filter(
        None, map(package.read, filter(_MODULE.search, paths) if package.version else paths)
    )
    return list(found)
