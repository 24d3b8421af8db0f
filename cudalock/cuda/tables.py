"""Load the tables in data/ as typed rows.

Each table has one module that declares its shape as `Row` classes, and one cached function that
calls `load_table`. The keys are described where they are written, in the table's own comments.
"""

from __future__ import annotations

from importlib import resources
from typing import Annotated, TypeVar

import msgspec
from packaging.specifiers import SpecifierSet

from cudalock.files.storage import parse_toml

# msgspec would read these values as arrays, so a row keeps their text, checked for its form.
CapabilityText = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,2}\.[0-9]$")]
VersionText = Annotated[str, msgspec.Meta(pattern=r"^[0-9]+(\.[0-9]+)*$")]


class Row(msgspec.Struct, frozen=True, eq=False, rename="kebab", forbid_unknown_fields=True):
    """A table, or a part of one. The field `needs_gpu` is the key `needs-gpu`."""


Table = TypeVar("Table", bound=Row)


def read_data(filename: str) -> str:
    """Return the text of a file in data/."""
    return resources.files("cudalock.data").joinpath(filename).read_text(encoding="utf-8")


def load_table(name: str, shape: type[Table]) -> Table:
    """Read data/NAME.toml."""
    return parse_table(read_data(f"{name}.toml"), shape, f"data/{name}.toml")


def parse_table(text: str, shape: type[Table], origin: str) -> Table:
    """Parse a table. Raises ValueError for a key that is unknown, missing or of the wrong type."""
    try:
        return msgspec.convert(parse_toml(text), shape, dec_hook=_from_text)
    except msgspec.ValidationError as error:
        raise ValueError(f"{origin}: {error}") from None


def _from_text(kind: type, text: str) -> object:
    """Make a field of one of packaging's types: a SpecifierSet, a Requirement or a Version."""
    if kind is SpecifierSet:
        return SpecifierSet(text, prereleases=True)
    return kind(text)
