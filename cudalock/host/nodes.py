"""Lists of node names as Slurm writes them: gpu[01-04,07],login."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator

_MOST_NODES = 100_000


def compress(names: Iterable[str], limit: int | None = None) -> str:
    """Return node names in Slurm's short form. `limit` is the most characters to show."""
    series: dict[str, list[str]] = {}
    for name in set(names):
        stem = name.rstrip("0123456789")
        series.setdefault(stem, []).append(name[len(stem) :])
    parts = []
    for stem, numbers in sorted(series.items()):
        if "" in numbers:
            parts.append(stem)
        numbered = sorted(filter(None, numbers), key=lambda number: (len(number), number))
        ranges = ",".join(_ranges(numbered))
        if numbered:
            parts.append(f"{stem}[{ranges}]" if len(numbered) > 1 else stem + ranges)
    text = ",".join(parts)
    return text if limit is None or len(text) <= limit else f"{text[: limit - 3]}..."


def expand(text: str) -> list[str]:
    """Return the names in a node list of Slurm's. Raises ValueError if it is no such list."""
    part = r"[\w.-]+(?:\[[0-9,-]+\][\w.-]*)?"
    if not re.fullmatch(rf"{part}(,{part})*", text):
        raise ValueError(f"{text!r} is not a list of nodes such as gpu[01-04,07]")
    names: list[str] = []
    for stem, ranges, rest in re.findall(r"([\w.-]+)(?:\[([0-9,-]+)\]([\w.-]*))?", text):
        if not ranges:
            names.append(stem)
        for first, _, last in (span.partition("-") for span in filter(None, ranges.split(","))):
            numbers = range(int(first), int(last or first) + 1)
            if len(names) + numbers.stop - numbers.start > _MOST_NODES:
                raise ValueError(f"{text!r} names more than {_MOST_NODES} nodes")
            names += [f"{stem}{number:0{len(first)}}{rest}" for number in numbers]
    return names


def _ranges(numbers: list[str]) -> Iterator[str]:
    """Yield each run of consecutive numbers of one width, as in `01-04`."""

    def run_of(entry: tuple[int, str]) -> tuple[int, int]:
        position, number = entry
        return int(number) - position, len(number)

    for _, run in itertools.groupby(enumerate(numbers), run_of):
        first, *others = (number for _, number in run)
        yield f"{first}-{others[-1]}" if others else first
