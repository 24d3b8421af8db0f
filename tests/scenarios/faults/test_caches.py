"""A cache may be damaged, read-only or shared, and changes no answer."""

import fcntl
import os
import shutil
import zipfile

import pytest

from support.wheels import make_wheel

DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "scrambled": lambda path: path.write_bytes(path.read_bytes()[::-1]),
    "deleted": lambda path: path.unlink(),
}


def damage(folder, how, pattern="*"):
    files = [path for path in folder.rglob(pattern) if path.is_file() and not path.is_symlink()]
    assert files
    for path in files:
        DAMAGE[how](path)


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("pattern", ["*", "__init__.py"])
def test_a_damaged_cache_changes_nothing(either, how, pattern):
    lock = either.solve("2.0")
    either.run("install")
    shutil.rmtree(either.prefix)
    either.lock.unlink()
    damage(either.cache, how, pattern)
    assert either.solve("2.0") == lock
    assert either.holds("run") == "2.0"


def test_an_edit_in_place_reaches_neither_the_cache_nor_the_next_install(either):
    either.solve("2.0")
    either.run("install")
    for path in either.prefix.glob("lib/*/site-packages/*/__init__.py"):
        path.write_text("__version__ = '9.9'\n")
    assert either.holds() == "9.9"
    assert not [path for path in either.cache.rglob("__init__.py") if "9.9" in path.read_text()]
    either.run("install", "--reinstall")
    assert either.holds() == "2.0"


def test_a_read_only_cache_is_read_and_not_needed(either, mount, tmp_path):
    either.solve("1.0")
    either.run("install")
    mount("--bind", "-o", "ro", either.cache, either.cache)
    either.machine.env["TMPDIR"] = str(tmp_path)
    either.solve("2.0")
    assert either.holds("run") == "2.0"


def test_a_stand_in_cache_that_others_can_write_to_is_refused(project, tmp_path):
    project.solve("1.0")
    (spare := tmp_path / f"cudalock-{os.getuid()}").mkdir()
    spare.chmod(0o777)
    env = {"TMPDIR": str(tmp_path), "UV_CACHE_DIR": str(project.lock / "uv")}
    assert "not yours alone" in project.run("install", status=3, **env).output
    spare.chmod(0o700)
    assert project.run("install", **env).json["changed"]


def test_solves_at_once_share_a_cache_and_a_lock(either):
    lock = either.solve("2.0")
    either.lock.unlink()
    either.forget()
    processes = [either.start("solve") for _ in range(6)]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * 6, outputs
    assert either.lock.read_bytes() == lock
    assert sorted(os.listdir(either.machine.folder)) == ["cudalock.lock", "environment.in"]


def test_a_wheel_with_a_wrong_record_of_its_own_is_not_taken_for_damage(project, server):
    wheel = server.folder / "numpy-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel) as old:
        members = {name: old.read(name) for name in old.namelist()}
    members["numpy/__init__.py"] += b"# patched after the build\n"
    with zipfile.ZipFile(wheel, "w") as new:
        for name, data in members.items():
            new.writestr(name, data)
    project.solve("1.0")
    project.run("install")
    assert server.downloads.count(f"/files/{wheel.name}") == 1
    shutil.rmtree(project.prefix)
    project.run("install", "--offline")
    shutil.rmtree(project.prefix)
    damage(project.cache / "uv", "halved", "__init__.py")
    assert project.run("install", "--offline", status=3).codes == ["damaged-file"]


def test_an_edit_is_repaired_in_an_update_while_another_uv_holds_the_cache(project):
    project.solve("2.0")
    project.run("install")
    cached = project.cache.glob("uv/archive-*/*/app/__init__.py")
    next(cached).write_text("__version__ = '6.6'\n")
    project.solve("1.0")
    project.run("install")
    project.solve("2.0")
    with (project.cache / "uv" / ".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        project.run("install")
    assert project.holds() == "2.0"


@pytest.mark.parametrize("path", ["ns/__init__.py", "one-1.data/data/share/table.txt"])
def test_shared_files_and_data_files_are_checked_too(project, server, path):
    make_wheel(server.folder, "one", "1", files={path: "whole"})
    make_wheel(server.folder, "two", "1", files={"ns/__init__.py": "whole"})
    project.solve("1.0", "--gpu none", "one", "two")
    project.run("install")
    shutil.rmtree(project.prefix)
    damage(project.cache / "uv", "halved", name := path.rpartition("/")[2])
    project.run("install")
    found = [each for each in project.prefix.rglob(name) if each.parent.name in ("ns", "share")]
    assert [each.read_text() for each in found] == ["whole"]
