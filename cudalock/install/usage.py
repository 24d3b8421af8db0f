"""Telling whether any job still uses a generation. In doubt, one does."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from cudalock.install.prefix import Prefix
from cudalock.system.leases import is_running, this_machine
from cudalock.system.process import host_name, user_id

# For how long a lease counts once its job seems to be over.
_GRACE_SECONDS = 30 * 24 * 3600


class _Holder(NamedTuple):
    """The fields of a lease's name."""

    host: str
    machine: str
    cluster: str
    job: str
    pid: str
    token: str


class _Slurm(NamedTuple):
    cluster: str
    jobs: Collection[str]
    lists_all_users: bool


def ended_leases(generation: Prefix) -> Iterator[Path]:
    """Yield the leases whose process or Slurm job is known to be over, and the expired ones."""
    holders = {path: _holder_of(path) for path in generation.leases.glob("*")}
    here = this_machine()
    slurm = None
    if any(each and each.job and each.machine != here for each in holders.values()):
        slurm = _ask_slurm()
    for path, holder in holders.items():
        try:
            status = path.lstat()
        except FileNotFoundError:
            continue
        is_listed = slurm and (slurm.lists_all_users or status.st_uid == user_id())
        if holder and holder.machine == here:
            has_ended = not is_running(int(holder.pid))
        elif holder and slurm and holder.cluster == slurm.cluster and holder.job in slurm.jobs:
            has_ended = False
        elif holder and slurm and holder.cluster == slurm.cluster and holder.job and is_listed:
            has_ended = True
        elif holder and not _is_from_this_host(holder):
            has_ended = False
        else:
            has_ended = time.time() - status.st_mtime > _GRACE_SECONDS
        if has_ended:
            yield path


def _is_from_this_host(holder: _Holder) -> bool:
    """Was a lease taken here before a reboot, or in another container under this kernel?

    A job in such a container also holds a lock, which keeps its generation whatever the lease.
    """
    boot, _, _ = holder.machine.rpartition(".")
    return holder.host == host_name() or this_machine().startswith(f"{boot}.")


def is_used_here(generation: Prefix) -> bool:
    """Does a process on this machine run in it? This finds the children that a job left behind."""
    root = bytes(generation.root)
    variables = {b"VIRTUAL_ENV=" + root, b"CONDA_PREFIX=" + root}
    folders = (root + b"/bin/", root + b"/lib/")
    for process in Path("/proc").glob("[0-9]*"):
        if process.name == str(os.getpid()):
            continue
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            program = (process / "cmdline").read_bytes().partition(b"\0")[0]
            if program.startswith(folders):
                return True
            if variables.intersection((process / "environ").read_bytes().split(b"\0")):
                return True
            from_cwd = os.path.join(os.readlink(bytes(process / "cwd")), program)
            if b"/" in program and os.path.normpath(from_cwd).startswith(folders):
                return True
            mapped = (process / "maps").read_bytes()
            if any(folder in mapped for folder in folders):
                return True
    return False


def _holder_of(lease: Path) -> _Holder | None:
    fields = lease.name.split(",")
    if len(fields) != len(_Holder._fields):
        return None
    holder = _Holder(*fields)
    return holder if holder.pid.isdecimal() else None


def _ask_slurm() -> _Slurm | None:
    """Return the cluster's unfinished jobs, or None where Slurm does not answer."""
    # These variables would narrow the list, or turn it to another cluster.
    filters = ("SQUEUE_", "SLURM_CLUSTERS")
    env = {name: value for name, value in os.environ.items() if not name.startswith(filters)}

    def output(*command: str) -> str:
        return subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=True
        ).stdout.decode(errors="replace")

    with contextlib.suppress(OSError, subprocess.SubprocessError):
        settings = output("scontrol", "show", "config")
        if named := re.search(r"(?m)^ClusterName\s*=\s*(\S+)", settings):
            jobs = output("squeue", "--all", "--noheader", "--format=%A")
            private = re.search(r"(?m)^PrivateData\s*=(.*)", settings)
            lists_all_users = bool(private and "jobs" not in private[1].lower())
            return _Slurm(named[1], set(jobs.split()), lists_all_users)
    return None
