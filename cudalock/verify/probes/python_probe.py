"""Where the environment's Python looks for things. Imports none of its packages."""

import importlib.util
import os
import platform
import sys
import sysconfig

from .steps import Job, Step


def describe(job: Job) -> str:
    """Record the search path, the headers' folder, and which modules are there."""
    job.record(
        "python",
        path=[folder for folder in sys.path if os.path.isdir(folder)],
        include=sysconfig.get_paths()["include"],
        modules=[name for name in job.modules if _is_importable(name)],
    )
    return platform.python_version()


def _is_importable(name: str) -> bool:
    spec = importlib.util.find_spec(name)
    # A folder that an uninstall left behind passes for a namespace package.
    return spec is not None and spec.has_location


STEPS = [Step("start", describe)]
