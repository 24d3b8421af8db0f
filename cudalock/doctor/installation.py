"""An environment under examination: its packages, who owns which file, and the machine."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cached_property

from cudalock.binary.loader import Loaded
from cudalock.binary.pe import read_dll
from cudalock.cuda import compat
from cudalock.cuda.target import Target
from cudalock.installed.environment import InstalledEnvironment
from cudalock.installed.packages import Package
from cudalock.system import shell


class Installation:
    def __init__(self, environment: InstalledEnvironment, target: Target) -> None:
        self.environment = environment
        self.machine = environment.machine
        self.packages = environment.packages
        drivers = (each.evidence for each in self.packages if each.name == compat.PACKAGE)
        self.target = compat.lifted(target, list(drivers)) if environment.is_locked else target
        self.torch = self.with_file("torch/version.py")

    def with_file(self, file: str) -> Package | None:
        return next((package for package in self.packages if file in package.files), None)

    def named(self, name: str) -> Package | None:
        return next((package for package in self.packages if package.name == name), None)

    def owners(self, path: str) -> list[Package]:
        return self._owners.get(os.path.normpath(path), [])

    def copies(self, soname: str) -> list[str]:
        """The environment's files of this name."""
        return [path for path in self._by_name.get(soname, ()) if os.path.exists(path)]

    def lost(self, soname: str) -> Package | None:
        """The package that installed a file of this name, which is gone or damaged."""
        paths = (path for path in self._by_name.get(soname, ()) if not self._is_whole(path))
        return next((self._owners[path][0] for path in paths), None)

    def hidden_by(self, library: Loaded, soname: str) -> list[str]:
        copies = self.copies(soname)
        return [path for path in copies if self.machine.read(path) not in (None, library.file)]

    @property
    def sonames(self) -> Iterable[str]:
        return self._by_name

    def short(self, path: str) -> str:
        """A path as people know it: from site-packages, where it lies there."""
        path = os.path.normpath(path)
        sites = (f"{site}{os.sep}" for site in self.environment.sites)
        return next((path.removeprefix(site) for site in sites if path.startswith(site)), path)

    def pip(self, verb: str, *arguments: str) -> str:
        """A command that acts on this environment, whichever is active."""
        python = str(self.environment.python)
        if self.named("pip"):
            words = [python, "-m", "pip", verb, *arguments]
            if verb == "uninstall":
                words.insert(words.index(verb) + 1, "-y")
        else:
            words = ["uv", "pip", verb, "--python", python, *arguments]
        return shell.join(words)

    def conda(self, *arguments: str) -> str:
        return shell.join(["conda", "install", "-p", str(self.environment.root), *arguments])

    def install(self, package: Package | None, requirement: str) -> str:
        """Change a package with the tool that installed it."""
        if package and package.record:
            return self.conda(requirement)
        return self.pip("install", requirement)

    def reinstall(self, package: Package) -> str:
        if self.environment.is_locked:
            return "cudalock install --reinstall"
        if package.record:
            return self.conda("--force-reinstall", f"{package.name}={package.version}")
        pin = f"{package.name}=={package.version}"
        return self.pip("install", "--force-reinstall", "--no-deps", pin)

    def relock(self) -> str:
        """A new environment, with the same packages in builds that fit."""
        flags = "".join(f" --gpu {gpu.capability}" for gpu in self.target.gpus) or " --gpu NAME"
        if self.target.driver:
            flags += f" --driver {self.target.driver.version}"
        solve = f"cudalock solve{flags} && cudalock verify"
        root = shell.quote(str(self.environment.prefix))
        write = f"cudalock doctor --prefix {root} --write environment.in{shell.THEN}"
        return solve if self.environment.is_locked else write + solve

    def _is_whole(self, path: str) -> bool:
        return bool(self.machine.read(path) or read_dll(path))

    @cached_property
    def _owners(self) -> dict[str, list[Package]]:
        found: dict[str, list[Package]] = {}
        for package in self.packages:
            for path in package.library_paths:
                found.setdefault(path, []).append(package)
        return found

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self._owners:
            found.setdefault(os.path.basename(path), []).append(path)
        return found
