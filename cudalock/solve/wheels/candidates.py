"""Which files may satisfy a package's needs, in which order to try them, and what each needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name

from cudalock.core.findings import Finding, errors
from cudalock.core.lazy import Lazy
from cudalock.cuda.building import recipe_of
from cudalock.cuda.constraints import constraints, toolkit_release
from cudalock.cuda.evidence import UNKNOWN_TORCH, Evidence
from cudalock.cuda.families import alias_of, family_of, torch_index_leader
from cudalock.cuda.fit import fit, on_windows
from cudalock.cuda.libraries import runtime_components
from cudalock.cuda.lines import line_mismatch
from cudalock.cuda.target import is_windows
from cudalock.evidence.distribution import Distribution
from cudalock.index.metadata import declared_extras, is_for_an_extra, parse_declared
from cudalock.request.model import Wanted
from cudalock.solve.problem import Combination, Problem, Strictness, applies
from cudalock.solve.solution import Need
from cudalock.solve.tags import allows_python, marker_holds
from cudalock.solve.wheels import file_rules, positions
from cudalock.solve.wheels.needs import build_needs
from cudalock.solve.wheels.ordering import in_order
from cudalock.solve.wheels.releases import Release, Releases

ANCIENT_YEARS = 4
_MOST_OTHER_FILES = 8
NO_EXTRAS: frozenset[str] = frozenset()


class Candidate(NamedTuple):
    position: int
    """As `positions` numbers it."""
    file: Distribution


class _Admitted(NamedTuple):
    """The releases that a set of needs lets in."""

    positions: int
    yanked: bool
    sdists: bool = False
    """No wheel serves, so sources do."""
    leading_sdist: Candidate | None = None


class Candidates:
    """Applies the rules of `cudalock.cuda` to one problem in one combination."""

    def __init__(self, problem: Problem, combination: Combination, releases: Releases) -> None:
        self.problem = problem
        self.combination = combination
        self.releases = releases
        self.target = replace(problem.target, python=combination.python)
        self.met_other_line = False
        """Whether the choice of line has made any difference."""
        self.met_old_driver = False
        """Whether a newer driver might make any."""
        self._rules = problem.rules
        self._stand_ins = dict(combination.stand_ins)
        self._orders: dict[str, list[int] | None] = {}
        self._admitted: dict[tuple[str, int, bool, bool], _Admitted] = {}
        self._misfits: dict[Distribution, Finding | None] = {}
        self._needs: dict[tuple[Distribution, frozenset[str]], list[Need]] = {}
        self._declared: dict[str, list[Need]] = {}

    @cached_property
    def roots(self) -> list[Need]:
        """The user's lines for this target."""
        needs = self._applicable(self.problem.request.wanted)
        if cuda := self.problem.request.cuda:
            wheels = (each.wheel_name(self.combination.line.major) for each in runtime_components())
            needs += [Need(name, wanted=cuda) for name in wheels if name]
        # The answer must not depend on the order of the lines.
        return sorted(needs, key=lambda need: (need.wanted is cuda, str(need)))

    @cached_property
    def limits(self) -> list[Need]:
        """The user's constraints for this target."""
        return self._applicable(self.problem.request.constraints)

    def limits_on(self, name: str) -> list[Need]:
        return [limit for limit in self.limits if limit.name == name]

    def files(self, name: str, needs: Sequence[Need]) -> Sequence[Distribution]:
        """What the index alone allows, best first. Nothing is read from the files."""
        return Lazy(lambda: (each.file for each in self.in_order(name, needs)))

    def in_order(
        self, name: str, needs: Sequence[Need], within: int = positions.EVERYTHING
    ) -> Iterator[Candidate]:
        """As `files`, and only from some positions. The pinned release comes first."""
        if self.combination.supplied.supplier(name):
            return
        allowed = self._allowed(name, needs)
        admitted, releases = self._admit(name, needs, allowed), self.releases.of(name)
        pinned = self._pinned(name) & allowed
        for number in positions.numbers_in(pinned & within):
            yield from self._offered(name, number, needs, admitted, within)
        if (sdist := admitted.leading_sdist) and within >> sdist.position & 1:
            yield sdist
        for number in self._ordered(name, admitted.positions & within & ~pinned):
            if admitted.yanked or releases[number].yanked is None:
                yield from self._offered(name, number, needs, admitted, within)

    def admits(self, file: Distribution, needs: Sequence[Need]) -> bool:
        """The checks that read the file, the GPU's aside."""
        return self.meets(file, needs) and self.unusable(file) is None

    def meets(self, file: Distribution, needs: Sequence[Need]) -> bool:
        for need in needs:
            if not need.allows(file.version):
                return False
            demand = need.demand
            if demand and demand.needs_evidence and demand.objection(file.evidence()):
                return False
        return True

    def unusable(self, file: Distribution) -> str | None:
        """What its metadata has against a file, as the rest of a sentence about it."""
        checked = self._rules.strictness and file.name not in self._rules.trusted
        is_requested = file.name in self._requested
        if checked and (empty := file_rules.placeholder_objection(file, is_requested=is_requested)):
            return empty
        metadata = file.metadata()
        if not allows_python(metadata.requires_python, self.target.python):
            return f"needs Python {metadata.requires_python}"
        for text in metadata.requires:
            if is_for_an_extra(text):
                continue
            requirement = parse_declared(text)
            if requirement is None and "extra" not in text.partition(";")[2]:
                return f"declares a requirement that cannot be read: {text}"
            if requirement and requirement.url and not file.origin and self._applies(text, ""):
                return f"needs {requirement.name} from a URL, which an index's package may not"
        if lost := self._lost_extra(file):
            return f"has no extra [{lost}]"
        return None

    def misfit(self, file: Distribution) -> Finding | None:
        """Why a build cannot be part of this environment, whatever else is in it."""
        if file not in self._misfits:
            waived = file.name in self._rules.trusted or not self._rules.strictness
            self._misfits[file] = None if waived else self._judge(file)
        return self._misfits[file]

    def other_file(self, misfit: Candidate, needs: Sequence[Need]) -> Candidate | None:
        """Another file of the same release that fits, such as a pure wheel beside a CUDA one."""
        release = self.releases.of(misfit.file.name)[misfit.position // 2]
        if misfit.file not in release.files:
            return None
        others = (each for each in self._hashed(release, needs) if each is not misfit.file)
        fitting = (each for each in islice(others, _MOST_OTHER_FILES) if not self.misfit(each))
        return next((Candidate(misfit.position, each) for each in fitting), None)

    def evidence_of(self, file: Distribution) -> Evidence:
        """A file's evidence, with what follows from its place in this problem."""
        build = file.evidence()
        comes_along = build.family is None and file.name not in self._requested
        if comes_along and file_rules.is_for_single_chips(build):
            return replace(build, is_backend=True)
        return build

    def only_mismatches(self, file: Distribution) -> bool:
        """Would it run on the target, but for the CUDA of the rest?"""
        misfit = self.misfit(file)
        return misfit is not None and misfit.code == "cuda-build-mismatch"

    def other_line(self, file: Distribution) -> Finding | None:
        return self._other_line(file.evidence_by_name() or self.evidence_of(file))

    def needs_of(self, file: Distribution, extras: frozenset[str] = NO_EXTRAS) -> list[Need]:
        """What a file needs; with `extras`, what those add."""
        if (file, extras) not in self._needs:
            needs = [*self._declared_needs(file, extras), *(() if extras else self._demands(file))]
            self._needs[file, extras] = list(dict.fromkeys(needs))
        return self._needs[file, extras]

    def dependencies(self, file: Distribution, extras: frozenset[str] = NO_EXTRAS) -> list[Need]:
        """Those of its needs that wheels have to meet."""
        return self.unsupplied(self.needs_of(file, extras))

    def unsupplied(self, needs: list[Need]) -> list[Need]:
        """Leave out what the conda layer meets. What it has and does not meet, no file can."""
        supplied, left = self.combination.supplied, []
        if not supplied.builds:
            return needs
        queue = list(dict.fromkeys(needs))
        for need in queue:
            build = supplied.supplier(need.name)
            if build is None or supplied.objection(need.name, need.specifier, need.demand):
                left.append(need)
            elif need.extras and not family_of(need.name):
                queue += [each for each in self._of_extras(need, build) if each not in queue]
        return left

    def _allowed(self, name: str, needs: Sequence[Need]) -> int:
        allowed = positions.of_releases(0, len(self.releases.of(name)))
        for need in needs:
            allowed &= self.releases.matching(need)
        as_pre, as_final = self._release_control(name)
        return allowed & ~self.releases.prereleases(name) if as_final > as_pre else allowed

    def _admit(self, name: str, needs: Sequence[Need], allowed: int) -> _Admitted:
        """Yanked releases need a pin. Pre-releases and unusual ones need a reason, or no rival."""
        is_pinned = any(need.is_pin for need in needs)
        wants_pre = bool(self._release_control(name)[0]) or self._wants_prereleases(needs)
        key = (name, allowed, is_pinned, wants_pre)
        if key in self._admitted:
            return self._admitted[key]
        releases = self.releases.of(name)

        def narrowed(wider: int, narrower: int) -> int:
            numbers = positions.numbers_in(wider & narrower)
            has_any = any(is_pinned or releases[number].yanked is None for number in numbers)
            return wider & narrower if has_any else wider

        if not wants_pre:
            allowed = narrowed(allowed, ~self.releases.prereleases(name))
        if recipe := recipe_of(name):
            allowed = narrowed(allowed, self.releases.matching(Need(name, recipe.usual)))
        self._admitted[key] = self._with_sources(name, needs, _Admitted(allowed, is_pinned))
        return self._admitted[key]

    def _with_sources(self, name: str, needs: Sequence[Need], admitted: _Admitted) -> _Admitted:
        """Decide whether a release is built although it has wheels for other systems."""
        releases, recipe = self.releases.of(name), recipe_of(name)
        if recipe and recipe.torch:  # a wheel may be for another torch, and its source is not
            return admitted._replace(sdists=True)
        newest = None
        for number in self._ordered(name, admitted.positions):
            if not admitted.yanked and releases[number].yanked is not None:
                continue
            newest = number if newest is None else newest
            if wheel := self._file(releases[number], needs):
                sdist = releases[newest].sdist
                if sdist and _is_long_before(wheel, sdist):
                    return admitted._replace(leading_sdist=Candidate(2 * newest + 1, sdist))
                return admitted
        return admitted._replace(sdists=self.combination.build_sdists)

    def _offered(
        self, name: str, number: int, needs: Sequence[Need], admitted: _Admitted, within: int
    ) -> Iterator[Candidate]:
        release = self.releases.of(name)[number]
        if within >> 2 * number & 1 and (file := self._file(release, needs)):
            yield Candidate(2 * number, file)
        if admitted.sdists and release.sdist and within >> 2 * number + 1 & 1:
            yield Candidate(2 * number + 1, release.sdist)

    def _ordered(self, name: str, chosen: int) -> Iterator[int]:
        if name not in self._orders:
            releases = self.releases.of(name)
            ordered = in_order(name, releases, self.problem, self.combination.line)
            self._orders[name] = None if ordered is releases else [each.number for each in ordered]
        order = self._orders[name]
        if order is None:
            return positions.numbers_in(chosen)
        return (number for number in order if chosen >> 2 * number & 3)

    def _pinned(self, name: str) -> int:
        pin = self.problem.preferences.kept_pin(name)
        return self.releases.exactly(name, pin.version) if pin else 0

    @cached_property
    def _requested(self) -> set[str]:
        return {need.name for need in self.roots}

    def _hashed(self, release: Release, needs: Sequence[Need]) -> Sequence[Distribution]:
        """Its files that have the hashes which the input gives."""
        files = release.files
        for hashes in (need.wanted.hashes for need in needs if need.wanted and need.wanted.hashes):
            files = tuple(file for file in files if file.has_hash(hashes))
        return files

    def _file(self, release: Release, needs: Sequence[Need]) -> Distribution | None:
        files = self._hashed(release, needs)
        pin = self.problem.preferences.pins.get(files[0].name) if files else None
        locked = (file for file in files if pin and file.file.filename == pin.filename)
        same_bytes = (file for file in files if pin and file.file.sha256 == pin.sha256)
        return next(chain(same_bytes, locked, files), None)

    def _release_control(self, name: str) -> tuple[int, int]:
        """How strongly --all-releases and --only-final apply. A name outranks `:all:`."""

        def strength(lists: Iterable[str] | None) -> int:
            names = ",".join(lists or ()).split(",")
            return 2 * (name in names) + (":all:" in names)

        options = self.problem.request.options
        return strength(options.all_releases), strength(options.only_final)

    def _wants_prereleases(self, needs: Sequence[Need]) -> bool:
        """Only the user can ask for them: a package's `>=1.0b1` is no wish for the next beta."""
        asked = (each for need in needs if need.wanted for each in need.specifier)
        return bool(self.problem.request.options.pre) or any(map(_names_prerelease, asked))

    def _lost_extra(self, file: Distribution) -> str | None:
        """An extra that the user asks for, that the newest release has, and that this one lacks."""
        asked = self._roots_with_extras.get(file.name, ())
        pin = self.problem.preferences.kept_pin(file.name)
        if not asked or (pin and pin.version == str(file.version)):
            return None
        numbers = positions.numbers_in(
            self._admit(file.name, asked, self._allowed(file.name, asked)).positions
        )
        releases = (self.releases.of(file.name)[number] for number in numbers)
        newest = next((release.files[0] for release in releases if release.files), file)
        lost = declared_extras(newest.metadata()) - declared_extras(file.metadata())
        return min((extra for need in asked for extra in need.extras & lost), default=None)

    @cached_property
    def _roots_with_extras(self) -> dict[str, list[Need]]:
        """Only the extras that the user wrote count, and not those that stand for a GPU build."""
        written = (n for n in self.roots if n.wanted and n.wanted.requirement.extras & n.extras)
        # Where a family's row supplies the libraries, a release needs no extra for them.
        names = {n.name for n in written if not ((family := family_of(n.name)) and family.loads)}
        return {name: [need for need in self.roots if need.name == name] for name in names}

    def _of_extras(self, need: Need, build: Evidence) -> list[Need]:
        """Conda has no extras, but the same release's wheel tells what they add."""
        releases = [release for release in self.releases.of(need.name) if release.files]
        same = [each for each in releases if str(each.version) == build.version] or releases
        return self.needs_of(same[0].files[0], need.extras) if same else []

    def _other_line(self, build: Evidence) -> Finding | None:
        mismatch = line_mismatch(build, self.combination.line.major)
        self.met_other_line |= mismatch is not None
        return mismatch

    def _judge(self, file: Distribution) -> Finding | None:
        """The name of a build such as cupy-cuda13x may rule it out before anything is read."""
        refusal = on_windows(file.name, str(file.version), self.target)
        if refusal and file.name not in self._rules.on_cpu:
            return refusal
        named = self._like_later_windows_build(file) or file.evidence_by_name()
        found = self._against(named) if named else None
        return found or self._against(self.evidence_of(file)) or self._missing_gpu_extra(file)

    def _like_later_windows_build(self, file: Distribution) -> Evidence | None:
        """Return a CPU build's evidence, unread, if a later plain torch for Windows was one too."""
        if file.name != torch_index_leader() or not is_windows(self.target.platform):
            return None
        later = (e for e in self._misfits if e.name == file.name and e.version > file.version)
        refusals = (self._misfits[each] for each in later if not each.version.local)
        if file.version.local or not any(each and each.code == "cpu-build" for each in refusals):
            return None
        return Evidence(name=file.name, version=str(file.version), kind="cpu")

    def _against(self, build: Evidence) -> Finding | None:
        elsewhere = self._other_line(build)
        wanted_so = build.kind == "cpu" and build.name in self._rules.on_cpu
        if not wanted_so and (found := errors(fit(build, self.target).findings)):
            self.met_old_driver |= found[0].code == "driver-too-old"
            return found[0]
        pin, release = self.problem.request.cuda, toolkit_release(build)
        if pin and release and not pin.requirement.specifier.contains(str(release)):
            message = f"{build} is built for CUDA {release}, but {pin.origin} asks for {pin}"
            return Finding("cuda-build-mismatch", "error", message)
        return elsewhere

    def _missing_gpu_extra(self, file: Distribution) -> Finding | None:
        extra = file_rules.gpu_extra(file, self.problem, self.combination)
        if extra is None:
            return None
        needs = self._roots_with_extras.get(file.name, ())
        asked = {each for need in needs for each in need.extras}
        misfit = file_rules.gpu_extra_misfit(file, extra, asked, self.combination.line.major)
        self.met_other_line |= misfit is not None
        return misfit

    def _declared_needs(self, file: Distribution, extras: frozenset[str]) -> Iterator[Need]:
        chosen = extras or {"", file_rules.gpu_extra(file, self.problem, self.combination) or ""}
        for text in file.metadata().requires:
            if chosen == {""} and is_for_an_extra(text):
                continue
            is_wanted = any(self._applies(text, extra) for extra in chosen)
            if is_wanted and not (extras and self._applies(text, "")):
                if text not in self._declared:
                    self._declared[text] = self._overridden(text)
                yield from self._declared[text]

    def _overridden(self, text: str) -> list[Need]:
        """A declared requirement, as the user's overrides and exclusions leave it."""
        requirement, request = parse_declared(text), self.problem.request
        assert requirement is not None
        name = canonicalize_name(requirement.name)
        if name in request.excluded:
            return []
        instead = [each for each in request.overrides if each.requirement.name == name]
        if not instead:
            return [self._need_of(requirement)]
        return [self._need_of(each.requirement) for each in instead if applies(each, self.target)]

    def _demands(self, file: Distribution) -> Iterator[Need]:
        """What the rules add to a file's own requirements."""
        rules = self._rules
        if rules.strictness and not file.file.is_wheel:
            yield from build_needs(file, self.target, is_trusted=file.name in rules.trusted)
        if rules.strictness and file.name not in rules.trusted:
            for demand in constraints(self.evidence_of(file), self.target):
                if rules.strictness == Strictness.LOOSE or demand.name in rules.trusted:
                    yield Need(demand.name)
                else:
                    yield Need(demand.name, demand.specifier, demand=demand)
            build, uploaded = self.evidence_of(file), file.file.uploaded
            is_strict = rules.strictness != Strictness.LOOSE and "torch" not in rules.trusted
            if is_strict and uploaded and build.gap == UNKNOWN_TORCH and not build.family:
                bound = file_rules.torch_of_its_time(uploaded, self.releases.of("torch"))
                yield from filter(None, [bound])

    def _applicable(self, lines: Iterable[Wanted]) -> list[Need]:
        kept = (wanted for wanted in lines if applies(wanted, self.target))
        return [self._need_of(wanted.requirement, wanted) for wanted in kept]

    def _need_of(self, requirement: Requirement, wanted: Wanted | None = None) -> Need:
        """Turn a name that people use, such as `cupy`, into the package of the CUDA line."""
        name: str = canonicalize_name(requirement.name)
        extras = {str(canonicalize_name(extra)) for extra in requirement.extras}
        alias = alias_of(name)
        is_fixed = requirement.specifier or self.problem.preferences.kept_pin(name)
        if alias and not (alias.unless_bounded and is_fixed):
            package = alias.package(self.combination.line.cuda)
            name, extras = package.name, extras or set(package.extras)
        name = self._stand_ins.get(name, name)
        if (family := family_of(name)) and self._rules.strictness:
            extras -= family.skip_extras
        return Need(name, requirement.specifier, frozenset(extras), wanted)

    def _applies(self, text: str, extra: str) -> bool:
        requirement = parse_declared(text)
        if requirement is None or requirement.marker is None:
            return requirement is not None
        return marker_holds(requirement.marker, self.target.python, self.target.platform, extra)


def _names_prerelease(specifier: Specifier) -> bool:
    return specifier.operator not in ("<", "!=") and bool(specifier.prereleases)


def _is_long_before(wheel: Distribution, sdist: Distribution) -> bool:
    """Building the newest release is then better than sliding back to one that has a wheel."""
    then, now = ((each.file.uploaded or "")[:4] for each in (wheel, sdist))
    dated = then.isdigit() and now.isdigit()
    return dated and wheel.version < sdist.version and int(now) - int(then) >= ANCIENT_YEARS
