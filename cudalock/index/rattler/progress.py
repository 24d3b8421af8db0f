"""Watching py-rattler's installer, from inside its worker process."""

from __future__ import annotations

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from rattler.install import InstallerReporter


class Watcher(InstallerReporter):
    """Shows an install's progress, and stops it before a package links a file outside the prefix.

    py-rattler keeps an archive's members inside the cache, but believes the package's own list.
    """

    def __init__(self, records: list[dict[str, Any]], cache: Path, shown: bool) -> None:
        self._folders = {
            each["name"].lower(): cache / "{name}-{version}-{build}".format(**each)
            for each in records
        }
        self._shown, self._drawn_at = shown, 0.0
        self._linked = 0
        self._received: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        self._draw()

    def on_link_start(self, operation: int, package_name: str) -> int:
        try:
            for path in _listed_paths(self._folders[package_name.lower()] / "info"):
                if path.startswith("/") or ".." in path.split("/"):
                    raise ValueError(f"it has a path outside the prefix, {path!r}")
        except Exception as error:  # py-rattler would ignore it, and go on
            print(json.dumps({"error": f"{package_name} is not linked: {error}"}), flush=True)
            os._exit(1)
        return operation

    def on_link_complete(self, index: int) -> None:
        self._linked += 1
        self._draw()

    def _draw(self) -> None:
        if self._shown and time.monotonic() > self._drawn_at + 0.1:
            self._drawn_at, megabytes = time.monotonic(), sum(list(self._received.values())) >> 20
            line = f"{self._linked} of {len(self._folders)} conda packages, {megabytes} MB fetched"
            sys.stderr.write(f"\r\x1b[K  {line}")
            sys.stderr.flush()


def _listed_paths(info: Path) -> list[str]:
    present = os.listdir(info)
    if "paths.json" in present:
        return [row["_path"] for row in json.loads((info / "paths.json").read_bytes())["paths"]]
    return (info / "files").read_text(errors="replace").splitlines() if "files" in present else []
