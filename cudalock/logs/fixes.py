"""Commands that mend an environment of which only a log is known."""

from __future__ import annotations

import re

from cudalock.cuda.building import recipe_of
from cudalock.cuda.families import families_table, torch_index_packages
from cudalock.cuda.tables import table
from cudalock.cuda.values import CudaVersion
from cudalock.logs.guesses import Error

UNSHADOW = "unset LD_LIBRARY_PATH\n`cudalock doctor` shows which copy wins"
UNSHADOW_ON_WINDOWS = "take other CUDA toolkits and cuDNNs off PATH; `cudalock doctor` shows which"
_AFRESH = "--force-reinstall"
SOLVE = "run `cudalock init` on that machine: it locks builds that fit its GPU and driver"
GET_DRIVER = (
    "in a container: docker run --gpus all ...\n"
    "else move to a GPU node, or install the driver, as with: sudo ubuntu-drivers install"
)


def pip_install(*requirements: str, flags: str = "") -> str:
    """Return a pip command. Double quotation marks suit every shell, cmd's too."""
    quoted = (each if re.fullmatch(r"[\w.=+-]+", each) else f'"{each}"' for each in requirements)
    return " ".join(filter(None, ["pip install", flags, *quoted]))


def torch_variants() -> list[CudaVersion]:
    return list(map(CudaVersion.parse, table("signatures")["torch-variants"]))


def torch_for(cuda: CudaVersion) -> str:
    """Return the command that installs torch's build for one of `torch_variants`."""
    index = f"{families_table().torch_index.url}/cu{cuda.major}{cuda.minor}"
    return f"pip install --force-reinstall torch torchvision torchaudio --index-url {index}"


def cuda_build() -> str:
    """Return the command that replaces a torch without CUDA."""
    cuda = CudaVersion.parse(table("signatures")["usual-torch-variant"])
    return f"{torch_for(cuda)}\nor, for an older GPU or driver: cudalock init"


def for_this_torch(error: Error, package: str | None = None) -> str:
    """Return the command that gives a package and torch builds that go together."""
    package = package or error.package
    torch = error.versions.get("torch", "").partition("+")[0]
    if package in (None, "torch"):
        together = pip_install("torch", "torchvision", "torchaudio", flags=_AFRESH)
        own = "pip install --no-build-isolation --no-cache-dir ."
        return f"for one of torch's own: {together}\nfor your own, delete its build folder: {own}"
    assert package
    if package in torch_index_packages() or not (recipe_of(package) or package.startswith("torch")):
        # These pin their torch, so pip finds the pair.
        return pip_install(package, f"torch=={torch}" if torch else "torch", flags=_AFRESH)
    flags = f"{_AFRESH} --no-deps --no-cache-dir --no-build-isolation --no-binary {package}"
    return pip_install(package, flags=flags)
