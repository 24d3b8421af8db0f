"""Reading a repository for all that it says about its environment. It runs none of its code."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from cudalock.commands.init.draft import PYPROJECT, Line
from cudalock.commands.init.freeze import Freeze, as_freeze
from cudalock.commands.init.instructions import Step, read_steps
from cudalock.commands.init.lists import Lists, usual_lists
from cudalock.commands.init.mentions import Mention, mentions
from cudalock.commands.init.vendored import imported_packages
from cudalock.core.findings import Finding
from cudalock.cuda.conda import pypi_names
from cudalock.cuda.families import meanings
from cudalock.files.storage import parse_toml
from cudalock.imports import table
from cudalock.imports.extensions import own_extensions, run_time_compiles
from cudalock.imports.project import read_project, unread_files, unsearched_folders
from cudalock.imports.tree import Tree
from cudalock.imports.walk import LocatedUse
from cudalock.index.metadata import Metadata, is_for_an_extra, parse_declared
from cudalock.index.source_metadata import listed_requirements, tree_metadata
from cudalock.request.formats.pyproject import dependency_files
from cudalock.request.model import Direct, Request, Wanted

_RECENT = timedelta(days=365)
_MOST_ADDRESSES = 4
_MAIN_FILES = 4
_RUNS_CODE = "that would run its build code"
_TEXTS = (
    r"(readme|install(ation)?|developers|setup|getting[-_]started)(\.md|\.rst|\.txt)?"
    r"|dockerfile([.-](?!cpu)\w+)?"
)
# A copied .git folder can name programs for git to run. With these, `git log` runs none.
_LOG = ["git", "-c", "log.showSignature=false", "-c", "protocol.allow=never", "--no-pager", "log"]


class _Package(NamedTuple):
    filename: str
    metadata: Metadata


class Survey:
    """What a repository's lists, texts, code and history say about its environment."""

    def __init__(self, folder: Path, may_run: Callable[[str], bool]) -> None:
        """`may_run` says whether the solve will be let run the build code of a place."""
        self._folder = folder
        self._may_run = may_run
        self._tree = Tree(folder.resolve())
        self._uses = read_project(folder)
        self._steps = read_steps(self._tree)

    def lines(self) -> list[Line]:
        """Return the lines of a first draft. There are none if the folder holds no project."""
        stated = list(self._stated())
        mentioned = self._mentioned(has_statement=bool(stated))
        lines = [*stated, *mentioned.values()]
        lines += self._imported(self._stated_names | set(mentioned), has_statement=bool(lines))
        lines = [*self._itself(), *lines, *self._subpackages.values(), *self._compiler()]
        if not (lines or self.has_code):
            return self._lists.skipped
        settings = [*self._settings(), *self._side_frameworks()]
        return [*settings, *lines, *self._lists.skipped, *self._addresses()]

    @cached_property
    def freezes(self) -> list[Freeze]:
        """Those of its lists that are exports of a whole environment, if it has code to go by."""
        found = (
            as_freeze(statement, self._folder, self._tree.text(statement.filename))
            for statement in self._lists.statements
        )
        return list(filter(None, found)) if self.imports else []

    def thinned(self, lines: list[Line]) -> list[Line]:
        """Return a draft in which each freeze has made way for what the code needs of it."""
        for freeze in self.freezes:
            index = lines.index(freeze.statement.line)
            lines = [*lines[:index], *freeze.lines(self._tree, self.imports), *lines[index + 1 :]]
        return lines

    @property
    def has_code(self) -> bool:
        """Whether it has any Python file."""
        return bool(self._tree.files)

    @property
    def gaps(self) -> list[Finding]:
        """What of the project was not read, besides what the solve tells of."""
        unread = {
            path: why for path, why in self._tree.unread.items() if path not in self._uses.unread
        }
        gaps = unread_files(unread)
        if self.has_code and not self._tree.entry_points():
            message = "no script or package was found where a project usually starts"
            message += "\nso its imports were not read"
            fix = "add what the code needs to the input yourself"
            gaps.append(Finding("input-changed", "warning", message, fix))
        if not self._uses.unsearched:
            gaps += unsearched_folders(self._tree.code.unsearched)
        return gaps

    @property
    def imports(self) -> list[LocatedUse]:
        """The first import of each third-party module."""
        first: dict[str, LocatedUse] = {}
        for place in self._uses.third_party:
            first.setdefault(place.use.top, place)
        return list(first.values())

    @cached_property
    def day(self) -> date | None:
        """The date of its code, if that is old."""
        changed = _last_change(self._folder)
        return changed if changed and date.today() - changed > _RECENT else None

    @cached_property
    def is_standard_project(self) -> bool:
        """Whether its pyproject.toml is the place for its requirements, and so the input."""
        try:
            document = parse_toml(self._tree.text(PYPROJECT))
        except ValueError:
            return False
        project = document.get("project")
        tools = document.get("tool")
        if not isinstance(project, dict):
            return isinstance(tools, dict) and "poetry" in tools
        if "dependencies" in project.get("dynamic", ()):
            return bool(dependency_files(document)) or self._can_be_locked(".")
        if "dependencies" in project:
            return True
        return not any(usual_lists(self._tree))

    def _can_be_locked(self, place: str) -> bool:
        """Tell whether a package states its requirements outright, or its code may be run."""
        return tree_metadata(self._folder / place, version="0").certain or self._may_run(place)

    def _package_line(self, place: str, why: str) -> Line:
        """Return the line `-e PLACE`, which is a proposal where it cannot be locked."""
        extras = ",".join(self._extras_of(place))
        written = f"{place}[{extras}]" if extras else place
        line = Line(f"-e {shlex.quote(written)}", why, "itself")
        return line if self._can_be_locked(place) else line.proposed(_RUNS_CODE)

    def _step_for(self, place: str) -> Step | None:
        """Return the step of the README's setup that installs the package in a folder."""
        steps = (step for step in self._steps if step.kind == "package" and not step.is_optional)
        return next((step for step in steps if Path(step.path) == Path(place)), None)

    def _extras_of(self, place: str) -> list[str]:
        step = self._step_for(place)
        named = map(canonicalize_name, step.extras if step else ())
        return [extra for extra in named if not table.is_for_developers(extra)]

    @property
    def is_conda(self) -> bool:
        """Whether a list of its requirements has conda packages."""
        return any(request.conda for request in self._requests)

    @cached_property
    def _lists(self) -> Lists:
        return Lists(self._folder, self._tree, self._steps, self.is_standard_project)

    @property
    def _requests(self) -> list[Request]:
        return [statement.request for statement in self._lists.statements]

    @cached_property
    def _listed_places(self) -> set[str]:
        """The folders that its lists install."""
        places = (direct.written for request in self._requests for direct in request.direct)
        return {os.path.normpath(place.partition("[")[0]) for place in places}

    @cached_property
    def _package(self) -> _Package | None:
        """The file that makes it a package, and what that declares."""
        patterns = (r"setup\.py", r"setup\.cfg", r"pyproject\.toml")
        files = [name for pattern in patterns for name in self._tree.named_like(pattern)]
        texts = [self._tree.text(name) for name in files]
        if all(texts) and re.search(r"setup\(|\[(build-system|options)\]", "".join(texts)):
            return _Package(files[0], tree_metadata(self._folder))
        return None

    @cached_property
    def _declared(self) -> list[Line]:
        """What its packages list outright, where no list or `-e` line brings that."""
        lines = []
        has_list = any("/" not in statement.filename for statement in self._lists.statements)
        if self._package and not (has_list or self.is_standard_project):
            lines += _requirement_lines(listed_requirements(self._folder), self._package.filename)
        for folder, line in self._subpackages.items():
            if line.is_proposal and self._step_for(folder):
                lines += self.requirements_of(line)
        return lines

    def requirements_of(self, line: Line) -> list[Line]:
        """Return what the package of an `-e ./FOLDER` line lists outright, to stand in for it."""
        for folder, own in self._subpackages.items():
            if own == line:
                listed = listed_requirements(self._folder / folder)
                listed = listed or list(tree_metadata(self._folder / folder, version="0").requires)
                plain = (text for text in listed if not is_for_an_extra(text) and "@" not in text)
                return _requirement_lines(plain, f"{folder} requires it")
        return []

    @cached_property
    def _stated_names(self) -> set[str]:
        declared = filter(None, (parse_declared(line.text) for line in self._declared))
        names: set[str] = {canonicalize_name(requirement.name) for requirement in declared}
        for request in self._requests:
            names |= {wanted.name for wanted in request.wanted}
            names |= {name for spec in request.conda for name in pypi_names(spec.name)}
            for direct in request.direct:
                # An address is most likely named like its package.
                stem = re.split(r"[@#]|\.git\b", direct.written.rpartition("/")[2])[0]
                names |= {canonicalize_name(stem), *filter(None, [direct.name])}
        for folder, line in self._subpackages.items():
            if not line.is_proposal:
                names.add(canonicalize_name(tree_metadata(self._folder / folder).name))
        return names | {meant for name in names for meant in meanings(name)}

    @cached_property
    def _mentions(self) -> list[Mention]:
        files = sorted(
            self._tree.named_like(_TEXTS), key=lambda name: not name.lower().startswith("readme")
        )
        return [mention for name in files for mention in mentions(self._tree.text(name), name)]

    def _settings(self) -> Iterator[Line]:
        if self.day:
            yield Line(f"--as-of {self.day}", "git: the last change to its code", "setting")
        if self.is_standard_project or any(request.options.python for request in self._requests):
            return
        if self._package:
            python = parse_declared(
                f"python {self._package.metadata.requires_python or ''}".strip()
            )
            if python and python.specifier:
                yield Line(str(python), self._package.filename, "setting")
                return
        for mention in self._mentions:
            is_python = mention.requirement and mention.requirement.name == table.PYTHON
            series = re.search(r"=3\.([0-9]+)", mention.written)
            # No build for 3.6 runs on a GPU from after 2020.
            if is_python and series and int(series[1]) >= 7:
                yield Line(f"python==3.{series[1]}", mention.origin, "setting")
                return

    def _side_frameworks(self) -> Iterator[Line]:
        """A pinned framework that one file uses, beside another that does the work, may stay."""
        files: dict[str, set[str]] = {}
        for place in self._uses.third_party:
            if place.use.top in table.frameworks():
                files.setdefault(place.use.top, set()).add(place.path)
        main = max(files, key=lambda name: len(files[name]), default="")
        stated = (line for request in self._requests for line in request.wanted if not line.part)
        for wanted in stated:
            is_pinned = any(clause.operator == "==" for clause in wanted.requirement.specifier)
            if (
                is_pinned
                and len(files.get(wanted.name, ())) == 1
                and len(files[main]) >= _MAIN_FILES
            ):
                (path,) = files[wanted.name]
                why = f"only {path} uses it, so it need not run on the GPU as {main} does"
                yield Line(f"--trust {wanted.name}", why, "setting")

    def _stated(self) -> Iterator[Line]:
        yield from (statement.line for statement in self._lists.statements)
        yield from self._declared

    def _mentioned(self, *, has_statement: bool) -> dict[str, Line]:
        """Return what texts name and the code imports. With no list, their first command too."""
        imported = {
            name for place in self.imports for name in table.likely_providers(place.use.dotted)
        }
        own = canonicalize_name(self._package.metadata.name if self._package else "")
        usable = [
            (mention, mention.requirement)
            for mention in self._mentions
            if mention.requirement and mention.requirement.name not in (own, table.PYTHON)
        ]
        first = next((mention.origin for mention, _ in usable if mention.command >= 0), None)
        lines: dict[str, Line] = {}
        for mention, requirement in sorted(usable, key=lambda pair: not pair[1].specifier):
            name = requirement.name
            modules = table.import_names(name)
            # Prose may follow a command on its line, so a bare word has to be a known package.
            is_first = mention.origin == first and (modules or requirement.specifier)
            is_wanted = name in imported or (is_first and not has_statement)
            rivals = {name, *(rival for module in modules for rival in table.providers(module))}
            is_new = rivals.isdisjoint([*self._stated_names, *lines])
            if is_wanted and is_new and not table.published_elsewhere(name.replace("-", "_")):
                lines[name] = Line(str(requirement), mention.origin)
        return lines

    def _imported(self, named: set[str], *, has_statement: bool) -> Iterator[Line]:
        """Where several packages have a module, the solver first sees whether one comes along."""
        for place in self.imports:
            known = table.providers(place.use.dotted)
            if known and named.isdisjoint(table.likely_providers(place.use.dotted)):
                named = named | {known[0]}
                if len(known) == 1 or not has_statement:
                    yield from imported_lines(known[0], place)

    def _itself(self) -> Iterator[Line]:
        """The line `-e .`. One that would run a setup.py is a proposal, unless it is needed."""
        step = self._step_for(".")
        if self.is_standard_project:
            yield Line("-e .", "the package itself, editable, with its groups and extras", "itself")
            parts = [part for request in self._requests for part in request.parts]
            for extra in self._extras_of("."):
                if step and f"extra:{extra}" in parts:
                    yield Line(f"--extra {extra}", step.origin, "inferred")
            return
        if self._package is None or "." in self._listed_places:
            return
        filename, metadata = self._package
        line = Line("-e .", f"{filename}: the project itself", "itself")
        script = self._tree.text(filename)
        stems = (Path(path).stem for path in self._uses.generated)
        generated = next((stem for stem in stems if f"{stem}.py" in script), None)
        if generated:
            yield self._package_line(".", f"{filename} writes the module {generated}")
        elif metadata.language == "cuda":
            yield self._package_line(".", f"{filename} compiles the project's CUDA code")
        elif step:
            yield self._package_line(".", f"{step.origin} installs the project itself")
        elif metadata.language != "python":
            yield line.proposed("it would be compiled")
        elif metadata.certain and filename != "setup.cfg":
            yield line
        else:
            yield line.proposed(_RUNS_CODE)

    @cached_property
    def _subpackages(self) -> dict[str, Line]:
        """The line for each package in a subfolder that the README or the code calls for."""
        needed = {}
        unneeded = {}
        for step in self._steps:
            if step.kind == "package" and step.path != "." and not step.is_optional:
                needed[step.path] = step.origin
        names = self._uses.imported_names
        imported = dict(imported_packages(self._tree, names))
        for folder, modules in own_extensions(self._tree):
            why = f"{folder}/setup.py compiles CUDA code"
            if folder in imported or not modules.isdisjoint(names):
                needed.setdefault(folder, why)
            else:
                unneeded[folder] = f"{why}; the code starts without it"
        if not self._uses.edits_path:
            for folder, module in imported.items():
                if not self._is_listed(module):
                    needed.setdefault(folder, f"the code imports {module}, which lies there")
        for step in self._steps:
            if step.kind == "package" and step.path != ".":
                unneeded.setdefault(step.path, f"{step.origin}; not part of the main setup")
        lines = {}
        for folder in dict.fromkeys([*needed, *unneeded]):
            if folder in self._listed_places:
                continue
            if folder in needed:
                lines[folder] = self._package_line(f"./{folder}", needed[folder])
            else:
                lines[folder] = Line(
                    f"-e {shlex.quote(f'./{folder}')}", unneeded[folder], "itself", True
                )
        return lines

    def _is_listed(self, module: str) -> bool:
        """Does one of its lists name a package that has this module?"""
        names = table.likely_providers(module)
        lines: list[Wanted | Direct] = []
        for request in self._requests:
            lines += [*request.wanted, *request.direct]
        return any(line.name in names for line in lines)

    def _compiler(self) -> Iterator[Line]:
        if found := next(run_time_compiles(self._tree), None):
            why = f"{found.path}:{found.line} compiles CUDA code at run time"
            yield Line("nvcc", why, "setting")

    def _addresses(self) -> Iterator[Line]:
        own = self._tree.root.name.lower()
        origins = {}
        for mention in self._mentions:
            if mention.requirement is None and f"/{own}" not in mention.written.lower():
                origins[mention.written] = mention.origin
        for address in list(origins)[:_MOST_ADDRESSES]:
            yield Line(address, origins[address], is_proposal=True)


def _requirement_lines(texts: Iterable[str], why: str) -> list[Line]:
    requirements = filter(None, map(parse_declared, texts))
    return [Line(" ".join(str(requirement).split()), why) for requirement in requirements]


def imported_lines(package: str, place: LocatedUse) -> Iterator[Line]:
    """Yield the line of a package that the code imports, and those that it needs beside it."""
    yield Line(package, f"{place.line} imports {place.use.top}", "imported")
    for name in table.needed_beside(package):
        yield Line(name, f"{package} needs it", "imported")


def _last_change(folder: Path) -> date | None:
    """Return when a Python file was last changed. Later commits often touch only the README."""
    command = [*_LOG, "-1", "--no-renames", "--no-patch", "--format=%cs", "--", "*.py"]
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"GIT_NO_LAZY_FETCH": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
        )
        return date.fromisoformat(done.stdout.decode().strip())
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
