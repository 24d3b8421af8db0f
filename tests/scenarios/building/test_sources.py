"""Folders, git repositories and sdists."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from cudalock.index.source_metadata import tree_metadata
from support.wheels import make_wheel


def builds(machine):
    return [
        json.loads(line) for line in Path(machine.env["BUILD_LOG_PATH"]).read_text().splitlines()
    ]


def value(machine, name):
    result = machine.run("run", "python", "-c", f"import {name}; print({name}.value)")
    assert result.status == 0, result.output
    return int(result.stdout)


@pytest.mark.sample
def test_a_folder_is_built_again_only_when_it_changes(solve, source, machine):
    source("tool", requires=["numpy"])
    assert solve("./tool", "none").locked.keys() == {"tool", "numpy"}
    assert builds(machine) == []
    assert [value(machine, "tool"), value(machine, "tool"), len(builds(machine))] == [1, 1, 1]
    source("tool", "value = 22", requires=["numpy"])
    assert value(machine, "tool") == 22
    assert str(machine.folder) not in (machine.folder / "cudalock.lock").read_text()


def test_a_built_wheel_installs_although_it_misspells_a_requirement(solve, source, machine):
    source("tool", static=False, requires=["camera (>=3.) ; extra == 'all'"])
    assert solve("./tool", "none").locked.keys() == {"tool"}
    assert value(machine, "tool") == 1


def test_a_path_that_a_build_wrote_down_follows_the_environment(solve, source, machine):
    """As an rpath must, both when the package is kept and when it comes from the cache."""
    backend = source("tool") / "backend.py"
    content = "\nCONTENT = 'tool.bin', '\\0' + os.environ['ENVIRONMENT'] + '/lib\\0'\n"
    backend.write_text(backend.read_text() + content)
    machine.env["ENVIRONMENT"] = str(machine.folder / ".cudalock/default/cudalock-meta/envs/0001")
    from_cache = ["--reinstall", "--no-build"]
    for lines, options in (("./tool", []), ("./tool; numpy", []), ("./tool", from_cache)):
        solve(lines, "none")
        assert machine.run("install", *options).status == 0
        built = next(machine.folder.glob(".cudalock/default/lib/*/*/tool.bin")).resolve()
        assert built.read_text() == f"\0{built.parents[2]}\0"
    assert len(builds(machine)) == 1


def test_the_cache_of_builds_follows_the_umask(solve, source, machine):
    source("tool")
    solve("./tool", "none")
    command = [sys.executable, "-m", "cudalock", "install"]
    subprocess.run(command, cwd=machine.folder, env=machine.env, umask=0o002, check=True)
    entries = list(Path(machine.env["CUDALOCK_CACHE_DIR"]).glob("builds/*/*"))
    assert {path.name.partition("-")[0]: path.stat().st_mode & 0o777 for path in entries} == {
        "lock": 0o664,
        "wheel": 0o775,
    }
    assert [each.stat().st_mode & 0o044 for e in entries for each in e.glob("*.whl")] == [0o044]


def test_an_editable_is_used_in_place(solve, source, machine):
    folder = source("tool")
    solve("-e tool", "none")
    assert value(machine, "tool") == 1
    (folder / "tool.py").write_text("value = 22")
    assert (value(machine, "tool"), len(builds(machine))) == (22, 1)


def test_a_repository_is_locked_to_a_commit(solve, source, git, machine):
    folder = source("tool")
    for command in ("init -b main", "add .", "commit -m one"):
        git(folder, *command.split())
    first, line = git(folder, "rev-parse", "HEAD"), f"git+{folder.as_uri()}@main"
    assert solve(line, "none").json["targets"][0]["packages"][0]["commit"] == first
    source("tool", "value = 22")
    git(folder, "commit", "-am", "two")
    solve(line, "none")
    assert value(machine, "tool") == 1
    assert f"@{first}" in machine.run("export", "--format", "requirements").stdout
    assert machine.run("export", "-o", "pylock.toml").status == 0
    venv = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "-q",
        "--target",
        "out",
        "-r",
        "pylock.toml",
    ]
    subprocess.run(venv, cwd=machine.folder, env=machine.env, check=True)
    assert (machine.folder / "out/tool.py").read_text() == "value = 1"
    solve(line, "none", "", "--upgrade-package", "tool")
    assert value(machine, "tool") == 22
    assert "no branch, tag or commit" in solve(f"{line}-gone", "none").refusal["message"]


def test_code_is_run_for_metadata_only_where_needed_and_allowed(solve, source, machine):
    source("tool", static=False, requires=["numpy<2"])
    assert solve("./tool", "none", "", "--no-build").refusal["code"] == "source-build"
    assert builds(machine) == []
    result = solve("./tool", "none")
    assert result.locked == {"tool": "1.0", "numpy": "1.26.4"}
    assert "was also run" in result.finding("source-build")["message"]


def test_an_extension_is_built_last_and_cached_by_torch_and_gpu(solve, source, machine):
    source("ops", torch=True)
    for torch, gpu, count in (
        ("2.4.1", "T4", 1),
        ("2.7.1", "T4", 2),
        ("2.4.1", "T4", 2),
        ("2.4.1", "L4", 3),
    ):
        assert "cuda-nvcc-impl" in solve(f"torch=={torch}; ./ops", gpu).locked
        assert (value(machine, "ops"), len(builds(machine))) == (1, count)
    assert [env["TORCH_CUDA_ARCH_LIST"] for env in builds(machine)] == ["7.5", "7.5", "8.9"]
    assert int(builds(machine)[0]["MAX_JOBS"]) >= 1


def test_a_failed_build_is_explained_and_the_next_install_carries_on(
    solve, source, machine, server
):
    source("ops", torch=True)
    solve("./ops")
    finding = machine.run("install", "--json", BREAK="1").json["findings"][0]
    assert finding["code"] == "missing-dev-files"
    headline, cause, log = finding["message"].splitlines()
    assert ("ops 1.0 did not build" in headline, "cuda.h" in cause) == (True, True)
    assert "noise" in Path(log.removeprefix("the whole log is ")).read_text()
    server.downloads.clear()
    assert value(machine, "ops") == 1
    assert server.downloads == []


def test_a_wheel_by_its_url_is_the_only_one_of_its_name(solve, server):
    url = f"{server.root}/files/{make_wheel(server.folder, 'tool', '1.0').name}"
    make_wheel(server.folder, "tool", "2.0")
    assert solve(f"tool @ {url}", "none").locked == {"tool": "1.0"}


def test_the_newest_source_is_preferred_to_an_ancient_wheel(solve, server, sdist):
    dates = {make_wheel(server.folder, "tool", "0.1"): 2015, sdist("tool", "3.0", {}): 2026}
    make_wheel(server.folder, "tool", "3.0", tag="cp27-cp27m-manylinux1_x86_64")
    for path, year in dates.items():
        server.details[path.name] = {"upload-time": f"{year}-01-01T00:00:00Z"}
    assert solve("tool", "none").locked == {"tool": "3.0"}


@pytest.mark.parametrize(
    "line", ["./absent", "-e empty", "git+file:///a@--upload-pack=x", "svn+file:///a"]
)
def test_a_bad_place_names_its_line(solve, machine, line):
    (machine.folder / "empty").mkdir()
    result = solve(line, "none")
    assert (result.status, "environment.in:1" in result.output) == (2, True)


@pytest.mark.parametrize(
    ("script", "requires"),
    [
        ("import torch\nsetup(name='a', version='1')", []),
        ("NEEDS = ['b>1']\nsetuptools.setup(name='a', install_requires=NEEDS)", ["b>1"]),
        ("NEEDS = ['b']\nNEEDS.append('c')\nsetup(name='a', install_requires=NEEDS)", None),
        ("setup(name='a', install_requires=open('r.txt').readlines())", None),
        ("setup(name='a', **more)", None),
    ],
    ids=range(5),
)
def test_a_setup_script_is_trusted_only_where_its_values_are_plain(tmp_path, script, requires):
    (tmp_path / "setup.py").write_text(script)
    metadata = tree_metadata(tmp_path)
    assert (metadata.requires if metadata.certain else None) == requires


@pytest.mark.network
def test_a_setup_script_that_imports_torch_is_run_without_torch(machine):
    (machine.folder / "setup.py").write_text(
        "import torch, setuptools\n"
        "from torch.utils.cpp_extension import BuildExtension, CUDAExtension\n"
        "setuptools.setup(name='ops', version='.'.join('12'), install_requires=['ein' + 'ops'],\n"
        "    ext_modules=[CUDAExtension('ops', ['a.cu'])],\n"
        "    cmdclass={'build_ext': BuildExtension})\n"
    )
    (machine.folder / "a.cu").touch()
    (machine.folder / "environment.in").write_text("-e .")
    locked = machine.run("solve", "--json", "--gpu", "A100", "--driver", "535").locked
    assert locked["ops"] == "1.2"
    assert {"torch", "einops", "cuda-nvcc-impl"} <= locked.keys()
    assert not list(Path(machine.env["CUDALOCK_CACHE_DIR"]).rglob("libtorch*"))


def test_a_built_package_is_repaired_after_a_purge_of_the_cache_too(source, machine, tmp_path):
    source("purged")
    (machine.folder / "environment.in").write_text("./purged\n")
    assert machine.run("solve", "--gpu", "none", "--no-index").status == 0
    assert machine.run("install").status == 0
    for top in (machine.folder / ".cudalock", tmp_path / "cache"):
        for path in list(top.rglob("purged.py")):
            path.unlink(missing_ok=True)
    assert machine.run("install", "--reinstall").status == 0
    assert machine.run("run", "python", "-I", "-c", "import purged").status == 0
