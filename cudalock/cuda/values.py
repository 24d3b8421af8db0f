"""Compute capabilities, architectures and versions, parsed once and compared as numbers."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple


class Capability(NamedTuple):
    """A GPU's compute capability, such as 8.6."""

    major: int
    minor: int

    @classmethod
    @cache
    def parse(cls, text: str) -> Capability:
        """Read text such as 8.6. Raises ValueError."""
        if not (match := re.fullmatch(r"([0-9]{1,2})\.([0-9])", text)):
            raise ValueError(f"{text!r} is not a compute capability such as 8.6")
        return cls(int(match[1]), int(match[2]))

    @property
    def sm(self) -> str:
        """The name that nvcc has for it, such as sm_86."""
        return f"sm_{self.major}{self.minor}"

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class Arch(NamedTuple):
    """What GPU code was compiled for, such as 80, 90a or 100f."""

    capability: Capability
    suffix: str = ""

    @classmethod
    def parse(cls, text: str) -> Arch:
        """Read text such as 90a. Raises ValueError."""
        if not (match := re.fullmatch(r"([0-9]{1,2})([0-9])([af]?)", text)):
            raise ValueError(f"{text!r} is not an architecture such as 80 or 90a")
        return cls(Capability(int(match[1]), int(match[2])), match[3])

    def __str__(self) -> str:
        return f"{self.capability.major}{self.capability.minor}{self.suffix}"


@dataclass(frozen=True, slots=True)
class CudaVersion:
    """A CUDA release. The minor is None for a build that serves a whole major, as CuPy's do."""

    major: int
    minor: int | None = None

    @classmethod
    @cache
    def parse(cls, text: str) -> CudaVersion:
        """Read text such as 12, 12.8 or 12.8.1. Raises ValueError."""
        if not (match := re.fullmatch(r"([0-9]{1,2})(?:\.([0-9]{1,2})(?:\.[0-9]+)*)?", text)):
            raise ValueError(f"{text!r} is not a CUDA version such as 12.8")
        return cls(int(match[1]), None if match[2] is None else int(match[2]))

    @classmethod
    def from_number(cls, number: int) -> CudaVersion:
        """Read a version as CUDA's C interface gives it: 12080 is 12.8."""
        return cls(number // 1000, number % 1000 // 10)

    @property
    def earliest(self) -> tuple[int, int]:
        """The oldest release this can mean, for ordering."""
        return (self.major, self.minor or 0)

    @property
    def latest(self) -> tuple[int, int]:
        """The newest release this can mean, for ordering."""
        return (self.major, 99 if self.minor is None else self.minor)

    def overlaps(self, other: CudaVersion) -> bool:
        """Tell whether the two can mean the same release."""
        return self.earliest <= other.latest and other.earliest <= self.latest

    def __str__(self) -> str:
        return str(self.major) if self.minor is None else f"{self.major}.{self.minor}"


@dataclass(frozen=True, slots=True, order=True)
class DriverVersion:
    """A driver build such as 535.104.05, or a bare branch such as 535."""

    numbers: tuple[int, ...]
    text: str = field(compare=False)

    @classmethod
    def parse(cls, text: str) -> DriverVersion:
        """Read text such as 535, R535 or 535.104.05. Raises ValueError."""
        if not (match := re.fullmatch(r"[Rr]?([1-9][0-9]{2,3}(?:\.[0-9]{1,3}){0,2})", text)):
            raise ValueError(f"{text!r} is not a driver version such as 535 or 535.104.05")
        return cls(tuple(map(int, match[1].split("."))), match[1])

    @property
    def branch(self) -> int:
        """The release branch. Windows builds count on from it: 581.57 belongs to 580."""
        return _branch_of(self.numbers[0])

    @property
    def is_windows(self) -> bool:
        """Is this a number that only a Windows driver has? WSL reports these too."""
        return self.numbers[0] != self.branch

    def reaches(self, minimum: DriverVersion) -> bool:
        """Is this at least the minimum? A bare branch stands for its newest build."""
        return self.numbers >= minimum.numbers[: len(self.numbers)]

    def __str__(self) -> str:
        return self.text


@cache
def _branch_of(number: int) -> int:
    # Imported late, so that commands which only pass these values on load no table.
    from cudalock.cuda.toolkits import toolkits_table

    for row in toolkits_table().irregular_branch:
        if row.branch <= number <= row.last:
            return row.branch
    return number - number % 5


class Glibc(NamedTuple):
    """A release of the GNU C library, such as 2.28."""

    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> Glibc:
        """Read text such as 2.28. Raises ValueError."""
        if not (match := re.fullmatch(r"(2)\.([0-9]{1,2})(?:\.[0-9]+)*", text)):
            raise ValueError(f"{text!r} is not a glibc version such as 2.28")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


@dataclass(frozen=True, slots=True)
class PythonVersion:
    """A Python series such as 3.12, or one exact release of it."""

    major: int
    minor: int
    patch: int | None = None
    abi_flag: str = ""
    """`t` for a free-threaded build, which only a conda layer brings."""

    @classmethod
    def parse(cls, text: str) -> PythonVersion:
        """Read text such as 3.12 or 3.12.4. Raises ValueError."""
        if not (match := re.fullmatch(r"([0-9])\.([0-9]{1,2})(?:\.([0-9]{1,2}))?", text)):
            raise ValueError(f"{text!r} is not a Python version such as 3.12")
        return cls(int(match[1]), int(match[2]), None if match[3] is None else int(match[3]))

    @property
    def series(self) -> tuple[int, int]:
        """The major and the minor, for ordering."""
        return (self.major, self.minor)

    def __str__(self) -> str:
        series = f"{self.major}.{self.minor}"
        return series if self.patch is None else f"{series}.{self.patch}"
