import struct

import pytest
import zstandard

from cudalock.binary.fatbin import find_fatbins, kernel_name

TEXT = b".text._ZN4vllm6marlin6MarlinILi1EEEvPK4int4\0"
# Two literals, a match that repeats them twice, and then the text as literals.
LZ4 = b"\x20ab\x02\x00" + bytes([0xF0, len(TEXT) - 15]) + TEXT


@pytest.mark.parametrize(
    ("flags", "payload", "name"),
    [
        (0, TEXT, "marlin"),
        (0x2000, LZ4, "marlin"),
        (0x8000, zstandard.compress(TEXT), "marlin"),
        (0x8000, b"damaged", None),
    ],
)
def test_a_kernel_is_named_however_it_is_packed(flags, payload, name):
    entry = struct.pack("<HHIQ8xHHI8xQ16x", 2, 0x101, 64, len(payload), 0, 8, 80, flags) + payload
    data = b"before" + struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry
    (fatbin,) = find_fatbins(data, 0, len(data))[0]
    assert kernel_name(data, fatbin, "vllm") == name
