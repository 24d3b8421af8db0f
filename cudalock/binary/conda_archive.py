"""A conda package as a stream of files, read only as far as it is needed."""

from __future__ import annotations

import bz2
import contextlib
import io
import tarfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import zstandard

from cudalock.binary.archive import Archive, ByteSource, DamagedFile
from cudalock.files.storage import is_disk_full

_CHUNK = 1 << 20
_MOST_FILES = 200_000
_MOST_EXPANSION = 50  # of a file's unpacked size, over the package's packed size


class CondaArchive:
    """A .conda or .tar.bz2 file. `consumed` counts packed bytes. Reading may raise DamagedFile."""

    def __init__(self, source: ByteSource, filename: str) -> None:
        self._source = source
        self._zip = Archive(source) if filename.endswith(".conda") else None
        self.size = source.tail(1)[1]
        self.consumed = 0

    @property
    def has_sections(self) -> bool:
        """Whether info/ lies apart, as in .conda. In a .tar.bz2 it mostly comes first."""
        return self._zip is not None

    def files(self, section: str) -> Iterator[tuple[str, Iterator[bytes]]]:
        """The regular files of `info` or `pkg`. Each is valid until the next is asked for."""
        limit = max(64 << 20, self.size * _MOST_EXPANSION)
        with _as_damage():
            stream: Any = io.BufferedReader(_Reader(self._counted(self._chunks(section))))
            unpacked = zstandard.open(stream) if self._zip else bz2.open(stream)  # noqa: SIM115
            with unpacked, tarfile.open(fileobj=unpacked, mode="r|") as tar:
                for count, member in enumerate(tar):
                    if member.offset_data + member.size > limit or count > _MOST_FILES:
                        raise DamagedFile("it unpacks to far more than any real package")
                    if member.isfile() and (content := tar.extractfile(member)):
                        yield member.name.removeprefix("./"), _content(content)

    def _chunks(self, section: str) -> Iterator[bytes]:
        if self._zip is None:
            for start in range(0, self.size, _CHUNK):
                yield self._source.read(start, min(start + _CHUNK, self.size))
            return
        named = [
            member for member in self._zip.members if member.filename.startswith(f"{section}-")
        ]
        if not named:
            raise DamagedFile(f"it has no {section} section")
        yield from self._zip.chunks(named[0], _CHUNK // 4)

    def _counted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.consumed += len(chunk)
            yield chunk


def _content(stream: IO[bytes]) -> Iterator[bytes]:
    with _as_damage():
        while chunk := stream.read(_CHUNK):
            yield chunk


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zstandard.ZstdError, EOFError, OSError, ValueError) as error:
        if is_disk_full(error):
            raise
        raise DamagedFile(str(error) or "it is cut short") from None


class _Reader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count
