"""Locked build requirements, shared builds, and the toolchain without activation."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from support.wheels import make_wheel


@pytest.fixture
def old_package(server, source, sdist, solve):
    """An sdist of 2024 whose module holds the release of the helper that it was built with."""
    folder = source("old")
    files = {path.name: path.read_text() for path in folder.iterdir()}
    shutil.rmtree(folder)
    files["pyproject.toml"] = files["pyproject.toml"].replace(
        "requires = []", "requires = ['helper']"
    )
    files["backend.py"] += "\nimport helper\nCONTENT = 'old.py', f'print({helper.__version__!r})'"
    server.details[sdist("old", "1.0", files).name] = {"upload-time": "2024-01-01T00:00:00Z"}
    for version, year in (("1.0", 2022), ("2.0", 2023), ("3.0", 2099)):
        wheel = make_wheel(server.folder, "helper", version)
        server.details[wheel.name] = {"upload-time": f"{year}-06-01T00:00:00Z"}


@pytest.mark.usefixtures("old_package")
@pytest.mark.parametrize(("constraint", "helper"), [("", "2.0"), ("helper<2", "1.0")])
def test_a_build_gets_tools_of_its_time_within_constraints(solve, machine, constraint, helper):
    (machine.folder / "limits.txt").write_text(constraint)
    assert solve("old; -c limits.txt", "none").locked == {"old": "1.0"}
    assert machine.run("run", "python", "-c", "import old").stdout.strip() == helper


@pytest.mark.usefixtures("old_package")
def test_a_build_tool_that_changes_is_not_run(solve, machine, server):
    solve("old", "none")
    make_wheel(server.folder, "helper", "2.0", files={"helper.py": "__version__ = 'other'"})
    assert "hash-mismatch" in machine.run("install", "--json").codes
    assert Path(machine.env["BUILD_LOG_PATH"]).read_text() == ""


def test_a_team_compiles_once_through_a_shared_folder(solve, source, machine, tmp_path):
    source("ops", torch=True)
    solve("torch==2.4.1; ./ops")
    assert "Compiles  ops 1.0 (CUDA code, for sm_80)" in machine.run("solve").output
    machine.env["CUDALOCK_BUILDS_DIR"] = str(tmp_path / "team")
    other = shutil.copytree(machine.folder, tmp_path / "elsewhere/clone")
    assert machine.run("install").status == 0
    machine.folder = other
    result = machine.run("install", "--no-build", CUDALOCK_CACHE_DIR=str(tmp_path / "theirs"))
    assert result.status == 0, result.output
    assert len(Path(machine.env["BUILD_LOG_PATH"]).read_text().splitlines()) == 1


def test_python_has_the_toolchain_however_it_is_started(solve, machine):
    solve("torch==2.4.1; nvcc", "RTX 4090")
    code = (
        "import json, os, shutil; print(json.dumps({**os.environ, 'nvcc': shutil.which('nvcc')}))"
    )
    activated = json.loads(machine.run("run", "python", "-c", code).stdout)
    env = {"CUDA_HOME": "/nowhere", "CUDALOCK_CACHE_DIR": machine.env["CUDALOCK_CACHE_DIR"]}
    python = machine.folder / ".cudalock/default/bin/python"
    plain = json.loads(subprocess.check_output([python, "-c", code], env=env))
    names = ("CUDA_HOME", "CXX", "TORCH_CUDA_ARCH_LIST", "TORCH_EXTENSIONS_DIR", "nvcc")
    assert [plain[name] for name in names] == [activated[name] for name in names]
    changed = machine.run("run", "env", "TORCH_CUDA_ARCH_LIST=9.0a", "python", "-c", code)
    assert json.loads(changed.stdout)["TORCH_CUDA_ARCH_LIST"] == "9.0a"
