"""What `add` and `remove` make of particular lines and layouts."""

import pytest

from cudalock.commands.edit import environment_yml, lines, pyproject
from cudalock.commands.edit.requirements import Addition
from cudalock.cuda.values import PythonVersion

INDEX = "--extra-index-url https://example.org/simple"
HASH = "--hash=sha256:ab"
WHEEL = "https://example.org/a-1.0%2Bcu12-py3-none-any.whl"
PROJECT = '[project]\nname = "x"\n'


def on_linux(line):
    return Addition(line, [(PythonVersion(3, 11), "linux-64")])


@pytest.mark.parametrize(
    ("before", "added", "after"),
    [
        (f"a==1 {INDEX}\n", "a==2", f"a==2 {INDEX}\n"),
        (f"a==1 {HASH}\n", "a[x]", f"a[x]==1 {HASH}\n"),
        (f"a==1 \\\n  {HASH}\n", "a==2 --hash=sha256:cd", "a==2 --hash=sha256:cd\n"),
        (f"{WHEEL}  # why\n", "a==2", "a==2  # why\n"),
        ("a-1.0-py3-none-any.whl\n", WHEEL, f"{WHEEL}\n"),
        (f"{WHEEL}\n", "a[x]", f"a[x] @ {WHEEL}\n"),
        ("a[x]==1; os_name!='nt'\n", WHEEL, f"a[x] @ {WHEEL} ; os_name!='nt'\n"),
        ("-e git+https://example.org/x#egg=a[x]\n", "a==2", "a[x]==2\n"),
        ("a[x]==1\n", "a[y,X]", "a[x,y]==1\n"),
        ("a==1 ; os_name == 'posix'\n", "a==2", "a==2 ; os_name == 'posix'\n"),
        ("a==1; os_name=='nt'\n", "a==2", "a==1; os_name=='nt'\na==2\n"),
        ("a==1; os_name=='nt'\n", 'a==2 ; os_name == "nt"', "a==2; os_name=='nt'\n"),
        (
            "a==1; os_name=='nt'\na==1; os_name!='nt'\n",
            "a==2",
            "a==1; os_name=='nt'\na==2; os_name!='nt'\n",
        ),
        (
            "a<2; os_name!='nt'\n",
            "a @ https://example.org/a.whl",
            "a @ https://example.org/a.whl ; os_name!='nt'\n",
        ),
        ("conda:forge::a=1=*cuda*\n", "a=2", "conda:forge::a=2=*cuda*\n"),
        ("conda:a=1=py39_0\n", "a=2", "conda:a=2\n"),
        ("a>=1\n", "conda:a", "conda:a>=1\n"),
        ("-e ./ops\n", "./ops[x]", "-e ./ops[x]\n"),
        ("-e git+https://example.org/a#egg=a  # c\n", "a==2", "a==2  # c\n"),
        ("pip install a b\n", "pip>=20", "pip install a b\npip>=20\n"),
        ("pip install a==1 b\n", "a>=2", "pip install 'a>=2' b\n"),
        ("-r a.txt\n", "-r b.txt", "-r a.txt\n-r b.txt\n"),
        (f"{INDEX}\n", INDEX, f"{INDEX}\n"),
        (f"{INDEX}\n", f"{INDEX}2", f"{INDEX}\n{INDEX}2\n"),
        ("a\nb\r\n", "c", "a\nb\r\nc\r\n"),
        ("a\r\nb", "c", "a\r\nb\r\nc\r\n"),
        ("a \\\n", "c", "a \\\n\nc\n"),
        ("", "c", "c\n"),
    ],
)
def test_adding_to_lines(before, added, after):
    assert lines.add(before, on_linux(added)) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"a==1 {HASH} {INDEX}  # why\nb\n", f"{INDEX}  # why\nb\n"),
        (f"{WHEEL}\n./wheels/A-1-py3-none-any.whl\nb\n", "b\n"),
        ("A==1 --config-settings x=y\nb\n", "b\n"),
        ("pip install -q 'a<2' b\n", "pip install -q b\n"),
        ("pip install -q a\nb\n", "b\n"),
        ("conda install -c a a b\n", "conda install -c a b\n"),
        ("a \\\n\nb\n", "b\n"),
        ("-e git+https://example.org/x#egg=a\nb", "b"),
    ],
)
def test_removing_from_lines(before, after):
    assert lines.remove(before, "a") == after


@pytest.mark.parametrize(
    ("before", "part", "after"),
    [
        (
            'dependencies = [\n  "a"\n  # "old",\n]\n',
            "",
            'dependencies = [\n  "a",\n  "c"\n  # "old",\n]\n',
        ),
        (
            "dependencies = [\n  # none yet\n]\n",
            "",
            'dependencies = [\n  # none yet\n    "c",\n]\n',
        ),
        ("dependencies = []\n", "", 'dependencies = [\n    "c",\n]\n'),
        ("\n# next\n[tool.x]\n", "", 'dependencies = [\n    "c",\n]\n\n# next\n[tool.x]\n'),
        ('[project.urls]\na = "b"', "", 'dependencies = [\n    "c",\n]\n[project.urls]\na = "b"'),
        ("", "group:dev", '\n[dependency-groups]\ndev = [\n    "c",\n]\n'),
        (
            "[dependency-groups]\nMy_Dev = ['a']\n",
            "group:my-dev",
            "[dependency-groups]\nMy_Dev = ['a', 'c']\n",
        ),
        (
            'optional-dependencies = { a = ["a"] }\n',
            "extra:b",
            'optional-dependencies = { a = ["a"], b = ["c"] }\n',
        ),
        (
            "optional-dependencies.a = []\n",
            "extra:b",
            'optional-dependencies.a = []\noptional-dependencies.b = [\n    "c",\n]\n',
        ),
    ],
)
def test_adding_to_a_pyproject(before, part, after):
    assert pyproject.add(PROJECT + before, on_linux("c"), part) == PROJECT + after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('["a"]', "[]"),
        ('["b", "a"]', '["b"]'),
        ('[ "b", "a", ]', '[ "b", ]'),
        ('["a",  # first\n "b"]', '[  # first\n "b"]'),
        ('[\n "b",\n "a"]', '[\n "b",\n ]'),
        ('[ "b"\n, "a"\n, "c"\n]', '[ "b"\n,\n "c"\n]'),
    ],
)
def test_removing_from_a_pyproject(before, after):
    text = f"{PROJECT}dependencies = "
    assert pyproject.remove(text + before, "a", "") == text + after


@pytest.mark.parametrize(
    ("before", "added", "after"),
    [
        ("\n- forge::a=1.0\n", "a=2.0", "\n- forge::a=2.0\n"),
        ("\n- a=1  # [win]\n- a=1  # [linux]\n", "a=2", "\n- a=1  # [win]\n- a=2  # [linux]\n"),
        (f"\n- pip:\n  - a==1 {INDEX}\n", "a==2", f"\n- pip:\n  - a==2 {INDEX}\n"),
        ("\n- pip:\n  - b\n", "a", "\n- a\n- pip:\n  - b\n"),
        ("\n- b\n- pip:\n", "pip:a", "\n- b\n- pip:\n    - a\n"),
        ("\nname: x", "a", "\n  - a\nname: x"),
        (" [b]", "a>=1,<2", ' [b, "a>=1,<2"]'),
        ("\n- b", "yes", '\n- b\n- "yes"\n'),
    ],
)
def test_adding_to_an_environment_yml(before, added, after):
    assert environment_yml.add(f"dependencies:{before}", on_linux(added)) == f"dependencies:{after}"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("\n- b\n- >-\n  a\n- c\n", "\n- b\n- c\n"),
        ("\n- b\n- pip:\n  # why\n  - a\n- c\n", "\n- b\n  # why\n- c\n"),
        ("\n- b\n- pip: [a]\n- c\n", "\n- b\n- c\n"),
        (" [b, {pip: [a]}]", " [b]"),
        (f"\n- pip:\n  - a {INDEX}\n", f"\n- pip:\n  - {INDEX}\n"),
    ],
)
def test_removing_from_an_environment_yml(before, after):
    assert environment_yml.remove(f"dependencies:{before}", "a") == f"dependencies:{after}"


@pytest.mark.parametrize(
    "text", ["x: &all [a]\ndependencies: *all\n", "x: &one a\ndependencies:\n- *one\n- b\n"]
)
def test_what_an_alias_shares_is_not_edited(text):
    with pytest.raises(ValueError, match=r"alias|anchor"):
        environment_yml.remove(text, "a")
