"""What a symbol's name tells, from data/symbols.toml."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

from cudalock.cuda.tables import Row, VersionText, load_table
from cudalock.cuda.values import CudaVersion


class SymbolOwner(Row, frozen=True):
    """The library that some symbols belong to."""

    pattern: str
    owner: str


class SymbolsTable(Row, frozen=True):
    """data/symbols.toml."""

    owners: tuple[SymbolOwner, ...]
    since: dict[str, VersionText]
    stable_abi: dict[str, str]


@cache
def symbols_table() -> SymbolsTable:
    """Return the table of symbols."""
    return load_table("symbols", SymbolsTable)


def owner_of(symbol: str) -> str | None:
    """Return the library that a symbol belongs to, if its name tells."""
    rows = symbols_table().owners
    return next((row.owner for row in rows if re.match(row.pattern, symbol)), None)


def first_release(symbol: str) -> CudaVersion | None:
    """Return the CUDA release that brought a symbol, if that is known."""
    if match := re.fullmatch(r"__nvJitLink\w+_([0-9]{2})_([0-9]{1,2})", symbol):
        return CudaVersion(int(match[1]), int(match[2]))
    since = symbols_table().since.get(symbol)
    return CudaVersion.parse(since) if since else None


def is_from_nvcc(symbol: str) -> bool:
    """Tell whether a call is one that nvcc writes, for its own release's runtime."""
    return symbol.startswith("__cuda")


def first_torch(symbols: Iterable[str]) -> str | None:
    """Return the oldest torch whose stable ABI has all of some symbols; None if any would do."""
    needed = {_torch_that_brought(symbol) for symbol in symbols if "torch_" in symbol}
    newest_first = reversed(symbols_table().stable_abi)
    return next((release for release in newest_first if release in needed), None)


def _torch_that_brought(symbol: str) -> str | None:
    rows = symbols_table().stable_abi.items()
    return next((release for release, pattern in rows if re.fullmatch(pattern, symbol)), None)
