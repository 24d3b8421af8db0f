"""From the nodes' answers to `host`, to groups of identical machines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from cudalock.commands.cluster.slurm import Answer
from cudalock.core.findings import Finding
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
