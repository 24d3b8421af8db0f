"""The .python-version file of pyenv and uv."""

from __future__ import annotations

import os
import re
from pathlib import Path

from cudalock.files.containment import project_root
from cudalock.files.storage import MAX_SETTINGS, read_text
from cudalock.request.options import GivenOption
from cudalock.system.files import relative

_SERIES = re.compile(r"(?im)^\s*(?:c?python[-@]?)?(3\.[0-9]+)")


def python_version(folder: Path) -> GivenOption | None:
    """The first series in the project's nearest such file. Names like `system` mean nothing."""
    real, root = Path(os.path.realpath(folder)), project_root(folder)
    for each in (real, *real.parents):
        path = each / ".python-version"
        if each.is_relative_to(root) and path.is_file() and not path.is_symlink():
            series = _SERIES.search(read_text(path, MAX_SETTINGS))
            origin = f"{relative(path)}:1"
            return GivenOption("--python", series[1], origin, each) if series else None
    return None
