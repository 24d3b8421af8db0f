"""Putting a probe's measurements beside what the GPU should manage."""

from __future__ import annotations

from cudalock.core.findings import Finding
from cudalock.verify.driver import WorkingGpu
from cudalock.verify.process import StepResult
from cudalock.verify.report import Benchmark, Report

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
