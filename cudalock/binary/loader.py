"""A replay of glibc's dynamic loader, which loads nothing.

Source: ld.so(8), elf/dl-load.c, and sysdeps/generic/dl-cache.h for the cache.
"""

from __future__ import annotations

import os
import platform
import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cudalock.binary.elf import Dynamic, Import, read_dynamic

LIBRARY_PATH = "LD_LIBRARY_PATH"
PRELOAD = "LD_PRELOAD"
BY_PATH = "its full path"
CACHE = "the ld.so cache"
DEFAULT = "the system's folders"
SYSTEM_CACHE = Path("/etc/ld.so.cache")
_MAGIC = b"glibc-ld.so.cache1.1"
_ENTRIES = 48
_ENTRY = struct.Struct("<4xII4xQ")  # name, path, the processor features that it needs


@dataclass(eq=False, slots=True)
class Loaded:
    """One file in a process."""

    path: str
    file: Dynamic
    route: str
    """Why this copy was taken, such as `LD_LIBRARY_PATH`."""
    parent: Loaded | None
    """The file that first asked for it."""
    links: dict[str, Loaded | None] = field(default_factory=dict)
    """What each of its DT_NEEDED entries gave."""
    scope: Sequence[Loaded] = ()
    """Where its symbols are looked for."""

    @property
    def name(self) -> str:
        """Its file name."""
        return os.path.basename(self.path)

    @property
    def missing(self) -> list[str]:
        """The libraries that it links and that were not found."""
        return [soname for soname, found in self.links.items() if found is None]

    def missing_versions(self) -> list[tuple[Loaded, str]]:
        """Return the symbol versions that it needs, each with the library that lacks it."""
        needed = self.file.needed_versions.values()
        return [
            (library, version)
            for soname, version in needed
            if (library := self.links.get(soname))
            and library.file.versions  # one with none at all only draws a warning
            and version not in library.file.versions.values()
        ]

    def undefined(self) -> list[Import]:
        """Return the symbols that it needs and that nothing in its scope defines."""
        wanted = self.file.imports
        # Which file answers does not matter here, so the likeliest are asked first.
        for library in (*filter(None, self.links.values()), *self.scope):
            if wanted:
                wanted = [symbol for symbol in wanted if not library.file.defines(symbol)]
        return wanted


class Machine:
    """The loader's settings, and the files that have been read."""

    def __init__(self, env: Mapping[str, str], cache: Mapping[str, Sequence[str]]) -> None:
        text = env.get(LIBRARY_PATH, "")
        self.library_path = re.split("[:;]", text) if text else []
        self.preload = env.get(PRELOAD, "").replace(":", " ").split()
        self.cache = cache
        triplet = f"{platform.machine()}-linux-gnu"
        self.defaults = [f"/lib/{triplet}", f"/usr/lib/{triplet}", "/lib64", "/usr/lib64"]
        self.defaults += ["/lib", "/usr/lib"]
        self._files: dict[tuple[int, int], Dynamic | None] = {}

    def read(self, path: str) -> Dynamic | None:
        """The same object for every name of one file, which is how the loader tells them apart."""
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return None
        if (key := (status.st_dev, status.st_ino)) not in self._files:
            self._files[key] = read_dynamic(path)
        return self._files[key]


class Process:
    """A program after its start. `open` is dlopen."""

    def __init__(self, machine: Machine, program: str | None = None) -> None:
        self.machine = machine
        self.loaded: dict[Dynamic, Loaded] = {}
        self.program: Loaded | None = None
        self.fallback: Callable[[str], str | None] = lambda soname: None
        """Where the program itself looks for a library that the loader does not find."""
        self._names: dict[str, Loaded] = {}
        self._global: list[Loaded] = []
        if program:
            self.program = self._find(os.path.realpath(program), None)
            preloaded = [self._find(name, self.program) for name in machine.preload]
            for library in filter(None, preloaded):
                library.route = PRELOAD
            self._global = self._link(list(filter(None, (self.program, *preloaded))))

    def fork(self) -> Process:
        """Return a copy, in which more can be opened without changing this one."""
        other = Process(self.machine)
        other.program = self.program
        other.fallback = self.fallback
        other.loaded = dict(self.loaded)
        other._names = dict(self._names)
        other._global = list(self._global)
        return other

    def by_name(self, soname: str) -> Loaded | None:
        """Return the file that a name has already led to."""
        return self._names.get(soname)

    def open(self, name: str, by: Loaded | None = None, *, share: bool = False) -> list[Loaded]:
        """The file and all that it links; empty if it is not found. `share` is RTLD_GLOBAL."""
        root = self._find(name, by or self.program)
        group = self._link([root]) if root else []
        if share:
            self._global = list(dict.fromkeys([*self._global, *group]))
        return group

    def candidates(self, soname: str, by: Loaded | None) -> Iterator[tuple[str, str]]:
        """Each path that is tried, in order, with the reason."""
        if by is None or by.file.runpath is None:
            for owner in dict.fromkeys(filter(None, (*_ancestry(by), self.program))):
                yield from _in(owner.file.rpath, soname, owner, f"the RPATH of {owner.name}")
        yield from _in(self.machine.library_path, soname, self.program, LIBRARY_PATH)
        if by:
            yield from _in(by.file.runpath or (), soname, by, f"the RUNPATH of {by.name}")
        yield from ((path, CACHE) for path in self.machine.cache.get(soname, ()))
        yield from _in(self.machine.defaults, soname, None, DEFAULT)
        if path := self.fallback(soname):
            yield path, BY_PATH

    def _find(self, name: str, by: Loaded | None) -> Loaded | None:
        if name in self._names:
            return self._names[name]
        tried = [(name, BY_PATH)] if "/" in name else self.candidates(name, by)
        for path, route in tried:
            file = self.machine.read(path)
            if file and (by is None or file.machine == by.file.machine):
                found = self.loaded.setdefault(file, Loaded(path, file, route, by))
                for known in (name, file.soname or name):
                    self._names.setdefault(known, found)
                return found
        return None

    def _link(self, roots: list[Loaded]) -> list[Loaded]:
        """Load all that some files link, and return it with them.

        Breadth first, as the order decides which copy of a soname wins.
        """
        group = list(dict.fromkeys(roots))
        for member in group:
            if not member.scope:
                member.links = {soname: self._find(soname, member) for soname in member.file.needed}
            group += [
                link for link in dict.fromkeys(member.links.values()) if link and link not in group
            ]
        scope = list(dict.fromkeys([*self._global, *group]))
        for member in group:
            member.scope = member.scope or scope
        return group


def _ancestry(file: Loaded | None) -> Iterator[Loaded]:
    while file:
        yield file
        file = file.parent


def _in(
    folders: Sequence[str], soname: str, owner: Loaded | None, route: str
) -> Iterator[tuple[str, str]]:
    origin = os.path.dirname(owner.path) if owner else ""
    for folder in folders:
        expanded = folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
        yield os.path.join(expanded or ".", soname), route


def read_cache(path: Path = SYSTEM_CACHE) -> dict[str, list[str]]:
    """The paths for each soname, in the loader's order. Empty if there is no usable cache."""
    found: dict[str, list[str]] = {}
    try:
        data = path.read_bytes()
        data = data[data.index(_MAGIC) :]  # until glibc 2.32, an older format comes first
        (count,) = struct.unpack_from("<I", data, len(_MAGIC))
        for *offsets, features in _ENTRY.iter_unpack(data[_ENTRIES:][: count * _ENTRY.size]):
            name, file = (os.fsdecode(data[at : data.index(0, at)]) for at in offsets)
            if not features:
                found.setdefault(name, []).append(file)
    except (OSError, ValueError, struct.error):
        return {}
    return found
