"""A cluster's GPU nodes, as Slurm's sinfo lists them."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from typing import NamedTuple

from cudalock.core.findings import Finding, Undetermined

# The states and their marks are those of node_state_string in Slurm's slurm_protocol_defs.c.
# A node in any other state is asked, so that Slurm decides about states that are new.
_OUT_OF_SERVICE = ("down", "drain", "fail", "future", "inval", "unknown", "reboot")
_MARKS = "*~#!%$@^-+"
_NOT_RESPONDING, _IN_MAINTENANCE, _REBOOTING = "*", "$", "^"

RESERVED = ("reserved", "maint")
"""The states in which a node runs only the jobs of a reservation."""


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    partitions: tuple[str, ...]
    """Those that are up, the default one first."""
    state: str
    gpus: int

    def obstacle(self, *, has_reservation: bool) -> str | None:
        """Why no job can start here, or None if it is worth asking."""
        word = self.state.rstrip(_MARKS)
        marks = self.state.removeprefix(word)
        if word.startswith(_OUT_OF_SERVICE):
            return word
        if _NOT_RESPONDING in marks:
            return "not responding"
        if _REBOOTING in marks:
            return "reboot"
        if _IN_MAINTENANCE in marks:
            word = "maint"
        if word in RESERVED and not has_reservation:
            return word
        if not self.partitions:
            return "in no partition that is up"
        return None


class _Row(NamedTuple):
    """A node in one partition."""

    node: str
    partition: str
    availability: str
    state: str
    gres: str


def gpu_nodes(partition: str) -> list[Node]:
    """The nodes that have GPUs, by name. An empty `partition` stands for all."""
    rows_of: dict[str, list[_Row]] = {}
    for row in _sinfo(partition):
        rows_of.setdefault(row.node, []).append(row)
    nodes = []
    for name, rows in sorted(rows_of.items()):
        if gpus := count_gpus(rows[0].gres):
            rows.sort(key=lambda row: not row.partition.endswith("*"))  # the default has a star
            up = tuple(row.partition.rstrip("*") for row in rows if row.availability == "up")
            nodes.append(Node(name, up, rows[0].state, gpus))
    if not nodes:
        where = f"the partition {partition}" if partition else "this cluster"
        raise _no_slurm(f"sinfo lists no node with a GPU in {where}", "see `sinfo -o '%P %G'`")
    return nodes


def count_gpus(gres: str) -> int:
    """Add up the GPUs in a list of `name[:type][:no_consume][:count][(sockets)]`."""
    total = 0
    for resource in re.sub(r"\([^)]*\)", "", gres).split(","):
        fields = resource.strip().split(":")
        if fields[0] != "gpu":
            continue
        if count := re.fullmatch(r"([0-9]+)([Kk]?)", fields[-1]):
            total += int(count[1]) * (1024 if count[2] else 1)
        else:
            total += 1
    return total


def _sinfo(partition: str) -> list[_Row]:
    command = ["sinfo", "--noheader", "--Node", "--format=%N|%P|%a|%T|%G"]
    if partition:
        command.append(f"--partition={partition}")
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
        )
    except (FileNotFoundError, subprocess.TimeoutExpired) as error:
        problem = "is not on PATH" if isinstance(error, FileNotFoundError) else "does not answer"
        raise _no_slurm(f"Slurm's sinfo {problem}", "run this on a cluster's login node") from None
    if done.returncode:
        raise _no_slurm(f"sinfo failed: {done.stderr.strip()}", "")
    lines = (line.split("|") for line in done.stdout.splitlines())
    return [_Row(*fields) for fields in lines if len(fields) == len(_Row._fields)]


def _no_slurm(message: str, fix: str) -> Undetermined:
    return Undetermined(Finding("no-slurm", "error", message, fix))
