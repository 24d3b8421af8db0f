"""`cudalock init` in a clone."""

import json
import shutil

import pytest


@pytest.fixture(autouse=True)
def common(world):
    for name in ("numpy", "tqdm", "gradio", "einops", "pip"):
        world.publish(f"{name} 1.0", "2020-01-01")
        world.publish(f"{name} 1.9")
    world.publish("pyyaml 6.0", files={"yaml/__init__.py": ""})


def test_each_line_says_where_it_came_from(world):
    world.write("requirements.txt", "numpy\n")
    world.write("README.md", "# Title\n\n    pip install tqdm==1.0\n")
    world.write("train.py", "import os, numpy, tqdm\nimport yaml\nimport helper\n")
    world.write("helper.py", "")
    assert world.init().locked == {"numpy": "1.9", "tqdm": "1.0", "pyyaml": "6.0"}
    assert world.written() == {
        "-r requirements.txt": "the project's own list",
        "tqdm==1.0": "README.md:3",
        "pyyaml": "train.py:2 imports yaml",
    }
    assert world.machine.run("check").status == 0


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (
            "setup.py",
            "from setuptools import setup\nsetup(install_requires=['einops'], version=v())",
        ),
        ("Dockerfile", "FROM base\nRUN pip install --no-cache-dir \\\n  # why\n  einops && true\n"),
        ("README.md", "```\nconda install -c conda-forge einops cudatoolkit=10.1\n```"),
        ("requirements/base.txt", "einops"),
        (
            "study.ipynb",
            json.dumps({"cells": [{"cell_type": "code", "source": ["%time\n", "import einops"]}]}),
        ),
    ],
)
def test_every_kind_of_statement_is_read(world, path, text):
    world.write(path, text)
    assert world.init().locked == {"einops": "1.9"}


def test_the_date_is_that_of_the_code_and_chooses_python(world):
    world.write("train.py", "import numpy")
    world.commit("2021-03-01")
    world.write("README.md", "A later change")
    world.commit("2025-01-01")
    result = world.init()
    assert result.locked == {"numpy": "1.0"}
    assert "--as-of 2021-03-01" in world.written()
    assert 'python = "3.8"' in (world.folder / "cudalock.lock").read_text()


def test_demos_and_optional_imports_add_nothing(world):
    world.write("train.py", "import numpy\ntry:\n import tqdm\nexcept ImportError:\n pass")
    world.write("gradio_demo.py", "import gradio")
    world.write("serve/worker.py", "import einops")
    sections = (
        "## Install\npip install numpy\n## Serving\npip install einops\npython serve/worker.py"
    )
    world.write("README.md", sections)
    assert world.init().locked == {"numpy": "1.9"}


def test_guesses_and_addresses_are_only_proposed(world):
    world.publish("clip 0.2")
    world.publish("mystery 1.0", files={"other/__init__.py": ""})
    world.write("train.py", "import numpy, clip, mystery")
    world.write("README.md", "pip install git+https://example.org/some/tool.git")
    result = world.init()
    assert result.locked == {"numpy": "1.9"}
    assert {"mystery", "git+https://example.org/some/tool.git"} < set(world.proposed())
    assert result.codes.count("version-skew") == 2


def test_a_file_list_confirms_a_name_that_no_table_has(world):
    world.publish("rare-tool 1.0", code="def run(): pass")
    world.write("train.py", "from rare_tool import run")
    assert world.init().locked == {"rare-tool": "1.0"}


def test_an_input_is_never_overwritten(world):
    world.write("train.py", "import numpy")
    world.write("environment.in", "numpy<1.9  # mine\n")
    assert world.init().locked == {"numpy": "1.0"}
    assert (world.folder / "environment.in").read_text() == "numpy<1.9  # mine\n"


def test_a_refusal_writes_nothing_and_shows_what_was_tried(world):
    world.write("requirements.txt", "nowhere==1.0")
    result = world.init()
    assert result.status == 1
    assert "\n-r requirements.txt  # " in result.finding("input-chosen")["message"]
    assert [path.name for path in world.folder.iterdir()] == ["requirements.txt"]


@pytest.mark.parametrize("name", ["a\ngradio\n.py", "caf\udce9.py"])
def test_an_odd_file_name_does_no_harm(world, name):
    world.write(name, "import mystery")
    world.write("train.py", "import numpy")
    assert world.init().locked == {"numpy": "1.9"}


def test_a_lock_of_another_input_is_left_alone(world):
    world.write("prod.txt", "tqdm==1.0")
    world.machine.run("solve", "prod.txt", "--gpu", "none")
    before = (world.folder / "cudalock.lock").read_text()
    assert world.init().status == 2
    assert (world.folder / "cudalock.lock").read_text() == before


@pytest.mark.parametrize(
    ("name", "use", "is_added"),
    [("rare", "rare.run()", True), ("rare", "rare.KEY", False), ("config", "config.run()", False)],
)
def test_a_bare_import_needs_more_than_a_namesake(world, name, use, is_added):
    world.publish(f"{name} 1.0", code="def run(): pass")
    world.write("train.py", f"import numpy, {name}\ndef main():\n {use}")
    assert (name in world.init().locked) == is_added


def test_a_folder_that_a_helper_puts_on_the_path_is_the_projects(world):
    world.publish("datasets 5.0")
    world.write("train.py", "import paths\nfrom datasets.factory import make")
    world.write("paths.py", "import sys\nsys.path.insert(0, lib())")
    world.write("lib/datasets/factory.py", "import numpy")
    assert world.init().locked == {"numpy": "1.9"}


@pytest.mark.parametrize("path", ["app.py", "app/main.py", "code/train.py", "python/a/__init__.py"])
def test_a_program_is_found_in_less_usual_places(world, path):
    world.write(path, "import numpy")
    assert world.init().locked == {"numpy": "1.9"}


def test_python_2_is_named_and_gets_no_starter(world):
    world.write("train.py", 'import numpy\nprint "hi"')
    result = world.init()
    assert "torch" not in result.locked
    assert result.finding("input-changed")["message"].startswith("train.py is Python 2")


def test_what_a_readme_forbids_or_takes_from_its_own_index_is_not_installed(world):
    world.publish("inhouse 1.0")
    lines = [
        "Do NOT run `pip install gradio==1.0`",
        "pip install -i https://example.org inhouse==1.0 numpy",
    ]
    world.write("README.md", "\n".join(lines))
    assert (world.init().locked, world.proposed()) == ({"numpy": "1.9"}, ["inhouse==1.0"])


@pytest.fixture
def gpu_index(world, universe):
    shutil.copytree(universe, world.server.folder, dirs_exist_ok=True)


def test_an_empty_folder_gets_a_starter(world, gpu_index):
    assert "torch" in world.init("--gpu", "A100", "--driver", "580").locked
    assert list(world.written()) == ["torch"]


@pytest.mark.parametrize(("gpu", "relaxes"), [("A100", False), ("5090", True)])
def test_pins_are_relaxed_only_where_the_gpu_needs_it(world, gpu_index, gpu, relaxes):
    world.write("requirements.txt", "torch==2.4.1")
    result = world.init("--gpu", gpu, "--driver", "580")
    assert ("--relax" in world.written(), result.locked["torch"] != "2.4.1") == (relaxes, relaxes)
    assert (world.folder / "requirements.txt").read_text() == "torch==2.4.1"


def test_a_readme_in_utf_16_is_read(world):
    (world.folder / "README.md").write_text("    pip install einops\r\n", "utf-16")
    assert world.init().locked == {"einops": "1.9"}


def test_an_init_that_had_no_gpu_is_finished_by_the_next(world):
    world.write("train.py", "import numpy\nimport frobnicator\n")
    first = world.machine.run("init")
    assert (first.status, "cudalock init --gpu A100 --driver 535" in first.stderr) == (3, True)
    world.init()
    assert "frobnicator" in world.proposed()


def test_a_name_that_an_old_scipy_has_only_beside_pillow(world):
    misc = "try:\n    from .pilutil import imread\nexcept ImportError:\n    pass\n"
    files = {"scipy/__init__.py": "", "scipy/misc/__init__.py": misc}
    world.publish("scipy 1.2.3", "2020-01-01", files=files)
    world.publish("scipy 1.4.1", "2020-01-01", files=files | {"scipy/misc/__init__.py": ""})
    world.publish("pillow 7.0", "2020-01-01", files={"PIL/__init__.py": ""})
    world.write("train.py", "from scipy.misc import imread\n")
    assert world.init().locked == {"scipy": "1.2.3", "pillow": "7.0"}
