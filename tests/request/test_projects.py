"""pyproject.toml, and requirements files as projects have them."""

import pytest

from cudalock.core.findings import BadInput
from cudalock.request.formats.registry import find_input
from cudalock.request.model import Options
from cudalock.request.reading import read_request

STANDARD = """
[project]
name = "My_Model"
requires-python = ">=3.10"
dependencies = ["torch>=2", "ops", "Plain"]
[project.optional-dependencies]
plots = ["matplotlib"]
all = ["my-model[plots]; sys_platform == 'linux'", "rich"]
[dependency-groups]
test = ["pytest"]
dev = ["ruff", { include-group = "test" }]
[tool.uv]
constraint-dependencies = ["numpy<2"]
[tool.uv.sources]
torch = [{ index = "gpu", extra = "all" }]
ops = { git = "https://example.org/ops.git", tag = "v1", subdirectory = "src" }
[[tool.uv.index]]
name = "gpu"
url = "https://example.org/cu128"
explicit = true
[[tool.uv.index]]
url = "https://example.org/company"
"""
POETRY = """
[tool.poetry.dependencies]
python = "^3.10"
torch = { version = "2.4.1", source = "gpu" }
numpy = [{ version = "~1.26", python = "<3.13" }, { version = "^2.1", python = ">=3.13" }]
jax = { version = "^0.4.3", extras = ["cuda12"], optional = true }
rich = "*"
ops = { path = "ops", develop = true }
[tool.poetry.extras]
jax = ["jax"]
[tool.poetry.group.dev.dependencies]
pytest = ">=7,!=8.0.1"
[[tool.poetry.source]]
name = "gpu"
url = "https://example.org/cu121"
priority = "explicit"
"""


@pytest.fixture
def read(tmp_path):
    def run(text, name="pyproject.toml", **flags):
        (tmp_path / name).write_text(text)
        return read_request([tmp_path / name], Options(**flags))

    return run


def test_a_standard_project(read):
    request = read(STANDARD)
    assert request.lines == [
        "ops @ git+https://example.org/ops.git@v1#subdirectory=src",
        "plain",
        "torch>=2",
    ]
    assert (str(request.options.python), str(request.constraints[0])) == (">=3.10", "numpy<2")
    assert request.options.extra_index_urls == ("https://example.org/company",)
    assert (request.wanted[0].index, request.wanted[0].origin[-2:]) == (None, ":5")
    assert "the extra plots, the extra all, the group test" in request.notes[0].message


def test_extras_and_groups(read, monkeypatch):
    monkeypatch.setenv("UV_INDEX_GPU_PASSWORD", "a/b")
    request = read(STANDARD, extras=("all",), groups=("dev",))
    assert {'matplotlib; sys_platform == "linux"', "rich", "ruff", "pytest"} < set(request.lines)
    assert request.wanted[0].index == "https://:a%2Fb@example.org/cu128"


def test_poetry(read):
    request = read(POETRY, extras=("jax",), groups=("dev",))
    assert request.lines == [
        "jax[cuda12]<0.5.0,>=0.4.3",
        'numpy<1.27,>=1.26; python_version < "3.13"',
        'numpy<3.0,>=2.1; python_version >= "3.13"',
        "ops @ -e ./ops",
        "pytest!=8.0.1,>=7",
        "rich",
        "torch==2.4.1",
    ]
    assert request.wanted[0].index == "https://example.org/cu121"
    assert str(request.options.python) == "<4.0,>=3.10"


def test_dynamic_dependencies_come_from_their_file(read, tmp_path):
    (tmp_path / "base.txt").write_text("torch")
    text = "[project]\ndynamic = ['dependencies']\n"
    assert read(text).lines == ["-e ."]
    assert read(f"{text}[tool.setuptools.dynamic]\ndependencies.file = 'base.txt'").lines == [
        "torch"
    ]


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("[project\n", {}, "line 1"),
        ("[project]\ndependencies = 'torch'", {}, "list of strings"),
        ("[project]\ndependencies = ['a']\n[tool.uv]\nsources = 1", {}, "not laid out"),
        ("[project]\ndependencies = [\n'torch>>2']", {}, "toml:3"),
        ("[dependency-groups]\na = [{include-group = 'a'}]", {"groups": ("a",)}, "includes itself"),
        ("[tool.poetry.dependencies]\na = '^^'", {}, "constraint"),
        (STANDARD, {"extras": ("gpu",)}, "--extra gpu"),
    ],
    ids=range(7),
)
def test_a_bad_project_names_the_cause(read, text, flags, words):
    with pytest.raises(BadInput, match=words):
        read(text, **flags)


def test_a_freeze_from_another_machine(read):
    lines = [
        "absl-py @ file:///croot/absl-py_17/work",
        "numpy @ file:///croot/dist/numpy-2.0.1-cp310-cp310-linux_x86_64.whl#sha256=12",
        "pkg_resources==0.0.0",
        "jax==0.4.25 -f https://example.org/jax.html --no-build-isolation",
    ]
    request = read("\n".join(lines), "requirements.txt")
    assert request.lines == ["absl-py", "jax==0.4.25", "numpy==2.0.1"]
    assert request.options.find_links == ("https://example.org/jax.html",)
    said = "".join(note.message for note in request.notes)
    assert all(word in said for word in ("absl-py", "pkg_resources", "--no-build-isolation"))


def test_the_one_obvious_file_is_the_input(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.ruff]")
    (tmp_path / "environment.yml").write_text("# Exported by cudalock")
    (tmp_path / "requirements.txt").write_text("torch")
    path, notes = find_input(tmp_path)
    assert (path.name, "requirements.txt is the input" in notes[0].message) == (
        "requirements.txt",
        True,
    )
    (tmp_path / "pyproject.toml").write_text(STANDARD)
    with pytest.raises(BadInput, match=r"requirements\.txt and pyproject\.toml"):
        find_input(tmp_path)


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "asks for no package"), ("[project]\nname =\u00a0'a'", "no-break space")],
)
def test_an_empty_or_pasted_project_names_the_cause(read, text, words):
    with pytest.raises(BadInput, match=words):
        read(text)
