"""`cudalock verify`, and the printing of what it finds within 80 columns."""

from __future__ import annotations

import itertools
import math
import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from cudalock.cli.installing import (
    force_option,
    install_options,
    isolated_option,
    offline_option,
    prefix_option,
)
from cudalock.cli.options import json_option, lock_at, lock_option, selection_options, target_option
from cudalock.cli.output import print_findings, print_json
from cudalock.cli.slurm import options_of, slurm_options, verify_nodes
from cudalock.commands.check import stale_warnings
from cudalock.core.findings import BadInput, bad_input
from cudalock.install.generations import Generations
from cudalock.install.installer import (
    default_prefix,
    ensure_installed,
    target_for,
    with_what_is_there,
)
from cudalock.lock.file import read_lock
from cudalock.lock.model import Lock
from cudalock.lock.parts import Selection
from cudalock.verify.report import Benchmark, Check, Report
from cudalock.verify.verifier import DEFAULT_TIME_LIMIT, VerifyOptions, verify_lock, verify_prefix

_WIDTH = 80
_BAR = 30
_COLOURS = {"passed": "green", "failed": "red", "not-run": "yellow"}


@click.command("verify")
@lock_option
@target_option
@prefix_option
@selection_options
@click.option("--no-gpu", is_flag=True, help="Check only what needs no GPU.")
@click.option(
    "--timeout",
    type=float,
    default=DEFAULT_TIME_LIMIT,
    metavar="SECONDS",
    help=f"The time limit for each check.  [default: {DEFAULT_TIME_LIMIT:g}]",
)
@force_option
@offline_option
@isolated_option
@slurm_options
@json_option
def command(
    lock_path: Path | None,
    target_name: str | None,
    prefix: Path | None,
    selection: Selection,
    no_gpu: bool,
    timeout: float,
    force: bool,
    offline: bool,
    isolated: bool,
    as_json: bool,
    **given: Any,
) -> int:
    """Install, run real kernels, and benchmark the GPU.

    With --prefix and no lock, checks an existing environment and changes nothing in it.
    """
    if not 0 < timeout < math.inf:
        raise bad_input(f"--timeout must be a positive number of seconds, not {timeout:g}")
    started = time.monotonic()
    options = VerifyOptions(
        no_gpu=no_gpu,
        time_limit=timeout,
        install=install_options(force=force, offline=offline, isolated=isolated),
        on_check=None if as_json else _print_check,
    )
    is_foreign = prefix and not (lock_path or target_name or _is_for_default_lock(prefix))
    if slurm := options_of(given, minutes=10):
        if no_gpu:
            raise bad_input("--slurm verifies on GPUs, so it does not go with --no-gpu")
        arguments = [f"--timeout={timeout}"]
        if force:
            arguments.append("--force")
        if prefix and is_foreign:
            return verify_nodes(slurm, [*arguments, f"--prefix={prefix.absolute()}"], as_json)
        where = _installed_for_nodes(lock_at(lock_path), target_name, selection, prefix, options)
        return verify_nodes(slurm, [*arguments, *where], as_json)
    if prefix and is_foreign:
        report = verify_prefix(prefix, options)
    else:
        lock_path = lock_at(lock_path)
        target, why = target_for(lock_path, target_name)
        prefix = prefix or default_prefix(lock_path, target)
        stale = stale_warnings(target, lock_path.parent)
        target = with_what_is_there(target, selection, prefix)
        report = verify_lock(target, lock_path.parent, prefix, options)
        report.findings += [*why, *stale]
    if as_json:
        print_json(report.findings, prefix=str(prefix.absolute()), **report.to_dict())
    else:
        _print_conclusion(report, time.monotonic() - started)
    return report.exit_status


def _installed_for_nodes(
    lock_path: Path,
    name: str | None,
    selection: Selection,
    prefix: Path | None,
    options: VerifyOptions,
) -> list[str]:
    """Install here, where the network is, and return the flags that name it to the nodes.

    This machine's own GPUs do not count.
    """
    lock = read_lock(lock_path)
    with_gpus = Lock(tuple(target for target in lock.targets if target.solved_for.gpus))
    if not with_gpus.targets:
        raise bad_input("the lock has no target with a GPU", "solve one with --host cluster.json")
    target = with_gpus.select(name)
    print_findings(stale_warnings(target, lock_path.parent), err=True)
    prefix = prefix or default_prefix(lock_path, target)
    target = with_what_is_there(target, selection, prefix)
    ensure_installed(target, lock_path.parent, prefix, replace(options.install, force=True))
    places = {"lock": lock_path.absolute(), "target": target.name, "prefix": prefix.absolute()}
    words = [f"--{key}={value}" for key, value in places.items()]
    return words if selection.with_default_groups else [*words, "--no-dev"]


def _is_for_default_lock(prefix: Path) -> bool:
    """Is there a lock here, and may it be installed there? Others' environments are left alone."""
    try:
        Generations(prefix.resolve()).check_claimable()
    except BadInput:
        return False
    return lock_at(None).exists()


def _print_check(check: Check) -> None:
    status = click.style(check.status.replace("-", " ").ljust(7), fg=_COLOURS[check.status])
    detail = "".join(filter(str.isprintable, check.detail.partition("\n")[0]))
    margin = " " * len("  not run  ")
    lines = textwrap.wrap(
        f"{check.name:<27} {detail}",
        _WIDTH - len(margin),
        subsequent_indent=" " * 28,
        max_lines=3,
        placeholder="...",
    )
    click.echo(f"  {status}  " + f"\n{margin}".join(lines))


def _print_conclusion(report: Report, seconds: float) -> None:
    for _, group in itertools.groupby(report.benchmarks, key=lambda benchmark: benchmark.ordinal):
        click.echo()
        for line in benchmark_table(list(group), blocks=_can_draw_blocks()):
            click.echo(line)
    if report.findings:
        click.echo()
        print_findings(report.findings)
    click.echo()
    click.secho(_verdict(report, seconds), bold=True)


def benchmark_table(benchmarks: Sequence[Benchmark], *, blocks: bool) -> Iterator[str]:
    """Draw one GPU's results: bandwidth against the peak, and matmul against the fastest."""
    full, empty = "█░" if blocks else "#."
    fastest = max((benchmark.value for benchmark in benchmarks if benchmark.size), default=0)
    first = benchmarks[0]
    number = f"GPU {first.ordinal}: " if first.ordinal else ""
    yield f"{number}{first.gpu}, measured with {first.framework}"
    for benchmark in benchmarks:
        if benchmark.size:
            # No track behind these bars: the fastest precision is no limit to be reached.
            picture = full * max(1, round(_BAR * benchmark.value / fastest))
        elif share := benchmark.share_of_peak:
            bar = full * round(_BAR * min(share, 1))
            picture = f"{bar.ljust(_BAR, empty)}  {share:.0%} of peak"
        else:
            picture = "(its peak is not known)"
        yield f"  {benchmark.name:<17}{_rounded(benchmark.value):>6} {benchmark.unit:<7}  {picture}"


def _rounded(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 1 else f"{value:.3f}"


def _can_draw_blocks() -> bool:
    return (sys.stdout.encoding or "").lower().replace("-", "") == "utf8"


def _verdict(report: Report, seconds: float) -> str:
    counts = [
        f"{count} {status.replace('-', ' ')}"
        for status in ("failed", "passed", "not-run")
        if (count := report.count(status))
    ]
    if report.count("failed"):
        word = "Failed"
    elif report.unproven:
        word = "Not verified on a GPU"
    elif report.used_gpu:
        word = "Verified on the GPU"
    else:
        word = "Verified without a GPU"
    return f"{word}: {', '.join(counts)}, in {seconds:.0f} s"
