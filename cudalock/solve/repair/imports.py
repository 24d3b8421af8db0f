"""Checking the imports of a solution's packages and of the project, before any install."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain

from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.core.lazy import Lazy
from cudalock.cuda.families import meanings
from cudalock.cuda.values import PythonVersion
from cudalock.evidence.conda import leading_numbers
from cudalock.evidence.distribution import Distribution
from cudalock.imports import table
from cudalock.imports.archives import WheelCode
from cudalock.imports.code import Code
from cudalock.imports.site import Presence, Site
from cudalock.imports.walk import Break, Walk
from cudalock.solve.repair.faults import Addition, Constraint, Fault, OlderPython, Project, Repair
from cudalock.solve.repair.history import Change, History
from cudalock.solve.repair.release_dates import Ages
from cudalock.solve.session import Session
from cudalock.solve.wheels.ordering import current_on
from cudalock.solve.wheels.releases import Release

_MOST_NAMESAKES = 3
_EXTENSION = re.compile(r"(?i)cuda|gpu|ext|cpp|kernel|ops|native|backend|lib|(^|_)c($|_)")


class ImportCheck:
    def __init__(self, session: Session, ages: Ages, project: Project) -> None:
        self._session, self._ages, self._project = session, ages, project
        self._solution = solution = ages.solution
        builds, folder = solution.combination.supplied.builds, solution.problem.lock_dir.resolve()
        self._versions = {name: build.version for build in builds for name in build.pypi_names}
        unread, packages = set(self._versions), {}
        for name, choice in solution.choices.items():
            self._versions[name] = str(choice.version)
            if choice.origin is None or choice.file.is_wheel:
                packages[name] = session.code(session.file_of(solution, choice))
            elif choice.file.path is None or choice.file.path.resolve() != folder:
                unread.add(name)
        self._versions[table.PYTHON] = "{}.{}".format(*solution.combination.python.series)
        self._site = Site(packages, unread)
        self.unfinished: set[str] = set()
        """The packages of which `faults` read only a part."""

    def faults(self) -> Iterator[Fault]:
        follows, uses = cache(self._follows), self._project.uses
        roots = [self._site.packages[n] for n in self._ages.requested if n in self._site.packages]
        modules = [name for each in roots if follows(each.name) for name in each.main_modules()]
        if modules or uses.places:
            self._session.progress("checking imports")
        walk = Walk(self._site, self._versions, follows)
        breaks = walk.find_breaks(uses.places, modules, uses.patches)
        # A command may need an extra, so a package that it misses is no fault.
        commands = [m for e in roots if e.name in self._ages.old for m in e.command_modules()]
        breaks += [each for each in walk.find_breaks([], commands) if each.provider]
        self.unfinished = walk.unfinished | {
            code.name for code in roots if follows(code.name) and _is_unread_wheel(code)
        }
        yield from filter(None, map(self.fault_of, breaks))
        yield from self._of_changed_calls()
        yield from self._of_conditional_names()
        if self._solution.target.gpus:
            yield from self._of_gpu_modules()

    def fault_of(self, found: Break) -> Fault | None:
        """None where the break is not confirmed."""
        if found.provider is None:
            return self._of_missing_package(found)
        if found.provider == table.PYTHON:
            return self._of_python(found)
        provider, change = found.provider, self._change(found, found.provider)
        repairs: list[Repair] = []
        if change and change.is_removal:
            reason = f"{found.clause}, which {provider} {_short(change.version)} removed"
            repairs = [Constraint(provider, f"<{change.version}")]
        elif change:
            reason = f"{found.clause}, which {provider} has only from {change.version}"
            repairs = [Constraint(provider, f">={change.version}")]
        elif found.is_certain:
            reason = f"{found.clause}, which {provider} {self._versions[provider]} does not have"
        else:
            return None
        if found.removal is table.OLD_PROTOC:
            reason = f"{found.clause}, so it needs {repairs[0]}"
        others = self._other_importer(found, later=not change or change.is_removal)
        return self._fault(found, reason, Lazy(lambda: chain(repairs, others)))

    def _of_changed_calls(self) -> Iterator[Fault]:
        for call, places in self._project.uses.calls.items():
            name = next((each for each in call.packages if each in self._versions), None)
            if name and leading_numbers(self._versions[name]) >= Version(call.since):
                yield Fault(
                    reason=f"{places[0]} {call.what}, which fails from {name} {call.since} on",
                    culprit=None,
                    neighbour=name,
                    repairs=[Constraint(name, f"<{call.since}")],
                    advice=f"in {', '.join(dict.fromkeys(places))}, {call.edit}",
                )

    def _of_conditional_names(self) -> Iterator[Fault]:
        """Find the project's uses of a name that is defined only beside an absent package."""
        present = {*self._versions, *self._solution.problem.request.excluded}
        for place in self._project.uses.places:
            name = table.defined_only_with(place.use.dotted)
            if name and name not in present and place.use.top in self._solution.choices:
                present.add(name)
                yield Fault(
                    reason=f"{place.line} uses {place.use.dotted}, which is there only with {name}",
                    culprit=None,
                    neighbour=None,
                    repairs=[Addition(name)],
                    advice=f"add {name}",
                )

    def _of_gpu_modules(self) -> Iterator[Fault]:
        """Find the project's imports that would work, and then fail at their first kernel."""
        problem = self._solution.problem
        present = {*self._versions, *problem.rules.trusted, *problem.request.excluded}
        for place in self._project.uses.third_party:
            name, top = table.needed_on_gpu(place.use.dotted), place.use.top
            # conda's builds declare what they compile with.
            if name and top in self._solution.choices and present.isdisjoint(meanings(name)):
                present.update(meanings(name))
                yield Fault(
                    reason=f"{place.line} imports {place.use.dotted}, which needs {name} for a GPU",
                    culprit=None,
                    neighbour=None,
                    repairs=[Addition(name)],
                    advice=f"add {name}, or --trust {name} if the CPU will do",
                )

    def _follows(self, name: str) -> bool:
        """Are a package's own imports checked? Current releases were tried by their makers."""
        ages = self._ages
        if not table.is_followed(name) or name in self._solution.problem.rules.trusted:
            return False
        return not (ages.is_current and ages.is_recent(name)) or ages.is_outrun(name)

    def _fault(
        self, found: Break, reason: str, repairs: Sequence[Repair], advice: str = ""
    ) -> Fault:
        return Fault(
            reason=reason,
            culprit=found.importer,
            neighbour=found.provider,
            repairs=repairs,
            place=found.place,
            advice=found.edit or advice,
        )

    def _change(self, found: Break, provider: str) -> Change | None:
        if found.removal:
            return Change(Version(found.removal.since), is_removal=True)

        def has_name(wheel: Distribution) -> bool:
            self._session.progress(f"looking for {found.use.dotted} in {wheel}")
            site = Site({provider: self._session.code(wheel)})
            return site.look_up(found.use).presence == Presence.PRESENT

        history = History(self._ages.releases(provider), has_name)
        lacking = self._solution.choices[provider].release
        day, is_module = self._day_of(found), found.name == found.use.module
        # The project was written for the release that it pins, where --relax has moved that.
        if found.importer is None and (
            pin := self._solution.problem.preferences.nearest.get(provider)
        ):
            releases = self._ages.releases(provider)
            day = next((each.day for each in releases if each.version <= pin.version), day)
        return history.change(lacking, day, searches=found.is_certain or is_module)

    def _other_importer(self, found: Break, *, later: bool) -> Iterator[Constraint]:
        """Where the other package cannot move: the importer's nearest release without that use."""
        if found.importer is None:
            return
        own = self._solution.choices[found.importer].release
        finals = (r for r in self._ages.releases(found.importer) if not r.version.is_prerelease)
        side = (r for r in finals if r.version != own and (r.version > own) == later)
        nearest_first = sorted(
            (r for r in side if r.any_wheel), key=lambda r: r.version, reverse=not later
        )

        def does_without(release: Release) -> bool:
            assert release.any_wheel
            code, filename = (
                self._session.code(release.any_wheel),
                found.place.path.rpartition("/")[2],
            )
            # A package that is rearranged often keeps the file's name.
            moved = [
                p
                for p in sorted(code.paths)
                if p.endswith(f"/{filename}") and filename != "__init__.py"
            ]
            paths = (
                [found.place.path] if found.place.path in code.paths else moved[:_MOST_NAMESAKES]
            )
            uses = (use for path in paths for use in code.summary(path).uses)
            return found.place.use.dotted not in {use.dotted for use in uses}

        first = bisect_left(nearest_first, True, key=does_without)
        if first < len(nearest_first):
            yield Constraint(
                found.importer, f"{'>=' if later else '<='}{nearest_first[first].version}"
            )

    def _of_python(self, found: Break) -> Fault:
        assert found.removal
        since = PythonVersion.parse(found.removal.since)
        backports = [n for n in table.providers(found.name)[:1] if n not in self._versions]
        others = self._other_importer(found, later=True)
        repairs = Lazy[Repair](
            lambda: chain(map(Addition, backports), others, [OlderPython(since)])
        )
        return self._fault(found, f"{found.clause}, which Python {since} removed", repairs)

    def _of_missing_package(self, found: Break) -> Fault | None:
        use, project = found.use, self._project
        known, home = table.providers(use.dotted), table.published_elsewhere(use.top)
        is_projects = found.importer is None
        if not (found.is_certain or known) or (
            is_projects and project.uses.edits_path and not (known or home)
        ):
            return None
        sources = (each for each in self._solution.choices.values() if not each.file.is_wheel)
        compiles = any(each.metadata.language in ("compiled", "cuda") for each in sources)
        if compiles and not (known or home) and _EXTENSION.search(use.top):
            return None  # a build may make it
        problem = self._solution.problem
        waived = {*problem.request.excluded, *problem.rules.trusted}
        if not waived.isdisjoint(table.likely_providers(use.dotted)):
            return None
        reason = f"{found.clause}, which nothing asks for"
        advice = f"add the package that has {found.name}"
        if home:
            advice = (
                f"add it from its makers' repository, {home}; a package of that name is not theirs"
            )
            return self._fault(found, reason, [], advice)
        if known:
            advice = f"add {known[0]}"
        elif not is_projects or project.adds_namesakes:
            known = self._confirmed_namesake(found)
        if not known or (is_projects and not self._is_for_this_project()):
            return self._fault(found, reason, [], advice)
        addition = Addition(known[0], tuple(table.needed_beside(known[0])))
        return self._fault(found, reason, [addition], advice)

    def _is_for_this_project(self) -> bool:
        """An input with nothing that the code imports is for something else, such as its tools."""
        tops = (place.use.dotted for place in self._project.uses.third_party)
        names = (name for top in tops for name in table.likely_providers(top))
        return self._project.adds_namesakes or any(name in self._versions for name in names)

    def _confirmed_namesake(self, found: Break) -> list[str]:
        """The package of the module's name, if it is old enough and has what is used of it."""
        use, name = found.use, canonicalize_name(found.use.top)
        is_a_name = use.top.isascii() and name[:1].isalpha() and name[-1:].isalnum()
        if not is_a_name or name in self._versions or table.is_common_name(use.top):
            return []
        releases = [each for each in self._ages.releases(name) if not each.version.is_prerelease]
        day = self._day_of(found)
        if day and releases and releases[-1].day > day:
            return []
        wheels = [each for each in releases if each.any_wheel]
        release = current_on(wheels, day) or next(iter(wheels), None)
        if release is None or release.any_wheel is None:
            return []
        site = Site({name: self._session.code(release.any_wheel)})
        module = site.find(use.top)
        if not (module and module.path) or site.look_up(use).presence <= Presence.DOUBTFUL:
            return []
        # Any package of that name passes a bare `import`, so something in it has to match too.
        proofs = [use]
        if found.importer is None and use.dotted == use.top:
            attributes = sorted(self._project.uses.attributes.get(use.top, ()))
            proofs = [use._replace(names=(each,)) for each in attributes]
        return [name] if any(site.look_up(e).presence == Presence.PRESENT for e in proofs) else []

    def _day_of(self, found: Break) -> str:
        """The date of the code that has the use; empty if that is not known."""
        if found.importer:
            return self._ages.day(found.importer)
        return self._solution.problem.preferences.as_of or ""


def _is_unread_wheel(code: Code) -> bool:
    return isinstance(code, WheelCode) and not code.is_whole


def _short(version: Version) -> str:
    return str(version).removesuffix(".0") if len(version.release) > 2 else str(version)
