"""Where makers publish prebuilt extensions, from data/vendors.toml."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from packaging.version import Version

from cudalock.cuda.tables import table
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


@dataclass(frozen=True, slots=True, kw_only=True)
class Vendor:
    """The fields are described in the table."""

    pages: Sequence[str]
    files: Sequence[str]
    cuda_tags: Sequence[str]
    torch: bool
    cpu_on_index: bool

    @property
    def host(self) -> str:
        return [*self.pages, *self.files][0].split("/")[2]

    def pages_for(self, name: str, stack: Stack) -> list[str]:
        return list(dict.fromkeys(page.format(name=name, **_values(stack)) for page in self.pages))

    def files_for(self, versions: Iterable[Version], stack: Stack) -> list[str]:
        """The addresses at which these releases may have a wheel for the stack."""
        if stack.cuda is None:
            return []
        major = str(stack.cuda.major)
        tags = [major, *(each for each in self.cuda_tags if each.startswith(major))]
        abis = [True, False] if stack.cxx11_abi is None else [stack.cxx11_abi]
        return [
            address.format(version=version, cuda=tag, abi=str(abi).upper(), **_values(stack))
            for address, version, tag, abi in itertools.product(self.files, versions, tags, abis)
        ]


@cache
def vendor_of(name: str) -> Vendor | None:
    row = next((r for r in table("vendors")["maker"] if re.fullmatch(r["names"], name)), None)
    if row is None:
        return None
    return Vendor(
        pages=row.get("pages", ()),
        files=row.get("files", ()),
        cuda_tags=row.get("cuda-tags", ()),
        torch=row.get("torch", True),
        cpu_on_index=row.get("cpu-on-index", False),
    )


def _values(stack: Stack) -> dict[str, str]:
    python, cuda, torch = stack.target.python, stack.cuda, stack.torch
    values = {
        "variant": f"cu{cuda.major}{cuda.minor}" if cuda else "cpu",
        "python": f"{python.major}{python.minor}",
        "machine": MACHINES[stack.target.platform],
    }
    if torch:
        values["torch"] = f"{torch.major}.{torch.minor}.{torch.micro}"
        values["series"] = f"{torch.major}.{torch.minor}"
        values["digits"] = values["torch"].replace(".", "")
    return values
