from pathlib import Path

import pytest

from cudalock.core.findings import BadInput
from cudalock.lock.file import dumps, read_lock, with_contents_hash

VERSION_1 = Path(__file__).with_name("version-1.lock")
VERSION_2 = Path(__file__).with_name("version-2.lock")


@pytest.mark.parametrize("path", [VERSION_1, VERSION_2], ids=["version 1", "version 2"])
def test_a_released_lock_opens_whole(path):
    assert dumps(read_lock(path)) == path.read_text()


def test_a_released_lock_keeps_its_seal():
    for target in read_lock(VERSION_2).targets:
        assert target.contents_hash
        assert not target.is_edited
        assert with_contents_hash(target) == target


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
        ('name = "default"\n', "", "lock: 'name' is missing"),
        ('name = "default"', 'name = "default\\n"', "not a valid name"),
        ('"https://example.org/torch', '"ssh://example.org/torch', "torch: .* not a valid url"),
        ("build-number = 3\n", "", "package msgpack-python: 'build-number' is missing"),
        ('source = "conda"', 'source = "egg"', "msgpack-python: 'egg' is not a valid source"),
        ('cuda = "12.8"', 'flags = ["--pre", "-x"]', "'-x' is not a valid flag"),
        ('nvcc-from = "conda"', "", "'nvcc-from' is missing"),
        ("GREETING", '"A B"', "'A B' is not a valid variable"),
    ],
)
def test_a_damaged_lock_names_the_cause(tmp_path, old, new, words):
    (tmp_path / "lock").write_text(VERSION_1.read_text().replace(old, new, 1))
    with pytest.raises(BadInput, match=words):
        read_lock(tmp_path / "lock")
