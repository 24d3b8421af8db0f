"""Resolving the conda layer on one CUDA line."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet

from cudalock.core.findings import Finding, Undetermined, errors
from cudalock.core.redaction import redact
from cudalock.cuda.conda import (
    allows,
    conda_bounds,
    conda_row,
    conda_table,
    cuda_markers,
    is_plumbing,
    is_split,
    may_stray,
    package_of,
)
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.fit import fit
from cudalock.cuda.libraries import runtime_components
from cudalock.cuda.lines import is_usable, line_mismatch
from cudalock.cuda.target import Target
from cudalock.cuda.toolkits import toolkits
from cudalock.cuda.values import CudaVersion
from cudalock.evidence.conda import CondaEvidence
from cudalock.index.channels import Channels, Record, VirtualPackage, spec_name, system_packages
from cudalock.index.condarc import default_channel
from cudalock.index.rattler.process import Rattler
from cudalock.index.sources import Network
from cudalock.request.model import CondaSpec
from cudalock.request.sources import channel_names
from cudalock.solve.problem import Combination, Problem, Strictness
from cudalock.solve.solution import CondaLayer

ANY_PYTHON = ">=3.6"
_MOST_ROUNDS = 200
_READERS = 8
_ANY_DRIVER = "99"


@dataclass(frozen=True, kw_only=True)
class CondaProblem:
    """What is asked of the conda layer.

    Under PREFER, the GPU's limits are lifted; under OFF, CPU builds are allowed as well.
    """

    base: Problem
    specs: tuple[CondaSpec, ...]
    python: str
    """The versions of Python, in conda's syntax."""
    added: tuple[str, ...] = ()
    """What the wheels need from this layer."""
    constraints: tuple[str, ...] = ()
    need_cuda: tuple[str, ...] = ()
    """Packages that stand for a GPU wheel."""
    pins: Mapping[str, str] = field(default_factory=dict)
    """For each name, the file to keep."""

    @property
    def target(self) -> Target:
        """The machine that the layer is for."""
        return self.base.target

    @cached_property
    def strays(self) -> set[str]:
        """The packages that the input pins, and that need not be on the layer's CUDA line."""
        names = {spec.name for spec in self.specs}
        return {spec.name for spec in self.specs if spec.version and may_stray(spec.name, names)}

    @cached_property
    def cpu_groups(self) -> set[str]:
        """The families whose CPU builds may be used."""
        table = conda_table()
        groups = {row.cpu_group for row in table.family if row.cpu_group and row.cpu_is_usual}
        for_cuda = list(self.need_cuda)
        for spec in self.specs:
            if re.search("cuda|gpu", spec.build) or spec.name.endswith("-gpu"):
                for_cuda.append(spec.name.removesuffix("-gpu"))
        groups -= {conda_row(name).cpu_group for name in for_cuda}
        for spec in self.specs:
            if spec.name in table.cpu_names:
                groups.add(table.cpu_names[spec.name])
            if "cpu" in spec.build or spec.build.startswith(("mkl_", "eigen_")):
                groups.add(conda_row(spec.name).cpu_group or spec.name.partition("-")[0])
        return groups


class BoundReason(NamedTuple):
    """The package that has an undeclared requirement, and the code of the finding for it."""

    record: Record
    code: str


@dataclass(frozen=True, slots=True)
class CondaFailure:
    """Why one attempt found no layer."""

    text: str
    """py-rattler's own account."""
    bounds: Mapping[str, BoundReason]
    """Undeclared requirements that were added."""


class CondaResolver:
    """Solves with py-rattler on some channels, leaving out the builds that do not fit."""

    def __init__(
        self, channels: Channels, evidence: CondaEvidence, notes: Sequence[Finding]
    ) -> None:
        self.notes = tuple(notes)
        self._without_cuda: list[tuple[CondaProblem, CondaLayer]] = []
        self.channels = channels
        self.evidence = evidence
        self._rejected_records: dict[Record, None] = {}
        self._verdicts: dict[tuple[Evidence, object], Finding | None] = {}

    def state(self, problem: Problem, combination: Combination) -> CondaProblem:
        """The conda layer's part of a problem."""
        platform = problem.target.platform
        channels = self.channels
        specs = tuple(
            spec
            for spec in problem.request.conda
            if spec.platforms is None or platform in spec.platforms
        )
        channels.load(["python", "pip", *(spec.name for spec in specs)])
        return CondaProblem(
            base=problem,
            specs=specs,
            python=_pythons(problem, combination),
            # Conda adds pip to any Python, and other tools install an export's wheels with it.
            added=("pip",) if channels.matching("pip") else (),
            constraints=problem.rules.conda_bounds,
            pins={**dict(self._preferred_files(problem, specs)), **problem.preferences.conda_pins},
        )

    def on_line(self, asked: CondaProblem, major: int) -> CondaLayer | None:
        """The layer for a CUDA major. One that has no CUDA serves the later lines too."""
        for earlier, layer in self._without_cuda:
            if earlier.base is asked.base and earlier.python == asked.python:
                return layer
        majors: list[int | None] = [major] if asked.target.gpus else _without_gpu(asked, [major])
        for tried in majors:
            if isinstance(outcome := self.attempt(asked, tried), CondaLayer):
                if outcome.cuda is None:
                    self._without_cuda.append((asked, outcome))
                return self._within_the_driver(asked, outcome)
        return None

    def near(self, asked: CondaProblem, layer: CondaLayer) -> CondaLayer | None:
        """The layer for a changed problem that keeps most of an earlier one."""
        files = {name: record.filename for name, record in layer.records.items()}
        series = "python {}.{}.*".format(*layer.python.series)
        outcome = self.attempt(
            replace(asked, pins=files, constraints=(*asked.constraints, series)), layer.major
        )
        return outcome if isinstance(outcome, CondaLayer) else None

    def newer_versions(self, spec: CondaSpec, chosen: Record) -> list[str]:
        """Those that a spec allows and that were passed over, newest first."""
        versions = list(
            dict.fromkeys(version for version, _ in self.channels.matching(spec.match_spec))
        )
        return versions[: versions.index(chosen.version)] if chosen.version in versions else []

    def attempt(
        self, asked: CondaProblem, major: int | None, cap: CudaVersion | None = None
    ) -> CondaLayer | CondaFailure:
        """Solve, read what was chosen, and solve again without whatever does not fit.

        Most misfits are known from their records alone, so one round is the rule.
        """
        bounds: dict[str, BoundReason] = {}
        specs = [f"python {asked.python}", *_specs(asked, major), *asked.added]
        only_from = {
            spec.name: redact(spec.channel, values=False) for spec in asked.specs if spec.channel
        }
        for _ in range(_MOST_ROUNDS):
            self.channels.load(spec_name(spec) for spec in [*specs, *bounds])
            known = [*self.channels.watched, *self._rejected_records]
            records = self.channels.solve(
                [*specs, *bounds],
                virtual=_virtual_packages(asked),
                constraints=[*asked.constraints, *_line_constraints(asked, major, cap)],
                left_out=[record for record in known if self.rejection(record, asked, major)],
                only_from=only_from,
                locked=asked.pins,
            )
            if isinstance(records, str):
                return CondaFailure(records, bounds)
            with ThreadPoolExecutor(_READERS) as pool:
                builds = {build.name: build for build in pool.map(self.evidence.of, records)}
            rejected = [record for record in records if self.rejection(record, asked, major)]
            self._rejected_records.update(dict.fromkeys(rejected))
            if rejected:
                continue
            unmet = dict(_unmet_bounds(records, asked))
            if unmet.keys() <= bounds.keys():
                return self._layer(asked, major, records, builds)
            bounds |= unmet
        message = f"gave up after {_MOST_ROUNDS} conda solves; a solution may still exist"
        raise Undetermined(Finding("solver-gave-up", "error", message, "pin the GPU packages"))

    def rejection(self, record: Record, asked: CondaProblem, major: int | None) -> Finding | None:
        """Why a record may not be used, as far as is known."""
        build = self.evidence.so_far(record)
        rules = asked.base.rules
        is_trusted = rules.trusted & {build.name, *build.pypi_names}
        if build.kind == "plain" or not rules.strictness or is_trusted:
            return None
        group = conda_row(build.name).cpu_group
        if build.kind == "cpu":
            return None if group in asked.cpu_groups else self._misfit(build, asked.target)
        is_strict = rules.strictness == Strictness.STRICT
        if is_strict and (misfit := self._misfit(build, asked.target)):
            return misfit
        if major is not None:
            return None if build.name in asked.strays else line_mismatch(build, major)
        is_asked = any(
            spec.build and conda_row(spec.name).cpu_group == group for spec in asked.specs
        )
        if is_strict and group and not is_asked:
            return Finding("no-gpu", "error", f"{build} is built for a GPU")
        return None

    def _layer(
        self,
        asked: CondaProblem,
        major: int | None,
        listed: list[Record],
        builds: dict[str, Evidence],
    ) -> CondaLayer:
        records = {record.name: record for record in listed}
        present = (spec for spec in asked.specs if spec.name in records)
        return CondaLayer(
            major=major,
            records=records,
            builds=builds,
            added=asked.added,
            need_cuda=asked.need_cuda,
            newer={
                spec.name: len(self.newer_versions(spec, records[spec.name])) for spec in present
            },
        )

    def _within_the_driver(self, asked: CondaProblem, layer: CondaLayer) -> CondaLayer:
        """Prefer a toolkit that the driver fully supports, where that holds nothing back."""
        driver = asked.target.driver
        cuda = layer.cuda
        toolkit = (layer.records[name] for name in cuda_markers() if name in layer.records)
        if not (driver and cuda) or any(
            asked.pins.get(record.name) == record.filename for record in toolkit
        ):
            return layer
        if cuda.major != driver.cuda.major or cuda.earliest <= driver.cuda.earliest:
            return layer
        capped = self.attempt(asked, layer.major, driver.cuda)
        if not isinstance(capped, CondaLayer):
            return layer

        def leading(tried: CondaLayer) -> set[str]:
            """The requested packages, the frameworks, and which of their pins are kept."""
            names = {name for name in tried.newer if not is_plumbing(name)}
            names |= {name for name in tried.records if conda_row(name).cpu_group}
            records = [tried.records[name] for name in names]
            kept = {
                record.filename
                for record in records
                if asked.pins.get(record.name) == record.filename
            }
            return kept | set(map(str, records))

        return capped if leading(capped) >= leading(layer) else layer

    def _preferred_files(
        self, problem: Problem, specs: Sequence[CondaSpec]
    ) -> Iterator[tuple[str, str]]:
        """py-rattler knows no preference but that for a locked file."""
        series = "py{}{}".format(*problem.target.python.series)
        for spec in specs:
            if bounds := problem.preferences.preferred.get(spec.name):
                urls = [
                    url
                    for version, url in self.channels.matching(spec.name)
                    if allows(bounds, version)
                ]
                if best := min(urls, key=lambda url: series not in url, default=None):
                    yield spec.name, unquote(best).rpartition("/")[2]

    def _misfit(self, build: Evidence, target: Target) -> Finding | None:
        key = (build, (target.gpus, target.driver))
        if key not in self._verdicts:
            self._verdicts[key] = next(iter(errors(fit(build, target).findings)), None)
        return self._verdicts[key]


def majors_to_explain(asked: CondaProblem) -> list[int | None]:
    """Every major, usable or not, with the usable ones first. A refusal looks at them all."""
    every = sorted({row.cuda.major for row in toolkits()}, reverse=True)
    if not asked.target.gpus:
        return _without_gpu(asked, every)
    usable = {row.cuda.major for row in toolkits() if is_usable(row.cuda, asked.target)}
    if asked.base.rules.strictness == Strictness.STRICT:
        return [major for major in every if major in usable]
    return [*sorted(every, key=lambda major: major not in usable)]


def _without_gpu(asked: CondaProblem, majors: Sequence[int]) -> list[int | None]:
    """Return the lines for a CPU target: none, and then these if it asks for the toolkit."""
    if any(spec.name == "cudatoolkit" for spec in asked.specs):
        return [None, *majors]
    return [None]


def _pythons(problem: Problem, combination: Combination) -> str:
    """The combination's Python in conda's syntax, within the request's bounds."""
    clauses = problem.request.options.python or ()
    bounds = [re.sub(r"^==(?=.*\*)", "", str(clause)) for clause in clauses]
    bounds = [re.sub(r"^<=([0-9]+\.[0-9]+)$", r"<\1.99", bound) for bound in sorted(bounds)]
    if combination.conda_picks_python:
        return ",".join([ANY_PYTHON, *bounds])
    if combination.python.patch is None:
        bounds.insert(0, "{}.{}.*".format(*combination.python.series))
    return ",".join(dict.fromkeys(bounds))


def _specs(asked: CondaProblem, major: int | None) -> Iterator[str]:
    """`cudatoolkit` means the runtime libraries, also where they come in parts."""
    for spec in sorted(asked.specs, key=str):
        if spec.name == "cudatoolkit" and major and is_split(major) and not spec.build:
            release = re.sub(r"([0-9]+\.[0-9]+)\.[0-9]+", r"\1", spec.version)
            yield replace(spec, name="cuda-version", version=release).match_spec
            yield from filter(
                None, (package_of(library, major) for library in runtime_components())
            )
            for user in asked.specs:
                yield from conda_table().toolkit_parts.get(user.name, ())
        else:
            yield spec.match_spec


def _line_constraints(asked: CondaProblem, major: int | None, cap: CudaVersion | None) -> list[str]:
    pin = asked.base.request.cuda
    bounds = [str(pin.requirement.specifier)] if pin and pin.requirement.specifier else []
    if major:
        top = f"{major}.{cap.earliest[1] + 1}" if cap else major + 1
        bounds.append(f">={major},<{top}.0a0")
    markers = (name for name in cuda_markers() if name not in asked.strays)
    return [f"{name} {','.join(bounds)}" for name in markers if bounds]


def _virtual_packages(asked: CondaProblem) -> list[VirtualPackage]:
    target = asked.target
    strict = asked.base.rules.strictness == Strictness.STRICT
    found = system_packages(target.platform, target.glibc)
    if target.driver:
        lowest = min(gpu.capability for gpu in target.gpus)
        found.append(("__cuda_arch", str(lowest), "0"))
    if not strict:
        found.append(("__cuda", _ANY_DRIVER, "0"))
    elif target.driver:
        found.append(("__cuda", str(target.driver.cuda), "0"))
    return found


def _unmet_bounds(records: list[Record], asked: CondaProblem) -> Iterator[tuple[str, BoundReason]]:
    versions = {record.name: record.version for record in records}
    for record in records:
        if record.name in asked.base.rules.trusted:
            continue
        driver = asked.target.driver
        toolkit = versions.get("cuda-version")
        if conda_row(record.name).makes_ptx and driver and toolkit:
            limit = f"<{driver.cuda.major}.{driver.cuda.earliest[1] + 1}"
            if not allows(SpecifierSet(limit), toolkit):
                yield f"cuda-version {limit}", BoundReason(record, "ptx-too-new")
        for needed, code in conda_bounds(record.name, record.version, record.build):
            if needed.name in versions and not allows(needed.specifier, versions[needed.name]):
                yield f"{needed.name} {needed.specifier}".strip(), BoundReason(record, code)


@contextlib.contextmanager
def open_channels(problem: Problem, network: Network) -> Iterator[tuple[Channels, list[Finding]]]:
    """The channels, and a note if one had to be added for Python."""
    request = problem.request
    default = default_channel()
    notes = []
    with Rattler(network) as rattler:
        channels = Channels(rattler, problem.target.platform, request.options.exclude_newer)
        listed = channel_names(request, rattler.settings)
        for name in listed:
            other = "URL, for a mirror," if name == default else default
            fix = f"--channel {other} replaces the input's channels; repeat it for each one to keep"
            channels.add(name, "run once without --offline" if network.offline else fix)
        if not (channels.has_python or default in listed or rattler.settings.forbidding(default)):
            message = f"{', '.join(channels.names)} has no Python, so {default} was added"
            channels.add(default, "add a channel that has Python, with --channel")
            notes.append(Finding("input-changed", "note", message))
        yield channels, notes
