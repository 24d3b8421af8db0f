from pathlib import Path

import pytest

from cudalock.core.findings import BadInput
from cudalock.lock.file import dumps, read_lock

VERSION_1 = Path(__file__).with_name("version-1.lock")


def test_a_version_1_lock_opens_whole():
    assert dumps(read_lock(VERSION_1)) == VERSION_1.read_text()


def test_a_lock_survives_a_windows_checkout(tmp_path):
    (tmp_path / "lock").write_bytes(VERSION_1.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_lock(tmp_path / "lock") == read_lock(VERSION_1)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("version = 1\n", "version = 3\n", "version 3 lock"),
        ("[target.runs-on]", "<<<<<<< HEAD", "merge conflicts, the first in line 24"),
        ('sha256 = "1111', 'sha256 = "zzzz', "package ops: .* not a valid sha256"),
        ('source = "wheel"\npath', "path", "package ops: 'source' is missing"),
        ('name = "default"', 'name = "../up"', "not a valid name"),
        ("example.org/", "example.org/ --no-deps ", "not a valid url"),
        ('capability = "8.0"', "capability = 8.0", "wrong type"),
    ],
)
def test_a_damaged_lock_names_the_cause(tmp_path, old, new, words):
    (tmp_path / "lock").write_text(VERSION_1.read_text().replace(old, new, 1))
    with pytest.raises(BadInput, match=words):
        read_lock(tmp_path / "lock")
