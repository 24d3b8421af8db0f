"""`cudalock run`."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click

from cudalock.checking import stale_warnings
from cudalock.cli.installing import (
    force_option,
    install_options,
    isolated_option,
    logging_long_steps,
    offline_option,
    prefix_option,
)
from cudalock.cli.options import lock_at, lock_option, selection_options, target_option
from cudalock.cli.output import print_findings, print_json
from cudalock.cli.shortcut import (
    circumstances,
    leave_receipt,
    script_in,
    split_arguments,
    states_of,
)
from cudalock.findings import CudalockError, Finding
from cudalock.install.environment import for_job
from cudalock.install.generations import Generations
from cudalock.install.installer import (
    Place,
    default_prefix,
    leased_environment,
    target_for,
    with_what_is_there,
)
from cudalock.install.prefix import Prefix
from cudalock.install.status import is_current, witnesses
from cudalock.request.model import Options
from cudalock.request.script import has_metadata
from cudalock.system.process import become, starts_by_itself

# What a shell returns for a command that it cannot find, and for one that it cannot start.
_NOT_FOUND, _NOT_STARTED = 127, 126
_ABOUT_THE_LOCK = ("stale-lock", "broken-lock")


@click.command("run", context_settings={"allow_interspersed_args": False})
@lock_option
@target_option
@prefix_option
@selection_options
@click.option(
    "--with",
    "tools",
    multiple=True,
    metavar="NAME",
    help="Add a package for this command. Repeatable.",
)
@force_option
@offline_option
@isolated_option
@click.option("--json", "as_json", is_flag=True, help="Report a failure to start as JSON.")
@click.argument("arguments", metavar="[--] COMMAND...", nargs=-1, required=True)
def command(arguments: tuple[str, ...], as_json: bool, **given: Any) -> int:
    """Run a command in the environment, installing it first if needed.

    A Python script is run with the environment's Python. One that lists its own dependencies, as
    in PEP 723, gets an environment of its own.
    """
    lock_path, script = lock_at(given["lock_path"]), script_in(list(arguments))
    before = _before([*filter(os.path.exists, [str(lock_path)]), *script], arguments)
    # Failures are reported here because a --json among the arguments is the command's own.
    try:
        options = install_options(**{key: given[key] for key in ("force", "offline", "isolated")})
        place = place_for(lock_path, Path(*script) if script else None, given)
        target = with_what_is_there(place.target, given["selection"], place.prefix)
        with contextlib.ExitStack() as lease:
            with logging_long_steps(options) as logging:
                done = lease.enter_context(
                    leased_environment(target, place.lock_dir, place.prefix, logging, repair=False)
                )
            env = for_job(str(done.generation.root), os.environ)
            findings = [*place.findings, *done.findings]
            stale = [finding for finding in findings if finding.code in _ABOUT_THE_LOCK]
            set_aside = [finding for finding in findings if finding.code == "files-set-aside"]
            print_findings(findings if done.changed else [*stale, *set_aside], err=True)
            has_own_python = starts_by_itself(arguments[0]) and not place.is_for_script
            python = ["python"] if script and not has_own_python else []
            if before and not stale:
                _remember(before, python, replace(place, target=target), done.generation)
            done.lease.keep_after_exec()
            return _start([*python, *arguments], env, as_json)
    except CudalockError as error:
        return _fail(error.findings, error.exit_status, as_json)


def place_for(lock_path: Path, script: Path | None, given: Mapping[str, Any]) -> Place:
    """The project's environment, or the one that a script or `--with` asks for."""
    if script and not (given["lock_path"] or given["target_name"]) and has_metadata(script):
        project = None
    else:
        script = None
        project = _project(lock_path, given) if lock_path.exists() or not given["tools"] else None
    if project and not given["tools"]:
        return project
    # The solver is slow to import.
    from cudalock.cli.progress import progress
    from cudalock.ephemeral import ephemeral_place

    flags = Options(offline=given["offline"] or None, isolated=given["isolated"] or None)
    with progress("Solving") as on_read:
        place = ephemeral_place(project, script, given["tools"], flags, on_read)
    return replace(place, prefix=given["prefix"] or place.prefix)


def _project(lock_path: Path, given: Mapping[str, Any]) -> Place:
    target, why = target_for(lock_path, given["target_name"])
    return Place(
        target=target,
        lock_path=lock_path,
        prefix=given["prefix"] or default_prefix(lock_path, target),
        findings=[*why, *stale_warnings(target, lock_path.parent)],
    )


def _start(arguments: Sequence[str], env: dict[str, str], as_json: bool) -> int:
    """Become the command. Returns only if it cannot be started."""
    try:
        become(list(arguments), env)
    except (FileNotFoundError, ValueError):
        status, problem = _NOT_FOUND, "was not found in the environment or on PATH"
        fix = "add the package that provides it to the input file, and run `cudalock solve`"
    except OSError as error:
        status, problem, fix = _NOT_STARTED, f"cannot be started: {error.strerror}", ""
    finding = Finding("command-not-started", "error", f"{arguments[0]!r} {problem}", fix)
    return _fail([finding], status, as_json)


class _Before(NamedTuple):
    circumstances: str
    paths: list[str]
    states: list[tuple[int, ...]]


def _before(paths: list[str], command: Sequence[str]) -> _Before | None:
    """Note the state of the machine and of some files.

    The machine and the lock are noted before they are checked, so that no change is missed.
    """
    options, rest = split_arguments(sys.argv[2:])
    with contextlib.suppress(OSError, AttributeError, ValueError):  # as with an odd NVML
        if rest == list(command):
            return _Before(circumstances(options, rest), paths, states_of(paths))
    return None


def _remember(before: _Before, python: list[str], place: Place, generation: Prefix) -> None:
    target, lock_dir = place.target, place.lock_dir
    paths = witnesses(generation, target, lock_dir)
    if paths is None:
        return
    with contextlib.suppress(OSError):
        inputs = (lock_dir / each for each in (*target.inputs, ".python-version"))
        # This folder changes when another generation becomes current, or the prefix moves.
        watched = list(map(str, [Prefix(place.prefix).meta, *paths, *filter(Path.exists, inputs)]))
        states = [*before.states, *states_of(watched)]
        is_latest = Generations(place.prefix.resolve()).current() == generation
        if is_latest and is_current(generation, target, lock_dir):
            watched = [*before.paths, *watched]
            leave_receipt(before.circumstances, str(generation.root), python, watched, states)


def _fail(findings: Sequence[Finding], status: int, as_json: bool) -> int:
    if as_json:
        print_json(findings)
    else:
        print_findings(findings, err=True)
    return status
