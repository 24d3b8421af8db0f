"""From the nodes' answers to `host`, to groups of identical machines."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from cudalock.commands.cluster.slurm import Answer
from cudalock.core.findings import Finding, Refused, Undetermined
from cudalock.host.model import Host
from cudalock.host.nodes import compress
from cudalock.host.profile import parse_host

_MOST_REASONS = 8


def group_hosts(answers: Sequence[Answer]) -> tuple[list[Host], dict[str, list[str]]]:
    """The groups, largest first, and for each reason the nodes that gave no profile."""
    groups: dict[Host, list[str]] = {}
    missed: dict[str, list[str]] = {}
    for answer in answers:
        if answer.result and answer.result.get("gpus"):
            groups.setdefault(parse_host(answer.result), []).append(answer.node)
        else:
            findings = answer.result["findings"] if answer.result else []
            reason = findings[0]["message"].partition("\n")[0] if findings else answer.problem
            missed.setdefault(reason, []).append(answer.node)
    hosts = [replace(host, nodes=tuple(nodes)) for host, nodes in groups.items()]
    return sorted(hosts, key=lambda host: (-len(host.nodes), host.nodes)), missed


def unreached(
    missed: dict[str, list[str]], answers: Sequence[Answer], consequence: str
) -> list[Finding]:
    """A warning that lists the missed nodes by reason, with the fixes that their answers give."""
    count = sum(map(len, missed.values()))
    lines = [f"{compress(nodes, 60)}: {reason}" for reason, nodes in missed.items()]
    headline = f"{count} node{'s' * (count > 1)} gave no answer, {consequence}"
    message = "\n".join([headline, *lines[:_MOST_REASONS]])
    fix = "\n".join(dict.fromkeys(answer.fix for answer in answers if answer.fix))
    return [Finding("nodes-not-reached", "warning", message, fix)] if missed else []


Outcome = Literal["failed", "not-reached", "passed"]

# A guess: runs on one healthy GPU differ by a few percent. Readings from clusters would refine it.
_SLOW_SHARE = 0.75
_MOST_SLOW = 5


@dataclass(frozen=True, slots=True)
class Row:
    outcome: Outcome
    nodes: Sequence[str]
    detail: str
    finding: Finding | None = None


@dataclass(frozen=True, slots=True)
class Merged:
    rows: Sequence[Row]
    """Failures first, and within an outcome the largest group."""
    slow: Sequence[Finding]

    @property
    def exit_status(self) -> int:
        outcomes = {row.outcome for row in self.rows}
        if "failed" in outcomes:
            return Refused.exit_status
        return Undetermined.exit_status if "not-reached" in outcomes else 0


def merge(answers: Sequence[Answer]) -> Merged:
    groups: dict[tuple[Outcome, str], tuple[list[str], Finding | None]] = {}
    for answer in answers:
        outcome, detail, finding = _judged(answer)
        groups.setdefault((outcome, detail), ([], finding))[0].append(answer.node)
    rows = [Row(key[0], nodes, key[1], finding) for key, (nodes, finding) in groups.items()]
    rows.sort(key=lambda row: (row.outcome, -len(row.nodes), row.detail))
    return Merged(rows, list(_slow(answers)))


def _judged(answer: Answer) -> tuple[Outcome, str, Finding | None]:
    if answer.result is None:
        return "not-reached", answer.problem, None
    checks = answer.result.get("checks", [])
    if answer.status == 0:
        gpus = [each["detail"] for each in checks if each["name"].startswith("driver: kernel")]
        kinds = (f"{gpus.count(gpu)} x {gpu}" for gpu in dict.fromkeys(gpus))
        return "passed", ", ".join(kinds), None
    fields = next(iter(answer.result["findings"]), None)
    finding = Finding(**fields) if fields else Finding("check-failed", "error", "a check failed")
    return "failed", f"{finding.code}: {finding.headline}", finding


def _slow(answers: Sequence[Answer]) -> Iterator[Finding]:
    peers: dict[tuple[Any, ...], list[tuple[float, str, int]]] = {}
    for answer in answers:
        if answer.result:
            for each in answer.result.get("benchmarks", ()):
                key = (each["gpu"], each["name"], each["framework"], each["size"])
                peers.setdefault(key, []).append((each["value"], answer.node, each["ordinal"]))
    worst: dict[tuple[str, int], tuple[float, str]] = {}
    for (gpu, name, *_), readings in peers.items():
        usual = statistics.median_high(value for value, _, _ in readings)
        for value, node, ordinal in readings:
            if value < _SLOW_SHARE * usual:
                found = value / usual, f"{name} is {value / usual:.0%} of its peers' ({gpu})"
                worst[node, ordinal] = min(found, worst.get((node, ordinal), found))
    if worst:
        slowest = sorted(worst, key=worst.__getitem__)[:_MOST_SLOW]
        lines = [f"{node}, GPU {ordinal}: {worst[node, ordinal][1]}" for node, ordinal in slowest]
        nodes = compress((node for node, _ in worst), 60)
        message = "\n".join([f"GPUs well below their identical peers are in {nodes}", *lines])
        fix = "look there for other processes, and for power or thermal limits, with `nvidia-smi`"
        yield Finding("gpu-slow", "warning", message, fix)
