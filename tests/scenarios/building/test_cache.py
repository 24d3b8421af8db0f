"""When a built wheel is used again."""

import os
import shutil
from pathlib import Path

import pytest

from support.wheels import make_wheel


@pytest.fixture
def install(machine, source, solve, tmp_path):
    """Install `tool` into a new environment. Return its value, and the number of builds so far."""
    machine.env["CUDALOCK_BUILDS_DIR"] = str(tmp_path / "team")
    backend = source("tool") / "backend.py"
    reads = "os.environ.get('BUILD_OPS') or os.environ.get('WITH_' + 'x'.upper(), '0')"
    backend.write_text(f"{backend.read_text()}\nCONTENT = 'tool.py', 'print(%r)' % ({reads})\n")

    def run(*options, line="./tool", **env):
        if not (machine.folder / "cudalock.lock").exists():
            solve(line, "none")
        shutil.rmtree(machine.folder / ".cudalock", ignore_errors=True)
        result = machine.run("install", *options, **env)
        assert result.status == 0, result.output
        value = machine.run("run", "python", "-Ic", "import tool").stdout.strip()
        return value, len(Path(machine.env["BUILD_LOG_PATH"]).read_text().splitlines())

    return run


@pytest.mark.parametrize("line", ["./tool", "tool"], ids=["folder", "sdist"])
def test_only_variables_that_a_build_could_read_count(install, machine, sdist, tmp_path, line):
    sdist("tool", "1.0", {p.name: p.read_text() for p in (machine.folder / "tool").iterdir()})
    assert install(line=line) == ("0", 1)
    assert install(SLURM_JOB_ID="7", MAX_JOBS="1", USER="other", RUN_NAME="a") == ("0", 1)
    assert install(BUILD_OPS="1", CFLAGS="-DKEY=hunter2") == ("1", 2)
    assert install(BUILD_OPS="1") == ("1", 3)
    assert install(WITH_X="2") == ("2", 4)
    assert install() == ("0", 4)
    files = filter(Path.is_file, (tmp_path / "team").rglob("*"))
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


def test_reinstall_builds_again_and_so_does_damage(install, tmp_path):
    assert [install(), install("--reinstall"), install()] == [("0", 1), ("0", 2), ("0", 2)]
    for count, pattern in enumerate(["*.whl", "build.json"], 3):
        (file,) = (tmp_path / "team").rglob(pattern)
        os.truncate(file, 100)
        assert install() == ("0", count)


def test_a_commit_counts_for_a_build_that_asks_git(install, machine, git):
    folder = machine.folder / "tool"
    (folder / "version.py").write_text("command = 'git describe'")
    for command in ("init", "add .", "commit -m one"):
        git(folder, *command.split())
    assert [install(), install()] == [("0", 1), ("0", 1)]
    git(folder, "tag", "v2")
    assert install() == ("0", 2)


def test_a_build_among_the_packages_depends_on_its_tools(install, machine, source, solve, server):
    project = source("tool", "print(0)", torch=True) / "pyproject.toml"
    project.write_text(project.read_text().replace("['torch']", "['torch', 'helper']"))
    for name in ("helper", "bystander"):
        for version in ("1.0", "2.0"):
            make_wheel(server.folder, name, version)
    for helper, bystander, count in ((1, 1, 1), (1, 2, 1), (2, 2, 2)):
        solve(f"torch==2.4.1; ./tool; helper=={helper}; bystander=={bystander}")
        assert install() == ("0", count)
