import os

from cudalock.system.files import remove


def test_a_folder_deeper_than_the_recursion_limit_and_the_longest_path_is_removed(tmp_path):
    top, spare, outside = tmp_path / "top", tmp_path / "spare", tmp_path / "outside"
    (outside / "kept").mkdir(parents=True)
    top.mkdir()
    (top / "link").symlink_to(outside)
    for _ in range(1500):
        spare.mkdir()
        top.rename(spare / "deeper")
        spare.rename(top)
    remove(top)
    assert (os.listdir(tmp_path), os.listdir(outside)) == (["outside"], ["kept"])
