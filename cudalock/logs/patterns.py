"""Looking for some hundred regular expressions in a long log, in little more than one pass."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from cudalock.core.redaction import redact
from cudalock.logs.reading import Piece

_MOST_MATCHES = 20
_LONGEST_LINE = 300
_CONTEXT = 4000
_GAP = "\0"
_SHIFT = 0x1000


@dataclass(frozen=True, slots=True)
class Hit:
    values: dict[str, str]
    line: str
    """The lines of the log that hold the match."""
    number: int | None
    """None where the match spans broken lines."""
    before: str = ""
    after: str = ""
    """The text on each side of the match's start."""


class Pattern:
    """The expression is run only where a piece has its words, and a block its plain text."""

    def __init__(self, source: str) -> None:
        self._source = source
        plain = _plain_text(source)
        self._words = {w.encode() for w in re.findall(r"(?<![a-z\0])[a-z]+(?![a-z\0])", plain)}
        self._texts = sorted(plain.replace(" ", "").encode().split(_GAP.encode()), key=len)[::-1]

    @cached_property
    def _expression(self) -> re.Pattern[bytes]:
        """For text in lower case, which is searched ten times as fast as with IGNORECASE."""
        lower = re.sub(r"(?<!\\)(?<!\(\?)[A-Z]", lambda m: m[0].lower(), self._source)
        # Spaces stand only outside character classes, and a quantifier after one is then idle.
        return re.compile(re.sub(r" \??", r"\\s*", lower).encode("ascii", "replace"))

    def places(self, piece: Piece) -> Iterator[Piece]:
        """The blocks that have its plain text."""
        # A line may be broken inside one of the words.
        if len(self._words - piece.words) <= 1 and self._is_in(piece):
            yield from filter(self._is_in, piece.blocks)

    def hits(self, block: Piece, *, unwrapped: bool = False) -> Iterator[Hit]:
        block = block.unwrapped if unwrapped else block
        text = block.text
        for match in islice(self._expression.finditer(block.lower), _MOST_MATCHES):
            values = {
                n: text[slice(*match.span(n))] for n, found in match.groupdict().items() if found
            }
            number = None if unwrapped else block.first_line + text.count("\n", 0, match.start())
            start = match.start()
            before, after = text[max(0, start - _CONTEXT) : start], text[start : start + _CONTEXT]
            yield Hit(values, _lines_around(text, *match.span()), number, before, after)

    def _is_in(self, piece: Piece) -> bool:
        return all(text in piece.squeezed for text in self._texts)


def _plain_text(source: str) -> str:
    """What every match holds, in lower case, with a gap in place of all that can vary."""
    # Escaped punctuation is moved out of ASCII, so that it is not taken for syntax.
    text = re.sub(r"\\([^\w])", lambda match: chr(ord(match[1]) + _SHIFT), source)
    text = re.sub(r"\\\w|\[[^\]]*\]|\.", _GAP, text)
    while "(" in text:
        text = re.sub(r"\([^()]*\)", _GAP, text)
    text = re.sub(r".(?:[?*+]|\{[0-9,]+\})\??", _GAP, text)
    return "".join(chr(ord(character) % _SHIFT) for character in text).lower()


def _lines_around(text: str, start: int, end: int) -> str:
    *earlier, before = re.split(r"[\n\v]", text[max(0, start - 2000) : start])
    if earlier and re.search(r"\.so[.0-9]*:\s*$", earlier[-1]):  # the file that it is about
        before = f"{earlier[-1]} {before}"
    after = re.split(r"[\n\v]", text[end : end + 2000])[0]
    # Credentials go first: shortening could cut off the part by which they are recognised.
    before, rest = redact(before), redact(text[start:end] + after)
    if len(before) > _LONGEST_LINE // 2:
        before = f"...{before[-_LONGEST_LINE // 2 :]}"
    line = " ".join((before + rest).split())
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."
