"""Loading the tables in data/."""

from __future__ import annotations

from functools import cache
from importlib import resources
from typing import Any

from cudalock.files.storage import parse_toml


def read_data(filename: str) -> str:
    return resources.files("cudalock.data").joinpath(filename).read_text(encoding="utf-8")


@cache
def table(name: str) -> dict[str, Any]:
    return parse_toml(read_data(f"{name}.toml"))
