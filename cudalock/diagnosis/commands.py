"""Advice on compilers that takes a lock's toolchain into account."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from cudalock.core.findings import BadInput, Finding
from cudalock.cuda.building import ADD_NVCC
from cudalock.lock.file import read_lock
from cudalock.lock.model import DEFAULT_LOCK, ENVIRONMENTS, Toolchain


def with_nvcc_advice(
    findings: Iterable[Finding], toolchain: Toolchain | None, *, was_used: bool
) -> list[Finding]:
    """Replace the advice to add `nvcc` where the lock has it. `was_used` by the failed build."""
    if toolchain is None:
        return list(findings)
    if toolchain.nvcc == "host":
        advice = f"install the CUDA {toolchain.cuda} toolkit, name it in CUDA_HOME, "
        advice += "and run `cudalock install --reinstall`"
    elif was_used:
        advice = f"see whether the package supports the locked nvcc {toolchain.cuda}"
    else:
        advice = f"build under `cudalock run`, which uses the locked nvcc {toolchain.cuda}"
    return [replace(each, fix=each.fix.replace(ADD_NVCC, advice)) for each in findings]


def toolchain_at_hand(prefix: Path | None = None) -> Toolchain | None:
    """That of the lock which a prefix was installed from, or else of this folder's lock."""
    above = prefix.parents if prefix else ()
    own = next((each.parent for each in above if each.name == ENVIRONMENTS), None)
    if prefix and own is None:
        return None
    with contextlib.suppress(BadInput):
        targets = read_lock((own or Path()) / DEFAULT_LOCK).targets
        return next((each.toolchain for each in targets if each.toolchain), None)
    return None
