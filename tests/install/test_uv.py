import pytest

from cudalock.install.uv import BarFilter

BARS = (
    b"Using Python\r\n\x1b[37m*\x1b[0m Preparing packages...\r\x1b[2K"
    b"\x1b[2merror-prone\x1b[0m ----- 1 MiB/2 MiB\x1b[1A\r\x1b[2K"
)


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
@pytest.mark.parametrize(
    "ending", [b"\x1b[1m\x1b[31merror\x1b[0m: no\r\n more", b"\x1b[2mPrepared \x1b[1m2\r\n + url"]
)
def test_bars_pass_and_what_follows_does_not_however_it_is_split(ending, size):
    shown = []
    bars, output = BarFilter(shown.append), BARS + ending
    for start in range(0, len(output), size):
        bars.feed(output[start : start + size])
    assert b"".join(shown) == BARS


def test_a_bar_is_shown_before_its_line_ends():
    shown = []
    BarFilter(shown.append).feed(b"\x1b[2Ktorch ---")
    assert shown == [b"\x1b[2Ktorch ---"]
