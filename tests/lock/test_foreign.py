import pytest

from cudalock.core.findings import BadInput
from cudalock.lock.foreign import read_foreign_lock

HEAD = """lock-version = "1.0"
created-by = "a test"
requires-python = "==3.9.*"
extras = ["gpu", "cpu"]
dependency-groups = ["old", "dev"]
default-groups = ["dev"]
"""
LINUX = {"sys_platform": "linux", "python_full_version": "3.12.0"}


def pinned(folder, *entries):
    text = HEAD
    for name, version, marker in entries:
        url = f"https://example.org/{name}-{version}-cp39-cp39-win_amd64.whl"
        text += f'[[packages]]\nname = "{name}"\nversion = "{version}"\nmarker = "{marker}"\n'
        text += f'wheels = [{{ url = "{url}", hashes = {{}} }}]\n'
    (folder / "pylock.toml").write_text(text)
    packages = read_foreign_lock(folder / "pylock.toml").packages("linux-64", LINUX)
    assert all(len(package.files) == 1 for package in packages)
    return [f"{package.name} {package.version}" for package in packages]


def test_rival_extras_of_a_pylock_give_one_release(tmp_path):
    rivals = [("torch", "2.9+cpu", "'cpu' in extras"), ("torch", "2.8", "'gpu' in extras")]
    assert pinned(tmp_path, *rivals) == ["torch 2.8"]


def test_what_a_pylock_installs_by_default_comes_first(tmp_path):
    entries = [
        ("numpy", "1.0", "'old' in dependency_groups"),
        ("numpy", "2.0", "'dev' in dependency_groups"),
        ("ops", "1.0", "'old' in dependency_groups"),
        ("colorama", "1.0", "'gpu' in extras and sys_platform == 'win32'"),
    ]
    assert pinned(tmp_path, *entries) == ["numpy 2.0", "ops 1.0"]


def test_a_pylock_that_installs_a_package_twice_is_refused(tmp_path):
    twice = [("torch", version, "os_name != ''") for version in ("2.8", "2.9")]
    with pytest.raises(BadInput, match=r"cannot be read: Multiple packages .*torch"):
        pinned(tmp_path, *twice)
