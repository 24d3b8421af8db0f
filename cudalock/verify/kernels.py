"""Whether the real driver loads each package's GPU code, whatever the package is."""

from __future__ import annotations

import contextlib
import mmap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cudalock.binary.archive import DamagedFile
from cudalock.binary.elf import Dynamic
from cudalock.binary.fatbin import Fatbin, find_fatbins
from cudalock.binary.pe import Dll
from cudalock.core.findings import Finding, Severity
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.gpus import describe_code, ptx_runs, sass_runs
from cudalock.cuda.target import Driver, Gpu
from cudalock.cuda.toolkits import toolkit_of_ptx
from cudalock.cuda.values import Arch, Capability
from cudalock.doctor.installation import Installation
from cudalock.installed.packages import InstalledPackage
from cudalock.verify.driver import VISIBLE, WorkingGpu
from cudalock.verify.failures import UNRECOGNISED, diagnose
from cudalock.verify.process import StepResult
from cudalock.verify.report import Check, Status
from cudalock.verify.subject import Subject

# CUDA's error numbers.
_LOADED = 0
_NO_IMAGE = 209
_PTX_TOO_NEW = 222
_REASONS = {_NO_IMAGE: "for other GPUs", _PTX_TOO_NEW: "in PTX that is too new for the driver"}
_MOST_COMPILED_BYTES = 256 << 10  # of a fatbin that the driver has to compile


class _Trial(NamedTuple):
    """A fatbin to load, which stands for `weight` of its kind."""

    path: str
    fatbin: Fatbin
    weight: int = 1
    is_compiled: bool = False
    """The GPU is served by its PTX alone."""


class KernelCheck(NamedTuple):
    """How the loading of one package's kernels went."""

    package: str
    check: Check
    finding: Finding | None = None
    is_library: bool = False
    """It is one of NVIDIA's, whose loading does not show that anything can use it."""


def load_kernels(
    subject: Subject, installation: Installation, gpu: WorkingGpu
) -> Iterator[KernelCheck]:
    """Have the driver load the GPU code of each package that has some."""
    packages = {package.name: package for package in installation.packages if package.uses_gpu}
    trials: dict[str, list[_Trial]] = defaultdict(list)
    untried: Counter[str] = Counter()
    places: dict[str, dict[str, list[list[int]]]] = defaultdict(lambda: defaultdict(list))
    for name, package in packages.items():
        for trial in _trials(package, gpu.gpu.capability):
            if _takes_long(trial, installation.target.driver):
                untried[name] += trial.weight
            else:
                trials[name].append(trial)
                places[name][trial.path].append([trial.fatbin.start, trial.fatbin.end])
    for name, count in untried.items():
        detail = f"{count} left out, since the driver would take long to compile their PTX"
        yield KernelCheck(name, Check(f"{name}: kernels in large PTX", "not-run", detail))
    if not places:
        return
    env = {**subject.runner.env, VISIBLE: gpu.selector, "CUDA_MODULE_LOADING": "LAZY"}
    for result in replace(subject.runner, env=env).run(["fatbins"], {"packages": places}):
        name = result.step
        if result.status == "passed":
            yield _judged(subject, packages[name], trials[name], result, gpu, untried[name])
        else:
            finding = diagnose(result, name) if result.status == "failed" else None
            yield KernelCheck(
                name, Check(f"{name}: kernels", result.status, result.detail), finding
            )


def _trials(package: InstalledPackage, gpu: Capability) -> Iterator[_Trial]:
    """Yield the fatbins to load. Compiling PTX takes long, so of those the smallest of a kind."""
    for library in package.binaries:
        to_compile: dict[Fatbin, list[Fatbin]] = defaultdict(list)
        for fatbin in _fatbins_in(library):
            has_sass = any(sass_runs(Arch.parse(arch), gpu, None) for arch in fatbin.sass)
            if has_sass or not any(ptx_runs(Arch.parse(arch), gpu) for arch in fatbin.ptx):
                yield _Trial(library.path, fatbin)
            else:
                to_compile[fatbin].append(fatbin)
        for alike in to_compile.values():
            smallest = min(alike, key=lambda fatbin: fatbin.end - fatbin.start)
            yield _Trial(library.path, smallest, len(alike), is_compiled=True)


def _takes_long(trial: _Trial, driver: Driver | None) -> bool:
    """Would the driver compile much PTX? What is too new for it, it refuses at once."""
    fatbin = trial.fatbin
    if not trial.is_compiled or fatbin.end - fatbin.start <= _MOST_COMPILED_BYTES:
        return False
    if driver is None or fatbin.ptx_isa is None:
        return True
    writer = toolkit_of_ptx(fatbin.ptx_isa)
    return writer is not None and writer.earliest <= driver.cuda.earliest


def _fatbins_in(library: Dynamic | Dll) -> list[Fatbin]:
    """Return a library's fatbins, without those that are only input for a later link."""
    skipped = library.section("__nv_relfatbin")
    with (
        contextlib.suppress(DamagedFile, OSError),
        open(library.path, "rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        ranges = [(0, len(data))]
        if skipped:
            ranges = [(0, skipped.offset), (skipped.offset + skipped.size, len(data))]
        return [fatbin for start, end in ranges for fatbin in find_fatbins(data, start, end)[0]]
    return []


def _judged(
    subject: Subject,
    package: InstalledPackage,
    trials: Sequence[_Trial],
    result: StepResult,
    gpu: WorkingGpu,
    untried: int,
) -> KernelCheck:
    by_status: dict[int, list[_Trial]] = defaultdict(list)
    for trial, status in zip(trials, result.facts[0]["statuses"], strict=True):
        by_status[status].append(trial)
    expected = None
    is_trusted = False
    if subject.target:
        builds = (locked.evidence for locked in subject.target.packages)
        expected = next((build for build in builds if build.name == package.name), None)
        is_trusted = package.name in subject.target.trusted
    answers = _Answers(package, gpu.gpu, by_status, expected)
    outcome, finding = answers.verdict()
    # Where the rest is only for other GPUs, the fatbins that were left out are this one's.
    is_undecided = untried and by_status.keys() == {_NO_IMAGE}
    if outcome == "failed" and (is_trusted or is_undecided):
        outcome = "not-run"
        finding = None
    is_library = bool(package.family and package.family.follows_framework)
    check = Check(f"{package.name}: kernels", outcome, str(answers))
    return KernelCheck(package.name, check, finding, is_library)


@dataclass(frozen=True, slots=True)
class _Answers:
    """What the driver said to one package's fatbins, by CUDA's error number."""

    package: InstalledPackage
    gpu: Gpu
    by_status: Mapping[int, Sequence[_Trial]]
    expected: Evidence | None
    """What the lock has."""

    def count(self, status: int) -> int:
        return sum(trial.weight for trial in self.by_status.get(status, ()))

    def __str__(self) -> str:
        loaded = self.count(_LOADED)
        total = sum(map(self.count, self.by_status))
        parts = [f"all {total} load" if loaded == total else f"{loaded} of {total} load"]
        for status in sorted(self.by_status.keys() - {_LOADED}):
            reason = _REASONS.get(status, f"with CUDA error {status}")
            parts.append(f"{self.count(status)} {reason}")
        return "; ".join(parts)

    def verdict(self) -> tuple[Status, Finding | None]:
        package = self.package
        build = self.expected or package.evidence
        family = build.family
        # These have fatbins for single chips, or for other CUDAs, that they never load here.
        chooses = bool(family and (family.component or family.variants or family.feature))
        if not chooses and (faults := sorted(self.by_status.keys() - {_LOADED, *_REASONS})):
            message = f"the driver refuses kernels of {package} with CUDA error {faults[0]}\n{self}"
            return "failed", Finding(UNRECOGNISED, "error", message)
        if not self.count(_LOADED):
            if family and (family.component or family.feature):
                return "not-run", None
            return "failed", self._none_load()
        if self.count(_PTX_TOO_NEW) and not chooses:
            message = f"{self.count(_PTX_TOO_NEW)} kernel groups of {package} need a newer driver"
            severity: Severity = "note" if self.expected and build.groups else "warning"
            return "passed", Finding("feature-lost", severity, message, "upgrade the driver")
        others = self.count(_NO_IMAGE)
        if others and not chooses and (family is None or others > self.count(_LOADED)):
            return "passed", self._some_for_others()
        return "passed", None

    def _none_load(self) -> Finding:
        sass, ptx = _code_in(trial for listed in self.by_status.values() for trial in listed)
        if self.count(_PTX_TOO_NEW):
            code = "ptx-too-new"
        elif all(self.gpu.capability < arch.capability for arch in (*sass, *ptx)):
            code = "gpu-too-old"
        else:
            code = "gpu-too-new"
        lines = [f"the driver loads no kernel of {self.package} on the {self.gpu}", str(self)]
        if self.expected:
            lines.append("the lock expected them to fit")
        return Finding(code, "error", "\n".join(lines), "use another build of it")

    def _some_for_others(self) -> Finding:
        message = f"some kernels of {self.package} are only for other GPUs: {self}"
        built_for = describe_code(*_code_in(self.by_status[_NO_IMAGE]))
        return Finding("feature-lost", "note", f"{message}\nthey are built for {built_for}")


def _code_in(trials: Iterable[_Trial]) -> tuple[list[Arch], list[Arch]]:
    """Return their machine code and their PTX."""
    fatbins = {trial.fatbin for trial in trials}
    sass = {Arch.parse(arch) for fatbin in fatbins for arch in fatbin.sass}
    ptx = {Arch.parse(arch) for fatbin in fatbins for arch in fatbin.ptx}
    return sorted(sass), sorted(ptx)
