"""Why a symbol is not found, given what is known."""

from __future__ import annotations

from typing import NamedTuple

from cudalock.cuda.libraries import Component, components
from cudalock.cuda.symbols import first_release, is_from_nvcc
from cudalock.diagnosis.libraries import from_conda_forge, working_mkl
from cudalock.diagnosis.remedies import (
    UNSHADOW,
    Advice,
    Diagnosis,
    Install,
    Known,
    KnownPackage,
    Reinstall,
    Relock,
    Remedy,
    cuda_torch,
    for_this_torch,
    rebuild,
)


class MissingSymbol(NamedTuple):
    """A symbol that a file needs and does not get."""

    name: str
    owner: str | None
    """Whose it is, as data/symbols.toml names owners."""
    needs: str
    """Which file needs it, as the start of a sentence."""
    is_linked: bool = True
    """The file links the owner's library. A log seldom tells, so its reader tries both."""
    loaded: str = ""
    """The copy of that library which gets loaded, and by which route, if an audit saw one."""
    supplier: KnownPackage | None = None
    """The package that installed that copy."""
    is_for_cuda: bool = False
    """It and all that are missing with it are parts of torch's support for CUDA."""


def cause_of_symbol(symbol: MissingSymbol, known: Known) -> Diagnosis:
    """Return why a symbol is missing, and the remedies."""
    owner = symbol.owner
    needs = symbol.needs
    if owner == "torch" and known.torch:
        return _of_torch(symbol, known, known.torch)
    if owner == "mkl":
        return Diagnosis("mkl-symbol", f"{needs}, which this MKL lacks", [working_mkl(known)])
    if owner == "driver" and symbol.is_linked:
        remedy = Relock() if known.is_audited else Advice("upgrade the driver")
        return Diagnosis("driver-too-old", f"the driver is too old: {needs}", [remedy])
    if owner == "driver":
        return not_linked(needs, "libcuda")
    if owner in components():
        return _of_cuda_library(symbol, known, components()[owner])
    if owner == "libstdc++":
        remedies = rebuild(known) if known.is_audited else [from_conda_forge("libstdcxx-ng")]
        return Diagnosis("system-abi", f"{needs}, which this libstdc++ lacks", remedies)
    if owner == "python":
        advice = "install the build for this Python, or build it again with no cache"
        message = f"{known.who} was built for another Python\n{needs}"
        return Diagnosis("stale-build", message, _build_again(known, advice))
    if known.is_audited:
        message = f"{needs}, which nothing that it links has"
    else:
        message = f"{needs}, which is probably in a file that was left out of its link line"
    remedies = _build_again(known, f"run `cudalock doctor` on {known.who}")
    return Diagnosis("link-library-missing", message, remedies)


def built_for_another_torch(known: Known) -> Diagnosis:
    """Return the cause for compiled code that does not go with the installed torch."""
    message = f"{known.who} was built for another torch"
    if known.torch and known.torch.version:
        message += f" than {known.torch.version}"
    return Diagnosis("torch-abi-mismatch", message, for_this_torch(known))


def not_linked(needs: str, stem: str) -> Diagnosis:
    """Return the cause for a file that uses a library, such as `libcublas`, without linking it."""
    flag = stem.removeprefix("lib")
    fix = f"add -l{flag} to its link line (libraries=['{flag}'] in setup.py), and build again"
    return Diagnosis("link-library-missing", f"{needs}, and does not link {stem}", [Advice(fix)])


def other_release(symbol: MissingSymbol, known: Known, library: Component) -> Diagnosis:
    """Return the cause for a CUDA library that is linked, and is of a release without a symbol."""
    message = f"{symbol.needs}, which this {library.title.removeprefix('the ')} lacks"
    if symbol.loaded:
        message += f"\n{symbol.loaded}"
    supplier = symbol.supplier
    since = first_release(symbol.name)
    remedies: list[Remedy] = [Relock()]
    code = "cuda-build-mismatch"
    if not known.is_audited:  # an audit would have seen a copy that hides the right one
        code = "cuda-lib-shadowed"
        message = f"an older {library.title.removeprefix('the ')} gets loaded: {symbol.needs}"
        remedies = list(UNSHADOW)
    elif supplier and since:
        requirement = f"{supplier.name}>={since},<{since.major + 1}"
        remedies = [Install([requirement], with_conda=supplier.from_conda)]
    if library.name == "cudnn":
        code = "cudnn-mismatch"
        if not known.is_audited:
            message = f"parts of two cuDNNs get loaded: {symbol.needs}"
    return Diagnosis(code, message, remedies)


def _of_torch(symbol: MissingSymbol, known: Known, torch: KnownPackage) -> Diagnosis:
    if not known.is_audited:  # the log's own line shows the symbol
        return built_for_another_torch(known)
    if torch.is_cpu and symbol.is_for_cuda:
        message = f"{torch} is built without CUDA"
        cause = Diagnosis("cpu-build", message, cuda_torch(is_audited=True))
    elif known.package == torch:
        message = f"the files of {torch} are not of one build"
        cause = Diagnosis("torch-abi-mismatch", message, [Reinstall(torch)])
    else:
        cause = built_for_another_torch(known)
    return cause._replace(message=f"{cause.message}\n{symbol.needs}")


def _of_cuda_library(symbol: MissingSymbol, known: Known, library: Component) -> Diagnosis:
    if is_from_nvcc(symbol.name) and (symbol.loaded or not known.is_audited):
        headline = (
            f"{known.who} was compiled by an nvcc that is not of the CUDA runtime that it gets"
        )
        message = "\n".join(filter(None, [headline, symbol.needs, symbol.loaded]))
        advice = "point CUDA_HOME at the framework's CUDA, delete the old build, and build again"
        return Diagnosis("nvcc-torch-mismatch", message, _build_again(known, advice))
    if symbol.is_linked:
        return other_release(symbol, known, library)
    return not_linked(symbol.needs, library.files[0])


def _build_again(known: Known, advice: str) -> list[Remedy]:
    """Return the remedies that rebuild a package, or mere advice where a log may blame another."""
    if known.is_audited:
        return rebuild(known)
    return [Advice(advice)]
