"""A wheel's files: read from its zip in ranges, so that 900 MB cost about 1 MB, or as installed."""

from __future__ import annotations

import contextlib
import io
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

from cudalock.files.storage import is_disk_full

MAX_DIRECTORY = 64 << 20  # TensorFlow's, the largest seen, is 3 MB
MAX_TEXT = 16 << 20
_TAIL = 32 << 10
_FIRST_READ = 64 << 10
_LARGEST_READ = 2 << 20
_LOCAL_HEADER_SLACK = 512
_LOCAL_HEADER = struct.Struct("<26xHH")  # lengths of the name and of the extra field
_DIRECTORY_ENTRY = struct.Struct("<10xH4xIIIH12xI")


class DamagedFile(Exception):
    """The bytes are not what their format demands, or exceed a limit."""


class Bomb(DamagedFile):
    """An archive that would unpack to far more than its size."""

    def __str__(self) -> str:
        return "it unpacks to over 1 GB and 100 times its size, far more than any real package"


def is_bomb(unpacked: int, packed: int) -> bool:
    """Tell whether two sizes are too far apart for a real package."""
    return unpacked > max(1 << 30, 100 * packed)


class ByteSource(Protocol):
    """A file of which any range can be fetched."""

    def tail(self, length: int) -> tuple[bytes, int]:
        """The last bytes, and the size of the whole."""

    def read(self, start: int, end: int) -> bytes:
        """Return the bytes from `start` up to `end`."""


class _Entry(NamedTuple):
    """An entry of a zip file's directory."""

    method: int
    crc: int
    packed: int
    unpacked: int
    name_length: int
    offset: int


class _Ranges(io.RawIOBase):
    """A seekable view of a source. Reads grow while they stay within one member."""

    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._tail, self.size = source.tail(_TAIL)
        self.tail_start = self.size - len(self._tail)
        self._position = self._window_start = self._end = 0
        self._window = b""
        self._step = _FIRST_READ

    def expect(self, end: int) -> None:
        """Let reads fetch ahead up to the end of the member that comes next."""
        self._end = end
        self._step = _FIRST_READ

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError("seek before the start")  # zipfile probes for this in small files
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        start = min(self._position, self.size)
        end = self.size if size is None or size < 0 else min(self.size, start + size)
        if end - start > MAX_DIRECTORY:
            raise DamagedFile("its zip directory is too large")
        self._position = end
        body = self._body(start, min(end, self.tail_start)) if start < self.tail_start else b""
        return body + self._tail[max(0, start - self.tail_start) : max(0, end - self.tail_start)]

    def _body(self, start: int, end: int) -> bytes:
        offset = start - self._window_start
        held = self._window[offset : offset + end - start] if offset >= 0 else b""
        start += len(held)
        if start < end:
            ahead = min(start + self._step, self._end, self.tail_start)
            self._window = self._source.read(start, max(end, ahead))
            self._window_start = start
            self._step = min(self._step * 4, _LARGEST_READ)
            held += self._window[: end - start]
        return held


class Archive:
    """A zip file. It is not safe to share between threads. Every method may raise DamagedFile."""

    def __init__(self, source: ByteSource) -> None:
        self._ranges = _Ranges(source)

    @cached_property
    def _zip(self) -> zipfile.ZipFile:
        self._ranges.expect(0)
        with _as_damage():
            opened = zipfile.ZipFile(self._ranges)
        if is_bomb(sum(member.file_size for member in opened.infolist()), self._ranges.size):
            raise Bomb
        return opened

    @cached_property
    def members(self) -> list[zipfile.ZipInfo]:
        """Its files, without the folders."""
        return [member for member in self._zip.infolist() if not member.filename.endswith("/")]

    def read_first(self, pattern: str) -> str | None:
        """The text of a member whose name matches. One listed near the end needs no directory."""
        if (text := self._read_from_tail(pattern)) is not None:
            return text
        member = next(
            (member for member in self.members if re.fullmatch(pattern, member.filename)), None
        )
        return self.read_text(member) if member else None

    def _read_from_tail(self, pattern: str) -> str | None:
        """Read a member whose entry came with the tail. On any doubt, zipfile has the say."""
        self._ranges.seek(self._ranges.tail_start)
        tail = self._ranges.read()
        entries = {
            match.start(): _Entry(*_DIRECTORY_ENTRY.unpack_from(tail, match.start()))
            for match in re.finditer(b"PK\x01\x02", tail[: -_DIRECTORY_ENTRY.size])
        }
        if is_bomb(sum(entry.unpacked for entry in entries.values()), self._ranges.size):
            return None
        for start, entry in entries.items():
            name_start = start + _DIRECTORY_ENTRY.size
            name = tail[name_start : name_start + entry.name_length].decode(errors="replace")
            is_plain = entry.method == zipfile.ZIP_DEFLATED and entry.packed <= MAX_TEXT
            if is_plain and re.fullmatch(pattern, name):
                return self._inflate(entry)
        return None

    def _inflate(self, entry: _Entry) -> str | None:
        self._ranges.expect(0)
        self._ranges.seek(entry.offset)
        raw = self._ranges.read(entry.packed + entry.name_length + _LOCAL_HEADER_SLACK)
        with contextlib.suppress(struct.error, zlib.error):
            start = _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(raw))
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(raw[start:], MAX_TEXT)
            if zlib.crc32(data) == entry.crc:
                return data.decode(errors="replace")
        return None

    def is_fetched(self, member: zipfile.ZipInfo) -> bool:
        """Tell whether reading a member costs no further request."""
        return member.header_offset >= self._ranges.tail_start

    def consumed(self, member: zipfile.ZipInfo) -> int:
        """How many packed bytes of the member that is being read have been used."""
        return self._ranges.tell() - member.header_offset

    def read_text(self, member: zipfile.ZipInfo) -> str:
        """Return a small member's content as text."""
        if member.file_size > MAX_TEXT:
            raise DamagedFile(f"{member.filename} is too large for a text file")
        return b"".join(self.chunks(member)).decode(errors="replace")

    def chunks(self, member: zipfile.ZipInfo, size: int = 1 << 16) -> Iterator[bytes]:
        """A member's content. Its CRC is checked if it is read to the end."""
        # zipfile bounds its output for these two methods only.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DamagedFile(f"{member.filename} uses an unusual compression method")
        header = len(member.filename) + _LOCAL_HEADER_SLACK
        self._ranges.expect(member.header_offset + header + member.compress_size)
        with _as_damage(), self._zip.open(member) as stream:
            while chunk := stream.read(size):
                yield chunk


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError) as error:
        raise DamagedFile(str(error) or "it is cut short") from None
    except (RuntimeError, OSError) as error:  # encrypted, an unknown feature, a bad offset
        if is_disk_full(error):
            raise
        raise DamagedFile(str(error)) from None


class Folder(Archive):
    """Installed files, read as the wheel that they came from would be."""

    def __init__(self, root: str, names: Iterable[str]) -> None:
        self._root = root
        self._names = names

    @cached_property
    def members(self) -> list[zipfile.ZipInfo]:
        """Those of its files that exist."""
        found = []
        for name in self._names:
            member = zipfile.ZipInfo(name)
            with contextlib.suppress(OSError):
                member.CRC = 0
                member.file_size = os.path.getsize(self.path_of(member))
                member.compress_size = member.file_size
                found.append(member)
        return found

    def path_of(self, member: zipfile.ZipInfo) -> str:
        """Return where a member lies on disk."""
        return os.path.join(self._root, member.filename)

    def is_fetched(self, member: zipfile.ZipInfo) -> bool:
        """Tell that reading a member costs no request."""
        return True

    def chunks(self, member: zipfile.ZipInfo, size: int = 1 << 16) -> Iterator[bytes]:
        """Yield a member's content."""
        with open(self.path_of(member), "rb") as stream:
            while chunk := stream.read(size):
                yield chunk
