"""Causes that follow from the symbol, the library or the DLL that an error names.

`diagnosis` has the causes. This adds what only a log shows, and how much speaks for each.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from cudalock.cuda.building import recipe_of
from cudalock.cuda.families import bounds, torch_index_packages
from cudalock.cuda.libraries import (
    Component,
    as_on_linux,
    component_of,
    component_of_wheel,
    components,
    is_dll,
    soname_version,
)
from cudalock.cuda.symbols import first_release, is_from_nvcc, owner_of
from cudalock.diagnosis.libraries import (
    LibraryKind,
    cause_of_library,
    kind_of_library,
    row_of_library,
    supply_library,
)
from cudalock.diagnosis.remedies import (
    GET_DRIVER,
    UNSHADOW,
    Advice,
    Install,
    Known,
    Relock,
    Remedy,
    SetVariable,
    Uninstall,
    cuda_torch,
)
from cudalock.diagnosis.symbols import (
    MissingSymbol,
    built_for_another_torch,
    cause_of_symbol,
    not_linked,
)
from cudalock.diagnosis.tables import FrameworkRow, loading, signatures
from cudalock.evidence.names import cuda_of_sonames
from cudalock.logs.guesses import Guess, LoggedError, TorchOf, guess

_PART_OF_TORCH = re.compile(r"lib(torch(_python|_cpu|_cuda\w*)?|c10_cuda|shm)\.so")
_IN_EVERY_TORCH = re.compile(r"lib(c10|torch|torch_cpu|torch_python)\.")
_NAMES_IT = "`cudalock doctor` names the DLL that is missing"


def symbol(error: LoggedError) -> Iterator[Guess]:
    """Judge an undefined symbol, at load time or at link time."""
    name = error.values["symbol"]
    files = re.findall(r"([\w.+-]+\.(?:so[.\d]*(?=:)|pyd|dll))", error.line)
    user = files[-1] if files else error.who
    owner = owner_of(name)
    needs = f"{user} needs {name}"
    if since := first_release(name):
        needs += f", which came with CUDA {since}"
    missing = MissingSymbol(name, owner, needs)
    known = error.known(who=user)
    component = components().get(owner or "")
    at_link_time = "undefined reference" in error.line or "unresolved external" in error.line
    if at_link_time and (component or owner == "driver"):
        stem = component.files[0] if component else "libcuda"
        yield Guess(3, not_linked(f"the build uses {name}", stem))
    elif component:
        yield from _of_cuda_symbol(error, missing, known, component)
    elif owner == "driver":
        yield Guess(3, cause_of_symbol(missing, known))
        yield Guess(2, cause_of_symbol(missing._replace(is_linked=False), known))
    elif owner == "torch" and _PART_OF_TORCH.match(user):
        message = f"parts of two torches get loaded: {needs}"
        remove = Uninstall(["torch"], lead="remove every copy, conda's too, and install one: ")
        yield guess(2, "package-clobber", message, remove)
        yield guess(2, "cuda-lib-shadowed", message, *UNSHADOW)
    elif owner == "torch":
        yield Guess(3, cause_of_symbol(missing, known), _torch_question(error))
    elif framework := _framework_named(owner or ""):
        yield _built_for_another(framework, error, user)
    elif owner:
        yield Guess(4 if owner == "mkl" else 3, cause_of_symbol(missing, known))
    elif "version" not in error.values:
        yield Guess(1, cause_of_symbol(missing, known))


def torch_extension(error: LoggedError) -> Iterator[Guess]:
    """Judge a missing operator. Its namespace names the package, which need not be in a frame."""
    package = error.values.get("package", "").lower()
    if package and package not in ("aten", "_c"):
        error = replace(error, line=f"-packages/{package}")
    yield _other_torch(3, error, error.who)


def library(error: LoggedError) -> Iterator[Guess]:
    """Judge a library that the loader does not find."""
    name = error.values["library"].rstrip(".")
    soname = as_on_linux(name)
    kind = kind_of_library(name)
    cause = cause_of_library(name, error.known())
    # A framework that tries libraries which it can do without says so, and carries on.
    is_tried = bool(re.search("dso_loader|dynamic library", error.line))
    weight = 2 if is_tried else 3
    if soname == "libcuda.so":  # only the link for compilers is missing
        message = (
            f"{error.who} opens the driver as libcuda.so, a link that is not on the library path"
        )
        wsl = SetVariable("LD_LIBRARY_PATH", "/usr/lib/wsl/lib", prepend=True, lead="under WSL: ")
        yield guess(weight + 1, "libcuda-missing", message, wsl, *GET_DRIVER)
    elif kind is LibraryKind.DRIVER:
        yield Guess(weight, cause)
    elif kind is LibraryKind.CUDA:
        yield Guess(weight, cause._replace(remedies=_cuda_remedies(error, name)))
    elif _IN_EVERY_TORCH.match(soname):
        message = f"{error.who} was imported before torch, and does not know where {name} is"
        yield guess(2, "cuda-lib-missing", message, "import torch first")
        yield _other_torch(1, error, f"or {error.who}")
    elif kind is LibraryKind.TORCH and cause.code == "cpu-build":
        yield Guess(3, cause)
    elif kind is LibraryKind.TORCH:
        yield Guess(3, cause, _torch_question(error))
    elif not is_tried and kind is not LibraryKind.MKL:  # which has signatures of its own
        yield Guess(3 if row_of_library(name) else 1, cause)


def dll(error: LoggedError) -> Iterator[Guess]:
    """Judge a DLL that does not load. Windows names the file it tried, not the one it lacks."""
    named = re.findall(r"([\w.-]+)\.(?:dll|pyd)\b", f"{error.line} {error.rest}")
    stem = named[-1] if named else error.values.get("module", "")
    name = f"{stem}.dll"
    owner = _framework_named(stem)
    package = owner.name if owner else error.package or ""
    who = owner.name if owner else error.who
    lacks_function = bool(re.search(r"(?i)error:? 127|specified procedure", error.line))
    component = component_of(name)
    if re.search(r"WinError 193|not a valid Win32", error.line):
        message = f"a DLL that {who} loads is damaged, or is for 32-bit Windows"
        again = Install(
            [package or "NAME"],
            reinstall=True,
            options=("--no-cache-dir",),
            lead="with a 64-bit Python: ",
        )
        yield guess(2, "system-abi", message, again)
    elif kind_of_library(name) is LibraryKind.VISUAL_C:
        code, message, remedies = cause_of_library(name, error.known(who=who))
        yield guess(3, code, message, *remedies, _NAMES_IT)
    elif component and lacks_function:
        code = "cudnn-mismatch" if component.name == "cudnn" else "cuda-lib-shadowed"
        message = f"{name} meets parts of another release of its library, loaded before it"
        unshadow = "take other CUDA toolkits and cuDNNs off PATH; `cudalock doctor` shows which"
        yield guess(3, code, message, "import torch first", unshadow)
    elif component or stem in ("nvcuda", "nvml", "torch_cuda", "c10_cuda"):
        yield from library(replace(error, values={**error.values, "library": name}))
    elif owner is None and _is_torch_extension(stem, package):
        yield _other_torch(3 if lacks_function else 2, error, who)
        message = f"{who} needs a torch with CUDA, and the main index's is for the CPU"
        yield guess(1, "cpu-build", message, *cuda_torch())
    else:
        yield from _of_unnamed_dll(error, stem, package, who)


def _of_cuda_symbol(
    error: LoggedError, missing: MissingSymbol, known: Known, library: Component
) -> Iterator[Guess]:
    user = known.who
    if_linked = cause_of_symbol(missing, known)
    # Whoever made these linked them properly; a versioned reference proves the same.
    was_linked = (
        "version" in error.values
        or component_of(user)
        or user.startswith(("libtorch", "libc10", "libcaffe2"))
        or (user.startswith("lib") and _framework_named(user.removeprefix("lib")))
    )
    if is_from_nvcc(missing.name):
        yield Guess(3, if_linked)
    elif library.name == "nvrtc" and user.startswith("libtorch.so"):
        message = "libcuda.so.1 is missing: this torch gets NVRTC through a module that needs it"
        yield guess(4, "libcuda-missing", message, *GET_DRIVER)
    elif "Cannot load symbol" in error.line:
        message = f"the part of {library.title} that has {missing.name} is not found"
        yield guess(
            2, "cuda-lib-missing", message, *_cuda_remedies(error, f"{library.files[0]}.so")
        )
    elif not was_linked:
        yield Guess(3, cause_of_symbol(missing._replace(is_linked=False), known))
        yield Guess(1, if_linked)
    elif library.name == "cudnn":
        yield Guess(4, if_linked)
    elif library.suffixed:
        message = f"another CUDA's {library.title} wheel has probably replaced its own"
        wheels = [f"{library.wheel}-cu{major}" for major in (11, 12, 13)]
        again = Install([error.package or "torch"], reinstall=True)
        yield guess(
            3, "package-clobber", f"{message}: {missing.needs}", Uninstall(wheels, then=again)
        )
        yield Guess(2, if_linked)
    else:
        yield Guess(3, if_linked)


def _of_unnamed_dll(error: LoggedError, stem: str, package: str, who: str) -> Iterator[Guess]:
    """Judge a module of which some DLL is missing, by the package that it belongs to."""
    framework = _framework_named(package)
    uses_cuda = any(row.is_cuda_only for row in _frameworks_in(error))
    if "cuda" in stem.lower() or uses_cuda or (framework and framework.is_cuda_only):
        fixes: list[Remedy] = [Relock()]
        if framework and framework.on_windows:
            fixes = [Install([framework.on_windows]), Advice(framework.after_install)]
        message = f"{who} cannot find CUDA's or cuDNN's DLLs"
        yield guess(2, "cuda-lib-missing", message, *fixes, _NAMES_IT)
        return
    message = f"{who} lacks Microsoft's Visual C++ runtime, or gets an old one"
    yield guess(2, "library-missing", message, loading().visual_c.fix, _NAMES_IT)
    if framework and framework.old_dll_error:
        yield guess(1, "cuda-lib-missing", framework.old_dll_error, Relock())


def _other_torch(weight: int, error: LoggedError, who: str) -> Guess:
    return Guess(weight, built_for_another_torch(error.known(who=who)), _torch_question(error))


def _torch_question(error: LoggedError) -> TorchOf | None:
    package = error.package
    if package and package != "torch" and package in error.versions:
        return TorchOf(package, error.versions[package])
    return None


def _built_for_another(framework: FrameworkRow, error: LoggedError, user: str) -> Guess:
    requirements = [framework.name]
    if version := error.versions.get(framework.name):
        requirements = [f"{framework.name}=={version}"]
    if error.package and error.package != framework.name:
        requirements.insert(0, error.package)
    message = f"{user} was built for another {framework.title}"
    return guess(3, "torch-abi-mismatch", message, Install(requirements, reinstall=True))


def _is_torch_extension(stem: str, package: str) -> bool:
    if package == "torch":
        return False
    if package in torch_index_packages() or package.startswith("torch") or recipe_of(package):
        return True
    return bool(re.fullmatch(signatures().torch_extensions, stem))


def _framework_named(name: str) -> FrameworkRow | None:
    """Return the framework whose name a package's or a file's starts with."""
    return next((row for row in signatures().framework if name.startswith(row.name)), None)


def _frameworks_in(error: LoggedError) -> list[FrameworkRow]:
    text = f"{error.context} {error.who}"
    return [row for row in signatures().framework if re.search(row.signs, text)]


def _cuda_remedies(error: LoggedError, name: str) -> list[Remedy]:
    """Return the ways to get a CUDA library, first those of the frameworks that the log shows."""
    cuda = cuda_of_sonames([as_on_linux(name)])
    remedies: list[Remedy] = []
    for framework in _frameworks_in(error):
        if framework.has_cudnn_bounds:
            remedies += _for_another_cudnn(framework.name, name)
        if framework.with_cuda and cuda and cuda.major >= framework.from_cuda:
            return [*remedies, Install([framework.with_cuda.format(major=cuda.major)])]
        if framework.on_linux and not is_dll(name):
            remedies.append(Install([framework.on_linux], upgrade=True))
    return remedies + supply_library(name, error.known())


def _for_another_cudnn(package: str, name: str) -> list[Remedy]:
    """Return the releases of a package that load another cuDNN, if `name` is part of one."""
    cudnn = components()["cudnn"]
    major = soname_version(as_on_linux(name)).partition(".")[0]
    if component_of(name) is not cudnn or not major.isdigit():
        return []
    for row in reversed(bounds()):
        is_on_cudnn = row.package.name == package and component_of_wheel(row.requires.name) is cudnn
        if is_on_cudnn and Version(major) not in row.requires.specifier:
            return [Install([str(row.package)], remark=f"  # these load {row.requires}")]
    return []
