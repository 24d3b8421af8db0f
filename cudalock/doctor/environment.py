"""Finding an environment, its Python and the folders that it imports from."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from cudalock.core.findings import bad_input
from cudalock.cuda.values import PythonVersion
from cudalock.install.environment import prefix_of
from cudalock.install.generations import environment_in
from cudalock.install.prefix import Prefix
from cudalock.install.trust import was_installed_here
from cudalock.lock.model import ENVIRONMENTS
from cudalock.system import layout

# Run without `site`, whose .pth files would import the environment's packages.
_QUESTION = """
import json, site, sys
print(json.dumps([sys.version_info[:3], site.getsitepackages(), site.getusersitepackages()]))
"""
_DEFAULT = Path(ENVIRONMENTS, "default")
_SYSTEM_PREFIXES = ("/", "/usr", "/usr/local")


@dataclass(frozen=True, slots=True, kw_only=True)
class Environment:
    root: Path
    python: Path
    version: PythonVersion
    sites: tuple[Path, ...]
    """In the order of sys.path."""
    variables: Mapping[str, str]
    untrusted: Path | None = None
    """A folder that may have come with a clone, and from which nothing is to be run."""

    @property
    def prefix(self) -> Path:
        """The folder by which the user knows it, which for cudalock's own is not `root`."""
        return Path(prefix_of(str(self.root)))

    def may_run(self, path: Path | str) -> bool:
        if self.untrusted is None:
            return True
        forms = (Path(os.path.abspath(path)), Path(os.path.realpath(path)))
        return not any(
            form.is_relative_to(f) for form in forms for f in (self.untrusted, self.root)
        )

    @property
    def is_locked(self) -> bool:
        return Prefix(self.root).meta.is_dir()

    def holds(self, path: str) -> bool:
        """Tell whether a file belongs to the environment.

        A system toolkit lives under the system's prefix too, so that one does not count.
        """
        own = [] if str(self.root) in _SYSTEM_PREFIXES else [self.root]
        forms = (Path(os.path.abspath(path)), Path(os.path.realpath(path)))
        return any(form.is_relative_to(each) for each in (*own, *self.sites) for form in forms)


def find_environment(prefix: Path | None, variables: Mapping[str, str]) -> Environment:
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
        numbers, system_sites, user_site = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        fix = "if the Python that it was made from is gone, make the environment anew"
        raise bad_input(f"{python} does not start as a Python 3", fix) from None
    version = PythonVersion(*numbers)
    shared = system_sites if variables.get("PYTHONNOUSERSITE") else [user_site, *system_sites]
    folders = [*variables.get("PYTHONPATH", "").split(os.pathsep), *_sites(root, version, shared)]
    added = [folder for each in filter(None, folders) for folder in added_by_pth(Path(each))]
    folders += [str(folder) for folder in added if any(folder.glob("*.dist-info"))]
    sites = dict.fromkeys(Path(each).resolve() for each in folders if os.path.isdir(each))
    return Environment(
        root=root, python=python, version=version, sites=tuple(sites), variables=variables
    )


def _read_without_running(root: Path, variables: Mapping[str, str]) -> Environment:
    """Describe an environment from its files alone."""
    sites = [site for site in sorted(root.glob(layout.SITE_PATTERN)) if site.is_dir()]
    state = Prefix(root).read_state()
    series = [
        re.fullmatch(r"python3\.([0-9]{1,3})t?", site.resolve().parent.name) for site in sites
    ]
    minor = next((int(match[1]) for match in series if match), None)
    if minor is None and not (sites and state):
        fix = "run `cudalock install`, or name an environment with --prefix"
        raise bad_input(f"{_DEFAULT} holds no environment", fix)
    return Environment(
        root=root,
        python=Prefix(root).python,
        version=PythonVersion.parse(state.python) if state else PythonVersion(3, minor or 0),
        sites=tuple(dict.fromkeys(site.resolve() for site in sites)),
        variables=variables,
        untrusted=Path.cwd(),
    )


def added_by_pth(site: Path) -> Iterator[Path]:
    """Yield the folders that a site's .pth files list. Lines that are code are not run."""
    for file in filter(Path.is_file, sorted(site.glob("*.pth"))):
        with contextlib.suppress(OSError, ValueError):
            lines = filter(None, map(str.strip, file.read_text(errors="replace").splitlines()))
            yield from (site / line for line in lines if os.path.isdir(site / line))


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
        return Path(
            subprocess.run(command, capture_output=True, text=True).stdout.strip() or prefix
        )
    if prefix.is_file():
        root = Path(layout.root_of(prefix))
        return prefix if environment_in(root) == root else Prefix(environment_in(root)).python
    python = layout.find_python(environment_in(prefix))
    if python is None:
        problem = f"has no {layout.USUAL_PYTHON}" if prefix.is_dir() else "is not a folder"
        raise bad_input(f"{prefix} {problem}", "name a virtual or conda environment with --prefix")
    return Path(python)


def _sites(root: Path, version: PythonVersion, shared: list[str]) -> Iterator[str]:
    settings = root / "pyvenv.cfg"
    if settings.is_file():
        yield layout.site_path(root, *version.series)
        yield from map(
            str, root.glob(f"lib64/python{version.major}.{version.minor}*/site-packages")
        )
        text = settings.read_text(errors="replace").lower().replace(" ", "")
        shared = shared if "include-system-site-packages=true" in text else []
    yield from shared
