"""Finding an environment, its Python and the folders that it imports from."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from cudalock.core.findings import bad_input
from cudalock.cuda.values import PythonVersion
from cudalock.install.environment import prefix_of
from cudalock.install.generations import environment_in
from cudalock.install.prefix import Prefix
from cudalock.install.trust import was_installed_here
from cudalock.installed.environment import InstalledEnvironment
from cudalock.lock.model import ENVIRONMENTS
from cudalock.system import layout

# Run without `site`, whose .pth files would import the environment's packages.
_QUESTION = """
import json, site, sys
print(json.dumps([sys.version_info[:3], site.getsitepackages(), site.getusersitepackages()]))
"""
_DEFAULT = Path(ENVIRONMENTS, "default")


def find_environment(prefix: Path | None, variables: Mapping[str, str]) -> InstalledEnvironment:
    """Describe an environment.

    `prefix` is a folder or a Python. Without one, the active environment is taken.
    """
    named = prefix or variables.get("VIRTUAL_ENV") or variables.get("CONDA_PREFIX")
    if not named and _DEFAULT.is_dir():
        named = environment_in(_DEFAULT)
        if not was_installed_here(Prefix(named)):
            return _read_without_running(named.resolve(), variables)
    python = _python_in(Path(named or _python_on_path(variables)))
    root = Path(layout.root_of(python)).resolve()
    try:
        command = [str(python), "-I", "-S", "-B", "-c", _QUESTION]
        done = subprocess.run(command, capture_output=True, timeout=30, env=variables)
        numbers, shared_sites, user_site = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        fix = "if the Python that it was made from is gone, make the environment anew"
        raise bad_input(f"{python} does not start as a Python 3", fix) from None
    version = PythonVersion(*numbers)
    if not variables.get("PYTHONNOUSERSITE"):
        shared_sites.insert(0, user_site)
    names = variables.get("PYTHONPATH", "").split(os.pathsep)
    names += _site_folders(root, version, shared_sites)
    sites = [Path(name) for name in names if os.path.isdir(name)]
    added = [folder for site in sites for folder in added_by_pth(site)]
    sites += [folder for folder in added if any(folder.glob("*.dist-info"))]
    return _describe(root, python, version, sites, variables)


def added_by_pth(site: Path) -> Iterator[Path]:
    """Yield the folders that a site's .pth files list. Lines that are code are not run."""
    for file in filter(Path.is_file, sorted(site.glob("*.pth"))):
        with contextlib.suppress(OSError, ValueError):
            lines = filter(None, map(str.strip, file.read_text(errors="replace").splitlines()))
            yield from (site / line for line in lines if os.path.isdir(site / line))


def _describe(
    root: Path,
    python: Path,
    version: PythonVersion,
    sites: Iterable[Path],
    variables: Mapping[str, str],
) -> InstalledEnvironment:
    return InstalledEnvironment(
        root=root,
        prefix=Path(prefix_of(str(root))),
        python=python,
        version=version,
        sites=tuple(dict.fromkeys(site.resolve() for site in sites)),
        is_locked=Prefix(root).meta.is_dir(),
        variables=variables,
    )


def _read_without_running(root: Path, variables: Mapping[str, str]) -> InstalledEnvironment:
    """Describe an environment from its files alone."""
    sites = [site for site in sorted(root.glob(layout.SITE_PATTERN)) if site.is_dir()]
    folders = (site.resolve().parent.name for site in sites)
    matches = (re.fullmatch(r"python3\.([0-9]{1,3})t?", folder) for folder in folders)
    if sites and (state := Prefix(root).read_state()):
        version = PythonVersion.parse(state.python)
    elif match := next(filter(None, matches), None):
        version = PythonVersion(3, int(match[1]))
    else:
        fix = "run `cudalock install`, or name an environment with --prefix"
        raise bad_input(f"{_DEFAULT} holds no environment", fix)
    environment = _describe(root, Prefix(root).python, version, sites, variables)
    return replace(environment, untrusted=Path.cwd())


def _python_on_path(variables: Mapping[str, str]) -> str:
    # A relative entry would find a program in the working directory.
    path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path(variables)))
    found = shutil.which("python", path=path) or shutil.which("python3", path=path)
    if not found:
        raise bad_input("no environment is active, and no Python is on PATH", "pass --prefix DIR")
    return found


def _python_in(prefix: Path) -> Path:
    prefix = prefix.absolute()
    if prefix.is_file() and prefix.parent.name == "shims":  # pyenv's stand for another file
        command = [str(prefix), "-I", "-S", "-c", "import sys; print(sys.executable)"]
        done = subprocess.run(command, capture_output=True, text=True)
        return Path(done.stdout.strip() or prefix)
    if prefix.is_file():
        root = Path(layout.root_of(prefix))
        return prefix if environment_in(root) == root else Prefix(environment_in(root)).python
    python = layout.find_python(environment_in(prefix))
    if python is None:
        problem = f"has no {layout.USUAL_PYTHON}" if prefix.is_dir() else "is not a folder"
        raise bad_input(f"{prefix} {problem}", "name a virtual or conda environment with --prefix")
    return Path(python)


def _site_folders(root: Path, version: PythonVersion, shared: list[str]) -> list[str]:
    """Return a venv's own sites, and its Python's `shared` ones unless it shuts them out."""
    settings = root / "pyvenv.cfg"
    if not settings.is_file():
        return shared
    own = [layout.site_path(root, *version.series)]
    own += map(str, root.glob(f"lib64/python{version.major}.{version.minor}*/site-packages"))
    text = settings.read_text(errors="replace").lower().replace(" ", "")
    return own + shared if "include-system-site-packages=true" in text else own
