"""The disk cache. It is only a cache: a damaged entry is a miss, a failed write is ignored."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import zlib
from pathlib import Path
from typing import Any

from cudalock.files.storage import cache_dir, replacing


class Cache:
    """Values by key, in buckets. Each bucket is a folder, and each entry a file with a checksum."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def get(self, bucket: str, key: str) -> Any:
        """Return a JSON value, or None on a miss."""
        body = self.read(bucket, key)
        return json.loads(body) if body else None

    def put(self, bucket: str, key: str, value: Any) -> None:
        """Store a JSON value."""
        self.write(bucket, key, json.dumps(value, separators=(",", ":")).encode())

    def read(self, bucket: str, key: str) -> bytes | None:
        """Return some bytes, or None on a miss."""
        try:
            with open(self._path(bucket, key), "rb") as stream:
                seal = stream.readline(100)
                body = stream.read()
        except OSError:
            return None
        return body if seal == _seal(key, body) else None

    def write(self, bucket: str, key: str, body: bytes) -> None:
        """Store some bytes. They are not synced to the disk, since the seal shows a cut."""
        path = Path(self._path(bucket, key))
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft, draft.open("xb") as stream:
                stream.writelines([_seal(key, body), body])

    def _path(self, bucket: str, key: str) -> str:
        name = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:40]
        return os.path.join(self._root, bucket, name)


def index_cache() -> Cache:
    """Return the cache of all that is learned from indexes."""
    return Cache(cache_dir() / "index")


def _seal(key: str, body: bytes) -> bytes:
    """Return an entry's checksum line.

    The key counts too, so that an entry under another's name is no hit.
    """
    return b"%d %08x\n" % (len(body), zlib.crc32(body, zlib.crc32(key.encode(errors="replace"))))
