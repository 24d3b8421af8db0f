"""What a verification found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from cudalock.core.findings import Finding, Refused, Undetermined

Status = Literal["passed", "failed", "not-run"]


@dataclass(frozen=True, slots=True)
class Check:
    """One line of the report."""

    name: str
    status: Status
    detail: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Benchmark:
    """One measurement of a GPU."""

    name: str
    value: float
    unit: str
    gpu: str
    ordinal: int = 0
    """The GPU's number, in CUDA's order."""
    framework: str
    peak: float | None = None
    size: int | None = None
    """The side of the square matrices."""

    @property
    def share_of_peak(self) -> float | None:
        """The value as a fraction of the peak, if that is known."""
        return self.value / self.peak if self.peak else None


@dataclass(frozen=True, slots=True)
class LoadedLibrary:
    """A CUDA library that a probe loaded."""

    path: str
    origin: Literal["environment", "driver", "outside"]


@dataclass(slots=True)
class Report:
    """Filled in as the checks run; `on_check` hears of each at once."""

    on_check: Callable[[Check], None] | None = None
    checks: list[Check] = field(default_factory=list)
    benchmarks: list[Benchmark] = field(default_factory=list)
    libraries: list[LoadedLibrary] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    loaded_packages: set[str] = field(default_factory=set)
    """Those that have a check of their kernels."""
    needs_gpu: bool = False
    used_gpu: bool = False
    """A framework of the environment did some work on a GPU."""

    def add(self, name: str, status: Status, detail: str = "") -> None:
        """Add a check."""
        self.checks.append(Check(name, status, detail))
        if self.on_check:
            self.on_check(self.checks[-1])

    def count(self, status: Status) -> int:
        """Count the checks that ended in one way."""
        return sum(check.status == status for check in self.checks)

    @property
    def unproven(self) -> bool:
        """Whether it is for a GPU, and nothing has run on one."""
        return self.needs_gpu and not self.used_gpu

    @property
    def exit_status(self) -> int:
        """The status with which `verify` ends."""
        if self.count("failed"):
            return Refused.exit_status
        return Undetermined.exit_status if self.unproven else 0

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the findings."""
        return {
            "checks": [asdict(check) for check in self.checks],
            "benchmarks": [
                {**asdict(benchmark), "share_of_peak": benchmark.share_of_peak}
                for benchmark in self.benchmarks
            ],
            "libraries": [asdict(library) for library in self.libraries],
        }
