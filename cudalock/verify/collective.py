"""The check that a machine's GPUs can work together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cudalock.core.findings import Finding
from cudalock.verify.driver import VISIBLE, WorkingGpu
from cudalock.verify.failures import diagnose
from cudalock.verify.report import Report
from cudalock.verify.subject import Subject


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
