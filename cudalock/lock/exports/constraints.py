"""A constraints file with the GPU stack's pins, for a project that stays with uv or pip."""

from __future__ import annotations

from pathlib import Path

from cudalock.cuda.constraints import constraints
from cudalock.cuda.target import system_of
from cudalock.lock.exports.common import conda_advice, header
from cudalock.lock.model import LockedTarget


def render_constraints(target: LockedTarget, lock_dir: Path, output_dir: Path) -> str:
    """Return the pins of a target's GPU stack.

    GPU builds, and what they need a certain release of, as an old torch does of NumPy.
    """
    machine = target.solved_for
    named = [each for each in target.wheel_layer if each.source in ("wheel", "sdist")]
    stack = [
        e
        for e in named
        if e.evidence.kind in ("gpu", "cpu") or e.evidence.family or e.evidence.torch_link
    ]
    demands = (demand for each in stack for demand in constraints(each.evidence, machine))
    names = {each.name for each in stack} | {each.name for each in demands if each.specifier}
    lines, advice = (
        [],
        ["Use it with `-c FILE` in pip or `uv pip`, or as uv's constraint-dependencies."],
    )
    for package in (each for each in named if each.name in names):
        line = f"{package.name}=={package.version}"
        if "+" in package.version:  # other systems have no such build
            line += f" ; sys_platform == '{system_of(machine.platform)[0]}'"
            advice.append(f"{package.name} {package.version} is at {package.location(lock_dir)}")
        lines.append(f"{line}\n")
    return header(target, *advice, *conda_advice(target)) + "".join(lines)
