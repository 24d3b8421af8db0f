import random

import pytest

from cudalock.evidence.distribution import Distribution
from cudalock.index.cache import Cache
from cudalock.index.files import File, parse_filename
from cudalock.index.http import Http
from cudalock.index.sources import Network
from support.gpu_wheels import companion_wheel, extension_wheel, fatbin, library, torch_wheel
from support.wheels import LINUX, make_wheel


@pytest.fixture
def read(server, tmp_path):
    """Read a wheel that is on the loopback server."""
    http = Http(Network())

    def run(wheel):
        file = File(wheel.name, f"{server.root}/files/{wheel.name}", size=wheel.stat().st_size)
        found = Distribution(file, parse_filename(wheel.name), http, Cache(tmp_path / "cache"))
        return found.evidence().to_dict()

    yield run
    http.close()


def native(server, content, name="ops"):
    return make_wheel(server.folder, name, "1.0", files={"ops/_C.so": content}, tag=LINUX)


def test_torch_is_read_from_its_text_files(read, server):
    facts = read(torch_wheel(server.folder, "1.4.0", "10.1.243", "37 50 75", ptx="37", abi=0))
    assert (facts["cuda"], facts["sass"], facts["ptx"]) == ("10.1", ["37", "50", "75"], ["37"])
    assert facts["cxx11-abi"] is False


def test_torch_without_an_arch_list_or_abi_flag_is_read_from_small_libraries(read, server):
    files = {
        "torch/version.py": "cuda = '9.0.176'",
        "torch/lib/libcaffe2_detectron_ops_gpu.so": library(fatbin("35 70", "50")),
        "torch/lib/libc10.so": library(imports=("_ZN3c105ErrorC1ENSt7__cxx1112basic_stringE",)),
    }
    facts = read(make_wheel(server.folder, "torch", "1.0.1", files=files, tag=LINUX))
    assert (facts["sass"], facts["ptx"], facts["cxx11-abi"]) == (["35", "70"], ["50"], True)


@pytest.mark.parametrize(("stable", "link"), [(False, "release"), (True, "stable")])
def test_a_companion_shows_how_it_links_torch(read, server, stable, link):
    facts = read(companion_wheel(server.folder, "torchaudio", "2.9", "12.8", "80", stable=stable))
    assert (facts["cuda"], facts["torch-link"], facts["needs"]) == (
        "12.8",
        link,
        ["libcudart.so.12"],
    )


@pytest.mark.parametrize(("version", "kind"), [("0.9.1", "plain"), ("0.10.0", "cpu")])
def test_a_release_from_before_its_gpu_code_is_no_cpu_build(read, server, version, kind):
    files = {"torchaudio/_torchaudio.so": library()}
    wheel = make_wheel(server.folder, "torchaudio", version, files=files, tag=LINUX)
    assert read(wheel)["kind"] == kind


def test_the_baseline_ignores_strays_and_single_chip_kernels(read, server):
    code = fatbin("90a") * 9 + fatbin("52", "52") + fatbin("75 80 90") * 3 + fatbin("75 80 89 90")
    facts = read(native(server, library(code, ("libcudart.so.12",))))
    assert (facts["sass"], facts["some-sass"]) == (["75", "80", "90"], ["52", "89", "90a"])
    assert "ptx" not in facts


def test_input_for_the_device_linker_is_not_counted(read, server):
    linked = library(fatbin("", "80"), ("libcudart.so.12",), section="__nv_relfatbin")
    assert "ptx" not in read(native(server, linked))
    assert read(native(server, library(fatbin("80"), section=".mine"), "other"))["sass"] == ["80"]


@pytest.mark.parametrize(
    ("needs", "cuda"),
    [
        (("libcudart.so.11.0",), "11"),
        (("libcudart.so.10.1",), "10.1"),
        (("libcusparse.so.12", "libcusolver.so.12"), "13"),
        (("libcurand.so.10",), None),
    ],
)
def test_cuda_comes_from_sonames_only_where_they_tell(read, server, needs, cuda):
    facts = read(extension_wheel(server.folder, "ops", "1.0", "80", needs=needs))
    assert (facts.get("cuda"), "gap" in facts) == (cuda, cuda is None)


def test_a_large_library_is_sampled(read, server):
    head = library(fatbin("80 90") * 40, ("libcudart.so.12",))
    facts = read(native(server, head + random.Random(0).randbytes(20_000_000)))
    assert (facts["sass"], facts["cuda"], facts["sampled"]) == (["80", "90"], "12", True)
    assert server.bytes_sent < 4_000_000


def test_cpu_and_pure_packages_cost_next_to_nothing(read, server):
    assert read(make_wheel(server.folder, "pure", "1.0")) == {"kind": "plain"}
    assert server.requests == []
    assert (
        read(native(server, library() + random.Random(0).randbytes(3_000_000)))["kind"] == "plain"
    )
    assert server.bytes_sent < 150_000
