"""Solving for a Windows GPU, from any machine."""

import pytest
import tomli

from cudalock.cuda.libraries import as_on_linux, as_on_windows
from cudalock.evidence.conda_reader import as_shell, read_arch_list
from support.gpu_wheels import MIDDLE, extension_wheel, fatbin, torch_wheel
from support.torch_index import TorchIndex
from support.wheels import make_wheel
from support.windows_wheels import blas_packages, dll, windows_torch, windows_wheel

DESK = ("--platform", "win-64", "--gpu", "RTX 3060")


@pytest.fixture
def wheels(tmp_path):
    for name in ("numpy", "setuptools"):
        make_wheel(tmp_path / "wheels", name, "2.0")
    return tmp_path / "wheels"


@pytest.fixture
def solve(machine, wheels):
    def run(lines, *flags, driver="576.02", **env):
        (machine.folder / "environment.in").write_text(lines.replace(" ", "\n"))
        sources = ("--no-index", "--find-links", wheels, "--driver", driver)
        return machine.run("solve", *(flags or DESK), *sources, "--json", **env)

    return run


@pytest.mark.parametrize(
    ("name", "soname"),
    [
        ("cudart64_12.dll", "libcudart.so.12"),
        ("cudart64_110.dll", "libcudart.so.11.0"),
        ("cublas64_92.dll", "libcublas.so.9.2"),
        ("cudnn_ops_infer64_8.dll", "libcudnn_ops_infer.so.8"),
        ("nvrtc64_120_0.dll", "libnvrtc.so.12"),
        ("nvrtc64_112_0.dll", "libnvrtc.so.11.2"),
        ("nvrtc-builtins64_129.dll", "libnvrtc-builtins.so.12.9"),
        ("nvJitLink_130_0.dll", "libnvJitLink.so.13"),
    ],
)
def test_a_dll_and_its_soname_translate_both_ways(name, soname):
    assert (as_on_linux(f"bin/{name}"), as_on_windows(soname)) == (f"bin/{soname}", name)


@pytest.mark.sample
def test_a_dll_that_a_wheel_imports_brings_its_wheel(solve, wheels):
    blas_packages(wheels)
    assert solve("blaster").locked == {"blaster": "1.0", "nvidia-cublas-cu12": "12.8.4.1"}


def test_the_windows_file_is_judged_and_not_the_linux_one(solve, wheels):
    blas_packages(wheels, sass="90")
    extension_wheel(wheels, "blaster", "1.0", "86 90")
    refusal = solve("blaster").refusal
    assert refusal["code"] == "gpu-too-old"
    assert "it is built for sm_90" in refusal["message"]


def test_code_for_a_later_link_does_not_count(solve, wheels):
    blas_packages(wheels)
    library = dll(fatbin("90"), section="__nv_rel", cublas64_12="cublasCreate")
    windows_wheel(wheels, "gpu-linker", "1.0", {"linker/_native.pyd": library})
    assert "gpu-linker" in solve("gpu-linker").locked


def test_windows_has_its_own_driver_floor(solve, wheels, machine):
    blas_packages(wheels)
    assert "needs driver 528.33 or newer" in solve("blaster", driver="525.60").refusal["message"]
    assert solve("blaster", driver="528.33").status == 0
    assert 'driver = "528.33"' in (machine.folder / "cudalock.lock").read_text()


def test_the_cpu_torch_of_the_main_index_is_never_taken_for_a_gpu(solve, wheels):
    windows_torch(wheels, "2.10.0")
    windows_torch(wheels, "2.9.0")
    refusal = solve("torch").refusal
    assert refusal["code"] == "cpu-build"
    assert "--torch-index" in refusal["fix"]


@pytest.fixture
def with_index(tmp_path, wheels):
    windows_torch(wheels, "2.10.0")
    windows_torch(tmp_path / "whl" / "cpu", "2.10.0+cpu")
    windows_torch(tmp_path / "whl" / "cu128", "2.10.0+cu128", "12.8")
    index = TorchIndex(tmp_path / "whl")
    yield {"CUDALOCK_TORCH_INDEX": index.url}
    index.close()


@pytest.fixture
def solve_online(machine, server, wheels, with_index):
    def run(lines):
        (machine.folder / "environment.in").write_text(lines.replace(" ", "\n"))
        sources = ("--index-url", server.url, "--find-links", wheels, "--driver", "576.02")
        return machine.run("solve", *DESK, *sources, "--json", **with_index)

    return run


def test_torch_comes_from_its_own_index_and_serves_its_extensions(solve_online, wheels):
    library = dll(fatbin(MIDDLE), torch_cpu="aoti_torch_zeros", cudart64_12="cudaMalloc")
    windows_wheel(wheels, "attend", "1.0", {"attend/_C.pyd": library}, requires=["torch>=2.10"])
    result = solve_online("attend")
    assert result.locked["torch"] == "2.10.0+cu128"
    assert not [name for name in result.locked if name.startswith("nvidia")]
    assert result.finding("feature-lost")["fix"] == "cudalock add triton-windows"


def test_tritons_port_is_paired_with_torch_and_offered_in_tritons_place(solve_online, wheels):
    for version in ("3.6.0.post1", "3.8.0.post2"):
        windows_wheel(wheels, "triton-windows", version, {"triton/__init__.py": ""})
    make_wheel(wheels, "triton", "3.6.0", tag="py3-none-manylinux_2_17_x86_64")
    assert "triton-windows" in solve_online("torch triton").refusal["fix"]
    result = solve_online("torch triton-windows")
    assert result.locked["triton-windows"] == "3.6.0.post1"
    assert "feature-lost" not in result.codes


@pytest.mark.parametrize(("name", "version"), [("jax", "0.6.2"), ("tensorflow", "2.16.1")])
def test_what_has_no_windows_gpu_build_is_refused_with_a_pointer_to_wsl(
    solve, wheels, name, version
):
    make_wheel(wheels, name, version)
    refusal = solve(name).refusal
    assert refusal["code"] == "cpu-build"
    assert "wsl --install" in refusal["fix"]


def test_one_lock_serves_a_desk_a_cluster_and_a_mac(solve, wheels, machine):
    windows_torch(wheels, "2.10.0", "12.8")
    torch_wheel(wheels, "2.10.0", "12.8", MIDDLE)
    make_wheel(wheels, "torch", "2.10.0", tag="py3-none-macosx_14_0_arm64")
    assert solve("torch", "--target", "desk", *DESK).status == 0
    assert solve("torch", "--target", "cluster", "--gpu", "A100").status == 0
    assert solve("torch", "--target", "mac", "--platform", "osx-arm64").status == 0
    text = (machine.folder / "cudalock.lock").read_text()
    assert len(tomli.loads(text)["target"]) == 3
    assert all(tag in text for tag in ("win_amd64", "manylinux", "macosx"))


def test_a_batch_recipe_gives_the_architectures_of_its_cuda():
    script = """
if not "%cuda_compiler_version%" == "None" (
    if "%cuda_compiler_version%" == "12.8" (
        set "TORCH_CUDA_ARCH_LIST=7.0;9.0+PTX"
    ) else if "%cuda_compiler_version%"=="13.0" (
        set TORCH_CUDA_ARCH_LIST=7.5;12.0+PTX
    ) else (
        exit 1
    )
    if "%ERRORLEVEL%" == "1" exit 1
)
"""
    sass, ptx = read_arch_list(as_shell(script), {"cuda_compiler_version": "13.0"})
    assert (sorted(map(str, sass)), list(map(str, ptx))) == (["120", "75"], ["120"])
