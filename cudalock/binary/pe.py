"""What a Windows library imports and exports, and where its sections are.

Source: Microsoft's "PE Format". The tables lie before a library's GPU code, so its first part is
enough to read them. Whatever lies beyond the given bytes reads as empty.
"""

from __future__ import annotations

import contextlib
import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from typing import NamedTuple

from cudalock.binary.fatbin import Bytes

MAGIC = b"MZ"
_HEADER = struct.Struct("<4s2xH12xH2xH")  # signature, sections, size of the rest, its kind
_SIXTY_FOUR_BITS = 0x20B
_DIRECTORIES = 24 + 112  # from the signature to the addresses of the export and import tables
_SECTION = struct.Struct("<8s4xIII16x")
_SECTION_NAME = 8
_BY_NUMBER = 1 << 63
_MOST_DLLS = 1024
_MOST_SYMBOLS = 100_000
_LONGEST_NAME = 4096


class Section(NamedTuple):
    """A section of a Windows library: where it is in memory, and where in the file."""

    name: bytes
    address: int
    size: int
    offset: int


class Image:
    """A 64-bit library's bytes. Any other bytes give an image with no sections."""

    def __init__(self, data: Bytes) -> None:
        self._data = data
        self.sections: list[Section] = []
        self._exports_at = self._imports_at = 0
        with contextlib.suppress(struct.error):
            (start,) = struct.unpack_from("<I", data, 0x3C)
            signature, sections, rest, kind = _HEADER.unpack_from(data, start)
            if data[:2] == MAGIC and signature == b"PE\0\0" and kind == _SIXTY_FOUR_BITS:
                tables = struct.unpack_from("<I4xI", data, start + _DIRECTORIES)
                self._exports_at, self._imports_at = tables
                for index in range(sections):
                    row = _SECTION.unpack_from(data, start + 24 + rest + index * _SECTION.size)
                    self.sections.append(Section(*row))

    def imports(self) -> dict[str, list[bytes]]:
        """Return the symbols that it takes from each DLL, but for those that have only a number."""
        found: dict[str, list[bytes]] = {}
        room = _MOST_SYMBOLS
        for lookups, name, addresses in islice(self._rows("<I8xII", self._imports_at), _MOST_DLLS):
            entries = list(islice(self._rows("<Q", lookups or addresses), room))
            room -= len(entries)
            if dll := self._text(name).decode(errors="replace"):
                named = (entry for (entry,) in entries if not entry & _BY_NUMBER)
                found.setdefault(dll, []).extend(self._text(entry + 2) for entry in named)
        return found

    def exports(self) -> set[bytes]:
        """Return the names that it exports."""
        directory = next(self._rows("<24xI4xI", self._exports_at), None)
        if directory is None:
            return set()
        total, names = directory
        rows = islice(self._rows("<I", names), min(total, _MOST_SYMBOLS))
        return {self._text(address) for (address,) in rows}

    def _rows(self, form: str, address: int) -> Iterator[tuple[int, ...]]:
        """Yield a table's rows, up to one that is all zeros."""
        with contextlib.suppress(struct.error):
            for offset in count(self._offset(address), struct.calcsize(form)):
                row = struct.unpack_from(form, self._data, offset)
                if not any(row):
                    return
                yield row

    def _text(self, address: int) -> bytes:
        offset = self._offset(address)
        return bytes(self._data[offset : offset + _LONGEST_NAME]).partition(b"\0")[0]

    def _offset(self, address: int) -> int:
        for section in self.sections:
            if section.address <= address < section.address + section.size:
                return section.offset + address - section.address
        return len(self._data)


def find_section(sections: list[Section], name: str) -> Section | None:
    """Find one by the name that it has on Linux, which Windows cuts to 8 bytes."""
    short = name.encode()[:_SECTION_NAME]
    return next((section for section in sections if section.name.rstrip(b"\0") == short), None)


@dataclass(frozen=True, eq=False)
class Dll:
    """An installed library. Each table is read when it is first asked for."""

    path: str
    sections: list[Section]

    def section(self, name: str) -> Section | None:
        """Find a section by the name that it has on Linux."""
        return find_section(self.sections, name)

    @property
    def needed(self) -> list[str]:
        """The DLLs that it links."""
        return list(self.imports)

    @cached_property
    def imports(self) -> dict[str, list[bytes]]:
        """The symbols that it takes from each DLL."""
        with _mapped(self.path) as image:
            return image.imports()

    @cached_property
    def exports(self) -> set[bytes]:
        """The names that it exports."""
        with _mapped(self.path) as image:
            return image.exports()


def read_dll(path: str) -> Dll | None:
    """Return None for a file that is missing, cut short, or not a 64-bit library."""
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as stream:
        sections = Image(stream.read(1 << 14)).sections
        size = stream.seek(0, 2)
        if sections and all(section.offset + section.size <= size for section in sections):
            return Dll(path, sections)
    return None


@contextlib.contextmanager
def _mapped(path: str) -> Iterator[Image]:
    with open(path, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield Image(data)
