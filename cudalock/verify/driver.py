"""Checking the host alone: the driver, and a kernel on each GPU, with no environment involved."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from cudalock.core.findings import Finding, errors
from cudalock.cuda.target import Gpu
from cudalock.cuda.values import Capability
from cudalock.host.model import Host
from cudalock.system import driver as advice
from cudalock.verify.failures import UNRECOGNISED, diagnose
from cudalock.verify.process import Runner, StepResult
from cudalock.verify.report import Report

VISIBLE = "CUDA_VISIBLE_DEVICES"
START = "driver: start"
KERNEL = "driver: kernel"


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkingGpu:
    """A GPU that has run a kernel."""

    ordinal: int
    """Its number, in CUDA's order."""
    gpu: Gpu
    free_bytes: int
    peak_bytes_per_second: float | None

    @property
    def selector(self) -> str:
        """The value of CUDA_VISIBLE_DEVICES that leaves only this GPU."""
        chosen = os.environ.get(VISIBLE, "").split(",")
        return chosen[self.ordinal] if any(chosen[self.ordinal :]) else str(self.ordinal)


def check_driver(host: Host, time_limit: float, report: Report) -> list[WorkingGpu]:
    """Start the driver and run a kernel on each GPU. Returns those on which it ran."""
    runner = Runner(python=Path(sys.executable), env=os.environ, time_limit=time_limit)
    start = _decisive(runner.run(["driver"], {}))
    if start.status != "passed":
        finding = _why_no_driver(start, host)
        report.findings.append(finding)
        if finding.code == "no-gpu":
            skip_driver("no GPU", report)
        else:
            report.add(START, "failed", start.detail)
            report.add(KERNEL, "not-run", f"needs {START}")
        return []
    report.add(START, "passed", start.detail)
    # NVML's own failures do not stop CUDA, as has just been shown.
    report.findings += [
        replace(finding, severity="warning")
        for finding in host.findings
        if finding.code != "no-gpu"
    ]

    working = []
    for fact in start.facts:
        ordinal = fact["ordinal"]
        gpu = Gpu(fact["name"], Capability(*fact["capability"]))
        name = f"{KERNEL} on GPU {ordinal}" if len(start.facts) > 1 else KERNEL
        kernel = _decisive(runner.run(["kernel"], {"ordinal": ordinal}))
        if kernel.status != "passed":
            report.add(name, "failed", kernel.detail)
            failure = replace(kernel, probe=f"GPU {ordinal}")
            report.findings.append(_host_fault(failure, f"GPU {ordinal}, the {gpu},"))
            continue
        report.add(name, "passed", str(gpu))
        working.append(
            WorkingGpu(
                ordinal=ordinal,
                gpu=gpu,
                free_bytes=kernel.facts[0]["free_bytes"],
                peak_bytes_per_second=_peak(host, fact["uuid"]),
            )
        )
    return working


def skip_driver(reason: str, report: Report) -> None:
    """Report the driver's checks as not run."""
    for name in (START, KERNEL):
        report.add(name, "not-run", reason)


def _decisive(results: list[StepResult]) -> StepResult:
    """Return the result of a probe's one step, unless the process then died."""
    return next((result for result in results if result.status == "failed"), results[0])


def _peak(host: Host, uuid: str | None) -> float | None:
    """Return a GPU's peak memory bandwidth.

    A MIG slice has an unstated part of its card's bandwidth, so it has no peak.
    """
    device = next((device for device in host.devices if uuid and device.uuid == uuid), None)
    return device.peak_bytes_per_second if device and not device.mig else None


def _host_fault(result: StepResult, who: str) -> Finding:
    finding = diagnose(result, who)
    if finding.code != UNRECOGNISED:
        return finding
    message = f"{who} fails with no environment involved\n{result.name}: {result.detail}"
    return Finding("driver-not-ready", "error", message, advice.INSPECT)


def _why_no_driver(start: StepResult, host: Host) -> Finding:
    libcuda = next((path for path in start.loaded if Path(path).name.startswith("libcuda.")), None)
    # Old stubs have no error code of their own.
    if libcuda and Path(libcuda).parent.name == "stubs":
        start = replace(start, detail=f"{start.detail}: the driver is a stub library")
    finding = _host_fault(start, "the driver")
    # CUDA only says that there is nothing to run on; NVML can tell why.
    if finding.code in ("no-gpu", "libcuda-missing", "driver-not-ready") and errors(host.findings):
        return errors(host.findings)[0]
    if finding.code == "no-gpu" and VISIBLE in os.environ:
        present = "".join(f"\nthis machine has: {gpu}" for gpu in host.gpus)
        message = f"{VISIBLE}={os.environ[VISIBLE]!r} leaves CUDA no GPU{present}"
        return Finding("no-gpu", "error", message, f"unset {VISIBLE}, or name a GPU in it")
    if libcuda and finding.code != "no-gpu":
        running = f"; the running driver is {host.driver.version}" if host.driver else ""
        return replace(finding, message=f"{finding.message}\nloaded {libcuda}{running}")
    return finding
