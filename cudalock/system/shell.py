"""This system's shell: writing commands for people to paste, and running activation scripts."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence

THEN = "\n" if sys.platform == "win32" else "; "
"""Stands between two commands. cmd and PowerShell have no sign for it in common."""
# Shells set these for themselves, whatever the scripts do.
_SHELLS_OWN = ("_", "SHLVL", "PWD", "OLDPWD", "PROMPT")


class ScriptsFailed(Exception):
    """Activation scripts did not run to their end. Its text is what they printed."""


def quote(word: str) -> str:
    """Quote a word for this system's shell."""
    if sys.platform != "win32":
        return shlex.quote(word)
    return word if re.fullmatch(r"[\w./:\\+-]+", word) else f'"{word}"'


def join(words: Iterable[str]) -> str:
    """Return a command as a line for this system's shell."""
    return " ".join(map(quote, words))


def split(line: str) -> list[str]:
    """Split a line of options. On Windows a backslash belongs to a path, and escapes nothing."""
    return shlex.split(line.replace("\\", "/") if sys.platform == "win32" else line)


def after_scripts(scripts: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables as some scripts leave them."""
    if sys.platform == "win32":
        from cudalock.system.windows import variables_after

        after, said = variables_after(scripts, env)
    else:
        after, said = _variables_after_bash(scripts, env)
    if not after:
        raise ScriptsFailed(said.strip())
    kept = {name: value for name, value in after.items() if name not in _SHELLS_OWN}
    return kept | {name: env[name] for name in (*_SHELLS_OWN, "BASH_ENV") if name in env}


def _variables_after_bash(
    scripts: Sequence[str], env: Mapping[str, str]
) -> tuple[dict[str, str], str]:
    sourcing = "".join(f". {shlex.quote(script)}\n" for script in scripts)
    program = f"{{\n{sourcing}}} >&2\nset +eu; printf 'done\\0'; command -p env -0"
    try:
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-c", program],
            env={name: value for name, value in env.items() if name != "BASH_ENV"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except FileNotFoundError:
        return {}, "they need bash, which was not found"
    entries = done.stdout.split(b"\0")[1:-1] if done.stdout.startswith(b"done\0") else []
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, _, value in pairs}, done.stderr.decode(errors="replace")


def script_command(script: str) -> list[str]:
    """Return the command that runs a conda package's script."""
    return [script] if sys.platform == "win32" else ["bash", script]
