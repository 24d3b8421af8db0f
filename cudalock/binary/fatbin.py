"""Find fatbins, the containers in which nvcc embeds GPU code, and name their kernels.

NVIDIA does not document the layout. This one was checked against cuobjdump and against fatbins
built from known -gencode flags. Headers are never compressed; only a name needs a payload.

    container  +0 u32 magic   +4 u16 version 1   +6 u16 header size 16   +8 u64 size of entries
    entry      +0 u16 kind    +4 u32 header size   +8 u64 payload size
               +24 u16 minor, +26 u16 major version (of the ISA, for PTX)
               +28 u32 architecture   +40 u64 flags
"""

from __future__ import annotations

import io
import mmap
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cudalock.binary.archive import DamagedFile

MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_CONTAINER = struct.Struct("<8xQ")
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ16x")
_PTX = 1
_CUBIN = 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_PACKINGS = {0x2000: "lz4", 0x8000: "zstd"}
_MAX_SIZE = 1 << 32
_MAX_HEADERS = 200_000  # libtorch_cuda.so has about 3,500
# False containers can overlap, and a growing stream meets them again, so they get less room.
_MAX_FALSE_HEADERS = 10_000

Bytes = bytes | mmap.mmap
_HEAD = 64 << 10
_LZ4_SHORTEST_MATCH = 4
_KERNEL = re.compile(rb"(?:\.text\.|\.entry )(\w+)")
_LENGTH = re.compile(r"[1-9][0-9]*")
# Namespaces and wrappers that many unrelated kernels share.
_COMMON = re.compile(
    r"_.*|at|c10|native|detail|cub|CUB_.*|thrust|THRUST_.*|cutlass|cute|gemm|kernels?|Kernel2?"
    r"|device_kernel|EmptyKernel|std|cuda"
)


@dataclass(frozen=True, slots=True)
class Fatbin:
    """The code in one container. Architectures are spelled like `90a`."""

    sass: frozenset[str]
    ptx: frozenset[str]
    ptx_isa: tuple[int, int] | None
    start: int = field(default=0, compare=False)
    end: int = field(default=0, compare=False)
    """Where its container lies in the file."""


class Payload(NamedTuple):
    """Where the code for one architecture lies in the file, and how it is compressed."""

    is_machine_code: bool
    packing: str | None
    start: int
    end: int


def find_fatbins(data: Bytes, start: int, end: int) -> tuple[list[Fatbin], int]:
    """The whole, non-empty fatbins in a range, and where to resume if more data arrives.

    Raises DamagedFile on a flood of headers: a partial answer could hide the real code.
    """
    found = []
    end = min(end, len(data))
    resume = None
    headers = false_headers = 0
    while (at := data.find(MAGIC, start, end)) >= 0:
        start = at + len(MAGIC)
        body = at + _CONTAINER.size
        size = _CONTAINER.unpack_from(data, at)[0] if body <= end else 0
        fatbin = None
        entries = 0
        if body + size <= end:
            fatbin, entries = _entries(data, body, body + size)
        elif resume is None and size < _MAX_SIZE:
            resume = at
        headers += 1 + entries
        if fatbin is None:
            false_headers += 1 + entries
        else:
            start = body + size
            resume = None
            if fatbin.sass or fatbin.ptx:  # some hold only input for link-time optimisation
                found.append(fatbin)
        if headers > _MAX_HEADERS or false_headers > _MAX_FALSE_HEADERS:
            raise DamagedFile("it has too many fatbin headers")
    if resume is None:
        resume = max(start, end - len(MAGIC))
    return found, resume


def _entries(data: Bytes, at: int, end: int) -> tuple[Fatbin | None, int]:
    """A container's code, and how many entries were read.

    None unless there are entries and they fill the container exactly, which chance bytes do not.
    """
    code: dict[int, set[str]] = {_PTX: set(), _CUBIN: set()}
    isa = None
    start = at - _CONTAINER.size
    count = 0
    while at + _ENTRY.size <= end and count < _MAX_HEADERS:
        count += 1
        kind, header, payload, minor, major, arch, flags = _ENTRY.unpack_from(data, at)
        if header < _ENTRY.size or not 10 <= arch <= 999:
            return None, count
        if kind in code:
            suffix = next((letter for bit, letter in _SUFFIXES.items() if flags & bit), "")
            code[kind].add(f"{arch}{suffix}")
        if kind == _PTX:
            isa = max(isa or (0, 0), (major, minor))
        at += header + payload
    if at != end or not count:
        return None, count
    return Fatbin(frozenset(code[_CUBIN]), frozenset(code[_PTX]), isa, start, end), count


def payloads(data: Bytes, fatbin: Fatbin) -> Iterator[Payload]:
    """Yield the payloads of a fatbin that was found in `data`."""
    at = fatbin.start + _CONTAINER.size
    while at < fatbin.end:
        kind, header, size, _, _, _, flags = _ENTRY.unpack_from(data, at)
        packing = next((name for bit, name in _PACKINGS.items() if flags & bit), None)
        yield Payload(kind == _CUBIN, packing, at + header, at + header + size)
        at += header + size


def kernel_name(data: Bytes, fatbin: Fatbin, package: str) -> str | None:
    """The first telling word in a kernel's name, such as `marlin`. `package` is no such word."""
    payload = max(payloads(data, fatbin), key=lambda part: part.is_machine_code)
    for symbol in _KERNEL.findall(_head(data, payload))[:8]:
        for word in _words(symbol.decode()):
            if word != package and not _COMMON.fullmatch(word):
                return word[:40]
    return None


def _words(symbol: str) -> list[str]:
    """The identifiers in a mangled name, each of which follows its length."""
    if not symbol.startswith("_Z"):
        return [symbol]
    words: list[str] = []
    at = 0
    while len(words) < 3 and (length := _LENGTH.search(symbol, at)):
        at = length.end() + int(length[0][:4])
        words.append(symbol[length.end() : at])
    return [word for word in words if len(word) > 2]


def _head(data: Bytes, payload: Payload) -> bytes:
    packed = data[payload.start : min(payload.end, payload.start + 4 * _HEAD)]
    if payload.packing == "lz4":
        return _lz4_head(packed)
    if payload.packing == "zstd":
        import zstandard  # most readers of fatbins unpack nothing

        try:
            return zstandard.ZstdDecompressor().stream_reader(packed).read(_HEAD)
        except zstandard.ZstdError:
            return b""
    return packed


def _lz4_head(block: bytes) -> bytes:
    """Unpack the start of an LZ4 block. The usual library unpacks only a whole one.

    A block is a run of sequences: a token, some literal bytes, and a match with earlier output.
    """
    stream = io.BytesIO(block)
    out = bytearray()
    while len(out) < _HEAD and (token := stream.read(1)):
        literal_nibble, match_nibble = divmod(token[0], 16)
        out += stream.read(_lz4_length(stream, literal_nibble))
        distance = int.from_bytes(stream.read(2), "little")
        if not 0 < distance <= len(out):
            break
        count = min(_lz4_length(stream, match_nibble) + _LZ4_SHORTEST_MATCH, _HEAD)
        # A match that is longer than its distance repeats the bytes that it starts with.
        pattern = out[-distance:][:count]
        repeats = count // distance + 1
        out += (pattern * repeats)[:count]
    return bytes(out)


def _lz4_length(stream: io.BytesIO, nibble: int) -> int:
    """Read a length. A full nibble goes on in the next byte, and so does each full byte."""
    length = nibble
    goes_on = nibble == 0xF
    while goes_on and (byte := stream.read(1)):
        length += byte[0]
        goes_on = byte[0] == 0xFF
    return length
