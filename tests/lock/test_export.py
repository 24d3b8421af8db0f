import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from uv import find_uv_bin

from cudalock.core.findings import BadInput
from cudalock.cuda.target import Gpu
from cudalock.cuda.values import Capability
from cudalock.files.storage import parse_toml
from cudalock.lock.exports.formats import FORMATS, format_for, render
from cudalock.lock.file import read_lock, write_lock
from cudalock.lock.model import Lock
from support.locks import lock_packages, locked_file, locked_target, make_sdist
from support.wheels import make_wheel

STRICT = ["--no-deps", "--require-hashes", "--no-index"]
INSTALLERS = {
    "pip": [sys.executable, "-m", "pip", "install", "--no-cache-dir", *STRICT],
    "uv": [find_uv_bin(), "pip", "install", "--no-config", "--python", sys.executable, *STRICT],
}


@pytest.fixture
def packages(machine, server, tmp_path):
    """Remote and local files, in plain and awkward places."""
    folder = machine.folder
    sdist = make_sdist(server.folder, "source", "1.0", make_wheel(tmp_path, "source", "1.0"))
    remote = make_wheel(server.folder, "remote", "1.0+cu128", requires=["not-locked"])
    return [
        locked_file(make_wheel(folder / "a #b ${HOME} 'c'", "awkward", "1.0"), lock_dir=folder),
        locked_file(make_wheel(folder / "wheels", "local", "1.0"), lock_dir=folder),
        locked_file(remote, server=server, dependencies=["local"]),
        locked_file(sdist, server=server),
    ]


@pytest.mark.parametrize(
    ("installer", "name"),
    [("pip", "requirements.txt"), ("uv", "requirements.txt"), ("uv", "pylock.toml")],
)
def test_real_installers_take_the_export_and_check_its_hashes(machine, packages, installer, name):
    if installer == "pip":
        pytest.importorskip("pip")
    out = machine.folder / "out"
    out.mkdir()

    def install(locked):
        lock_packages(machine.folder, *locked)
        assert machine.run("export", "-o", out / name).status == 0
        command = [*INSTALLERS[installer], "--target", "site", "-r", name]
        return subprocess.run(command, cwd=out, env=machine.env, capture_output=True, text=True)

    refused = install([replace(packages[1], sha256="0" * 64)])
    assert refused.returncode != 0
    assert "0" * 64 in refused.stderr
    done = install(packages)
    assert done.returncode == 0, done.stderr
    found = sorted(path.parent.name for path in out.glob("site/*/__init__.py"))
    assert found == ["awkward", "local", "remote", "source"]


def test_pylock_follows_the_standard(machine, packages):
    pylock = pytest.importorskip("packaging.pylock")
    target = locked_target(packages, python="3.11.4")
    lock = pylock.Pylock.from_dict(
        parse_toml(render(target, "pylock", machine.folder, machine.folder))
    )
    assert list(lock.requires_python.filter(["3.11.3", "3.11.4", "3.12.0"])) == ["3.11.4"]
    assert lock.packages[1].wheels[0].path == "wheels/local-1.0-py3-none-any.whl"
    assert lock.packages[2].dependencies == [{"name": "local"}]
    assert lock.tool["cudalock"]["cuda"] == "12.8"


@pytest.mark.parametrize("format", FORMATS)
def test_a_gpus_name_cannot_leave_its_comment(format, tmp_path):
    target = read_lock(Path(__file__).with_name("version-1.lock")).targets[0]
    gpus = (Gpu("A100\n--index-url x", Capability(8, 0)),)
    machine = replace(target.solved_for, gpus=gpus)
    remote = tuple(package for package in target.packages[:-1] if not package.path)
    target = replace(target, solved_for=machine, packages=remote, toolchain=None)
    lines = render(target, format, tmp_path, tmp_path).splitlines()
    assert [line[0] for line in lines if "--index-url" in line] == ["#"]


def test_standard_output_and_json_carry_the_chosen_target(machine, packages):
    targets = locked_target(packages[:1], name="one"), locked_target(packages[2:], name="two")
    write_lock(Lock(targets), machine.folder / "cudalock.lock")
    assert machine.run("export", "--format", "requirements").status == 2
    arguments = ["export", "--format", "requirements", "--target", "two"]
    text = machine.run(*arguments).stdout
    assert "--no-deps" in text
    assert f"remote @ {packages[2].url} \\\n    --hash=sha256:{packages[2].sha256}\n" in text
    assert "awkward" not in text
    assert machine.run(*arguments, "--json").json["text"] == text


@pytest.mark.parametrize("output", ["mine.txt", "sub/../mine.txt", "link.txt", "cudalock.lock"])
def test_an_export_never_replaces_a_lock(machine, output):
    before = lock_packages(machine.folder).read_text()
    (machine.folder / "mine.txt").write_text(before)
    (machine.folder / "link.txt").symlink_to("mine.txt")
    (machine.folder / "sub").mkdir()
    result = machine.run("export", "--lock", "mine.txt", "--format", "pylock", "-o", output)
    assert result.status == 2
    assert (machine.folder / output).read_text() == before


def test_a_files_name_implies_its_format():
    names = ["gpu.txt", "out/pylock.toml", "pylock.a100.toml"]
    assert [format_for(Path(name)) for name in names] == ["requirements", "pylock", "pylock"]
    for name in ("cudalock.lock", "pyproject.toml", "pylock.a.b.toml"):
        with pytest.raises(BadInput, match="implies no export format"):
            format_for(Path(name))
