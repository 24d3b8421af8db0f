"""Explaining why no conda layer solves."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cudalock.core.findings import Finding
from cudalock.cuda.conda import conda_name, conda_row, conda_table, cuda_markers, is_plumbing
from cudalock.cuda.constraints import cuda_line
from cudalock.cuda.values import Glibc
from cudalock.imports.table import likely_meant
from cudalock.index.channels import Record, spec_name
from cudalock.request.model import CondaSpec
from cudalock.solve.conda.resolver import (
    CondaFailure,
    CondaProblem,
    CondaResolver,
    majors_to_explain,
)
from cudalock.solve.explain.diagnosis import Diagnosis
from cudalock.solve.problem import Strictness
from cudalock.solve.solution import CondaLayer, Failure

_MOST_LINES = 6
_ANY_GLIBC = Glibc(2, 99)


def diagnose_conda(resolver: CondaResolver, failure: Failure) -> Diagnosis:
    """Lift one limit after another. The first solution then shows what stood in the way."""
    asked = resolver.state(failure.problem.without_pins(), failure.combination)
    if unmatched := _unmatched(resolver, asked):
        return unmatched
    asked = replace(asked, pins={})
    for strictness in (Strictness.PREFER, Strictness.OFF):
        for layer in _each_layer(resolver, _lifted(asked, strictness)):
            if found := _misfit(resolver, layer, asked):
                return found
    roomy = replace(asked, base=asked.base.with_target(glibc=_ANY_GLIBC))
    if layer_on_any_glibc := next(_each_layer(resolver, roomy), None):
        return _glibc(layer_on_any_glibc, asked)
    return _conflict(resolver, _lifted(asked, Strictness.OFF))


def _lifted(asked: CondaProblem, strictness: Strictness) -> CondaProblem:
    return replace(asked, base=asked.base.with_rules(strictness=strictness))


def _each_layer(resolver: CondaResolver, asked: CondaProblem) -> Iterator[CondaLayer]:
    for major in majors_to_explain(asked):
        if isinstance(layer := resolver.attempt(asked, major), CondaLayer):
            yield layer
            if layer.cuda is None:
                return


def _unmatched(resolver: CondaResolver, asked: CondaProblem) -> Diagnosis | None:
    channels = ", ".join(resolver.channels.names)
    specs = [CondaSpec("python", asked.python), *asked.specs]
    missing = [
        s
        for s in specs
        if s.name != "cudatoolkit" or s.build or re.match(r"=*(9|1[01])\b", s.version)
    ]
    missing = [spec for spec in missing if not spec.name.startswith("__")]  # the target's own
    resolver.channels.load(spec.name for spec in missing)
    missing = [spec for spec in missing if not resolver.channels.matching(spec.match_spec)]
    if not missing:
        return None
    spec = missing[0]
    versions = list(dict.fromkeys(version for version, _ in resolver.channels.matching(spec.name)))
    if not versions:
        headline = f"there is no package {spec.name} for {asked.target.platform} in {channels}"
    elif spec.build and resolver.channels.matching(replace(spec, build="").match_spec):
        headline = f"no build in {channels} matches {spec}; that version has other builds"
    else:
        span = f"{versions[-1]} to {versions[0]}" if len(versions) > 1 else versions[0]
        headline = f"no release in {channels} matches {spec}; there are {span}"
    lines = [headline, *_asks([spec])]
    if others := [str(each) for each in missing[1:]]:
        more = f" and {len(others) - 4} more" if len(others) > 4 else ""
        lines.append(f"nor is there {', '.join(others[:4])}{more}")
    fix = "" if versions else _where_else(spec.name)
    return Diagnosis(Finding("unresolvable-spec", "error", "\n".join(lines), fix), tuple(missing))


def _where_else(name: str) -> str:
    for channel, names in conda_table().own_channel.items():
        if name in names:
            return f"add --channel {channel}, or list {name} under `pip:` to have its wheels"
    if meant := likely_meant(name):
        return f"did you mean {conda_name(meant)}?"
    return "check its name; add its channel with --channel; or list it under `pip:`"


def _asks(specs: Sequence[CondaSpec]) -> list[str]:
    return [f"{spec.origin} asks for {spec}" for spec in specs if spec.origin]


def _misfit(resolver: CondaResolver, layer: CondaLayer, strict: CondaProblem) -> Diagnosis | None:
    found = []
    for name, record in layer.records.items():
        if finding := resolver.rejection(record, strict, layer.major):
            found.append((_chain(layer, strict.specs, name), name, finding))
    if not found:
        return None
    # A framework says more than a toolkit's part, and a requested package more than either.
    (spec, steps), name, finding = min(
        found, key=lambda row: (len(row[0][1]), not conda_row(row[1]).cpu_group)
    )
    headline, _, evidence = finding.message.partition("\n")
    if finding.code == "cpu-build":
        series, channels = "{}.{}".format(*layer.python.series), ", ".join(resolver.channels.names)
        headline = f"only CPU builds of {name} in {channels} satisfy the request"
        evidence = f"the nearest is {layer.records[name].filename}, for Python {series}"
    pinned = [s for s in strict.specs if s != spec and s.name in cuda_markers()]
    if finding.code == "cpu-build":  # often another package has only builds for the CPU's torch
        lifted = _lifted(strict, Strictness.PREFER)
        fewest = _fewest(resolver, lifted)[:_MOST_LINES]
        pinned += fewest
        if len(fewest) > 1:
            names = " and ".join(each.name for each in fewest)
            headline = f"only CPU builds of {names} in {channels} go together"
    culprits = tuple(dict.fromkeys([*filter(None, [spec]), *pinned]))
    lines = [headline, *_asks(culprits), *steps[:_MOST_LINES], *filter(None, [evidence])]
    return Diagnosis(replace(finding, message="\n".join(lines), fix=""), culprits)


def _chain(
    layer: CondaLayer, asked: Sequence[CondaSpec], name: str
) -> tuple[CondaSpec | None, list[str]]:
    """The requested package that leads to this one by the fewest steps, and the steps."""
    specs = [spec for spec in asked if spec.name in layer.records]
    queue = deque((spec, spec.name, list[str]()) for spec in specs)
    seen = {spec.name for spec in specs}
    while queue:
        spec, current, steps = queue.popleft()
        if current == name:
            return spec, steps
        record = layer.records[current]
        for needed in record.depends:
            if (child := spec_name(needed)) in layer.records and child not in seen:
                seen.add(child)
                queue.append((spec, child, [*steps, f"{record} needs {needed}"]))
    return next((s for s in asked if s.name == "cudatoolkit"), None), []


def _glibc(layer: CondaLayer, asked: CondaProblem) -> Diagnosis:
    needs = [
        (Glibc.parse(match[1]), name)
        for name, record in layer.records.items()
        for needed in record.depends
        if (match := re.match(r"__glibc >=(2\.[0-9]+)", needed))
    ]
    glibc, name = max(needs, default=(asked.target.glibc, "python"))
    spec, steps = _chain(layer, asked.specs, name)
    headline = f"{layer.records[name]} needs glibc {glibc}, not {asked.target.glibc}"
    culprits = tuple(filter(None, [spec]))
    message = "\n".join([headline, *_asks(culprits), *steps[:_MOST_LINES]])
    return Diagnosis(Finding("system-abi", "error", message), culprits, glibc=glibc)


def _failure(
    resolver: CondaResolver, asked: CondaProblem, specs: Sequence[CondaSpec]
) -> CondaFailure | None:
    part, failures = replace(asked, specs=tuple(specs)), []
    split = any(spec.name == "cudatoolkit" for spec in specs)
    for major in majors_to_explain(part) if split else [None]:
        if isinstance(outcome := resolver.attempt(part, major), CondaLayer):
            return None
        failures.append(outcome)
    return max(failures, key=lambda each: "cuda-version" not in each.text)


def _fewest(resolver: CondaResolver, asked: CondaProblem) -> list[CondaSpec]:
    """Halve the request until only lines that cannot hold together are left."""

    def needed(given: list[CondaSpec], rest: list[CondaSpec]) -> list[CondaSpec]:
        if not rest or _failure(resolver, asked, given):
            return []
        if len(rest) == 1:
            return rest
        first, second = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        kept = needed(given + first, second)
        return needed(given + kept, first) + kept

    specs = [spec for spec in asked.specs if spec.match_spec != "python"]
    return needed([], specs) if _failure(resolver, asked, specs) else specs


def _conflict(resolver: CondaResolver, asked: CondaProblem) -> Diagnosis:
    culprits = _fewest(resolver, asked)
    cause = _failure(resolver, asked, culprits)
    any_python = replace(asked, specs=tuple(culprits), python=">=3")
    with_python = next(_each_layer(resolver, any_python), None) is not None
    names = [str(spec) for spec in culprits[:4]]
    if with_python:
        names.append(f"Python {asked.python}")
    code, headline = "unresolvable-spec", f"{' and '.join(names)} cannot be installed"
    lines = [headline + (" together" if len(names) > 1 else ""), *_asks(culprits)[:4]]
    if cause:
        for bound, (record, bound_code) in cause.bounds.items():
            code = bound_code
            lines.append(f"{record} needs {bound}, although it does not say so")
    if cause and not cause.bounds:
        lines += _gist(cause.text)
    return Diagnosis(Finding(code, "error", "\n".join(lines)), tuple(culprits))


def _gist(text: str) -> list[str]:
    """The lines of py-rattler's tree that name a dead end, without its lists of versions."""
    lines = [re.sub(r"^[\s│├└─]+", "", line).strip() for line in text.splitlines()]
    lines = [re.sub(r"( \| [^ ,]+){2,}", " and others", line) for line in lines]
    ends = [
        line for line in lines if re.search("no candidates were found|conflicts with", line, re.I)
    ]
    return [line[:160].rstrip(":") for line in dict.fromkeys(ends or lines[-2:])][:3]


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
