"""The static check of imports, on installed packages."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from cudalock.core.findings import Finding, Severity
from cudalock.cuda.conda import pypi_names
from cudalock.doctor.environment import added_by_pth
from cudalock.doctor.installation import Installation
from cudalock.doctor.symptoms import Symptom
from cudalock.imports import table
from cudalock.imports.code import Code, InstalledCode
from cudalock.imports.project import ProjectUses, read_project
from cudalock.imports.site import Site
from cudalock.imports.walk import Break, Walk
from cudalock.index.metadata import plain_requirements
from cudalock.installed.environment import InstalledEnvironment
from cudalock.installed.packages import Package


class InstalledModules:
    """An environment's Python code, under the names that its packages have on an index."""

    def __init__(self, environment: InstalledEnvironment, packages: Sequence[Package]) -> None:
        self._sites = environment.sites
        self.packages: dict[str, Package] = {}
        self.code: dict[str, Code] = {}
        self.unread: set[str] = set()
        """Editable packages, and those with no list of their files."""
        for package in packages:
            name = index_name(package)
            code = InstalledCode(name, package.version, Path(package.site), list(package.files))
            if "editable" in str(package.origin.get("dir_info")) or not package.files:
                self.unread.add(name)
            elif code.modules and name not in self.code:
                self.packages[name], self.code[name] = package, code
        self.site = Site(self.code, self.unread)
        self.versions = {name: code.version for name, code in self.code.items()}
        self.versions[table.PYTHON] = "{}.{}".format(*environment.version.series)

    def owner(self, file: str) -> tuple[Code, str] | None:
        """The package that has a file, and the file's path in it."""
        real = Path(os.path.realpath(file))
        for site in (Path(os.path.realpath(each)) for each in self._sites):
            for path in (each for each in (Path(file), real) if each.is_relative_to(site)):
                inner = path.relative_to(site).as_posix()
                if code := next((c for c in self.code.values() if inner in c.paths), None):
                    return code, inner
        return None

    def is_on_disk(self, module: str) -> bool:
        """Tell whether a module is there, although no package lists it.

        People also copy modules into site-packages, or name folders in a .pth file.
        """
        folders = [*self._sites, *(each for site in self._sites for each in added_by_pth(site))]
        stem = module.replace(".", "/")
        return any(
            any(folder.glob(pattern))
            for folder in folders
            for pattern in (f"{stem}/*.py", f"{stem}.py", f"{stem}.*so", f"{stem}.*pyd")
        )

    def leaves(self) -> list[Code]:
        """Those that no other package asks for, so that somebody must have."""
        needed: set[str] = set()
        for package in self.packages.values():
            if package.record:
                names = (each.split()[0] for each in package.record.depends)
                needed.update(name for each in names for name in pypi_names(each))
            elif package.metadata:
                needed.update(each.name for each in plain_requirements(package.metadata))
        return [self.code[name] for name in sorted(self.code.keys() - needed)]


def index_name(package: Package) -> str:
    return next(iter(pypi_names(package.name)), package.name) if package.record else package.name


def import_symptoms(installation: Installation) -> Iterator[Symptom]:
    """With no index to ask, only what is certain from the installed files is told."""
    environment = installation.environment
    installed = InstalledModules(environment, installation.packages)
    uses = ProjectUses()
    if environment.prefix.resolve().is_relative_to(Path.cwd()):
        uses = read_project(Path.cwd())
    leaves = (each for each in installed.leaves() if table.is_followed(each.name))
    modules = [name for each in leaves for name in each.main_modules()]
    walk = Walk(installed.site, installed.versions, table.is_followed)
    for found in walk.find_breaks(uses.places, modules, uses.patches):
        if not found.is_certain or installed.is_on_disk(found.name):
            continue
        if found.provider:
            yield _of_skew(installation, installed, found)
        elif not environment.variables.get("PYTHONPATH"):
            yield from _of_missing_package(installation, found)


def _of_skew(installation: Installation, installed: InstalledModules, found: Break) -> Symptom:
    provider = str(found.provider)
    message = f"{found.clause}, which {provider} {installed.versions[provider]} does not have"
    fix = f"let cudalock choose releases that go together: {installation.relock()}"
    if found.removal and provider != table.PYTHON and not installation.environment.is_locked:
        package = installed.packages[provider]
        fix = installation.install(package, f"{package.name}<{found.removal.since}")
    elif installation.environment.is_locked:
        fix = "run `cudalock solve`, which looks for releases that go together"
    # The project's script may be one that is never run.
    return _symptom(found, "error" if found.importer else "warning", message, fix)


def _of_missing_package(installation: Installation, found: Break) -> Iterator[Symptom]:
    message = f"{found.clause}, which is not installed"
    if known := table.providers(found.use.dotted):
        fix = installation.pip("install", known[0])
        if installation.environment.is_locked:
            fix = f"add {known[0]} to the input, and run `cudalock solve`"
        yield _symptom(found, "warning", message, fix)
    elif home := table.published_elsewhere(found.use.top):
        yield _symptom(found, "warning", message, f"install it from its makers' repository, {home}")


def _symptom(found: Break, severity: Severity, message: str, fix: str) -> Symptom:
    if found.importer:
        message += f"\nat {found.place.line}"
    if found.edit:
        fix += f"\nor {found.edit}"
    packages = tuple(filter(None, (found.importer, found.provider)))
    return Symptom(
        Finding("version-skew", severity, message, fix), found.provider or found.name, packages
    )
