"""An environment under examination: its target, its torch, and who owns which library."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cached_property

from cudalock.binary.loader import Loaded
from cudalock.binary.pe import read_dll
from cudalock.cuda import compat
from cudalock.cuda.target import Target
from cudalock.installed.environment import InstalledEnvironment
from cudalock.installed.packages import InstalledPackage


class Installation:
    """An installed environment, with the target that it is judged for."""

    def __init__(self, environment: InstalledEnvironment, target: Target) -> None:
        self.environment = environment
        self.machine = environment.machine
        self.packages = environment.packages
        self.target = target
        # Only cudalock's own environments put cuda-compat in the driver's place.
        if environment.is_locked and (driver := self.named(compat.PACKAGE)):
            self.target = compat.lifted(target, [driver.evidence])
        self.torch = self.with_file("torch/version.py")

    def with_file(self, file: str) -> InstalledPackage | None:
        """Return the first package that lists a path from site-packages."""
        return next((package for package in self.packages if file in package.files), None)

    def named(self, name: str) -> InstalledPackage | None:
        """Return the first package of a name, be it a wheel or conda's."""
        return next((package for package in self.packages if package.name == name), None)

    def owners(self, path: str) -> list[InstalledPackage]:
        """Return the packages that install a shared library."""
        return self._owners.get(os.path.normpath(path), [])

    def copies(self, soname: str) -> list[str]:
        """Return the environment's files of this name."""
        return [path for path in self._by_name.get(soname, ()) if os.path.exists(path)]

    def lost(self, soname: str) -> InstalledPackage | None:
        """Return the package that installed a file of this name, which is gone or damaged."""
        paths = (path for path in self._by_name.get(soname, ()) if not self._is_whole(path))
        return next((self._owners[path][0] for path in paths), None)

    def hidden_by(self, library: Loaded, soname: str) -> list[str]:
        """Return the environment's copies of a library, other than the one that was loaded."""
        copies = self.copies(soname)
        return [path for path in copies if self.machine.read(path) not in (None, library.file)]

    @property
    def sonames(self) -> Iterable[str]:
        """The file names of its shared libraries."""
        return self._by_name

    def short(self, path: str) -> str:
        """Return a path as people know it: from site-packages, where it lies there."""
        path = os.path.normpath(path)
        sites = (f"{site}{os.sep}" for site in self.environment.sites)
        return next((path.removeprefix(site) for site in sites if path.startswith(site)), path)

    def _is_whole(self, path: str) -> bool:
        return bool(self.machine.read(path) or read_dll(path))

    @cached_property
    def _owners(self) -> dict[str, list[InstalledPackage]]:
        found: dict[str, list[InstalledPackage]] = {}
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
