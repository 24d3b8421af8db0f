"""Saying which conda packages are not the newest, and why."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from cudalock.cuda.conda import conda_row, is_plumbing
from cudalock.cuda.constraints import cuda_line
from cudalock.index.channels import Record
from cudalock.request.model import CondaSpec
from cudalock.solve.conda.resolver import CondaProblem, CondaResolver
from cudalock.solve.solution import CondaLayer


class HeldBack(NamedTuple):
    name: str
    reason: str
    newest: str = ""
    """Empty where the user need not hear of it."""


def held_back_in_conda(
    resolver: CondaResolver, asked: CondaProblem, layer: CondaLayer
) -> Iterator[HeldBack]:
    specs = {spec.name: spec for spec in asked.specs}
    for name, record in layer.records.items():
        spec = specs.get(name)
        newer = resolver.newer_versions(spec or CondaSpec(name), record)
        if not newer:
            if spec and resolver.newer_versions(CondaSpec(name), record):
                yield HeldBack(
                    name, f"{spec.origin if spec.implied else 'the input'} asks for {spec}"
                )
        elif asked.pins.get(name) == record.filename:
            yield HeldBack(name, "an earlier solve pinned it")
        else:
            reason, by_gpu = _why_not(resolver, asked, layer, record, newer)
            row = conda_row(name)
            is_prominent = spec or name == "pytorch" or (by_gpu and row.sass)
            is_news = is_prominent and not (is_plumbing(name) or (spec and spec.implied))
            yield HeldBack(name, reason, newer[0] if is_news else "")


def _why_not(
    resolver: CondaResolver,
    asked: CondaProblem,
    layer: CondaLayer,
    record: Record,
    newer: list[str],
) -> tuple[str, bool]:
    """The reason, and whether it is the GPU's."""
    url = resolver.channels.matching(f"{record.name} =={newer[-1]}")[0][1]
    if resolver.channels.comes_before(record.url, url):
        return f"{record.name} {newer[-1]} is in a channel of lower priority", False
    # tensorflow and jax only wrap the package that has the kernels.
    wrapped = [layer.records[n] for n in record.needed_names if conda_row(n).cpu_group]
    wrapped = [each for each in wrapped if each.version == record.version]
    record = wrapped[0] if wrapped and not conda_row(record.name).cpu_group else record
    series = "{}.{}".format(*layer.python.series)
    for_python = re.compile(rf"python(_abi)? (>=)?{re.escape(series)}\b")
    rivals = [
        each
        for each in resolver.channels.watched
        if each.name == record.name
        and each.version in newer
        and ("python" not in each.needed_names or any(map(for_python.match, each.depends)))
    ]
    reasons = [resolver.rejection(each, asked, layer.major) for each in rivals]
    if rivals and all(reason and reason.code == "cpu-build" for reason in reasons):
        return f"for Python {series}, the newer releases have only CPU builds here", False
    on_gpu = [
        (r, why)
        for r, why in zip(rivals, reasons, strict=True)
        if not why or why.code != "cpu-build"
    ]
    # The next release on this line says most; failing that, the next on another.
    ranked = [
        (cuda_line(resolver.evidence.so_far(each)) == layer.major, newer.index(each.version), why)
        for each, why in on_gpu
        if why
    ]
    if ranked and len(ranked) == len(on_gpu):
        on_this_line, _, why = max(ranked, key=lambda row: row[:2])
        return why.headline, on_this_line
    return f"newer builds do not go with Python {series}, this CUDA or the other packages", False
