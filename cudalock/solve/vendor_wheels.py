"""Taking makers' own wheels in place of a build from source, and the torch that they are for."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from cudalock.core.findings import Finding, errors
from cudalock.cuda.evidence import Evidence
from cudalock.cuda.fit import fit
from cudalock.cuda.lines import is_usable
from cudalock.cuda.target import is_linux
from cudalock.cuda.toolkits import toolkits
from cudalock.cuda.values import CudaVersion, PythonVersion
from cudalock.cuda.vendors import Stack, Vendor, vendor_of
from cudalock.evidence.conda import leading_numbers
from cudalock.evidence.names import cuda_of_name, tagged_torch
from cudalock.index.files import File, parse_filename
from cudalock.index.http import FetchFailed
from cudalock.lock.model import LockedPackage
from cudalock.request.model import Wanted
from cudalock.request.sources import vendors_root
from cudalock.solve.problem import Problem, VendorWheel, VendorWheels
from cudalock.solve.session import Session
from cudalock.solve.solution import Failure, Need, Result, Solution
from cudalock.solve.tags import tag_ranks
from cudalock.solve.torch_indexes import reachable_variants, search_with_variants

UNREACHABLE = "vendor-unreachable"
_FURTHEST_BACK = timedelta(days=550)
_MOST_SERIES_BACK = 8  # about as many as come out in that time, for an index without dates
_MOST_SEARCHES = 8
_RELEASES_TRIED = 2  # the newest of a package, and as many again from torch's own time
_SUPPORTED_FOR = timedelta(days=365)

_Files = Mapping[str, tuple[VendorWheel, ...]]


class _Option(NamedTuple):
    """One torch, or none, to look for binaries for."""

    stack: Stack
    version: Version | None = None
    """torch's, with its variant. None where it is not the solver's to choose."""
    day: str = ""


def with_vendor_wheels(session: Session, result: Result) -> Result:
    """Search again with makers' wheels for what would be compiled, lack kernels or be refused."""
    problem = result.problem
    is_open = problem.vendor_wheels is None and is_linux(problem.target.platform)
    if not is_open or (isinstance(result, Failure) and result.gave_up):
        return result
    names = [name for name in sorted(_names_in(result)) if _wants_binary(session, result, name)]
    root = vendors_root(problem.request.options) if names else None
    return _Lookup(session, result, root, names).run() if root else result


def with_pinned_vendor_wheels(session: Session, problem: Problem) -> Problem | None:
    """The problem with the makers' wheels that the lock has, so that no maker is asked."""
    preferences = problem.preferences
    pins = [pin for pin in preferences.pins.values() if _is_makers(session, pin)]
    may_move = preferences.upgrade & {"torch", *(pin.name for pin in pins)}
    no_binary = session.store.sources.no_binary
    if may_move or any(pin.name in no_binary or ":all:" in no_binary for pin in pins):
        return None
    if not (pins and vendors_root(problem.request.options)):
        return None
    files = {}
    for pin in pins:
        file = File(pin.filename, pin.location(problem.lock_dir), pin.sha256, pin.size)
        files[pin.name] = (VendorWheel(file, pin.evidence.torch_release),)
    return replace(problem, vendor_wheels=VendorWheels(files=files))


def unreachable(fault: FetchFailed, what: str) -> Finding:
    """The warning that a maker's host was not used. `what` is what it may have."""
    fix = "name a mirror with --vendors URL, or stop asking with --vendors off; "
    fix += "then solve with --upgrade"
    return Finding(UNREACHABLE, "warning", f"{what} could not be looked for\n{fault}", fix)


def _is_makers(session: Session, pin: LockedPackage) -> bool:
    if pin.source != "wheel" or not (pin.sha256 and vendor_of(pin.name)):
        return False
    own = session.store.releases(pin.name).get(Version(pin.version), ())
    return all(each.file.filename != pin.filename for each in own)


def _names_in(result: Result) -> set[str]:
    if isinstance(result, Solution):
        return set(result.choices)
    blocked = {edge.need.name for conflict in result.conflicts for edge in conflict}
    return {*blocked, *result.edges, *(each.name for each in result.problem.request.wanted)}


def _wants_binary(session: Session, result: Result, name: str) -> bool:
    maker, problem, sources = vendor_of(name), result.problem, session.store.sources
    if maker is None or result.combination.supplied.supplier(name):
        return False
    is_placed = any(each.name == name for each in problem.request.direct)
    if is_placed or name in sources.tied or {name, ":all:"} & set(sources.no_binary):
        return False
    if isinstance(result, Failure):
        return True
    choice = result.choices[name]
    if choice.origin or (problem.previous and result.keeps_pin(name)):
        return False
    lacks_kernels = maker.cpu_on_index and problem.target.gpus and choice.evidence.kind != "gpu"
    return not choice.file.is_wheel or bool(lacks_kernels and name not in problem.rules.trusted)


class _Lookup:
    def __init__(self, session: Session, result: Result, root: str, names: Sequence[str]) -> None:
        self._session, self._result, self._problem = session, result, result.problem
        self._candidates = session.candidates_of(result)
        self._vendors = session.store.vendors(root)
        self._makers = {name: maker for name in names if (maker := vendor_of(name))}
        self._faults: dict[str, Finding] = {}
        self._torch = None
        """The one that was chosen without any binaries."""
        if isinstance(result, Solution):
            self._torch = next((b for b in result.builds if "torch" in b.python_names), None)
        self._can_do_without = isinstance(result, Solution) and not any(
            result.choices[name].file.is_wheel for name in names
        )

    def run(self) -> Result:
        self._session.progress(f"looking for prebuilt {', '.join(self._makers)}")
        for _, (option, files) in zip(range(_MOST_SEARCHES), self._offers(), strict=False):
            if found := self._search(option, files):
                return replace(found, problem=self._noting_faults(found.problem))
        problem = replace(self._problem, vendor_wheels=VendorWheels(lacking=self._lacking({})))
        findings = self._result.findings
        if isinstance(self._result, Failure):
            findings = (*findings, *self._faults.values())
        return replace(self._result, problem=self._noting_faults(problem), findings=findings)

    def _noting_faults(self, problem: Problem) -> Problem:
        return replace(problem, vendor_faults=tuple(self._faults.values()))

    def _lacking(self, files: _Files) -> tuple[str, ...]:
        return tuple(n for n in self._makers if n not in files and n not in self._faults)

    def _offers(self) -> Iterator[tuple[_Option, _Files]]:
        """Each torch that all the packages have binaries for; then those that the most have."""
        partial = []
        for option in self._options():
            asked = [name for name in self._makers if name not in self._faults]
            files = {name: found for name in asked if (found := self._files(name, option))}
            if files and not self._lacking(files):
                yield option, files
            elif files:
                partial.append((option, files))
            if len(self._faults) == len(self._makers):
                return
        yield from sorted(partial, key=lambda offer: -len(offer[1]))

    def _options(self) -> Iterator[_Option]:
        target, result = self._candidates.target, self._result
        supplied = result.combination.supplied.supplier("torch")
        if not any(maker.torch for maker in self._makers.values()):
            yield _Option(Stack(target=target, cuda=None))
        elif fixed := supplied or self._fixed_torch():
            yield _Option(self._stack(fixed, target.python))
        elif self._can_do_without:
            yield from self._within_reach(self._torches(target.python))
        else:
            for python in (target.python, *self._problem.other_pythons):
                yield from self._torches(python)

    def _fixed_torch(self) -> Evidence | None:
        """torch moves only for a package that was asked for, and a lock's only if it has to."""
        result = self._result
        if isinstance(result, Failure):
            return None
        is_asked = not self._makers.keys().isdisjoint(result.requested.values())
        is_pinned = result.keeps_pin("torch") and self._can_do_without
        return self._torch if is_pinned or not is_asked else None

    def _torches(self, python: PythonVersion) -> Iterator[_Option]:
        """Those that the input allows and that fit, in the order of the solver's preference."""
        variants = reachable_variants(self._session, self._problem)
        combination = replace(
            self._result.combination, python=python, variants=variants, only_variant=False
        )
        candidates = self._session.candidates(self._problem, combination)
        days = {each.version: each.day for each in candidates.releases.of("torch")}
        needs = [each for each in (*candidates.roots, *candidates.limits) if each.name == "torch"]
        for file in candidates.files("torch", needs):
            named = file.evidence_by_name()
            if named and named.cuda and not is_usable(named.cuda, candidates.target):
                continue
            build = named or file.evidence()
            if not errors(fit(build, candidates.target).findings):
                day = days.get(Version(file.version.public), "")
                yield _Option(self._stack(build, python), file.version, day)

    def _within_reach(self, options: Iterator[_Option]) -> Iterator[_Option]:
        """Leave out those that are much older, or newer, than the first."""
        first, series = None, set()
        for option in options:
            first = first or option
            series.add(option.version and option.version.release[:2])
            if first.day and option.day:
                distance = date.fromisoformat(first.day) - date.fromisoformat(option.day)
                if abs(distance) > _FURTHEST_BACK:
                    return
            elif len(series) > _MOST_SERIES_BACK + 1:
                return
            yield option

    def _stack(self, torch: Evidence, python: PythonVersion) -> Stack:
        target = replace(self._problem.target, python=python)
        return Stack(
            target=target,
            cuda=torch.cuda if target.gpus else None,
            torch=leading_numbers(torch.version),
            cxx11_abi=torch.cxx11_abi,
        )

    def _files(self, name: str, option: _Option) -> tuple[VendorWheel, ...]:
        maker = self._makers[name]
        stacks = [option.stack] if maker.torch else self._stacks_without_torch(option.stack)
        try:
            pages = dict.fromkeys(page for each in stacks for page in maker.pages_for(name, each))
            files = self._vendors.linked_from(list(pages))
            if maker.files:
                files += self._vendors.existing(
                    maker.files_for(self._versions(name, option.day), option.stack)
                )
        except FetchFailed as fault:
            self._faults[name] = unreachable(fault, f"its makers' binaries of {name}")
            return ()
        torch = option.stack.torch
        series = f"{torch.major}.{torch.minor}" if torch and maker.torch else None
        suited = (file for file in files if self._suits(file, name, maker, option.stack, series))
        return tuple(VendorWheel(file, series) for file in dict.fromkeys(suited))

    def _stacks_without_torch(self, stack: Stack) -> list[Stack]:
        """One for each CUDA that could serve, from the newest that the driver fully supports."""
        target = stack.target
        if target.driver is None:
            return [Stack(target=target, cuda=None)]
        newest = target.driver.cuda.earliest
        usable = [row.cuda for row in reversed(toolkits()) if is_usable(row.cuda, target)]
        usable.sort(key=lambda cuda: cuda.earliest > newest)
        return [Stack(target=target, cuda=cuda) for cuda in usable]

    def _needs(self, name: str) -> list[Need]:
        own = (*self._candidates.roots, *self._candidates.limits)
        declared = (edge.need for edge in self._result.edges.get(name, ()))
        return [need for need in (*own, *declared) if need.name == name]

    def _versions(self, name: str, torch_day: str) -> list[Version]:
        """The releases worth asking for by address: the newest, and those of torch's time."""
        needs, releases = self._needs(name), self._candidates.releases.of(name)
        allowed = [r for r in releases if all(need.allows(r.version) for need in needs)]
        allowed = [each for each in allowed if not each.version.is_prerelease] or allowed
        chosen = allowed[:_RELEASES_TRIED]
        if torch_day:
            last_day = str(date.fromisoformat(torch_day) + _SUPPORTED_FOR)
            chosen += [each for each in allowed if each.day <= last_day][:_RELEASES_TRIED]
        # A line may name a binary, as in flash-attn==2.8.3+cu12torch2.8cxx11abiTRUE.
        named = (c.version for need in needs for c in need.specifier if "+" in c.version)
        versions = [*(each.version for each in chosen), *map(Version, named)]
        return list(dict.fromkeys(Version(each.public) for each in versions))

    def _suits(
        self, file: File, name: str, maker: Vendor, stack: Stack, series: str | None
    ) -> bool:
        """Does its name allow it? A page may list wheels for every torch, CUDA and Python."""
        parsed, target = parse_filename(file.filename), stack.target
        if parsed is None or parsed.name != name or not parsed.tags:
            return False
        ranks = tag_ranks(target.python, target.platform, target.glibc)
        if parsed.tags.isdisjoint(ranks) or tagged_torch(str(parsed.version)) not in (None, series):
            return False
        if maker.torch and not _is_for(parsed.version, name, stack.cuda):
            return False
        if self._problem.request.options.exclude_newer:  # makers' pages give no dates
            released = {each.version.public for each in self._candidates.releases.of(name)}
            if released and parsed.version.public not in released:
                return False
        return all(need.allows(parsed.version) for need in self._needs(name))

    def _search(self, option: _Option, files: _Files) -> Solution | None:
        problem, passed_over = self._problem, None
        if option.version:
            origin = f"the prebuilt {', '.join(files)}"
            held = Wanted(Requirement(f"torch=={option.version}"), origin, implied=True)
            problem = problem.with_request(constraints=(*problem.request.constraints, held))
            if self._torch and Version(self._torch.version) > option.version:
                passed_over = self._torch.version
        python = option.stack.target.python
        if python.series != problem.target.python.series and not problem.request.conda:
            problem = problem.with_pythons([python])
        binaries = VendorWheels(
            files=files,
            are_optional=self._can_do_without,
            passed_over=passed_over,
            lacking=self._lacking(files),
        )
        with self._catching_faults(files):
            found = search_with_variants(self._session, replace(problem, vendor_wheels=binaries))
            if isinstance(found, Solution) and not self._loses_something(found):
                return found
        return None

    def _loses_something(self, found: Solution) -> bool:
        """Was an older torch got by a package that is so old that it does without the extension?"""
        return (
            isinstance(self._result, Solution) and not self._makers.keys() <= found.choices.keys()
        )

    @contextlib.contextmanager
    def _catching_faults(self, files: _Files) -> Iterator[None]:
        """A maker's file that cannot be fetched counts as its host being down."""
        try:
            yield
        except FetchFailed as fault:
            owners = [n for n in files if any(fault.url.startswith(b.file.url) for b in files[n])]
            if not owners:
                raise
            self._faults[owners[0]] = unreachable(fault, f"its makers' binaries of {owners[0]}")


def _is_for(version: Version, name: str, cuda: CudaVersion | None) -> bool:
    """Does a wheel's local version, if it names a CUDA or the CPU, name the right one?"""
    if "cpu" in (version.local or ""):
        return cuda is None
    named = cuda_of_name(name, version)
    return named is None or (cuda is not None and named.major == cuda.major)
