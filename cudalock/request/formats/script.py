"""A script's inline metadata, as PEP 723 defines it."""

from __future__ import annotations

import re
from pathlib import Path

from cudalock.core.findings import bad_input
from cudalock.files.storage import read_text
from cudalock.system.process import shebang

_BLOCK = re.compile(r"(?m)^# /// script[ \t]*\n((?:#(?: .*)?\n)*)# ///[ \t]*$")


def is_script(path: Path) -> bool:
    """Tell a script from the other kinds of input, by its name or its first line."""
    return path.suffix.lower() == ".py" or (path.is_file() and bool(shebang(str(path))))


def script_metadata(text: str) -> str | None:
    """The block's TOML, on the lines where the script has it. None if there is no block."""
    match = _BLOCK.search(text)
    if match is None:
        return None
    return "\n" * text.count("\n", 0, match.start(1)) + re.sub(r"(?m)^# ?", "", match[1])


def has_metadata(script: Path) -> bool:
    """A script in another encoding than UTF-8 is Python's business, unless it has a block."""
    start = re.search(rb"(?im)^(\xef\xbb\xbf)?# */// *script\s*$", script.read_bytes())
    if start and script_metadata(read_text(script)) is None:
        fix = "put `# ` before each of its lines, from `# /// script` to `# ///`"
        raise bad_input(f"{script}: its block of metadata is not well formed", fix)
    return start is not None
