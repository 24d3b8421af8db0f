"""Makers' own wheels, from loopback copies of their layouts."""

import shutil
from urllib.parse import quote

import pytest

from support.conda import SERIES
from support.gpu_wheels import fatbin, library
from support.wheels import make_wheel

PYTHON = "cp" + SERIES.replace(".", "")
TAG = f"{PYTHON}-{PYTHON}-linux_x86_64"
RELEASES = "github.com/Dao-AILab/flash-attention/releases/download"
SCRIPT = "import torch\nCUDAExtension(flags=['-std=c++17'])\nsetup(install_requires=['torch'])"


class Mirror:
    def __init__(self, server):
        self.server, self.folder = server, server.folder / "mirror"
        self.flags = ("--vendors", f"{server.root}/files/mirror")

    def wheel(self, folder, name, version, sass="80 90", *, cuda=12, torch=True, renamed=None):
        needs = (f"libcudart.so.{cuda}", *["libtorch.so"] * torch)
        code = library(fatbin(sass), needs, ("_ZN3c105zerosEv",) * torch)
        files = {f"{name.replace('-', '_')}/_native.so": code}
        path = make_wheel(
            self.folder / folder, name, version, files=files, tag=TAG, requires=["torch"] * torch
        )
        return path.rename(path.with_name(path.name.replace(version, renamed or version)))

    def flash(self, torch, sass="80 90", version="2.8.3"):
        """Its makers rename the file, and leave the plain version inside."""
        renamed = f"{version}+cu12torch{torch}cxx11abiTRUE"
        return self.wheel(f"{RELEASES}/v{version}", "flash-attn", version, sass, renamed=renamed)

    def page(self, address, *wheels):
        """Its links lead to the makers' own hosts, and have no hashes."""
        links = (f"https://{quote(str(each.relative_to(self.folder)))}" for each in wheels)
        path = self.folder / address
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f'<a href="{link}">file</a>' for link in links))

    @property
    def requests(self):
        return [path for path in self.server.requests if "/mirror/" in path]


@pytest.fixture
def mirror(server, solve, sdist):
    sdist("flash_attn", "2.8.3", {"setup.py": SCRIPT, "csrc/a.cu": ""})
    return Mirror(server)


def sources(result):
    return {each["name"]: each["source"] for each in result.json["targets"][0]["packages"]}


def test_torch_steps_back_to_the_newest_that_has_a_binary(solve, mirror, machine):
    mirror.flash("2.7")
    mirror.flash("2.8")
    result = solve("torch; flash-attn", "H100", "580", *mirror.flags)
    assert result.locked["torch"] == "2.8.0"
    assert result.locked["flash-attn"] == "2.8.3+cu12torch2.8cxx11abitrue"
    assert set(sources(result).values()) == {"wheel"}
    assert "ninja" not in result.locked
    assert {each["severity"] for each in result.json["findings"]} == {"note"}
    fix = "the line `--no-binary flash-attn` builds from source, for torch 2.11.0"
    assert result.finding("prebuilt")["fix"] == fix
    assert machine.run("install").status == 0
    assert list(machine.folder.glob(".cudalock/default/lib/*/*/flash_attn/_native.so"))

    built = solve(
        "torch; flash-attn; --no-binary flash-attn", "H100", "580", "--upgrade", *mirror.flags
    )
    assert (built.locked["torch"], sources(built)["flash-attn"]) == ("2.11.0", "sdist")


def test_a_lock_keeps_its_binary_with_the_host_down(solve, mirror, machine, server):
    mirror.flash("2.8")
    solve("torch; flash-attn", "H100", "580", *mirror.flags)
    server.failures["/mirror/"] = 503
    result = solve("torch; flash-attn; numpy", "H100", "580", *mirror.flags)
    assert (result.locked["torch"], sources(result)["flash-attn"]) == ("2.8.0", "wheel")


@pytest.mark.parametrize("flags", [(), ("--vendors", "off")])
def test_no_maker_is_asked_when_off_or_when_the_torch_index_is(solve, mirror, flags):
    mirror.flash("2.8")
    result = solve("torch; flash-attn", "H100", "580", *flags)
    assert (result.locked["torch"], sources(result)["flash-attn"]) == ("2.11.0", "sdist")
    assert (mirror.requests, "vendor-unreachable" in result.codes) == ([], False)


def test_a_host_that_is_down_is_a_warning_and_a_build(solve, mirror, server):
    server.failures["/mirror/"] = 403
    result = solve("torch; flash-attn", "H100", "580", *mirror.flags)
    assert sources(result)["flash-attn"] == "sdist"
    assert result.codes.count("vendor-unreachable") == 1


def test_bounds_and_the_gpu_outrank_a_binary(solve, mirror):
    mirror.flash("2.8")
    for lines, gpu in (("torch>=2.10; flash-attn", "H100"), ("torch; flash-attn", "RTX 5090")):
        result = solve(lines, gpu, "580", "--upgrade", *mirror.flags)
        assert (result.locked["torch"], sources(result)["flash-attn"]) == ("2.11.0", "sdist")


def test_torch_does_not_step_back_by_years(solve, mirror, server):
    mirror.flash("2.4")
    days = {"2.4.1": "2024-09-04", "2.16.0": "2026-11-23"}
    for version, day in days.items():
        (wheel,) = server.folder.glob(f"torch-{version}-*")
        server.details[wheel.name] = {"upload-time": f"{day}T00:00:00Z"}
    assert (
        sources(solve("torch; flash-attn", "H100", "580", *mirror.flags))["flash-attn"] == "sdist"
    )
    pinned = solve("torch==2.4.1; flash-attn", "H100", "580", "--upgrade", *mirror.flags)
    assert sources(pinned)["flash-attn"] == "wheel"


@pytest.mark.parametrize(
    ("name", "version", "page"),
    [
        ("torch-scatter", "2.1.2+pt24cu121", "data.pyg.org/whl/torch-2.4.0+cu121.html"),
        ("mmcv", "2.2.0", "download.openmmlab.com/mmcv/dist/cu121/torch2.4.0/index.html"),
        ("dgl", "2.4.0+cu121", "data.dgl.ai/wheels/torch-2.4/cu121/repo.html"),
        (
            "pytorch3d",
            "0.7.8",
            f"dl.fbaipublicfiles.com/pytorch3d/packaging/wheels/py{PYTHON[2:]}_cu121_pyt241/download.html",
        ),
        ("kaolin", "0.17.0", "nvidia-kaolin.s3.us-east-2.amazonaws.com/torch-2.4.1_cu121.html"),
        (
            "detectron2",
            "0.6+cu121",
            "dl.fbaipublicfiles.com/detectron2/wheels/cu121/torch2.4/index.html",
        ),
        ("natten", "0.17.4+torch240cu121", "whl.natten.org/index.html"),
        (
            "flashinfer-python",
            "0.2.5+cu121torch2.4",
            "flashinfer.ai/whl/cu121/torch2.4/flashinfer-python/index.html",
        ),
    ],
)
def test_each_layout_is_found_in_a_folder(solve, mirror, name, version, page):
    mirror.page(page, mirror.wheel("files.example.org", name, version))
    result = solve(f"torch; {name}", "A100", "535", "--vendors", mirror.folder)
    assert (result.locked["torch"], result.locked[name]) == ("2.4.1", version)
    assert "unknown-fit" not in result.codes


def test_one_file_name_holds_a_build_for_each_cuda(solve, mirror, machine, sdist):
    sdist("llama_cpp_python", "0.3.9", {"pyproject.toml": "# cuda", "a.cu": ""})
    root = "abetlen.github.io/llama-cpp-python/whl"
    for variant, sass in (("cu124", "80 90"), ("cu130", "80 90 120")):
        wheel = mirror.wheel(
            f"example.org/{variant}",
            "llama-cpp-python",
            "0.3.9",
            sass,
            cuda=variant[2:4],
            torch=False,
        )
        mirror.page(f"{root}/{variant}/llama-cpp-python/index.html", wheel)
    for gpu, driver, variant in (("A100", "550", "cu124"), ("RTX 5090", "580", "cu130")):
        result = solve("llama-cpp-python", gpu, driver, "--upgrade", "--vendors", mirror.folder)
        assert sources(result)["llama-cpp-python"] == "wheel"
        assert f"example.org/{variant}/" in (machine.folder / "cudalock.lock").read_text()


def test_a_binary_that_changes_after_the_lock_is_not_installed(solve, mirror, machine):
    mirror.flash("2.8")
    solve("torch; flash-attn", "H100", "580", *mirror.flags)
    mirror.flash("2.8", "80 90 100")
    shutil.rmtree(machine.env["CUDALOCK_CACHE_DIR"])
    assert machine.run("install", "--json").codes[0] == "hash-mismatch"


def test_a_cpu_build_of_the_same_name_is_not_taken_silently(solve, server):
    make_wheel(server.folder, "dgl", "2.1.0")
    assert "data.dgl.ai" in solve("torch; dgl").finding("cpu-build")["message"]
