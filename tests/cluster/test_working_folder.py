"""cudalock's child processes import nothing from the working folder."""

import os
import subprocess

import pytest

from cudalock.system.process import own_command

PROGRAMS = {
    "sinfo": 'echo "n1|gpu*|up|idle|gpu:1"',
    "scancel": "",
    "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"',
}


@pytest.fixture
def traps(machine, tmp_path):
    """Fill the folder with modules that leave a mark, and return the path of that mark."""
    mark = tmp_path / "imported"
    for module in ("click", "cudalock", "json", "linecache", "rattler", "runpy"):
        (machine.folder / f"{module}.py").write_text(f"open({str(mark)!r}, 'w')")
    return mark


def test_a_slurm_job_does_not(machine, tmp_path, traps):
    (tmp_path / "bin").mkdir()
    for name, text in PROGRAMS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    machine.plug(("Tesla V100", "7.0"))
    env = {**machine.env, "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    command = [*own_command("cudalock.cli"), "host", "--slurm"]
    output = subprocess.check_output(command, cwd=machine.folder, env=env, text=True)
    assert ("V100" in output, traps.exists()) == (True, False)


def test_an_empty_entry_in_pythonpath_does_not_lead_there(machine, traps):
    env = {**machine.env, "PYTHONPATH": ":/nowhere"}
    command = [*own_command("cudalock.cli"), "--help"]
    output = subprocess.check_output(command, cwd=machine.folder, env=env, text=True)
    assert ("solve" in output, traps.exists()) == (True, False)
