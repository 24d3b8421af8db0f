"""Is a lock fresh and whole, and does it fit a machine? Nothing is fetched."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cudalock.core.findings import BadInput, Finding, Refused, by_severity
from cudalock.files.storage import is_stream
from cudalock.host.model import Device, Host
from cudalock.host.nodes import compress
from cudalock.index.files import local_path
from cudalock.install.choosing import choose_target
from cudalock.install.hostfit import check_host
from cudalock.lock.file import NewerLock, read_lock
from cudalock.lock.integrity import edits, flaws
from cudalock.lock.model import Lock, LockedTarget
from cudalock.request.digest import input_hash, read_as_written
from cudalock.request.model import Options, Request
from cudalock.request.options import parse_flags
from cudalock.request.sent_variables import variables_sent, written_addresses

_SOLVE = "run `cudalock solve`, and commit the lock"


def check(
    lock_path: Path, name: str | None, hosts: Sequence[Host], env: Mapping[str, str]
) -> list[Finding]:
    try:
        lock = read_lock(lock_path)
    except NewerLock:
        raise
    except BadInput as error:
        code = "broken-lock" if lock_path.exists() else "stale-lock"
        return [replace(finding, code=code) for finding in error.findings]
    targets = [lock.select(name)] if name else lock.targets
    findings = [finding for target in targets for finding in _of_target(target, lock_path.parent)]
    for host in hosts:
        where = f"on {compress(host.nodes, 40)}, " if host.nodes else ""
        found = _on_host(Lock(tuple(targets)), host, env)
        findings += [replace(each, message=where + each.message) for each in found]
    return by_severity(findings)


def named_hosts(flags: Options, lock_path: Path) -> list[Host]:
    """The machine that --gpu and --driver describe, if they are given. The lock fills the gaps."""
    if flags.gpus is None and not (flags.driver or flags.glibc or flags.platform):
        return []
    from cudalock.solve.targets import choose_target as describe

    machines = [each.solved_for for each in read_lock(lock_path).targets]
    locked = max(machines, key=lambda each: bool(each.gpus))
    if flags.gpus and not locked.gpus:
        message = "the lock is for the CPU alone, so nothing in it was chosen for a GPU"
        fix = "add a target: cudalock solve --target gpu --gpu NAME --driver VERSION"
        raise Refused(Finding("cpu-build", "error", message, fix))
    machine = describe(flags, locked, locked.python, "cudalock check").target
    devices = tuple(Device(gpu=gpu) for gpu in machine.gpus)
    return [
        Host(platform=machine.platform, glibc=machine.glibc, driver=machine.driver, devices=devices)
    ]


def _of_target(target: LockedTarget, folder: Path) -> Iterator[Finding]:
    if found := list(flaws(target)) or list(edits(target)):
        yield _broken(target, found)
    yield from _staleness(target, folder)


def stale_warnings(target: LockedTarget, folder: Path) -> list[Finding]:
    """Return the warnings for the commands that use a lock.

    A lock may be deployed without its inputs, so it is no news if all of them are absent.
    """
    found = [_broken(target, edits(target))] if target.is_edited else []
    inputs = [folder / name for name in target.inputs]
    if any(map(os.path.lexists, inputs)) and not any(map(is_stream, inputs)):
        try:
            found += _staleness(target, folder)
        except (BadInput, OSError) as error:
            message = f"the input cannot be read, so {target.name} may be out of date\n{error}"
            fix = "correct it, and run `cudalock solve`"
            return [*_as_warnings(found), Finding("stale-lock", "warning", message, fix)]
    return _as_warnings(found)


def _as_warnings(findings: Iterable[Finding]) -> list[Finding]:
    return [replace(found, severity="warning", fix="run `cudalock solve`") for found in findings]


def _broken(target: LockedTarget, signs: Iterable[str]) -> Finding:
    message = "\n".join([f"the target {target.name} was edited by hand", *list(signs)[:5]])
    return Finding("broken-lock", "error", message, "restore it, or run `cudalock solve`")


def _staleness(target: LockedTarget, folder: Path) -> Iterator[Finding]:
    inputs, flags = [folder / each for each in target.inputs], parse_flags(target.flags)
    if gone := next((path for path in inputs if not path.exists()), None):
        yield Finding("stale-lock", "error", f"the lock's input {gone} is gone", _SOLVE)
        return
    is_legacy = target.contents_hash is None
    request = read_as_written(inputs, flags, folder, legacy=is_legacy)
    headline = f"{', '.join(target.inputs)} has changed since {target.name} was solved"
    sent = variables_sent(written_addresses(request), target.servers)
    hashes = (input_hash(request, with_computed=choice) for choice in (True, False))
    if target.request_hash not in hashes:
        lines = _changed_lines(target, request) if request.is_quotable else []
        if len(request.paths) > len(inputs):
            headline = headline.replace(" has changed", ", or a file that it includes, has changed")
        elif not lines and request.preferred_python and "pyproject.toml" in target.inputs:
            headline = headline.replace(" has changed", " or .python-version has changed")
        yield Finding("stale-lock", "error", "\n".join([headline, *lines[:8]]), _SOLVE)
    elif not is_legacy and (new := sorted(sent.difference(target.sends))):
        lines = [f"it now sends the variable {each}" for each in new]
        yield Finding("stale-lock", "error", "\n".join([headline, *lines]), _SOLVE)
    elif signs := list(_differences(target, request, folder)):
        yield _broken(target, signs)


def _differences(target: LockedTarget, request: Request, folder: Path) -> Iterator[str]:
    """Hold what no file's hash covers against the input. Anyone can make a lock's hashes anew."""
    for name in sorted(dict(set(target.variables) ^ set(request.variables))):
        yield f"its variable {name} is not the input's"
    locked = {(folder / str(p.path)).resolve() for p in target.packages if p.source == "path"}
    for direct in request.direct:
        path = (
            None if direct.is_git or direct.marker or direct.platforms else local_path(direct.url)
        )
        if path and path.is_dir() and (path / (direct.subdirectory or "")).resolve() not in locked:
            yield f"it does not install the folder {direct.written}"


def _changed_lines(target: LockedTarget, request: Request) -> list[str]:
    now, before = set(request.lines), {line for line in target.requested if " @ " not in line}
    placed = {str(each) for each in request.direct if each.is_project}
    added = [f"+ {line}" for line in sorted(now - before - placed) if "/" not in line]
    return added + [f"- {line}" for line in sorted(before - now)]


def _on_host(lock: Lock, host: Host, env: Mapping[str, str]) -> list[Finding]:
    if len(lock.targets) == 1:
        return check_host(lock.targets[0], host, env)
    try:
        target, why = choose_target(lock, host, env)
    except Refused as error:
        return list(error.findings)
    return [replace(why, fix=""), *check_host(target, host, env)]
