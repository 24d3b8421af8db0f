"""Failures of uv and of activation scripts."""

import pytest

from cudalock.core.findings import Refused
from cudalock.install.environment import activated
from support.wheels import make_wheel


def test_a_wheel_that_uv_rejects_is_reported_in_uvs_words(machine, server):
    files = {"odd/__init__.py": "", "odd-1.0.data/nowhere/file": ""}
    make_wheel(server.folder, "odd", "1.0", files=files)
    (machine.folder / "environment.in").write_text("odd\n")
    assert machine.run("solve", "--gpu", "none", "--index-url", server.url).status == 0
    result = machine.run("install", "--json")
    assert (result.status, "nowhere" in result.finding("install-failed")["message"]) == (1, True)


def test_an_activation_script_that_ends_the_shell_is_quoted(tmp_path):
    script = tmp_path / "etc/conda/activate.d/tool.sh"
    script.parent.mkdir(parents=True)
    script.write_text("echo 'no licence server'; exit 1\n")
    with pytest.raises(Refused) as raised:
        activated(tmp_path, {"PATH": "/usr/bin:/bin"})
    (finding,) = raised.value.findings
    assert (finding.code, finding.message.splitlines()[1]) == (
        "activation-failed",
        "no licence server",
    )
