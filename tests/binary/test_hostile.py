"""Bytes that lie about their own structure: only DamagedFile, in bounded time and memory."""

import contextlib
import mmap
import re
import struct
import tempfile
import time
import tracemalloc
import zipfile
from functools import cache

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cudalock.binary.archive import MAX_DIRECTORY, MAX_TEXT, Archive, DamagedFile
from cudalock.binary.elf import first_segment_end, read_library
from cudalock.binary.fatbin import MAGIC, find_fatbins
from cudalock.cuda.values import Arch
from support.gpu_wheels import fatbin, library

from .sources import Memory, zipped

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    max_examples=200,
)
# Changing single bytes seldom makes the sizes and offsets at which parsers break.
extremes = st.sampled_from([0, 1, *(2**b + d for b in (11, 15, 16, 31, 32, 63) for d in (-1, 0))])
numbers = st.just(2**64 - 1) | extremes | st.integers(0, 20_000)
TEXTS = {"a/METADATA": "alpha " * 50, "b.txt": "gamma"}


@st.composite
def lies(draw, data, fields):
    """`data` with other numbers in some fields, each an offset and a width, and perhaps cut."""
    data = bytearray(data)
    for at, width in draw(st.lists(st.sampled_from(fields), min_size=1, max_size=4)):
        data[at : at + width] = draw(numbers).to_bytes(8, "little")[:width]
    return bytes(data[: draw(st.none() | st.none() | st.integers(1, len(data)))])


def fields_of(layout, start):
    """The offset and width of each number in a record with this struct layout."""
    fields = []
    for count, code in re.findall(r"([0-9]*)(\w)", layout):
        width = struct.calcsize(f"<{count}{code}")
        fields += [(start, width)] if code != "x" else []
        start += width
    return fields


@contextlib.contextmanager
def bounded(*, memory, seconds=10):
    """Time is this process's own, so a busy machine does not count against it."""
    began = time.process_time()
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < memory
    assert time.process_time() - began < seconds


@cache
def lying_zips(method):
    data = zipped(TEXTS, method)
    layouts = {b"PK\3\4": "4xHHH4xIIIHH", b"PK\1\2": "6xHHH4xIIIHHHH6xI", b"PK\5\6": "4xHHHHIIH"}
    records = [(layouts[m[0]], m.start()) for m in re.finditer(b"|".join(layouts), data)]
    return lies(data, [field for record in records for field in fields_of(*record)])


@seeded
@given(st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]).flatmap(lying_zips))
def test_a_lying_zip_is_refused_or_gives_true_text(data):
    # A member that claims no bytes and their CRC is a valid empty one.
    with bounded(memory=1 << 20):
        with contextlib.suppress(DamagedFile):
            assert Archive(Memory(data)).read_first("a/METADATA") in (TEXTS["a/METADATA"], "", None)
        with contextlib.suppress(DamagedFile):
            archive = Archive(Memory(data))
            assert {archive.read_text(each) for each in archive.members} <= {*TEXTS.values(), ""}


@seeded
@given(numbers, numbers, numbers)
def test_zip64_sizes_and_offsets_are_not_believed(size, packed, offset):
    member = zipfile.ZipInfo("METADATA")
    member.extra = struct.pack("<HHQQQ", 0x7777, 24, size, packed, offset)
    data = bytearray(zipped({member: "text"}))
    entry = data.index(b"PK\1\2")
    for at in (20, 24, 42):  # all ones sends a reader to the extra field
        struct.pack_into("<I", data, entry + at, 2**32 - 1)
    struct.pack_into("<H", data, entry + 46 + len(member.filename), 1)  # zipfile strips this tag
    with bounded(memory=1 << 20), contextlib.suppress(DamagedFile):
        assert Archive(Memory(bytes(data))).read_first("METADATA") == "text"


@pytest.mark.parametrize("claimed", [10, MAX_TEXT])
def test_a_bomb_that_claims_to_be_small_is_not_unpacked(claimed):
    data = bytearray(bomb())
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, claimed)
    with bounded(memory=3 * MAX_TEXT), pytest.raises(DamagedFile, match="CRC"):
        Archive(Memory(bytes(data))).read_first("METADATA")


def test_a_large_member_is_streamed():
    archive = Archive(Memory(bomb()))
    with bounded(memory=1 << 20):
        assert sum(map(len, archive.chunks(archive.members[0]))) == 4 * MAX_TEXT


@cache
def bomb():
    return zipped({"METADATA": bytes(4 * MAX_TEXT)})


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_method_with_unbounded_output_is_refused(method):
    with pytest.raises(DamagedFile, match="compression method"):
        Archive(Memory(zipped({"METADATA": "text"}, method))).read_first("METADATA")


def test_a_huge_directory_is_not_fetched():
    size = MAX_DIRECTORY + (1 << 20)
    source = Memory(bytes(size) + struct.pack("<4s4xHHIIH", b"PK\5\6", 1, 1, size, 0, 0))
    with pytest.raises(DamagedFile, match="too large"):
        Archive(source).read_first("METADATA")
    assert source.fetched < 100_000


@cache
def lying_libraries(part):
    data = library(needs=("libcudart.so.12",), imports=("cudaMalloc",))
    segments, sections, count = struct.unpack_from("<32xQQ12xH", data)
    if part == "header":
        return lies(data, fields_of("4xBB10xHH12xQQ6xHHHHH", 0) + fields_of("I4xQ16xQ", segments))
    starts = range(sections, sections + 64 * count, 64)
    return lies(data, [field for start in starts for field in fields_of("IIQ8xQQI", start)])


@pytest.mark.parametrize("part", ["header", "sections"])
@settings(seeded, max_examples=120)
@given(st.data())
def test_a_lying_library_is_read_or_refused(part, source):
    data = source.draw(lying_libraries(part))
    assert first_segment_end(data) >= 0
    # A real file and a mapping fail on wild offsets in other ways than bytes in memory do.
    with tempfile.TemporaryFile() as stream:
        stream.write(data)
        stream.flush()
        with (
            mmap.mmap(stream.fileno(), 0) as mapped,
            bounded(memory=4 << 20),
            contextlib.suppress(DamagedFile),
        ):
            found = read_library(mapped)
            assert len(found.needed) + len(found.short_imports) < 200_000


def test_symbols_that_share_one_endless_name_are_not_each_copied():
    data = bytearray(library(imports=("cudaMalloc",)))
    whole = read_library(bytes(data))
    tables = {".dynstr": b"x" * (1 << 20), ".dynsym": struct.pack("<I20x", 1) * 20_000}
    for name, table in tables.items():
        at = data.rindex(struct.pack("<QQ", whole.section(name).offset, whole.section(name).size))
        struct.pack_into("<QQ", data, at, len(data), len(table))
        data += table
    with bounded(memory=40 << 20):
        assert read_library(bytes(data)).short_imports[0].startswith(b"xxx")


ENTRY_FIELDS = [field for at in (16, 88, 160) for field in fields_of("H2xIQ8xHHI8xQ", at)]


@seeded
@given(lies(fatbin("80 90a", "80"), [(8, 8), *ENTRY_FIELDS]), numbers, numbers)
def test_a_lying_fatbin_gives_only_architectures_that_parse(data, start, end):
    with bounded(memory=1 << 20):
        found = find_fatbins(data, 0, len(data))[0]
        found += find_fatbins(data, min(start, len(data)), end)[0]
    for name in (name for each in found for name in each.sass | each.ptx):
        assert str(Arch.parse(name)) == name


def overlapping():
    """Each entry's payload is the next container's header, so every container walks the rest."""
    entry = struct.pack("<H2xIQ12xI32x", 2, 64, 16, 80)
    return (MAGIC + struct.pack("<Q", 80 * 500 + 1) + entry) * 50_000


@pytest.mark.parametrize(
    "flood",
    [
        pytest.param(lambda: MAGIC * 500_000, id="magic numbers"),
        pytest.param(lambda: fatbin() * 500_000, id="empty containers"),
        pytest.param(lambda: (MAGIC + struct.pack("<Q", 1 << 31)) * 500_000, id="unfinished"),
        pytest.param(overlapping, id="overlapping"),
    ],
)
def test_a_flood_of_false_fatbins_is_refused_rather_than_hiding_the_real_one(flood):
    data = flood() + fatbin("80")
    with bounded(memory=1 << 20), pytest.raises(DamagedFile, match="too many"):
        find_fatbins(data, 0, len(data))


def test_a_flood_of_true_entries_is_refused():
    data = fatbin("80 " * 1000) * 250
    assert find_fatbins(data, 0, len(data) // 250)[0][0].sass == {"80"}
    with pytest.raises(DamagedFile, match="too many"):
        find_fatbins(data, 0, len(data))


def test_containers_of_other_code_are_not_a_flood():
    other = bytearray(fatbin("80"))
    other[16] = 8  # the kind of entry that -dlto writes
    data = bytes(other) * 12_000 + fatbin("75")
    assert [each.sass for each in find_fatbins(data, 0, len(data))[0]] == [{"75"}]
