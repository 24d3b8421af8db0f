"""ELF files: what their first bytes tell, and what a whole one tells the dynamic loader.

An environment has a thousand such files and a million symbols, which pyelftools would take minutes
over, so the tables are unpacked here. Source: the System V ABI, and LSB's symbol versioning.
"""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from cudalock.binary.archive import DamagedFile
from cudalock.binary.fatbin import Bytes

MAGIC = b"\x7fELF"
_PT_LOAD = 1
_PT_GNU_STACK = 0x6474E551
_PF_X = 1
_HEADER = struct.Struct("<6s12xH20xQ12xHH")  # identity, machine, and where the sections are
_SECTION = struct.Struct("<II16xQQI20x")  # name, type, offset, size, link
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding, section
_IDENTITY = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_DYNAMIC = 6
_DYNSYM = 11
_VERDEF = 0x6FFFFFFD
_VERNEED = 0x6FFFFFFE
_VERSYM = 0x6FFFFFFF
_NEEDED = 1
_SONAME = 14
_RPATH = 15
_RUNPATH = 29
_LOCAL = 0
_WEAK = 2
_HIDDEN = 0x8000
_MAX_TABLE = 256 << 20
_MAX_VERSIONS = 4096
_BLOCK = 1 << 20
_MOST_TAG_BYTES = 1 << 14
_LONGEST_PATH = 1 << 16
_SHORT_NAME = 1024
_MOST_IMPORTS = 100_000
_MOST_SECTIONS = 4096


class _Segment(NamedTuple):
    kind: int
    flags: int
    end: int


def first_segment_end(head: bytes) -> int:
    """Where the first loaded segment ends, from a file's first bytes; 0 if they do not tell."""
    return next((segment.end for segment in _segments(head) if segment.kind == _PT_LOAD), 0)


def wants_executable_stack(head: bytes) -> bool:
    """Tell from a file's first bytes whether it asks for an executable stack."""
    return any(
        segment.kind == _PT_GNU_STACK and segment.flags & _PF_X for segment in _segments(head)
    )


def _segments(head: bytes) -> Iterator[_Segment]:
    with contextlib.suppress(struct.error, OverflowError):
        magic, table, size, count = struct.unpack_from("<4s28xQ14xHH", head)
        if magic != MAGIC:
            return
        for index in range(count):
            kind, flags, offset, length = struct.unpack_from("<IIQ16xQ", head, table + index * size)
            yield _Segment(kind, flags, offset + length)


class Section(NamedTuple):
    """A section of an ELF file. `name` is an offset into the table of names."""

    name: int
    kind: int
    offset: int
    size: int
    link: int


class Import(NamedTuple):
    """A symbol that a file needs, and the version that it asks for."""

    name: str
    version: str | None


@dataclass(frozen=True, eq=False)
class Dynamic:
    """A whole ELF file. Each table is read on first use; a damaged one reads as short or empty."""

    path: str
    machine: int
    sections: list[Section]
    names_index: int
    data: Bytes | None = None
    """Its bytes, where it is no file on disk."""

    @cached_property
    def _tags(self) -> dict[int, list[str]]:
        found: dict[int, list[str]] = {}
        for tag, value in _rows(struct.Struct("<qQ"), self._table(_DYNAMIC)[:_MOST_TAG_BYTES]):
            if tag in (_NEEDED, _SONAME, _RPATH, _RUNPATH):
                found.setdefault(tag, []).append(self._string(value))
        return found

    @property
    def needed(self) -> list[str]:
        """The sonames of the libraries that it links."""
        return [name[:_SHORT_NAME] for name in self._tags.get(_NEEDED, [])]

    @property
    def soname(self) -> str | None:
        """The name that it gives itself."""
        return self._tags.get(_SONAME, [None])[0]

    @property
    def runpath(self) -> list[str] | None:
        """The folders of its RUNPATH; None if it has none."""
        return self._tags[_RUNPATH][0].split(":") if _RUNPATH in self._tags else None

    @property
    def rpath(self) -> list[str]:
        """The folders of its RPATH, which the loader ignores beside a RUNPATH."""
        usable = _RPATH in self._tags and self.runpath is None
        return self._tags[_RPATH][0].split(":") if usable else []

    @cached_property
    def needed_versions(self) -> dict[int, tuple[str, str]]:
        """The library and the version behind each index."""
        table = self._table(_VERNEED)
        found = {}
        for at, (_, _, library, first, _) in _chain(struct.Struct("<HHIII"), table, 0):
            for _, (_, _, index, name, _) in _chain(struct.Struct("<IHHII"), table, at + first):
                found[index] = (self._string(library), self._string(name))
        return found

    @cached_property
    def versions(self) -> dict[int, str]:
        """Those that it defines. The first is only the file's own name."""
        table = self._table(_VERDEF)
        found = {}
        for at, (index, first, _) in _chain(struct.Struct("<4xH6xII"), table, 0):
            found[index] = self._string(int.from_bytes(table[at + first :][:4], "little"))
        return found

    @cached_property
    def imports(self) -> list[Import]:
        """The symbols that it cannot do without."""
        strings = self._strings()
        versions = {index: version for index, (_, version) in self.needed_versions.items()}
        return [
            Import(_at(strings, name).decode(errors="replace"), versions.get(index))
            for (name, info, section), index in self._symbols()
            if name and not section and info >> 4 != _WEAK
        ]

    @property
    def short_imports(self) -> tuple[bytes, ...]:
        """Its undefined symbols, weak ones too, within bounds that suit an untrusted file."""
        strings = self._strings()
        names = (name for (name, _, section), _ in self._symbols() if name and not section)
        starts = (strings[name : name + _SHORT_NAME] for name in islice(names, _MOST_IMPORTS))
        return tuple(text.partition(b"\0")[0] for text in starts)

    def defines(self, wanted: Import) -> bool:
        """Tell whether the loader would take a symbol from it."""
        indexes = self._exports.get(hash(wanted.name.encode()), ())
        if wanted.version is None:  # which takes the oldest version, or else the default one
            return any(index & ~_HIDDEN < 3 or not index & _HIDDEN for index in indexes)
        return any(
            index < 2 or self.versions.get(index & ~_HIDDEN) == wanted.version for index in indexes
        )

    @cached_property
    def _exports(self) -> dict[int, tuple[int, ...]]:
        """Version indexes by each name's hash; TensorFlow's names alone would take 100 MB."""
        strings = self._strings()
        found: dict[int, tuple[int, ...]] = {}
        shared: dict[int, tuple[int]] = {}
        for (name, info, section), index in self._symbols():
            if section and info >> 4 != _LOCAL:
                key = hash(strings[name : strings.find(0, name)])
                alone = shared.setdefault(index, (index,))
                found[key] = found[key] + alone if key in found else alone
        return found

    def section(self, name: str) -> Section | None:
        """Find a section by its name."""
        names = self._content(self.names_index)
        wanted = f"{name}\0".encode()
        return next(
            (section for section in self.sections if names.startswith(wanted, section.name)), None
        )

    def constants(self) -> Iterator[bytes]:
        """Its read-only data, in blocks that overlap by enough to hold a name."""
        if rodata := self.section(".rodata"):
            for start in range(0, min(rodata.size, _MAX_TABLE), _BLOCK):
                yield self._read(rodata.offset + start, min(rodata.size - start, _BLOCK + 256))

    def _symbols(self) -> Iterator[tuple[tuple[int, ...], int]]:
        symbols = self._table(_DYNSYM)
        count = len(symbols) // _SYMBOL.size
        indexes = self._table(_VERSYM)[: 2 * count].ljust(2 * count, b"\0")
        return zip(_rows(_SYMBOL, symbols), memoryview(indexes).cast("H"), strict=True)

    def _index(self, kind: int) -> int:
        return next(
            (index for index, section in enumerate(self.sections) if section.kind == kind), -1
        )

    def _table(self, kind: int) -> bytes:
        return self._content(self._index(kind))

    def _strings(self) -> bytes:
        return self._content(self.sections[self._index(_DYNAMIC)].link)

    def _string(self, offset: int) -> str:
        link = self.sections[self._index(_DYNAMIC)].link
        start = self.sections[link].offset + offset if link < len(self.sections) else 0
        text = self._read(start, 256)
        return os.fsdecode(_at(text if 0 in text else self._read(start, _LONGEST_PATH), 0))

    def _content(self, index: int) -> bytes:
        if not 0 <= index < len(self.sections):
            return b""
        return self._read(self.sections[index].offset, self.sections[index].size)

    def _read(self, offset: int, size: int) -> bytes:
        return _read(self.path, self.data, offset, size)


def read_dynamic(path: str) -> Dynamic | None:
    """Return None for a file that is missing, cut short, or not a dynamic 64-bit ELF file."""
    library = _parse(path, None) if os.path.isfile(path) else None
    is_dynamic = library and any(section.kind == _DYNAMIC for section in library.sections)
    return library if is_dynamic else None


def read_library(data: Bytes) -> Dynamic:
    """Read a library or a program from its bytes. Raises DamagedFile if it is not a valid one."""
    library = _parse("", data)
    if library is None or len(library.sections) > _MOST_SECTIONS:
        raise DamagedFile("it is not a valid 64-bit ELF file")
    return library


def _parse(path: str, data: Bytes | None) -> Dynamic | None:
    head = _read(path, data, 0, _HEADER.size)
    if len(head) < _HEADER.size or not head.startswith(_IDENTITY):
        return None
    _, machine, table, count, names = _HEADER.unpack(head)
    rows = _rows(_SECTION, _read(path, data, table, count * _SECTION.size))
    sections = [Section(*row) for row in rows]
    return Dynamic(path, machine, sections, names, data) if names < len(sections) else None


def _read(path: str, data: Bytes | None, offset: int, size: int) -> bytes:
    size = min(size, _MAX_TABLE)
    if data is not None:
        return bytes(data[offset : offset + size])
    with contextlib.suppress(OSError, OverflowError, ValueError), open(path, "rb", 0) as stream:
        stream.seek(offset)
        return stream.read(size)
    return b""


def _rows(row: struct.Struct, table: bytes) -> Iterator[tuple[int, ...]]:
    return row.iter_unpack(table[: len(table) - len(table) % row.size])


def _chain(row: struct.Struct, table: bytes, at: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield entries whose last field is the distance to the next."""
    while at + row.size <= min(len(table), _MAX_VERSIONS * row.size):
        fields = row.unpack_from(table, at)
        yield at, fields
        if fields[-1] < row.size:
            return
        at += fields[-1]


def _at(strings: bytes, offset: int) -> bytes:
    return strings[offset : max(offset, strings.find(0, offset))]
