"""The changes that mend an environment, as data, and what is known when one is chosen."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import Struct

from cudalock.cuda.values import CudaVersion
from cudalock.diagnosis.tables import loading, signatures, torch_index


class KnownPackage(Struct, frozen=True):
    """What is known of an installed package. A log tells little more than its name."""

    name: str
    version: str = ""
    from_conda: bool = False
    cuda: CudaVersion | None = None
    is_cpu: bool | None = None
    """Whether it is built without CUDA. None if that is not known."""
    links_torch: bool = False
    pins_torch: bool = False
    """It has a release for each torch, so it need not be compiled to suit one."""
    has_source: bool = False
    source_folder: str = ""
    """The `file:` address of the folder that it was built from."""
    is_loose: bool = False
    """It is a built file that no installer knows of."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def release(self) -> str:
        """Return the version without its local part, such as `+cu126`."""
        return self.version.partition("+")[0]


class Known(Struct, frozen=True, kw_only=True):
    """What is known about a failure, be it from a log or from the environment itself."""

    who: str
    """What messages call the code that failed."""
    package: KnownPackage | None
    torch: KnownPackage | None
    """None only if torch is known to be absent."""
    is_audited: bool = False
    """The installed files were looked at, so what was not found is not there."""
    conda_packages: Collection[str] = ()


class Remedy(Struct, frozen=True, kw_only=True):
    """One change. `commands.render` words it, between its lead and its remark."""

    lead: str = ""
    remark: str = ""


class Install(Remedy, frozen=True):
    """Make the environment meet some requirements."""

    requirements: list[str]
    upgrade: bool = False
    reinstall: bool = False
    with_conda: bool = False
    options: tuple[str, ...] = ()
    """Further options of the installer."""
    index: str = ""


class Reinstall(Remedy, frozen=True):
    """Bring back the files of an installed release, or else the packages that it needs."""

    package: KnownPackage
    only_dependencies: bool = False


class Rebuild(Remedy, frozen=True):
    """Compile a package again, past the caches that hold its stale build."""

    package: KnownPackage


class Uninstall(Remedy, frozen=True):
    """Remove packages, and perhaps make a second change at once."""

    names: list[str]
    with_conda: bool = False
    then: Remedy | None = None


class Relock(Remedy, frozen=True):
    """Let cudalock solve for the same packages, in builds that fit."""

    elsewhere: str = (
        "run `cudalock init` on that machine: it locks builds that fit its GPU and driver"
    )
    """The whole advice where no environment is at hand."""


class UsePython(Remedy, frozen=True):
    """Move to a Python that meets a specifier, or with conda, to one version."""

    specifier: str
    with_conda: bool = False


class SetVariable(Remedy, frozen=True):
    """Set an environment variable, or unset it if the value is empty."""

    name: str
    value: str = ""
    prepend: bool = False


class EditCode(Remedy, frozen=True):
    """Write one name for another, at a `file:line` if that is known."""

    old: str
    new: str
    place: str = ""
    is_installed: bool = False


class Advice(Remedy, frozen=True):
    """Something that only a person can do."""

    text: str


class Diagnosis(NamedTuple):
    """A cause, under its finding code, and its remedies, the best first."""

    code: str
    message: str
    remedies: Sequence[Remedy] = ()


GET_DRIVER = (
    Advice("in a container: docker run --gpus all ..."),
    Advice("else move to a GPU node, or install the driver, as with: sudo ubuntu-drivers install"),
)
UNSHADOW = (SetVariable("LD_LIBRARY_PATH"), Advice("`cudalock doctor` shows which copy wins"))


def torch_for(cuda: CudaVersion) -> Install:
    """Return the remedy that installs torch from PyTorch's index for a CUDA."""
    index = f"{torch_index()}/cu{cuda.major}{cuda.minor}"
    return Install(list(signatures().torch_packages), reinstall=True, index=index)


def cuda_torch(*, is_audited: bool = False) -> list[Remedy]:
    """Return the remedies for a torch that is built without CUDA."""
    if is_audited:
        return [Relock()]
    usual = CudaVersion.parse(signatures().usual_torch_variant)
    return [torch_for(usual), Relock("or, for an older GPU or driver: cudalock init")]


def for_this_torch(known: Known) -> list[Remedy]:
    """Return the remedies that give a package a build which goes with the installed torch."""
    package = known.package
    torch = known.torch
    if package is None:
        own = "for your own, delete its build folder: pip install --no-build-isolation"
        together = list(signatures().torch_packages)
        return [
            Install(together, reinstall=True, lead="for one of torch's own: "),
            Advice(f"{own} --no-cache-dir ."),
        ]
    if torch and package.from_conda:
        pair = [package.name, f"{torch.name}={torch.version}"]
        return [Install(pair, reinstall=True, with_conda=True)]
    if torch and package.pins_torch:
        return [_release_for(package, torch)]
    if package.has_source:
        return rebuild(known)
    return [Relock()]


def rebuild(known: Known) -> list[Remedy]:
    """Return the remedies that compile a package again, with the CUDA of the installed torch."""
    toolkit = ""
    if known.is_audited and known.torch and known.torch.cuda:
        toolkit = f"with CUDA_HOME at a CUDA {known.torch.cuda} toolkit"
    if known.package is None or known.package.is_loose:
        return [Advice(f"delete its build folder, and build it again {toolkit}".strip())]
    remedies: list[Remedy] = [Rebuild(known.package, lead=f"{toolkit}: " if toolkit else "")]
    if known.is_audited:
        remedies.append(Relock(lead="or, with the compiler locked: "))
    return remedies


def _release_for(package: KnownPackage, torch: KnownPackage) -> Install:
    """Ask for a package beside this torch. It pins its torch, so the installer finds the pair."""
    pin = f"torch=={torch.release}" if torch.version else "torch"
    if not package.version:
        return Install([package.name, pin], reinstall=True)
    other = f"{package.name}!={package.version}"
    if package.name in loading().numbered_like_torch:
        other += f",<={torch.release}"
    return Install([other, pin])
