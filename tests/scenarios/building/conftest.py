import io
import shutil
import subprocess
import tarfile

import pytest

from support.conda import conda_package, python_package
from support.wheels import LINUX, make_wheel

# A build backend with no requirements. It logs each build, with the variables that it got.
BACKEND = """
import json, os, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    with open(os.environ["BUILD_LOG_PATH"], "a") as log:
        print(json.dumps(dict(os.environ)), file=log)
    if os.environ.get("BREAK"):
        raise SystemExit("noise\\n" * 300 + "fatal error: cuda.h: No such file or directory")
    name, info = "{name}-1.0-py3-none-any.whl", "{name}-1.0.dist-info/"
    about = "Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n{more}"
    kind = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        wheel.writestr(*CONTENT)
        wheel.writestr(info + "METADATA", about)
        wheel.writestr(info + "WHEEL", kind)
        wheel.writestr(info + "RECORD", "")
    return name
def build_editable(*arguments, **more):
    global CONTENT
    CONTENT = "{name}.pth", os.getcwd()
    return build_wheel(*arguments, **more)
CONTENT = "{name}.py", open("{name}.py").read()
"""


@pytest.fixture
def source(machine, tmp_path):
    """Write a project. With `torch`, it builds against torch and has CUDA code."""
    machine.env["BUILD_LOG_PATH"] = str(tmp_path / "builds.log")
    (tmp_path / "builds.log").touch()

    def write(name, text="value = 1", *, torch=False, static=True, requires=()):
        folder = machine.folder / name
        folder.mkdir(exist_ok=True)
        more = "".join(f"Requires-Dist: {each}\\n" for each in requires)
        project = f"[project]\nname = '{name}'\nversion = '1.0'\ndependencies = {list(requires)}\n"
        system = f"[build-system]\nrequires = {['torch'] * torch}\nbuild-backend = 'backend'\n"
        (folder / "pyproject.toml").write_text(
            f"{project * static}{system}backend-path = ['.']\n# cuda\n"
        )
        (folder / "backend.py").write_text(BACKEND.format(name=name, more=more))
        (folder / f"{name}.py").write_text(text)
        if torch:
            (folder / "ops.cu").touch()
        return folder

    return write


@pytest.fixture
def git():
    def run(folder, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(
            ["git", "-C", folder, *identity, *arguments], text=True
        ).strip()

    return run


def tool(release):
    return f'#!/bin/sh\necho "Cuda compilation tools, release {release}, $*"\n'


@pytest.fixture
def solve(machine, server, universe):
    """Solve against miniature wheels, and a miniature conda-forge that has compilers."""
    shutil.copytree(universe, server.folder, dirs_exist_ok=True)
    for name in ("ninja", "wheel", "packaging", "psutil"):
        make_wheel(server.folder, name, "1.0")
    for release in ("13.0", "13.2", "13.5"):
        for name in (
            "nvidia-nvvm",
            "nvidia-cuda-crt",
            "nvidia-cuda-cccl",
            "nvidia-cuda-nvcc",
            "nvidia-cuda-profiler-api",
        ):
            make_wheel(server.folder, name, f"{release}.1", files={}, tag=LINUX)
    forge = server.folder / "conda-forge"
    python_package(forge)
    for release in ("10.0", "12.1", "12.6", "12.9"):
        pin = [f"cuda-version {release}.*"]
        conda_package(forge, f"cuda-version-{release}-0", noarch="generic")
        if release == "10.0":
            conda_package(forge, "cudatoolkit-10.0.130-0")
            continue
        files = {"bin/nvcc": tool(release), "targets/x86_64-linux/include/crt/host_config.h": ""}
        conda_package(forge, f"cuda-nvcc-impl-{release}.1-0", [*pin, "cuda-cudart"], files)
        conda_package(forge, f"cuda-cudart-{release}.1-0", pin)
        conda_package(forge, f"cuda-profiler-api-{release}.1-0", pin)
        conda_package(forge, f"cuda-driver-dev_linux-64-{release}.1-0", pin)
    real = f'#!/bin/sh\nexec {shutil.which("cc")} "$@"\n'
    compilers = {f"bin/x86_64-conda-linux-gnu-{name}": real for name in ("gcc", "g++")}
    for version in ("10.4", "11.4", "12.4", "15.1"):
        conda_package(forge, f"gxx_impl_linux-64-{version}-0", files=compilers)
    for version in ("2.17", "2.28", "2.39"):
        conda_package(forge, f"sysroot_linux-64-{version}-0")
    machine.env |= {"CONDA_CHANNEL_ALIAS": f"{server.root}/files", "PIP_INDEX_URL": server.url}

    def run(lines, gpu="A100", driver="535", *flags):
        (machine.folder / "environment.in").write_text(lines.replace("; ", "\n") + "\n")
        target = ("--gpu", gpu, "--driver", driver) if gpu != "none" else ("--gpu", gpu)
        return machine.run("solve", "--json", *target, *flags)

    return run


@pytest.fixture
def sdist(server):
    def write(name, version, files):
        files = {"PKG-INFO": f"Metadata-Version: 1.1\nName: {name}\nVersion: {version}\n", **files}
        path = server.folder / f"{name}-{version}.tar.gz"
        with tarfile.open(path, "w:gz") as archive:
            for member, text in files.items():
                info = tarfile.TarInfo(f"{name}-{version}/{member}")
                info.size = len(text)
                archive.addfile(info, io.BytesIO(text.encode()))
        return path

    return write
