"""An export of a whole environment, which gives versions for what the code needs."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from cudalock.commands.init.draft import Line
from cudalock.commands.init.lists import Statement
from cudalock.core.findings import BadInput
from cudalock.cuda.building import recipe_of
from cudalock.cuda.conda import is_native, is_old_channel
from cudalock.cuda.families import is_framework
from cudalock.imports import table
from cudalock.imports.tree import Tree
from cudalock.imports.walk import LocatedUse
from cudalock.index.metadata import parse_declared
from cudalock.request.digest import read_as_written
from cudalock.request.model import Options, Request
from cudalock.solve.solution import Solution

COMPANION = "can use it"
"""How the reason ends of a line that `Freeze.companions` gave."""
_FEWEST_SIGNS = 4
_NAMESPACES = ("google", "azure", "nvidia")
# These come along with others, and hardly anyone lists them by hand.
_COME_ALONG = re.compile(
    r"certifi|idna|urllib3|charset-normalizer|chardet|markupsafe|pyparsing|python-dateutil|zipp"
    r"|mpmath|kiwisolver|cycler|fonttools|pycparser|wcwidth|pyasn1|oauthlib|threadpoolctl"
    r"|mkl-(fft|random|service)|nvidia-cu(blas|fft|rand)(-cu\d+)?"
)
_FOR_PEOPLE = re.compile(
    r"ipy.*|jupyter.*|notebook|pytest.*|pip|setuptools|wheel|conda.*|(py)?qt.*|pyside.*|.*-inline"
)
_COMPILED = re.compile(r"pip[- ]compile|uv export|# via\b")
_IMPORT = re.compile(r"(?m)^[ \t]*(?:from +(\w[\w.]*) +import|import +(\w[\w., ]*))")
_NOT_FOR_USE = re.compile(r"all|full|complete|.*(dev|test|doc).*")


@dataclass(frozen=True, slots=True)
class Freeze:
    """What `pip freeze`, `conda list --export` or `conda env export` wrote."""

    statement: Statement
    pins: dict[str, str]
    """The requirement of each Python package, by its name on a package index."""

    @property
    def constraints(self) -> Line:
        """The line by which it gives versions, and asks for nothing."""
        why = "a frozen export: it gives versions, and what the code does not need is dropped"
        return Line(f"-c {shlex.quote(self.statement.filename)}", why, "inferred")

    def is_better_whole(self, imports: Sequence[LocatedUse], *, is_old: bool) -> bool:
        """Tell whether to try all of it first.

        That is so for recent builds of a living channel, and where the package for an import may be
        in a list of wheels under a name that no table has.
        """
        request = self.statement.request
        if request.conda:
            channels = request.options.channels
            return bool(channels) and not is_old and not any(map(is_old_channel, channels or ()))
        modules = (place.use.dotted for place in imports)
        return not all(self._provider(module) or table.providers(module) for module in modules)

    def lines(self, tree: Tree, imports: Sequence[LocatedUse]) -> list[Line]:
        """Return the lines that stand for it: its Python, and the packages that the code uses."""
        filename = self.statement.filename
        found: dict[str, Line] = {}
        for place in imports:
            if name := self._provider(place.use.dotted):
                why = f"{filename}; {place.line} imports {place.use.top}"
                found.setdefault(name, Line(self.pins[name], why))
        has_framework = any(map(_is_framework, found))
        uses = [(self._provider(module), why) for module, why in _other_uses(tree)]
        for name, why in [*uses, *self._used_unseen(imports)]:
            is_rival = has_framework and _is_framework(name or "")
            if name and not (is_rival or _FOR_PEOPLE.fullmatch(name)):
                found.setdefault(name, Line(self.pins[name], f"{filename}; {why}", "inferred"))
        lines = [self.constraints, *found.values()]
        series = re.search(r"==3\.([0-9]+)", str(self.statement.request.options.python))
        # No build for 3.6 runs on a GPU from after 2020.
        if series and int(series[1]) >= 7:
            lines.insert(0, Line(f"python==3.{series[1]}", filename, "setting"))
        return lines

    def companions(self, solution: Solution) -> Iterator[Line]:
        """Yield its packages that a requested one can use, as transformers does accelerate."""
        seen = {name for build in solution.builds for name in build.python_names}
        seen.update(solution.choices)
        # A second package of the same module, as of cv2, would overwrite the first.
        modules = [module for name in seen for module in table.import_names(name)]
        seen.update(rival for module in modules for rival in table.providers(module))
        for user in sorted(solution.choices.keys() & solution.requested.values()):
            if _FOR_PEOPLE.fullmatch(user):
                continue
            for names in _users_extras(solution.choices[user].metadata.requires):
                if any(_is_framework(name) and name not in solution.choices for name in names):
                    continue  # it serves another framework than the project's
                for name in names:
                    if name in self.pins and not (name in seen or _FOR_PEOPLE.fullmatch(name)):
                        seen.add(name)
                        why = f"{self.statement.filename}; {user} {COMPANION}"
                        yield Line(self.pins[name], why, "inferred")

    def _used_unseen(self, imports: Sequence[LocatedUse]) -> Iterator[tuple[str, str]]:
        """Yield the packages that settings switch on, with no import: kernels, and plug-ins."""
        modules = {place.use.top for place in imports}.difference(table.frameworks(), _NAMESPACES)
        for name in self.pins:
            host = name.partition("-")[0]
            if recipe_of(name):
                yield name, "it has GPU kernels, which settings may switch on"
            elif "-" in name and host in modules:
                yield name, f"it may be a plug-in of {host}"

    def _provider(self, module: str) -> str | None:
        top = canonicalize_name(module.partition(".")[0])
        names = table.likely_providers(module)
        if not table.providers(module):
            names = [*names, f"py{top}", f"python-{top}", f"{top}-python", f"{top}-py"]
        return next((name for name in names if name in self.pins), None)


def as_freeze(statement: Statement, folder: Path, text: str) -> Freeze | None:
    """Return a list as a freeze, or None if it was written by hand or compiled from such a list."""
    request = statement.request
    if not (_is_conda_export(request) or _is_pip_freeze(request, text)):
        return None
    if not all(direct.name for direct in request.direct):
        return None  # nothing tells whether the code needs it
    try:
        wheels = read_as_written([folder / statement.filename], Options(ecosystem="wheels"), folder)
    except BadInput:
        return None
    pins = {line.name: str(line) for line in wheels.wanted}
    pins |= {direct.name: direct.name for direct in wheels.direct if direct.name}
    return Freeze(statement, pins)


def _is_framework(name: str) -> bool:
    return is_framework(name) or name.partition("-")[0] in set(table.frameworks()) - {"torch"}


def _users_extras(requires: Sequence[str]) -> list[list[str]]:
    """Return the names in each extra of a package, but for its developers' extras."""
    extras: dict[str, list[str]] = {}
    for text in requires:
        extra = re.search(r"""extra *== *['"]([^'"]+)""", text)
        if not extra or _NOT_FOR_USE.fullmatch(extra[1]) or table.is_for_developers(extra[1]):
            continue
        if needed := parse_declared(text):
            extras.setdefault(extra[1], []).append(canonicalize_name(needed.name))
    return list(extras.values())


def _is_conda_export(request: Request) -> bool:
    specs = [spec for spec in request.conda if spec.name != "python"]
    with_build = sum(bool(spec.build) and "*" not in spec.build for spec in specs)
    if with_build >= _FEWEST_SIGNS - 1 and with_build >= 0.8 * len(specs):
        return True
    # An export with --no-builds.
    pinned = [spec.name for spec in specs if spec.version]
    libraries = sum(is_native(name) and name.startswith(("lib", "_", "ca-")) for name in pinned)
    return libraries >= _FEWEST_SIGNS and len(pinned) >= 0.9 * len(specs)


def _is_pip_freeze(request: Request, text: str) -> bool:
    pinned = sum(str(line.requirement.specifier).startswith("==") for line in request.wanted)
    is_pinned = pinned + text.count("@ file://") >= 0.9 * len(request.wanted)
    signs = sum(bool(_COME_ALONG.fullmatch(line.name)) for line in request.wanted)
    is_plain = not (request.conda or request.name or _COMPILED.search(text))
    return is_plain and is_pinned and signs >= _FEWEST_SIGNS


def _other_uses(tree: Tree) -> Iterator[tuple[str, str]]:
    """Yield the modules that any file imports anywhere, and the programs that scripts start."""
    own = {name.removesuffix(".py") for name in tree.names_in("")}
    for path in sorted(file for file in tree.files if file.endswith(".py")):
        for source, listed in _IMPORT.findall(tree.text(path)):
            for module in [source] if source else re.findall(r"(?:^|,) *([\w.]+)", listed):
                top = module.partition(".")[0]
                if top not in own and not table.is_standard(top):
                    yield module, f"{path} imports {top}"
    scripts = [
        f"scripts/{name}" for name in sorted(tree.names_in("scripts")) if name.endswith(".sh")
    ]
    for path in [*tree.named_like(r"readme(\.\w+)?|.*\.sh"), *scripts]:
        for program in re.findall(
            r"(?m)^(?:[ \t$]|\w+=\S* )*([a-z][\w-]+) +(?:launch|-)", tree.text(path)
        ):
            yield program, f"{path} runs it"
