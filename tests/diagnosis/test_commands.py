"""One remedy, as each tool's command."""

import pytest

from cudalock.diagnosis.commands import ANYWHERE, Tools, render
from cudalock.diagnosis.remedies import Install, KnownPackage, Reinstall, SetVariable, Uninstall

PIP = Tools(python="/env/python", root="/env")
UV = Tools(python="/env/python", root="/env", has_pip=False)
LOCKED = Tools(python="/env/python", root="/env", has_pip=False, is_locked=True)
BOUND = Install(["numpy<2"])
LOST = Reinstall(KnownPackage("hub", "1.0"))


@pytest.mark.parametrize(
    ("remedy", "tools", "command"),
    [
        (BOUND, ANYWHERE, 'pip install "numpy<2"'),
        (BOUND, PIP, "/env/python -m pip install 'numpy<2'"),
        (BOUND, UV, "uv pip install --python /env/python 'numpy<2'"),
        (BOUND, LOCKED, "add numpy<2 to the input, and run `cudalock solve`"),
        (Install(["numpy<2"], with_conda=True), PIP, "conda install -p /env 'numpy<2'"),
        (LOST, PIP, "/env/python -m pip install --force-reinstall --no-deps hub==1.0"),
        (LOST, LOCKED, "cudalock install --reinstall"),
        (
            Reinstall(KnownPackage("hub", "1.0", from_conda=True)),
            UV,
            "conda install -p /env --force-reinstall hub=1.0",
        ),
        (Uninstall(["hub"]), PIP, "/env/python -m pip uninstall -y hub"),
        (
            Uninstall(["hub"], then=LOST),
            LOCKED,
            "uv pip uninstall --python /env/python hub && cudalock install --reinstall",
        ),
        (SetVariable("A"), PIP, "unset A"),
        (SetVariable("A", "/my lib", prepend=True), PIP, "export A='/my lib'${A:+:$A}"),
    ],
)
def test_a_remedy_is_worded_for_the_tool_at_hand(remedy, tools, command):
    assert render([remedy], tools) == command
