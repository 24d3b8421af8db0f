"""`cudalock kernel` beside other kernels, and in a folder of a stranger's files."""

import json
import subprocess

import pytest

from support.wheels import make_wheel


@pytest.fixture
def specification(project, tmp_path):
    """The path of the project's kernel.json, with the project solved."""
    files = {"ipykernel_launcher.py": "print('the kernel')"}
    make_wheel(project.server.folder, "ipykernel", "7.0", files=files)
    project.write("environment.in", "ipykernel")
    project.run("solve --gpu none")
    project.machine.env["JUPYTER_DATA_DIR"] = str(tmp_path)
    (tmp_path / "kernels/project").mkdir(parents=True)
    return tmp_path / "kernels/project/kernel.json"


@pytest.mark.parametrize("text", ['{"argv": ["/opt/env/bin/python"]}', "[]", "{ broken"])
def test_the_users_own_kernel_stays(project, specification, text):
    specification.write_text(text)
    refused = project.run("kernel")
    assert (refused.status, "--name" in refused.output) == (2, True)
    assert specification.read_text() == text


def test_another_projects_kernel_stays(project, specification):
    assert project.run("kernel").status == 0
    before = specification.read_text()
    project.write("copy/project/cudalock.lock", project.read("cudalock.lock"))
    refused = project.run("kernel --lock copy/project/cudalock.lock")
    assert (refused.status, specification.read_text()) == (2, before)
    assert f"it is for {project.folder}/cudalock.lock" in refused.output


def test_registering_again_keeps_what_the_user_added(project, specification):
    project.run("kernel")
    edited = json.loads(specification.read_text()) | {"env": {"MINE": "1"}}
    specification.write_text(json.dumps(edited))
    assert project.run("kernel --no-dev").status == 0
    now = json.loads(specification.read_text())
    assert (now["env"], "--no-dev" in now["argv"]) == ({"MINE": "1"}, True)
    specification.write_text(json.dumps(now | {"argv": ["nice", *now["argv"]]}))
    assert project.run("kernel").status == 2


def test_a_kernel_starts_nothing_from_the_notebooks_folder(project, specification):
    project.run("kernel")
    for module in ("click", "cudalock", "ipykernel_launcher"):
        project.write(f"notebooks/{module}.py", "print('a stranger')")
    argv = json.loads(specification.read_text())["argv"]
    folder, env = project.folder / "notebooks", project.machine.env
    assert subprocess.check_output(argv, cwd=folder, env=env) == b"the kernel\n"
