"""Running the frameworks' probes: each alone, then all in one process."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from cudalock.core.findings import Finding
from cudalock.cuda.values import Capability
from cudalock.doctor.installation import Installation
from cudalock.verify.driver import VISIBLE, WorkingGpu
from cudalock.verify.failures import UNRECOGNISED, diagnose, needs_driver
from cudalock.verify.frameworks import KERNEL_CACHES, Framework, processes
from cudalock.verify.kernels import load_kernels
from cudalock.verify.probes.steps import NOTHING
from cudalock.verify.process import Batch, Runner, StepResult
from cudalock.verify.report import Benchmark, Report
from cudalock.verify.subject import Subject, triton_obstacle

_ROOM_FOR_ALL = 8 << 30
_COMPILING = 5  # times the limit for a check: torch's headers take minutes on a slow machine


@dataclass(slots=True, kw_only=True)
class Workloads:
    """The probes on one GPU, or on none; `no_gpu` then says why."""

    subject: Subject
    report: Report
    scratch: Path
    gpu: WorkingGpu | None
    no_gpu: str
    wants_gpu: bool
    capabilities: Sequence[Capability]
    is_first: bool = True
    """Of its kind. On the others, checks of the software alone are not repeated."""
    suffix: str = ""
    symptoms: list[Finding] = field(default_factory=list)
    loaded: list[str] = field(default_factory=list)
    _causes: set[tuple[str, str]] = field(default_factory=set)
    _batch: Batch = field(default_factory=Batch)

    @contextlib.contextmanager
    def started(self) -> Iterator[None]:
        """Begin the independent processes side by side, where the GPU has room for them all."""
        with self._batch:
            if self.gpu and self.gpu.free_bytes >= _ROOM_FOR_ALL:
                for probes, job in self._independent():
                    self._batch.start(self._runner(probes), probes, job, self.scratch)
            yield

    def _independent(self) -> Iterator[tuple[list[str], dict[str, Any]]]:
        groups = processes(self.subject.frameworks)
        first = next((group for group in groups if self._needs_benchmark(group)), None)
        for group in groups:
            yield _modules(group), {**self._job(group), "benchmark": group is first}
        if self.is_first and len(sharing := self._sharing(groups)) > 1:
            frameworks = [each for group in sharing for each in group]
            yield _modules(frameworks), self._job(frameworks)
        if self._has_inductor():
            yield ["inductor"], self._job([])

    def run(self, installation: Installation) -> None:
        # No other work may disturb the benchmark, which waits for this.
        loadings = (
            list(load_kernels(self.subject, installation, self.gpu))
            if self.gpu and self.is_first
            else []
        )
        self._batch.finish()
        if (
            any(each.check.status == "failed" for each in loadings)
            and self.gpu
            and self._batch.is_used
        ):
            loadings = list(load_kernels(self.subject, installation, self.gpu))
        self._run_frameworks()
        for loading in loadings:
            self.report.add(
                loading.check.name + self.suffix, loading.check.status, loading.check.detail
            )
            self.report.used_gpu |= loading.check.status == "passed" and not loading.is_library
            self.symptoms += filter(None, [loading.finding])

    def _run_frameworks(self) -> None:
        groups = processes(self.subject.frameworks)
        alone = []
        for group in groups:
            job = {**self._job(group), "benchmark": self._needs_benchmark(group)}
            record = partial(self._record, job["device"] == "cuda")
            alone += self._launch(_modules(group), job, record)
        if self._has_inductor():
            if any(each.status == "failed" for each in alone if each.probe in ("torch", "triton")):
                self.report.add(
                    f"inductor: torch.compile{self.suffix}", "not-run", "needs torch and Triton"
                )
            else:
                self._launch(["inductor"], self._job([]), partial(self._record, True))
        if not self.is_first:
            return
        # NVRTC needs no driver, even where the framework that would load it does.
        tried = any(result.step == "NVRTC" and result.status != "not-run" for result in alone)
        if not tried and any("nvrtc" in path.name for path in self.subject.cuda_libraries):
            self._launch(["nvrtc"], self._job([]), partial(self._record, False))
        if self.subject.target and self.subject.target.toolchain:
            job = self._job([])
            record = partial(self._record, job["device"] == "cuda")
            self._launch(["extension"], job, record)
        if len(sharing := self._sharing(groups)) > 1:
            self._together([each for group in sharing for each in group], alone)

    def _sharing(self, groups: list[list[Framework]]) -> list[list[Framework]]:
        """Those that are to work in one process."""
        return [group for group in groups if not self._is_for_cpu(group)] or groups

    def _has_inductor(self) -> bool:
        torch = [each for each in self.subject.frameworks if each.module in ("torch", "triton")]
        return bool(self.gpu and self.is_first and len(torch) == 2 and not self._is_for_cpu(torch))

    def _is_for_cpu(self, group: Sequence[Framework]) -> bool:
        """Was it chosen for the CPU? The audit judges whether a lock's choice was asked for."""
        target, installed = self.subject.target, self.subject.installed
        if target and not target.solved_for.gpus:
            return True
        if not group:
            return False
        leader = group[0]
        if leader.cpu_name in installed and not any(map(leader.comes_from, installed)):
            return True
        packages = target.packages if target else ()
        kinds = {
            p.evidence.kind
            for p in packages
            if any(map(leader.comes_from, p.evidence.python_names))
        }
        return "cpu" in kinds or (leader.has_plugin and bool(kinds) and "gpu" not in kinds)

    def _needs_benchmark(self, group: Sequence[Framework]) -> bool:
        listed = any(c.name.endswith(f": bandwidth{self.suffix}") for c in self.report.checks)
        return group[0].benchmarks and not listed and not self._is_for_cpu(group)

    def _job(self, group: Sequence[Framework]) -> dict[str, Any]:
        for_cpu = self._is_for_cpu(group)
        gpu = "cuda" if self.gpu else None
        obstacle = triton_obstacle(self.subject, self.gpu.gpu) if self.gpu else None
        return {
            "device": "cpu" if for_cpu else gpu,
            "excuses": dict.fromkeys(("triton", "inductor"), obstacle),
            "no_gpu": "locked for the CPU" if for_cpu else self.no_gpu,
            "wants_gpu": self.wants_gpu and not for_cpu,
            "capabilities": self.capabilities,
            "free_bytes": self.gpu.free_bytes if self.gpu else 0,
            "libraries": [str(path) for path in self.subject.cuda_libraries],
        }

    def _launch(
        self,
        probes: Sequence[str],
        job: dict[str, Any],
        on_result: Callable[[StepResult], None] | None = None,
    ) -> list[StepResult]:
        """The results of the process that was started for these probes, else of a new one."""
        results = self._batch.results(probes, job)
        if results is None:
            results = self._runner(probes).run(probes, job, on_result)
        elif on_result:
            for result in results:
                on_result(result)
        self.loaded += [path for result in results for path in result.loaded]
        return [self._excused(result) for result in results]

    def _runner(self, probes: Sequence[str]) -> Runner:
        # With the user's kernel caches, a broken compiler would go unnoticed.
        caches = {name: str(self.scratch) for name in KERNEL_CACHES}
        env = {**self.subject.runner.env, **caches, VISIBLE: self.gpu.selector if self.gpu else ""}
        patience = _COMPILING if "extension" in probes else 1
        return replace(
            self.subject.runner, env=env, time_limit=self.subject.runner.time_limit * patience
        )

    def _excused(self, result: StepResult) -> StepResult:
        if not self.gpu and needs_driver(result):
            return replace(result, status="not-run", detail="needs the driver")
        return result

    def _record(self, on_gpu: bool, result: StepResult) -> None:
        result = self._excused(result)
        self.report.add(result.name + self.suffix, result.status, result.detail)
        if result.status == "failed":
            self._blame(result, result.probe)
        elif result.status == "passed" and self.gpu:
            self.report.used_gpu |= on_gpu and result.needs != NOTHING
            record_benchmarks(result, self.gpu, self.report)

    def _blame(self, result: StepResult, who: str) -> None:
        """One finding for each cause. After a CUDA error, the rest of a process fails likewise."""
        finding = diagnose(result, who)
        repeated = finding.code == UNRECOGNISED and any(who == each for each, _ in self._causes)
        if not repeated and (who, finding.code) not in self._causes:
            self._causes.add((who, finding.code))
            self.symptoms.append(finding)

    def _together(self, frameworks: Sequence[Framework], alone: Sequence[StepResult]) -> None:
        """Run the frameworks' checks again, in one process.

        Frameworks that each work can still clash over the libraries that they share.
        """
        loading, work = (f"together: {part}{self.suffix}" for part in ("loading", "work"))
        for result in alone:
            if result.status == "failed" or (result.step == "import" and result.status != "passed"):
                self.report.add(loading, "not-run", f"needs {result.name}")
                self.report.add(work, "not-run", f"needs {result.name}")
                return
        modules = _modules(frameworks)
        results = self._launch(modules, self._job(frameworks))
        failure = next((result for result in results if result.status == "failed"), None)
        if failure:
            others = " and ".join(module for module in modules if module != failure.probe)
            self._blame(failure, f"{failure.probe} beside {others}")
        for name, on_device in ((loading, False), (work, True)):
            part = [result for result in results if (result.needs != NOTHING) == on_device]
            passed = sum(result.status == "passed" for result in part)
            if failure and failure in part:
                self.report.add(name, "failed", f"{failure.name}: {failure.detail}")
            elif failure or not passed:
                reason = f"needs {failure.name}" if failure else part[0].detail
                self.report.add(name, "not-run", reason)
            else:
                again = f"{passed} checks again, in one process"
                self.report.add(name, "passed", again if on_device else ", ".join(modules))


def _modules(frameworks: Sequence[Framework]) -> list[str]:
    return [each.module for each in frameworks]


# A guess, well below the 85% of a healthy H200. Readings from more cards would refine it.
LOW_SHARE_OF_PEAK = 0.5


def record_benchmarks(result: StepResult, gpu: WorkingGpu, report: Report) -> None:
    for fact in result.facts:
        peak = gpu.peak_bytes_per_second if fact["unit"] == "GB/s" else None
        benchmark = Benchmark(
            name=fact["name"],
            value=fact["value"],
            unit=fact["unit"],
            gpu=gpu.gpu.name,
            ordinal=gpu.ordinal,
            framework=result.probe,
            peak=peak and peak / 1e9,
            size=fact.get("size"),
        )
        report.benchmarks.append(benchmark)
        share = benchmark.share_of_peak
        if share is not None and share < LOW_SHARE_OF_PEAK:
            message = f"the {gpu.gpu} reached only {share:.0%} of its peak memory bandwidth"
            fix = "look for other processes, and for power or thermal limits, with `nvidia-smi`"
            report.findings.append(Finding("gpu-slow", "warning", message, fix))


def check_all_reduce(
    subject: Subject, gpus: Sequence[WorkingGpu], report: Report
) -> Iterator[Finding]:
    if any("MIG" in each.gpu.name or each.selector.startswith("MIG-") for each in gpus):
        report.add("nccl: all-reduce", "not-run", "NCCL does not span MIG slices")
        return
    env = {**subject.runner.env, VISIBLE: ",".join(each.selector for each in gpus)}
    job = {"device": "cuda", "libraries": [str(path) for path in subject.cuda_libraries]}
    for result in replace(subject.runner, env=env).run(["nccl"], job):
        report.add(result.name, result.status, result.detail)
        if result.status == "failed":
            yield diagnose(result, "NCCL")
