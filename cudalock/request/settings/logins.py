"""The credentials that uv and Poetry keep for an index under its name."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from cudalock.core.findings import BadInput
from cudalock.files.storage import MAX_SETTINGS, parse_toml, read_text
from cudalock.index.credentials import Login
from cudalock.system import places


class NamedLogin(NamedTuple):
    login: Login
    kept_in: str
    """The variable or the file that has it."""


def named_login(name: str) -> NamedLogin | None:
    """Find the login for the index of some name."""
    key = re.sub(r"\W", "_", name.upper())
    for lead in (f"UV_INDEX_{key}", f"POETRY_HTTP_BASIC_{key}"):
        login = Login(*(os.environ.get(f"{lead}_{part}", "") for part in ("USERNAME", "PASSWORD")))
        if any(login):
            return NamedLogin(login, f"{lead}_PASSWORD")
    folder = os.environ.get("POETRY_CONFIG_DIR") or places.user_settings() / "pypoetry"
    with contextlib.suppress(BadInput, ValueError, KeyError, TypeError):
        row = parse_toml(read_text(Path(folder, "auth.toml"), MAX_SETTINGS))["http-basic"][name]
        login = Login(str(row["username"]), str(row.get("password", "")))
        return NamedLogin(login, f"Poetry's login for {name}")
    return None
