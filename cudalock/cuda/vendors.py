"""Where makers publish prebuilt extensions, from data/vendors.toml."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from packaging.version import Version

from cudalock.cuda.tables import Row, load_table
from cudalock.cuda.target import MACHINES, Target
from cudalock.cuda.values import CudaVersion


@dataclass(frozen=True, slots=True, kw_only=True)
class Stack:
    """What a binary has to be built for."""

    target: Target
    cuda: CudaVersion | None
    """None for a CPU."""
    torch: Version | None = None
    cxx11_abi: bool | None = None


class Vendor(Row, frozen=True):
    """The addresses at which the makers of some packages publish their wheels."""

    names: str
    pages: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    cuda_tags: tuple[str, ...] = ()
    torch: bool = True
    cpu_on_index: bool = False

    @property
    def host(self) -> str:
        """The host name of its first address."""
        return [*self.pages, *self.files][0].split("/")[2]

    def pages_for(self, name: str, stack: Stack) -> list[str]:
        """Return the pages of links that may list a package's wheels for the stack."""
        return list(dict.fromkeys(page.format(name=name, **_values(stack)) for page in self.pages))

    def files_for(self, versions: Iterable[Version], stack: Stack) -> list[str]:
        """The addresses at which these releases may have a wheel for the stack."""
        if stack.cuda is None:
            return []
        major = str(stack.cuda.major)
        tags = [major, *(tag for tag in self.cuda_tags if tag.startswith(major))]
        abis = [True, False] if stack.cxx11_abi is None else [stack.cxx11_abi]
        return [
            address.format(version=version, cuda=tag, abi=str(abi).upper(), **_values(stack))
            for address, version, tag, abi in itertools.product(self.files, versions, tags, abis)
        ]


class NvccArchives(Row, frozen=True):
    """NVIDIA's archives of the toolkit's parts."""

    root: str
    releases: tuple[str, ...]
    platforms: dict[str, str]
    parts: tuple[str, ...]
    libraries: tuple[str, ...]


class VendorsTable(Row, frozen=True):
    """data/vendors.toml."""

    maker: tuple[Vendor, ...]
    nvcc: NvccArchives
    own_index: dict[str, str]


@cache
def vendors_table() -> VendorsTable:
    """Load data/vendors.toml."""
    return load_table("vendors", VendorsTable)


@cache
def vendor_of(name: str) -> Vendor | None:
    """Return the vendor of a normalised package name."""
    return next((row for row in vendors_table().maker if re.fullmatch(row.names, name)), None)


def _values(stack: Stack) -> dict[str, str]:
    """Return what fills the placeholders of an address."""
    python = stack.target.python
    cuda = stack.cuda
    values = {
        "variant": f"cu{cuda.major}{cuda.minor}" if cuda else "cpu",
        "python": f"{python.major}{python.minor}",
        "machine": MACHINES[stack.target.platform],
    }
    if torch := stack.torch:
        values["torch"] = f"{torch.major}.{torch.minor}.{torch.micro}"
        values["series"] = f"{torch.major}.{torch.minor}"
        values["digits"] = values["torch"].replace(".", "")
    return values
