"""Telling an export, which may be replaced, from a file that holds a user's work."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from cudalock.core.findings import bad_input

_FIRST_LINE = b"# Exported by cudalock "
_LEAD = "# Once edited, it is not replaced. Checksum: "
_CHECKSUM_LINE = re.compile(rb"(?m)^" + re.escape(_LEAD.encode()) + rb"(\w+)")


def sealed(text: str) -> str:
    """Return an export's text with its checksum as the second line."""
    first, _, rest = text.partition("\n")
    return f"{first}\n{_LEAD}{_checksum(text.encode())}\n{rest}"


def check_replaceable(path: Path) -> None:
    """Refuse a file that is neither empty nor an export as cudalock wrote it."""
    if not path.is_file():
        return
    content = path.read_bytes()
    seal = _CHECKSUM_LINE.search(content)
    fix = "give -o another file, or delete this one first"
    if seal:
        if seal[1].decode() != _checksum(_CHECKSUM_LINE.sub(b"", content, count=1)):
            raise bad_input(f"{path} was edited after it was exported, so it is not replaced", fix)
    elif content.strip() and not content.startswith(_FIRST_LINE):
        raise bad_input(f"{path} is not an earlier export, so it is not replaced", fix)


def _checksum(content: bytes) -> str:
    """Hash the words alone, since git and editors change line ends and spacing."""
    return hashlib.sha256(b" ".join(content.split())).hexdigest()[:12]
