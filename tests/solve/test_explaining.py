"""`inspect`, `why`, and the words of a refusal."""

import pytest

from cudalock.core.findings import Undetermined
from cudalock.solve.job import Job
from cudalock.solve.project import solve_project
from support.gpu_wheels import extension_wheel
from support.wheels import make_wheel

A100 = ("--gpu", "A100", "--driver", "535")


@pytest.fixture
def inspect(machine, gpu_index):
    return lambda *arguments: machine.run("inspect", "--index-url", gpu_index.url, *arguments)


def test_one_build_in_detail(inspect):
    result = inspect("torch==2.4.1", "--gpu", "RTX 5090", "--json")
    (build,) = result.json["builds"]
    assert (build["version"], build["cuda"], build["sass"][-1]) == ("2.4.1", "12.1", "90")
    assert (result.status, build["fit"], result.codes) == (1, "misfit", ["gpu-too-new"])
    assert "numpy<2, setuptools<70" in inspect("torch==2.0.1").stdout


def test_a_wheel_on_disk(inspect, tmp_path):
    wheel = extension_wheel(tmp_path, "ops", "1.0", "80", needs=("libcudart.so.12",))
    assert "sm_80 with no PTX" in inspect(wheel, *A100).stdout
    wheel.write_bytes(b"not a zip")
    assert inspect(wheel, "--json").codes == ["damaged-file"]


def test_a_bare_name_gives_a_grid_with_the_targets_column_marked(inspect):
    header, *rows = (line.split() for line in inspect("torch", *A100).stdout.splitlines())
    column = header.index("[8.0]") - len(header)
    cells = {" ".join(row[: 1 - len(header)]): row for row in rows if row and row[0][0] == "2"}
    assert cells["2.16.0"][column] == "[-]"
    assert cells["2.8.0 to 2.10.0"][column] == "[yes]"
    assert cells["2.7.1"][header.index("12.0") - len(header)] == "-"


def test_inspecting_what_does_not_exist(inspect):
    assert inspect("torch==9", "--json").codes == ["unresolvable-spec"]
    assert inspect("missing-1.0-py3-none-any.whl").status == 2


@pytest.mark.usefixtures("gpu_index")
def test_why(solve, machine):
    solve("torchvision; cupy", *A100)

    def why(name):
        (answer,) = machine.run("why", name, "--json").json["packages"]
        return answer

    assert why("torch")["chains"][0]["path"] == ["torchvision 0.25.0", "torch 2.10.0"]
    assert "needs driver 580" in why("torchvision")["held_back"]
    assert why("nvidia-cufft-cu12")["added_for"] == "cupy-cuda12x 14.3.0 loads libcufft.so.11"
    assert why("cupy")["held_back"] is None
    assert "torchvision > torch 2.10.0 > nvidia-cudnn-cu12" in machine.run("why", "cudnn").stdout
    missing = machine.run("why", "torchvison")
    assert missing.status == 1
    assert "did you mean torchvision" in missing.stderr


def test_running_out_of_rounds_is_not_called_impossible(machine, server, monkeypatch):
    for version in range(12):
        make_wheel(server.folder, "app", f"1.{version}", requires=[f"base=={version}"])
        make_wheel(server.folder, "tool", f"1.{version}", requires=[f"base=={version + 11}"])
    for version in range(23):
        make_wheel(server.folder, "base", str(version))
    path = machine.folder / "environment.in"
    path.write_text(f"--gpu none\n--torch-index off\n--index-url {server.url}\napp\ntool\n")
    monkeypatch.setenv("CUDALOCK_CACHE_DIR", machine.env["CUDALOCK_CACHE_DIR"])
    job = {"inputs": [path], "lock_path": machine.folder / "cudalock.lock"}
    with pytest.raises(Undetermined, match="a solution may still exist"):
        solve_project(Job(**job, max_rounds=2))
    assert len(solve_project(Job(**job))[0].target.packages) == 3
