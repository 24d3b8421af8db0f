"""Writing the scripts that activate an environment."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from cudalock.cuda.building import compiled_for, toolchain_variables
from cudalock.files.storage import replace_file
from cudalock.install.conda_layer import conda_toolkit
from cudalock.install.environment import (
    EARLY_VARIABLES,
    GENERATIONS,
    LATE_VARIABLES,
    VARIABLES,
    activation_scripts,
)
from cudalock.install.hooks import toolchain as toolchain_hook
from cudalock.install.hooks.writer import TOOLCHAIN, write_hook
from cudalock.install.prefix import Prefix
from cudalock.lock.model import LockedTarget, Toolchain
from cudalock.system import leases

_HEADING = "# Written by cudalock."
_ACTIVATE = r"""{heading} Use it with `source`; `deactivate` undoes it.
if command -v deactivate >/dev/null 2>&1 && [ -n "${{VIRTUAL_ENV-}}${{_CUDALOCK_UNDO-}}" ]; then
    deactivate
fi
_CUDALOCK_UNDO=$(export -p)
_CUDALOCK_NAMES=$(env | sed -n 's/^\([A-Za-z_][A-Za-z0-9_]*\)=.*/ \1 /p')
unset PYTHONHOME
# The folder may have moved. Only bash and zsh can tell where this file is.
_cudalock_root={root}
_cudalock_file=
if [ -n "${{BASH_VERSION-}}" ]; then eval '_cudalock_file=${{BASH_SOURCE[0]}}'; fi
if [ -n "${{ZSH_VERSION-}}" ]; then eval '_cudalock_file=${{(%):-%x}}'; fi
if [ -f "$_cudalock_file" ]; then
    _cudalock_root=$(dirname -- "$(dirname -- "$(realpath -- "$_cudalock_file")")")
fi
export {kind}="$_cudalock_root"
export PATH="$_cudalock_root/bin:$PATH"
{lease}
{sourcing}
unset _cudalock_root _cudalock_file
_CUDALOCK_ADDED=$(env | sed -n 's/^\([A-Za-z_][A-Za-z0-9_]*\)=.*/\1/p' | while read -r name; do
    case $_CUDALOCK_NAMES in *" $name "*) ;; *) echo "$name" ;; esac
done)
deactivate() {{
    eval "unset $(echo $_CUDALOCK_ADDED) _CUDALOCK_ADDED _CUDALOCK_NAMES"
    eval "$(printf '%s\n' "$_CUDALOCK_UNDO" | sed 's/^declare -x /export /' |
        grep -v '^export \(OLD\)\?PWD=')" 2>/dev/null
    unset _CUDALOCK_UNDO
    unset -f deactivate
    hash -r 2>/dev/null || true
}}
hash -r 2>/dev/null || true
"""
# The lease's name is spelled as in leases.py.
_LEASE = r"""# Keep this generation for as long as the shell runs. A script stays on it, and an
# interactive shell follows updates.
_cudalock_lease="$(uname -n),$(cat /proc/sys/kernel/random/boot_id 2>/dev/null || :)"
_cudalock_lease="$_cudalock_lease.$(stat -Lc %i /proc/self/ns/pid 2>/dev/null || :)"
_cudalock_lease="$_cudalock_lease,${{SLURM_CLUSTER_NAME-}},${{SLURM_JOB_ID-}},$$,shell"
touch -- "${kind}/{leases}/$_cudalock_lease" 2>/dev/null || :
unset _cudalock_lease
case $- in *i*)
    PATH="${{{kind}%/{generations}/*}}/bin:${{PATH#"${kind}/bin:"}}"
    {kind}=${{{kind}%/{generations}/*}} ;;
esac
"""
# With no home, the cache is in the shared folder for temporary files, where others can write.
_EXTENSIONS = r"""if [ -n "${{CUDALOCK_CACHE_DIR-}}${{XDG_CACHE_HOME-}}${{HOME-}}" ]; then
    TORCH_EXTENSIONS_DIR="${{CUDALOCK_CACHE_DIR:-${{XDG_CACHE_HOME:-$HOME/.cache}}/cudalock}}"
else
    TORCH_EXTENSIONS_DIR="${{TMPDIR:-/tmp}}/cudalock-$(id -u)"
    mkdir -m 700 "$TORCH_EXTENSIONS_DIR" 2>/dev/null || :
    if [ -L "$TORCH_EXTENSIONS_DIR" ] || [ ! -O "$TORCH_EXTENSIONS_DIR" ]; then
        TORCH_EXTENSIONS_DIR=$(mktemp -d)
    fi
fi
export TORCH_EXTENSIONS_DIR="$TORCH_EXTENSIONS_DIR/extensions/{name}"
"""
_NO_PIP = """#!/bin/sh
echo 'error: this environment has no pip; it holds what cudalock.lock lists' >&2
echo '  fix: `cudalock add NAME` adds a package, and `cudalock tree` lists them' >&2
echo '  fix: for pip itself: cudalock run --with pip pip' >&2
exit 1
"""


def write_activation(target: LockedTarget, prefix: Prefix) -> None:
    """Write a new generation's scripts. A plain venv keeps uv's bin/activate, with a lease."""
    chosen = dict(target.variables)
    early = _exports({**package_variables(prefix.root), **chosen})
    late = _exports(_cuda_path(target, prefix.root)) + _toolchain_script(target, prefix)
    late += _exports({name: chosen[name] for name in chosen if f"export {name}=" in late})
    for name, text in ((EARLY_VARIABLES, early), (LATE_VARIABLES, late)):
        if text:
            _write(prefix.root / name, text)

    activate = prefix.root / "bin" / "activate"
    kind = "CONDA_PREFIX" if target.conda_layer else "VIRTUAL_ENV"
    lease = _LEASE.format(kind=kind, leases=leases.FOLDER, generations=GENERATIONS)
    if target.conda_layer or early or late:
        scripts = (
            os.path.relpath(script, prefix.root) for script in activation_scripts(prefix.root)
        )
        text = _ACTIVATE.format(
            heading=_HEADING,
            root=shlex.quote(str(prefix.root)),
            kind=kind,
            lease=lease,
            sourcing="\n".join(f'. "$_cudalock_root"/{shlex.quote(script)}' for script in scripts),
        )
    else:
        text = f"{os.fsdecode(activate.read_bytes())}\n{lease}"
    _write(activate, text)

    _write_variables(target, prefix)
    _write_pip_stand_ins(target, prefix)


def _write_pip_stand_ins(target: LockedTarget, prefix: Prefix) -> None:
    """Keep `pip` from finding the machine's, which would install into another Python."""
    for name in ("pip", "pip3", "pip{}.{}".format(*target.runs_on.python.series)):
        if not os.path.lexists(path := prefix.root / "bin" / name):
            _write(path, _NO_PIP)
            path.chmod(path.stat().st_mode | 0o111)


def names_another_place(prefix: Prefix) -> bool:
    """Has the environment moved since its path was written into bin/activate?"""
    try:
        text = os.fsdecode((prefix.root / "bin" / "activate").read_bytes())
    except OSError:
        return False
    return text.startswith(_HEADING) and f"={shlex.quote(str(prefix.root))}\n" not in text


def _write(path: Path, text: str) -> None:
    """Replace the name, since the old file may be shared with another generation."""
    path.unlink(missing_ok=True)
    replace_file(path, text.encode(errors="surrogateescape"))


def _toolchain_script(target: LockedTarget, prefix: Prefix) -> str:
    if target.toolchain is None:
        return ""
    return (
        f"{_exports(_toolchain_variables(target, target.toolchain, prefix))}"
        f"{_EXTENSIONS.format(name=_extensions_name(target, target.toolchain, prefix))}"
        'export PATH="$CUDA_HOME/bin:$PATH"\n'
        f"unset {' '.join(toolchain_hook.UNSET)}\n"
    )


def _write_variables(target: LockedTarget, prefix: Prefix) -> None:
    """Write what the scripts set as data too, for `run` and for a Python that an editor starts."""
    plain = (
        package_variables(prefix.root) | _cuda_path(target, prefix.root) | dict(target.variables)
    )
    settings: dict[str, object] = {"variables": plain}
    if target.toolchain:
        variables = _toolchain_variables(target, target.toolchain, prefix)
        overridable = {*variables, "TORCH_EXTENSIONS_DIR"}
        variables |= {name: value for name, value in target.variables if name in overridable}
        compilers = str(prefix.cuda_home / "bin")
        name = _extensions_name(target, target.toolchain, prefix)
        settings["toolchain"] = [variables, [compilers], name]
        folders = [compilers, str(prefix.root / "bin")]
        plan = {"variables": variables, "folders": folders, "extensions": name}
        write_hook(prefix.site(target.runs_on.python), TOOLCHAIN, toolchain_hook, plan)
    if plain or target.toolchain:
        _write(prefix.root / VARIABLES, json.dumps(settings))


def _toolchain_variables(
    target: LockedTarget, toolchain: Toolchain, prefix: Prefix
) -> dict[str, str]:
    home = str(prefix.cuda_home)
    variables = toolchain_variables(home, target.solved_for.gpus, toolchain.cuda)
    return {**variables, toolchain_hook.MARK: home}


def _extensions_name(target: LockedTarget, toolchain: Toolchain, prefix: Prefix) -> str:
    """Return a name for this environment's folder of compiled extensions.

    torch's own folder is shared by every torch and GPU, and the prefix may be read-only.
    """
    chips = compiled_for(target.solved_for.gpus, toolchain.cuda)
    facts = (str(prefix.root), [package.sha256 for package in target.packages], chips)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _exports(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def package_variables(root: Path) -> dict[str, str]:
    """Return the variables that conda packages declare."""
    found: dict[str, str] = {}
    for path in sorted(root.glob("etc/conda/env_vars.d/*.json")):
        with contextlib.suppress(ValueError, AttributeError):
            for name, value in json.loads(path.read_bytes()).items():
                if re.fullmatch(r"[A-Za-z_]\w*", name):
                    found[name] = str(value)
    return found


def _cuda_path(target: LockedTarget, root: Path) -> dict[str, str]:
    """Return CUDA_PATH if conda has the CUDA headers, for which a CuPy wheel looks there."""
    folder = conda_toolkit(target, root)
    return {"CUDA_PATH": str(folder)} if (folder / "include" / "cuda_fp16.h").exists() else {}
