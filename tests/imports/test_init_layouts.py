"""`cudalock init` sets up what a README sets up, and takes from a freeze what the code needs."""

import pytest

BUILD_SYSTEM = '[build-system]\nrequires = ["setuptools"]\n'
CONDA_LIST = """\
# $ conda create --name <env> --file <this file>
brotli-bin=1.0.9=h5eee18b_7
pytorch-mutex=1.0=cuda
libgcc-ng=11.2.0=h1234567_1
einops=1.0=pyhd8ed1ab_0
numpy=1.0=py310h5f9d8c6_0
gradio=1.0=pypi_0
"""
CONDA_YML = """\
channels: [defaults]
dependencies:
  - brotli-bin=1.0.9=h5eee18b_7
  - jpeg=9e=h5eee18b_1
  - einops=1.0=pyhd8ed1ab_0
  - numpy=1.0=py310h5f9d8c6_0
  - pip:
    - gradio==1.0
"""
PIP_FREEZE = """\
certifi==2020.6
einops==1.0
gradio==1.0
idna==2.9
mkl-fft==1.0.15
numpy==1.0
python-apt==2.0.0+ubuntu0
urllib3==1.25
"""


@pytest.fixture(autouse=True)
def index(world):
    for version in ("1.0", "1.9"):
        for name in ("numpy", "tqdm", "gradio", "pip"):
            world.publish(f"{name} {version}")
        world.publish(f"einops {version}", requires=["numpy", 'tqdm; extra == "bars"'])


def package(name, *requires):
    return (
        f'{BUILD_SYSTEM}[project]\nname = "{name}"\nversion = "1"\ndependencies = {[*requires]}\n'
    )


@pytest.mark.parametrize(
    "commands",
    [
        "pip install -r app/needs.txt",
        "cd app && python -m pip install --requirement=needs.txt",
        "git clone https://example.org/me/thing.git\ncd thing/app\npip install -r needs.txt",
        "cd app\ncd ..\npip install \\\n  -r ./app/needs.txt",
    ],
)
def test_a_list_that_the_readme_names_counts(world, commands):
    world.write("README.md", f"# Thing\n```\n{commands}\n```\n")
    world.write("app/needs.txt", "numpy==1.0")
    world.write("train.py", "import numpy")
    assert world.init().locked == {"numpy": "1.0"}


def test_of_several_lists_those_of_the_setup_count(world):
    setup = "".join(f"pip install -r {name}.txt\n" for name in ("a", "b", "a2", "needs-dev"))
    world.write("README.md", f"## Install\n{setup}## Serving\npip install -r web.txt\n")
    lists = {"a": "numpy==1.0", "b": "tqdm==1.0", "a2": "numpy==1.9", "needs-dev": "einops"}
    for name, text in (lists | {"web": "gradio"}).items():
        world.write(f"{name}.txt", text)
    assert world.init().locked == {"numpy": "1.0", "tqdm": "1.0"}
    assert world.proposed() == ["-r a2.txt", "-r web.txt"]


@pytest.mark.parametrize(("between", "counts"), [("conda activate app", True), ("# or", False)])
def test_a_conda_list_counts_where_pip_goes_on_from_it(world, between, counts):
    commands = f"conda env create -f env.yml\n{between}\npip install -r requirements.txt"
    world.write("README.md", f"```\n{commands}\n```")
    world.write("env.yml", "dependencies:\n  - pip:\n    - tqdm==1.0\n")
    world.write("requirements.txt", "numpy")
    assert ("tqdm" in world.init("--gpu", "none", "--from", "wheels").locked) == counts


def test_a_further_list_that_does_not_solve_is_left_out_with_a_warning(world):
    world.write("README.md", "pip install -r requirements.txt -r more.txt")
    world.write("requirements.txt", "numpy==1.0")
    world.write("more.txt", "nowhere")
    result = world.init()
    assert result.locked == {"numpy": "1.0"}
    assert "-r more.txt" in result.finding("part-left-out")["message"]


def test_the_list_nearest_to_an_entry_point_counts(world):
    world.write("README.md", "python app/run/serve.py")
    world.write("requirements.txt", "numpy")
    world.write("app/requirements.txt", "tqdm==1.0")
    world.write("app/run/serve.py", "import numpy, tqdm")
    world.write("other/requirements.txt", "gradio")
    assert world.init().locked == {"numpy": "1.9", "tqdm": "1.0"}


def test_a_package_in_a_subfolder_is_installed_with_its_extras(world):
    world.write("README.md", '```\ncd core\npip install -e ".[bars, dev]"\n```')
    extras = '[project.optional-dependencies]\nbars = ["tqdm==1.0"]\ndev = ["gradio"]\n'
    world.write("core/pyproject.toml", package("core", "numpy==1.0") + extras)
    world.write("core/core/__init__.py", "import numpy")
    assert world.init().locked == {"core": "1", "numpy": "1.0", "tqdm": "1.0"}


def test_a_package_whose_pins_do_not_solve_leaves_them_to_be_relaxed(world):
    world.write("README.md", "pip install -e core")
    world.write("core/pyproject.toml", package("core", "numpy==1.5", "tqdm==1.0"))
    result = world.init()
    assert result.locked == {"numpy": "1.9", "tqdm": "1.0"}
    assert "-e ./core" in result.finding("part-left-out")["message"]


def test_a_readmes_word_runs_no_build_code(world):
    world.write("README.md", "cd core && pip install -e .")
    script = "open(__file__ + '.ran', 'w')\nsetup(name=name(), install_requires=['numpy==1.0'])"
    world.write("core/setup.py", script)
    assert (world.init().locked, world.proposed()) == ({"numpy": "1.0"}, ["-e ./core"])


@pytest.mark.parametrize(
    "commands",
    [
        "pip install -r ../outside.txt",
        "pip install -r {outside}",
        "cd ..\npip install -r outside.txt",
        "pip install -r link.txt",
        "pip install numpy\ngit clone https://example.org/x\ncd x\npip install -r needs.txt",
        "Do not run `pip install -r needs.txt`",
    ],
)
def test_a_list_that_is_not_the_projects_does_not_count(world, commands):
    outside = world.folder.parent / "outside.txt"
    outside.write_text("gradio")
    (world.folder / "link.txt").symlink_to(outside)
    world.write("needs.txt", "gradio")
    world.write("README.md", commands.format(outside=outside))
    world.write("train.py", "import numpy")
    assert world.init().locked == {"numpy": "1.9"}


@pytest.mark.parametrize(
    ("module", "is_installed"), [("fastops", True), ("libs.kit.fastops", False)]
)
def test_a_vendored_package_that_the_entry_point_imports_is_installed(world, module, is_installed):
    world.write("libs/kit/pyproject.toml", package("kit"))
    world.write("libs/kit/fastops/__init__.py", "")
    world.write("train.py", f"import numpy\nimport {module}")
    assert ("kit" in world.init().locked) == is_installed


def test_a_vendored_extension_is_known_by_its_python_package(world):
    script = "setup(name='kit', version='1', ext_modules=[CUDAExtension('fastops._C', ['a.cu'])])"
    world.write("libs/kit/setup.py", script.replace("'1'", "'1', install_requires=needs()"))
    world.write("libs/kit/a.cu", "")
    world.write("libs/kit/fastops/__init__.py", "from . import _C")
    world.write("train.py", "import numpy, fastops")
    world.init()
    text = (world.folder / "environment.in").read_text()
    assert "libs/kit/setup.py compiles CUDA code; that would run its build code" in text


@pytest.mark.parametrize(
    ("readme", "code", "written"),
    [
        ("", "import tqdm", 'extra = "bars"  # train.py:1 imports tqdm'),
        ("pip install -e '.[bars]'", "", 'extra = "bars"  # README.md:1'),
        ("", "import gradio", '"gradio",  # train.py:1 imports gradio, which only an optional'),
    ],
)
def test_an_extra_that_is_needed_is_installed_by_default(world, readme, code, written):
    extras = 'bars = ["tqdm"]\nall = ["tqdm", "einops"]\ndev = ["gradio"]\n'
    project = package("app", "numpy")
    world.write("pyproject.toml", f"{project}[project.optional-dependencies]\n{extras}")
    world.write("README.md", readme)
    world.write("train.py", code)
    assert world.init().status == 0
    assert written in (world.folder / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", CONDA_LIST),
        ("environment.yml", CONDA_YML),
        ("requirements.txt", PIP_FREEZE),
    ],
    ids=["conda list", "conda env", "pip freeze"],
)
def test_a_freeze_gives_versions_for_what_the_code_needs(world, name, text):
    world.write(name, text)
    world.write("train.py", "import einops")
    result = world.init()
    assert result.locked == {"einops": "1.0", "numpy": "1.0"}
    assert list(world.written()) == [f"-c {name}", "einops==1.0"]
    assert world.machine.run("check").status == 0


def test_a_freeze_keeps_what_is_used_later_or_by_a_package(world):
    world.write("requirements.txt", f"{PIP_FREEZE}tqdm==1.0\n")
    world.write("train.py", "import einops")
    world.write("tools/show.py", "def main():\n    import os, gradio")
    assert world.init().locked == dict.fromkeys(["einops", "numpy", "gradio", "tqdm"], "1.0")


def test_a_freeze_drops_what_serves_another_framework(world):
    extras = ['tensorflow; extra == "tf"', 'gradio; extra == "tf"']
    world.publish("model 1.0", requires=extras)
    world.write("requirements.txt", f"{PIP_FREEZE}model==1.0\ntensorflow==2.0\n")
    world.write("train.py", "import model")
    result = world.init()
    assert (result.locked, "part-left-out" in result.codes) == ({"model": "1.0"}, False)


def test_a_freeze_brings_no_second_package_for_a_module(world):
    for name in ("opencv-python", "opencv-python-headless"):
        world.publish(f"{name} 4.0", files={"cv2/__init__.py": f"# {name}"})
    world.publish("model 1.0", requires=["opencv-python-headless", 'opencv-python; extra == "v"'])
    world.write("requirements.txt", f"{PIP_FREEZE}model==1.0\nopencv-python==4.0\n")
    world.write("train.py", "import model")
    assert world.init().locked == {"model": "1.0", "opencv-python-headless": "4.0"}


def test_the_libraries_of_an_export_are_not_looked_for_among_wheels(world):
    world.write("export.txt", CONDA_LIST.replace("libgcc-ng=11.2.0=h1234567_1\n", ""))
    result = world.solve("--from wheels; -r export.txt")
    assert result.locked == dict.fromkeys(["einops", "numpy", "gradio"], "1.0")
