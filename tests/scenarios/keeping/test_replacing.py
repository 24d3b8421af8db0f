"""An export replaces only what an export wrote."""

import pytest

BY_HAND = {
    "constraints.txt": "other<2\n",
    "requirements.txt": "-r base.txt\n",
    "pylock.toml": "lock-version = '1.0'\n",
    "environment.yml": "name: mine  # not Exported by cudalock\n",
}


@pytest.mark.parametrize("name", BY_HAND)
def test_a_file_that_was_written_by_hand_stays(solve, machine, server, name):
    (machine.folder / name).write_text(BY_HAND[name])
    server.failures["/"] = 503  # a solve that started would end with another status
    refused = solve("numpy", f"--gpu none -o {name}")
    assert (refused.status, "is not an earlier export" in refused.stdout) == (2, True)
    server.failures.clear()
    assert solve(None, "--gpu none").status == 0
    assert machine.run("export", "-o", name).status == 2
    assert (machine.folder / name).read_text() == BY_HAND[name]


def test_an_export_is_replaced_until_it_is_edited(solve, machine):
    recipe = machine.folder / "Dockerfile"
    recipe.touch()
    assert solve("numpy", "--gpu none -o Dockerfile").status == 0
    exported = recipe.read_bytes()
    first, _, *rest = exported.splitlines(keepends=True)
    without_checksum = b"".join([first, *rest])  # as cudalock 0.1 wrote it
    for earlier in (exported.replace(b"\n", b"\r\n"), without_checksum):
        recipe.write_bytes(earlier)
        assert machine.run("export", "-o", "Dockerfile").status == 0
        assert recipe.read_bytes() == exported
    edited = exported + b'CMD ["python", "train.py"]\n'
    recipe.write_bytes(edited)
    refused = machine.run("export", "-o", "Dockerfile")
    assert (refused.status, "was edited after" in refused.stderr) == (2, True)
    assert recipe.read_bytes() == edited
