"""The parts of a Windows environment that cudalock writes, and what a build needs there.

Those parts are the scripts for PowerShell and cmd, and the venv that leads to a generation.
"""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from cudalock.core.findings import Finding
from cudalock.cuda.building import gpu_variables
from cudalock.files.storage import replace_file
from cudalock.host.probe import find_toolkits
from cudalock.install.activation import package_variables
from cudalock.install.environment import VARIABLES, activated, prefix_of
from cudalock.install.prefix import Prefix
from cudalock.lock.model import LockedPackage, LockedTarget
from cudalock.system import layout, places
from cudalock.system.files import relative, remove

GET_VISUAL_STUDIO = (
    "winget install Microsoft.VisualStudio.2022.BuildTools --override "
    '"--passive --wait --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended"'
)
_FRONT_MODULE = "_cudalock_current"
_FRONT = """import os, site, sys
folder = os.path.normpath(os.path.join(os.path.dirname(__file__), {!a}))
sys.prefix = sys.exec_prefix = os.path.dirname(os.path.dirname(folder))
site.addsitedir(folder)
"""
# In a conda prefix, Python 3.13 has the first and earlier ones the second.
_LAUNCHERS = ("Lib/venv/scripts/nt/venvlauncher.exe", "Lib/venv/scripts/nt/python.exe")
_POWERSHELL = """# Written by cudalock. `deactivate` undoes it.
if (Test-Path function:deactivate) {{ deactivate }}
$global:_CudalockUndo = @{{}}
function global:deactivate {{
    foreach ($name in $_CudalockUndo.Keys) {{
        [Environment]::SetEnvironmentVariable($name, $_CudalockUndo[$name])
    }}
    Remove-Item function:deactivate
}}
$values = @{{
{values}
}}
$values['PATH'] += ';' + $env:PATH
foreach ($name in $values.Keys) {{
    $_CudalockUndo[$name] = [Environment]::GetEnvironmentVariable($name)
    [Environment]::SetEnvironmentVariable($name, $values[$name])
}}
"""
# cmd reads a batch file in the console's code page, so that is UTF-8 for as long as this one runs.
_CMD = """@echo off
rem Written by cudalock. deactivate undoes it.
if defined _CUDALOCK_UNDO_PATH call "%~dp0deactivate.bat"
for /f "tokens=2 delims=:." %%a in ('chcp 2^>nul') do set "_CUDALOCK_PAGE=%%a"
if defined _CUDALOCK_PAGE chcp 65001 >nul
for %%a in ("%~dp0..") do set "_CUDALOCK_PREFIX=%%~fa"
{lines}
set "PATH=%PATH%;%_CUDALOCK_UNDO_PATH%"
if defined _CUDALOCK_PAGE chcp %_CUDALOCK_PAGE% >nul
set _CUDALOCK_PAGE=
set _CUDALOCK_PREFIX=
"""
_NO_PIP = """@echo error: this environment has no pip; it holds what cudalock.lock lists 1>&2
@echo   fix: `cudalock add NAME` adds a package, and `cudalock tree` lists them 1>&2
@exit /b 1
"""


def write_front(prefix: Path, generation: Prefix) -> None:
    """Make the prefix a venv that stands for a generation, so that editors keep one path."""
    site = Path(layout.site_path(generation.root, 3, 0))
    own_site = Path(layout.site_path(prefix, 3, 0))
    launcher = prefix / layout.USUAL_PYTHON
    for folder in (own_site, launcher.parent):
        folder.mkdir(parents=True, exist_ok=True)
    if layout.is_conda(generation.root):
        settings = f"home = {generation.root}\ninclude-system-site-packages = false\n".encode()
    else:
        settings = (generation.root / "pyvenv.cfg").read_bytes()
    source = _FRONT.format(relative(site, own_site))
    if _update(own_site / f"{_FRONT_MODULE}.py", source.encode()):
        remove(own_site / "__pycache__")  # Python might miss a change that keeps the size
    _update(own_site / f"{_FRONT_MODULE}.pth", f"import {_FRONT_MODULE}\n".encode())
    _update(prefix / "pyvenv.cfg", settings)
    sources = [*(generation.root / name for name in _LAUNCHERS), generation.python]
    if not launcher.exists():  # an editor may hold it, and it serves any Python
        shutil.copyfile(next(filter(Path.exists, sources)), launcher)
    for script in generation.meta.glob("activation/*"):
        _update(launcher.with_name(script.name), script.read_bytes())


def _update(path: Path, content: bytes) -> bool:
    """Write a file unless it has this content already, and tell whether it was written."""
    differs = not path.is_file() or path.read_bytes() != content
    if differs:
        replace_file(path, content)
    return differs


def toolkit_for(target: LockedTarget) -> str | None:
    """Return this machine's CUDA toolkit that is of the lock's release, or else of its major."""
    if target.toolchain is None:
        return None
    cuda = target.toolchain.cuda
    usable = [toolkit for toolkit in find_toolkits() if toolkit.cuda.major == cuda.major]
    usable.sort(key=lambda toolkit: toolkit.cuda != cuda)
    return usable[0].path if usable else None


def missing_build_tools(target: LockedTarget, arriving: list[LockedPackage]) -> Iterator[Finding]:
    """Tell what this machine lacks to compile the packages that are about to be installed."""
    compiled = [
        package for package in arriving if package.compiled or package.evidence.compiles_cuda
    ]
    if not compiled:
        return
    names = ", ".join(package.name for package in compiled)
    if not (places.visual_studio() or shutil.which("cl")):
        message = f"{names} must be compiled, and Visual Studio's C++ compiler is not installed"
        yield Finding("host-compiler-unsupported", "error", message, GET_VISUAL_STUDIO)
    has_cuda_code = any(package.evidence.compiles_cuda for package in compiled)
    if has_cuda_code and target.toolchain and not toolkit_for(target):
        cuda = target.toolchain.cuda
        message = f"{names} must be compiled, and the CUDA {cuda} toolkit is not installed"
        fix = f"winget install Nvidia.CUDA --version {cuda}"
        yield Finding("cuda-home-unset", "error", message, fix)


def write_windows_activation(target: LockedTarget, prefix: Prefix) -> None:
    """Write a new generation's variables, and the scripts that its prefix is to have."""
    variables = package_variables(prefix.root)
    if target.toolchain and (toolkit := toolkit_for(target)):
        variables |= dict.fromkeys(("CUDA_HOME", "CUDA_PATH"), toolkit)
        variables |= gpu_variables(target.solved_for.gpus, target.toolchain.cuda)
    if variables := variables | dict(target.variables):
        replace_file(prefix.root / VARIABLES, json.dumps({"variables": variables}).encode())

    changes = _changes(prefix.root, variables)
    folder = prefix.meta / "activation"
    folder.mkdir()
    values = (f"    {_literal(name)} = {_literal(value)}" for name, value in changes.items())
    _write(folder / "Activate.ps1", _POWERSHELL.format(values="\n".join(values)), "utf-8-sig")
    setting = []
    undoing = ["@echo off"]
    for name, value in changes.items():
        if "\n" not in value:  # which cmd cannot hold
            setting += [
                f'set "_CUDALOCK_UNDO_{name}=%{name}%"',
                _cmd_line(name, value, prefix.root),
            ]
            undoing += [f'set "{name}=%_CUDALOCK_UNDO_{name}%"', f"set _CUDALOCK_UNDO_{name}="]
    _write(folder / "activate.bat", _CMD.format(lines="\n".join(setting)), "utf-8")
    _write(folder / "deactivate.bat", "\n".join([*undoing, ""]), "utf-8")

    commands = prefix.root / layout.COMMANDS
    commands.mkdir(exist_ok=True)
    for name in ("pip", "pip3"):  # or the machine's would be found, and install elsewhere
        _write(commands / f"{name}.cmd", _NO_PIP, "utf-8")


def _changes(root: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Return what activation sets. PATH has only the folders that go before the user's."""
    before = {name: value for name, value in os.environ.items() if not _is_of_a_python(name)}
    after = activated(root, before)
    changes = {name: value for name, value in after.items() if before.get(name) != value}
    changes = {name: value for name, value in changes.items() if re.fullmatch(r"\w+", name)}
    own = set(before.get("PATH", "").split(os.pathsep))
    folders = [folder for folder in after["PATH"].split(os.pathsep) if folder not in own]
    # A shell may outlive this generation, so the prefix's Python, which follows updates, is first.
    lasting = os.path.join(prefix_of(str(root)), layout.COMMANDS)
    return {**variables, **changes, "PATH": os.pathsep.join([lasting, *folders])}


def _is_of_a_python(name: str) -> bool:
    return name in ("VIRTUAL_ENV", "CONDA_PREFIX") or name.startswith("_CUDALOCK_")


def _literal(text: str) -> str:
    """Quote text for PowerShell. PowerShell takes typographic quotation marks for plain ones."""
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"


def _cmd_line(name: str, value: str, root: Path) -> str:
    """Return the line that sets a variable. The prefix's path is taken from the script's own."""
    if '"' in value:
        return f"set {name}=" + re.sub(r'[\^&|<>()"]', r"^\g<0>", value).replace("%", "%%")
    parts = (part.replace("%", "%%") for part in value.split(prefix_of(str(root))))
    return f'set "{name}={"%_CUDALOCK_PREFIX%".join(parts)}"'


def _write(path: Path, text: str, encoding: str) -> None:
    path.unlink(missing_ok=True)
    replace_file(path, text.replace("\n", "\r\n").encode(encoding))
