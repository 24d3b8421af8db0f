"""Writing the scripts that activate a Windows environment in PowerShell and in cmd."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from cudalock.cuda.cuda_home import gpu_variables
from cudalock.files.storage import replace_file
from cudalock.install.activation import package_variables, write_lease_hook
from cudalock.install.environment import VARIABLES, activated, prefix_of
from cudalock.install.prefix import Prefix
from cudalock.install.windows import toolkit_for
from cudalock.lock.model import LockedTarget
from cudalock.system import layout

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


def write_windows_activation(target: LockedTarget, prefix: Prefix) -> None:
    """Write a new generation's variables, and the scripts that its prefix is to have."""
    variables = package_variables(prefix.root)
    if target.toolchain and (toolkit := toolkit_for(target)):
        variables |= dict.fromkeys(("CUDA_HOME", "CUDA_PATH"), toolkit)
        variables |= gpu_variables(target.solved_for.gpus, target.toolchain.cuda)
    if variables := variables | dict(target.variables):
        replace_file(prefix.root / VARIABLES, json.dumps({"variables": variables}).encode())
    write_lease_hook(prefix.site(target.runs_on.python))

    changes = _changes(prefix.root, variables)
    folder = prefix.meta / "activation"
    folder.mkdir()
    values = (f"    {_literal(name)} = {_literal(value)}" for name, value in changes.items())
    _write(folder / "Activate.ps1", _POWERSHELL.format(values="\n".join(values)), "utf-8-sig")
    setting, undoing = [], ["@echo off"]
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
    folders = [each for each in after["PATH"].split(os.pathsep) if each not in own]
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
