"""Which of a cluster's nodes hold a request back, and what leaving them out would gain."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from cudalock.core.findings import Finding, Undetermined
from cudalock.cuda.families import family_of
from cudalock.cuda.target import Target
from cudalock.host.model import DEFAULT_GLIBC, Host
from cudalock.host.nodes import compress
from cudalock.solve.explain.what_if import solved
from cudalock.solve.problem import Problem
from cudalock.solve.session import Session
from cudalock.solve.solution import Solution

_Limit = Callable[[Host], tuple[int, ...]]
_LIMITS: tuple[_Limit, ...] = (
    lambda host: (host.driver.cuda.major if host.driver else 0,),
    lambda host: min(gpu.capability for gpu in host.gpus),
    lambda host: tuple(-number for number in max(gpu.capability for gpu in host.gpus)),
    lambda host: host.glibc or DEFAULT_GLIBC,
)


def limiting_nodes(
    session: Session, problem: Problem, solution: Solution | None, hosts: Sequence[Host]
) -> Iterator[Finding]:
    """Yield a note for each group of nodes without which the request solves, or gets newer.

    `solution` is that for all of the hosts, if there is one.
    """
    before = _versions(solution) if solution else {}
    told = [before] if solution else []
    for left_out in _weakest_groups(hosts):
        without = _solved_for(session, problem, [host for host in hosts if host not in left_out])
        if without is None or (after := _versions(without)) in told:
            continue
        told.append(after)
        gains = [
            f"{name} {before[name]} -> {after[name]}"
            for name in sorted(before.keys() & after.keys())
            if before[name] != after[name]
        ]
        if solution is None or gains:
            yield _finding(left_out, ", ".join(gains) or "it solves")


def _weakest_groups(hosts: Sequence[Host]) -> list[tuple[Host, ...]]:
    """Return the hosts with the oldest driver, the oldest GPU, the newest, and the oldest glibc."""
    groups = []
    for limit in _LIMITS:
        lowest = min(map(limit, hosts))
        group = tuple(host for host in hosts if limit(host) == lowest)
        if len(group) < len(hosts) and group not in groups:
            groups.append(group)
    if len(groups) > 1:  # an old driver and an old GPU on different nodes may both have to go
        groups.append(tuple(dict.fromkeys(groups[0] + groups[1])))
    return groups


def _solved_for(session: Session, problem: Problem, hosts: Sequence[Host]) -> Solution | None:
    if hosts:
        with contextlib.suppress(Undetermined):
            return solved(session, replace(problem, target=_serving(hosts, problem.target)))
    return None


def _serving(hosts: Sequence[Host], target: Target) -> Target:
    drivers = (host.driver for host in hosts if host.driver)
    return replace(
        target,
        gpus=tuple(dict.fromkeys(gpu for host in hosts for gpu in host.gpus)),
        driver=min(drivers, key=lambda driver: (driver.cuda.earliest, driver.version)),
        glibc=min(host.glibc or DEFAULT_GLIBC for host in hosts),
    )


def _versions(solution: Solution) -> dict[str, str]:
    """Those of the GPU packages that were asked for."""
    asked = {written: name for written, name in solution.requested.items() if family_of(name)}
    wheels = {written: str(solution.choices[name].version) for written, name in asked.items()}
    builds = solution.combination.supplied.builds
    return wheels | {
        build.name: build.version for build in builds if build.family and build.pypi_names
    }


def _finding(left_out: Sequence[Host], gain: str) -> Finding:
    nodes = compress(node for host in left_out for node in host.nodes)
    kinds = dict.fromkeys(f"{gpu} with {host.driver}" for host in left_out for gpu in host.gpus)
    message = "\n".join([f"without {nodes}: {gain}", *kinds])
    fix = f"add --exclude-nodes {shlex.quote(nodes)} --upgrade; give sbatch that --exclude"
    return Finding("nodes-hold-back", "note", message, fix)
