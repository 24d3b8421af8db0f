"""Archives that are not what was locked, that reach outside, or that never end."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import pytest

from cudalock.build.unpacking import unpack
from cudalock.core.findings import Refused
from support.conda import conda_package
from support.locks import lock_packages, locked_file
from support.wheels import make_wheel


def assert_nothing_installed(project, tmp_path):
    assert not (project.prefix / "bin").exists()
    assert not [path for path in tmp_path.rglob("escaped") if project.cache not in path.parents]


@pytest.mark.parametrize("name", ["../" * 5 + "escaped", "{tmp}/escaped"])
@pytest.mark.parametrize("kind", ["wheel", "conda", "old conda"])
def test_a_path_outside_the_prefix_installs_nothing(project, server, tmp_path, kind, name):
    name = name.format(tmp=tmp_path)
    if "conda" in kind:
        files = {name: "x"}
        conda_package(server.folder / "conda-forge", "evil-1-0", files=files, old="old" in kind)
    else:
        make_wheel(server.folder, "evil", "1", files={name: "x"})
    project.solve("1.0", "--gpu none", "conda:evil" if "conda" in kind else "evil")
    for _ in ("cold", "cached"):
        assert "evil" in project.run("install", status=1).output
    assert_nothing_installed(project, tmp_path)


@pytest.mark.sample
def test_a_conda_package_cannot_write_through_its_own_link(project, server, tmp_path):
    files = {"share/out": tmp_path, "share/out/escaped": "x"}
    conda_package(server.folder / "conda-forge", "evil-1-0", files=files)
    project.solve("1.0", "--gpu none", "conda:evil")
    project.run("install", status=1)
    assert_nothing_installed(project, tmp_path)


def test_a_replaced_file_installs_nothing(either, server, tmp_path):
    either.solve("1.0")
    for path in server.folder.rglob("numpy-1.0-*"):
        path.write_bytes(path.with_name(path.name.replace("1.0", "2.0")).read_bytes())
    assert either.run("install", status=1).codes == ["hash-mismatch"]
    assert_nothing_installed(either, tmp_path)


@pytest.mark.parametrize("filename", ["a.tar.gz", "a.zip"])
def test_an_sdist_stays_in_its_folder(tmp_path, filename):
    stream = io.BytesIO()
    if filename.endswith(".zip"):
        with zipfile.ZipFile(stream, "w") as zipped:
            zipped.writestr("../escaped", "")
    else:
        with tarfile.open(fileobj=stream, mode="w:gz") as tar:
            tar.addfile(tarfile.TarInfo("../escaped"))
    with pytest.raises(Refused, match="outside"):
        unpack(stream, filename, tmp_path / "source")
    assert not list(tmp_path.rglob("escaped"))


def add_zeros(path: Path):
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        zipped.writestr("zeros", bytes(1 << 20))
        zipped.getinfo("zeros").file_size = 3 << 30  # the directory is all that may be read


def test_a_zip_bomb_is_refused_unopened(project, server, tmp_path):
    add_zeros(wheel := make_wheel(server.folder, "bomb", "1"))
    project.ask("1.0", "--gpu none", "bomb")
    assert "100 times its size" in project.machine.run("solve").stderr
    assert not project.lock.exists()
    lock_packages(project.machine.folder, locked_file(wheel, server=server))
    assert "100 times its size" in project.run("install", status=1).output
    with wheel.open("rb") as stream, pytest.raises(Refused, match="100 times its size"):
        unpack(stream, "bomb.zip", tmp_path / "source")


@pytest.mark.parametrize("name", ["../evil-1-0/escaped", "{tmp}/precious"])
def test_a_conda_packages_list_cannot_name_files_outside(project, server, tmp_path, name):
    (tmp_path / "precious").write_text("x")
    row = {"_path": name.format(tmp=tmp_path), "path_type": "hardlink"}
    listing = {"info/paths.json": json.dumps({"paths": [row], "paths_version": 1})}
    conda_package(server.folder / "conda-forge", "evil-1-0", files={"escaped": "x"}, info=listing)
    project.solve("1.0", "--gpu none", "conda:evil")
    result = project.machine.run("install")
    assert (tmp_path / "precious").read_text() == "x"
    assert_nothing_installed(project, tmp_path)
    assert result.status == 1
    assert "evil" in result.output


def test_the_guard_does_not_depend_on_a_packages_file_name(project, server, tmp_path):
    row = {"_path": "../evil-1-0/escaped", "path_type": "hardlink"}
    listing = {"info/paths.json": json.dumps({"paths": [row], "paths_version": 1})}
    channel = server.folder / "conda-forge"
    path = conda_package(channel, "evil-1-0", files={"escaped": "x"}, info=listing)
    path.rename(path.with_name("evil-1.0-0.conda"))
    index = path.with_name("repodata.json")
    index.write_text(index.read_text().replace(path.name, "evil-1.0-0.conda"))
    project.solve("1.0", "--gpu none", "conda:evil")
    assert project.run("install", status=1).codes == ["damaged-file"]
    assert_nothing_installed(project, tmp_path)


def test_a_wheel_behind_a_password_is_screened_too(project, server):
    make_wheel(server.folder, "evil", "1", files={"../escaped": "x"})
    server.authorization = "Basic bWU6c2VjcmV0"
    project.machine.env["PIP_INDEX_URL"] = server.url.replace("//", "//me:secret@")
    project.solve("1.0", "--gpu none", "evil")
    assert project.run("install", status=1).codes == ["damaged-file"]
