"""Reading and writing the files that cudalock keeps."""

from __future__ import annotations

import codecs
import contextlib
import errno
import hashlib
import json
import os
import re
import secrets
import stat
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from cudalock.core.findings import Finding, Undetermined, bad_input
from cudalock.files.containment import check_destination
from cudalock.system.process import caches_folder, user_id

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_TEXT = 16 << 20
MAX_SETTINGS = 1 << 20  # for YAML and pyproject.toml, which are slow to parse
# tomllib's time and memory grow with the square of the number of a key's parts.
_KEY_PART = r"""(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*"""
_ENDLESS_KEY = rf"(?m)(?:^|[\[{{,])[ \t]*(?:{_KEY_PART}\.[ \t]*){{200}}"


def cache_dir() -> Path:
    """The folder of cudalock's caches."""
    if chosen := os.environ.get("CUDALOCK_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    if not (has_home() or os.environ.get("XDG_CACHE_HOME")):
        return _temporary_cache()
    return Path(os.path.expanduser(caches_folder()), "cudalock")


def writable(cache: Path) -> Path:
    """A folder of the cache, or a private stand-in where that one cannot be written to."""
    with contextlib.suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        if os.access(cache, os.W_OK):
            return cache
    spare = _temporary_cache() / cache.name
    spare.mkdir(exist_ok=True)
    return spare


def has_home() -> bool:
    """Tell whether this user has a home folder.

    Containers often run as a user who has no home folder, or has `/` for one.
    """
    return os.path.expanduser("~") not in ("~", "/")


def _temporary_cache() -> Path:
    import tempfile

    from cudalock.system.files import is_private

    folder = Path(tempfile.gettempdir(), f"cudalock-{user_id()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if not is_private(folder):
        message = f"there is no cache folder to write to, and {folder} is not yours alone"
        raise Undetermined(Finding("system-error", "error", message, "set CUDALOCK_CACHE_DIR"))
    return folder


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML, raising ValueError if it is malformed."""
    if re.search(_ENDLESS_KEY, text):
        raise ValueError("nested too deeply")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line ([0-9]+), column ([0-9]+)", str(error))
        odd = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
        if odd.isascii():
            raise
        import unicodedata

        raise ValueError(f"{error}: a {unicodedata.name(odd, 'character').lower()}") from None


def is_stream(path: Path) -> bool:
    """Tell whether a path is a pipe or the like, which cannot be read a second time."""
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or os.path.abspath(path).startswith(("/dev/fd/", "/dev/stdin"))


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        message = f"{path} is larger than {limit >> 20} MB, the limit for a file of its kind"
        raise bad_input(message, "check that this is the file you meant")


def read_bytes(path: Path, limit: int = MAX_TEXT) -> bytes:
    """Read a user's file, which may be at most `limit` bytes long."""
    try:
        with path.open("rb") as stream:
            content = stream.read(limit + 1)
    except OSError as error:
        raise bad_input(f"cannot read {path}: {error.strerror}") from None
    check_size(path, len(content), limit)
    return content


def read_text(path: Path, limit: int = MAX_TEXT) -> str:
    """Read a user's file as text, with `\\n` for every line end."""
    return with_unix_line_ends(decode(read_bytes(path, limit), path))


def decode(content: bytes, name: Path | str) -> str:
    """Turn a user's file into text: UTF-8, or the UTF-16 that PowerShell writes."""
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise bad_input(f"{name}:{line}: this is not UTF-8 text", "save it as UTF-8") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise bad_input(f"{name}:{line}: this is not UTF-8 text", "save it as UTF-8")
    return text


def encode_like(content: bytes, text: str) -> bytes:
    """Encode a text in the way that some content is encoded."""
    if content.startswith(codecs.BOM_UTF16_BE):  # "utf-16" writes this machine's byte order
        return codecs.BOM_UTF16_BE + text.encode("utf-16-be")
    return text.encode(json.detect_encoding(content))


def with_unix_line_ends(text: str) -> str:
    """Return a text with `\\n` for every line end."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def replace_file(path: Path, content: bytes) -> None:
    """Replace a file so that readers, and a crash, see all of the old or all of the new."""
    path = Path(os.path.realpath(path))
    with _draft_of(path, content) as draft:
        draft.replace(path)


@contextlib.contextmanager
def _draft_of(path: Path, content: bytes) -> Iterator[Path]:
    """Write a temporary file that is ready to take a file's place."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a file that the user named, in UTF-8."""
    write_files({path: text.encode()})


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write files that the user named. A full disk or a signal changes all of them or none."""
    from cudalock.system.locking import uninterrupted

    files = {}
    for path, content in contents.items():
        check_destination(path)
        if path.exists() and not path.is_file():  # /dev/stdout and pipes cannot be renamed over
            with _naming_write_errors(path):
                path.write_bytes(content)
        else:
            files[path] = Path(os.path.realpath(path))
    with uninterrupted(), contextlib.ExitStack() as stack:
        drafts = {}
        for path, real in files.items():
            with _naming_write_errors(path):
                drafts[path] = stack.enter_context(_draft_of(real, contents[path]))
        for path, real in files.items():
            with _naming_write_errors(path):
                drafts[path].replace(real)


@contextlib.contextmanager
def _naming_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot write {path}: {error.strerror}"
        if is_disk_full(error):
            raise Undetermined(Finding("system-error", "error", message, "make room")) from None
        raise bad_input(message) from None


def sha256_of(stream: IO[bytes]) -> bytes:
    """Hash all of a file, which is left at its end."""
    digest = hashlib.sha256()
    stream.seek(0)
    while chunk := stream.read(1 << 20):
        digest.update(chunk)
    return digest.digest()
