"""Each kind of failure, with small libraries in place of the real ones."""

import os
import shlex
from pathlib import Path

import pytest

from support.gpu_wheels import OLD, cudnn_wheel, cupy_wheel
from support.wheels import compile_library

pytestmark = pytest.mark.slow

OLD_SYMBOL, NEW_SYMBOL = "_ZN3c104cuda14ExchangeDeviceEi", "_ZN3c104cuda14ExchangeDeviceEa"
A100 = ("--gpu", "A100", "--driver", "580")


def load(path):
    return f"import torch, ctypes; ctypes.CDLL({str(path)!r})"


def has_driver():
    from cudalock.binary.loader import read_cache

    return "libcuda.so.1" in read_cache()


without_driver = pytest.mark.skipif(has_driver(), reason="this machine has a driver")


@without_driver
def test_an_nvrtc_symbol_under_torch_1_0_means_that_the_driver_is_missing(lab):
    nvrtc = lab.library("torch/lib/libnvrtc-56d4825a.so.9.0", has=["nvrtcGetProgramLogSize"])
    module = lab.library("torch/_nvrtc.abi3.so", links=[nvrtc, "libcuda.so.1"], rpath="$ORIGIN/lib")
    lab.torch("1.0.1", "9.0", nvrtc, module, calls=["nvrtcGetProgramLogSize"])
    cause = lab.cause()
    assert (cause["code"], "torch/_nvrtc" in cause["message"]) == ("libcuda-missing", True)
    driver = compile_library(lab.root / "driver/libcuda.so.1", "int cuInit() { return 100; }")
    assert lab.doctor(LD_LIBRARY_PATH=str(driver.parent)).status == 0
    assert lab.python("import torch", LD_LIBRARY_PATH=str(driver.parent)) == ""


@without_driver
def test_every_missing_library_of_an_old_cupy_is_named(lab):
    links = ["libcublas.so.10.0", "libcuda.so.1", "libcufft.so.10.0"]
    core = lab.library("cupy/core/core.abi3.so", links=links)
    lab.install("cupy-cuda100", "5.1.0", core, files={"cupy/_environment.py": ""})
    result = lab.doctor()
    assert result.codes[:2] == ["libcuda-missing", "cuda-lib-missing"]
    assert "libcufft.so.10.0" in result.finding("cuda-lib-missing")["message"]


@pytest.mark.parametrize(
    ("name", "answer", "code"),
    [("1", 34, "libcuda-stub"), ("570.1", 803, "driver-library-mismatch"), ("590.1", 0, None)],
)
def test_the_libcuda_that_wins_is_judged(lab, name, answer, code):
    lab.torch()
    lab.machine.plug(("NVIDIA A100", "8.0"))
    folder, rest = lab.root / "first", lab.machine.env["LD_LIBRARY_PATH"]
    real = compile_library(folder / f"libcuda.so.{name}", f"int cuInit() {{ return {answer}; }}")
    if name != "1":
        (folder / "libcuda.so.1").symlink_to(real)
    path = {"LD_LIBRARY_PATH": f"{folder}:{rest}"}
    if code is None:
        assert lab.doctor(**path).status == 0
    else:
        cause = lab.cause(**path)
        assert (cause["code"], cause["fix"]) == (code, f"export LD_LIBRARY_PATH={rest}")


def test_an_extension_from_a_newer_nvcc(lab):
    runtime = lab.library("torch/lib/libcudart.so.9.0", has=["cudaMalloc"])
    lab.torch("1.1.0", "9.0", runtime, links=[runtime], rpath="$ORIGIN")
    calls = ["cudaMalloc", "__cudaPopCallConfiguration"]
    ops = lab.library(lab.root / "ops.so", calls=calls, links=["libtorch.so", runtime])
    assert "__cudaPopCallConfiguration" in lab.python(load(ops))
    cause = lab.cause(ops)
    assert (cause["code"], "CUDA 9.2 or newer" in cause["message"]) == ("nvcc-torch-mismatch", True)


def test_a_library_that_was_not_linked_is_no_version_mismatch(lab):
    lab.torch()
    sparse = lab.library("nvidia/cusparse/lib/libcusparse.so.12", has=["cusparseCsr2cscEx2"])
    lab.install("nvidia-cusparse-cu12", "12.5.8.93", sparse)
    more = {"calls": ["cusparseCsr2cscEx2"], "links": ["libtorch.so"]}
    lab.install("spmm", "1.0", ops := lab.library("spmm.abi3.so", **more))
    assert "cusparseCsr2cscEx2" in lab.python(load(ops))
    for cause in (lab.cause(), lab.cause(ops)):
        assert (cause["code"], "-lcusparse" in cause["fix"]) == ("link-library-missing", True)
    lab.library("spmm.abi3.so", **more | {"links": ["libtorch.so", sparse]}, rpath=sparse.parent)
    assert (lab.python(load(ops)), lab.doctor().status) == ("", 0)


@pytest.mark.parametrize(
    ("version", "cuda", "sass", "gpu"),
    [("1.1.0", "9.0", "35 50 60 70", "RTX 2080 Ti"), ("2.4.1", "12.1", OLD, "RTX 5090")],
)
def test_a_gpu_that_is_too_new(lab, version, cuda, sass, gpu):
    lab.torch(version, cuda, sass=sass)
    assert lab.cause("--gpu", gpu)["code"] == "gpu-too-new"
    assert lab.doctor("--gpu", "V100", "--driver", "535").status == 0


def test_nvrtc_that_cannot_reach_its_builtins(lab):
    builtins = lab.library("torch/lib/libnvrtc-builtins.so")
    nvrtc = lab.library("torch/lib/libnvrtc.so.10.0", text="libnvrtc-builtins.so")
    lab.torch("2.8.0", "12.8", nvrtc, builtins, links=[nvrtc], runpath="$ORIGIN")
    assert lab.doctor(*A100).status == 0  # through the RPATH of torch/_C
    builtins.unlink()
    assert lab.cause(*A100)["code"] == "nvrtc-builtins"


def jit_link(lab):
    symbol = ["__nvJitLinkAddData_12_1"]
    link = lab.library("nvidia/nvjitlink/lib/libnvJitLink.so.12", has=symbol)
    more = {"calls": symbol, "links": [link], "runpath": "$ORIGIN/../../nvjitlink/lib"}
    sparse = lab.library("nvidia/cusparse/lib/libcusparse.so.12", **more)
    lab.install("nvidia-nvjitlink-cu12", "12.9.86", link)
    lab.install("nvidia-cusparse-cu12", "12.1.0.106", sparse)
    lab.torch(links=[sparse], rpath="$ORIGIN/../../nvidia/cusparse/lib")
    old = lab.library(lab.root / "old cuda/libnvJitLink.so.12")
    return {"LD_LIBRARY_PATH": f"{old.parent}:/usr/local/nvidia/lib64"}


def test_the_copy_that_wins_and_the_one_that_it_hides(lab):
    path = jit_link(lab)
    assert lab.doctor(*A100).status == 0
    cause = lab.cause(*A100, **path)
    assert cause["code"] == "cuda-lib-shadowed"
    for words in (
        "cusparse.so.12 needs __nvJitLinkAddData_12_1",
        "old cuda/",
        "hides nvidia/nvjit",
    ):
        assert words in cause["message"]
    assert "__nvJitLinkAddData_12_1" in lab.python("import torch", **path)
    assert lab.python("import torch", before=cause["fix"], **path) == ""


def test_explain_confirms_a_log_against_the_environment(lab):
    path, log = jit_link(lab), lab.root / "log"
    log.write_text(lab.python("import torch", **path))
    arguments = ("explain", log, "--json", "--prefix", lab.prefix, *A100)
    first = lab.machine.run(*arguments, **path).json["findings"][0]
    assert first["fix"] == "export LD_LIBRARY_PATH=/usr/local/nvidia/lib64"
    assert first["message"].endswith("confirmed in the environment")
    assert lab.machine.run(*arguments).json["findings"][0]["message"].endswith("not show this")


def test_verify_runs_the_same_audit(lab):
    lab.install("ops", "1.0", lab.library("ops.abi3.so", links=["libcudart.so.9.1"]))
    result = lab.machine.run("verify", "--no-gpu", "--json", "--prefix", lab.prefix)
    assert (result.status, result.codes) == (1, ["cuda-lib-missing"])


@pytest.mark.parametrize(("also", "status"), [("", 1), (" numpy._core._multiarray_umath", 0)])
def test_a_module_that_was_built_against_numpy_1(lab, also, status):
    text = f"numpy.core._multiarray_umath module compiled against ABI version{also}"
    lab.install("fast", "1.0", lab.library("fast.abi3.so", text=text))
    lab.install("numpy", "2.4.6", files={"numpy/version.py": ""})
    result = lab.doctor()
    assert (result.status, "numpy-abi" in result.codes) == (status, bool(status))


def test_an_extension_for_another_torch(lab):
    lab.torch()
    for symbol, status in ((OLD_SYMBOL, 0), (NEW_SYMBOL, 1)):
        ops = lab.library("vision/_C.so", calls=[symbol], links=["libtorch.so"])
        lab.install("vision", "0.18.1", ops, requires=["torch==2.3.1"])
        assert (lab.doctor().status, bool(lab.python(load(ops)))) == (status, bool(status))
    cause = lab.cause()
    assert (cause["code"], NEW_SYMBOL in cause["message"]) == ("torch-abi-mismatch", True)
    assert shlex.split(cause["fix"])[-2:] == ["vision!=0.18.1", "torch==2.8.0"]


def test_a_cpu_torch_is_the_one_cause_of_its_extensions_failing(lab):
    lab.torch(cuda=None)
    assert lab.doctor().status == 0
    lab.install("ops", "1.0", lab.library("ops.abi3.so", links=["libtorch_cuda.so"]))
    cause = lab.cause(*A100)
    assert (cause["code"], "ops 1.0" in cause["message"]) == ("cpu-build", True)


def test_two_owners_are_an_error_where_the_wrong_one_won(lab):
    lab.torch()
    for major, status in ((11, 0), (12, 0), (11, 1)):
        lab.unpack(cudnn_wheel(lab.root / "wheels", major, "9.1.0.70", OLD))
        assert lab.doctor().status == status
    assert "on disk is that of nvidia-cudnn-cu11" in lab.cause()["message"]


def test_two_cupys(lab):
    lab.unpack(cupy_wheel(lab.root / "wheels", 12, "13.6.0", "70 80"))
    lab.unpack(cupy_wheel(lab.root / "wheels", 13, "13.6.0", "80"))
    assert lab.doctor().finding("package-clobber")["severity"] == "error"


def test_an_older_cudnn_from_outside(lab):
    cudnn = lab.library("nvidia/cudnn/lib/libcudnn.so.9")
    lab.install("nvidia-cudnn-cu12", "9.10.2.21", cudnn)
    lab.torch(links=[cudnn], runpath="$ORIGIN/../../nvidia/cudnn/lib")
    for version, status in (("9.12.0", 0), ("9.1.0", 1)):
        outside = lab.library(lab.root / version / f"libcudnn.so.{version}")
        outside.with_name("libcudnn.so.9").symlink_to(outside)
        result = lab.doctor(*A100, LD_LIBRARY_PATH=str(outside.parent))
        assert (result.status, result.codes[0]) == (
            status,
            ["cuda-lib-shadowed", "cudnn-mismatch"][status],
        )


def test_a_module_that_needs_a_newer_system_library(lab):
    def system(*versions):
        (lab.root / "map").write_text("".join(f"GLIBCXX_3.4.{n} {{ f{n}; }};" for n in versions))
        more = [f"-Wl,--version-script={lab.root / 'map'}"]
        return lab.library(lab.root / "libc++.so.6", has=[f"f{n}" for n in versions], more=more)

    module = lab.library("fast.abi3.so", calls=["f32"], links=[system(30, 32)], rpath=lab.root)
    lab.install("fast", "1.0", module)
    assert lab.doctor().status == 0
    system(30)
    cause = lab.cause()
    assert (cause["code"], "GLIBCXX_3.4.32" in cause["message"]) == ("system-abi", True)


def test_plug_ins_and_unused_variants_are_no_errors(lab):
    lab.torch()
    links = {"mpi": "libmpi.so.40", "verbs": "libibverbs.so.1", "rt": "libnvinfer.so.10"}
    plug_ins = [lab.library(f"a/{n}.so", links=["libtorch.so", links[n]]) for n in links]
    variants = [
        lab.library(f"a/ops_torch{n}.so", calls=[symbol], links=["libtorch.so"])
        for n, symbol in ((28, OLD_SYMBOL), (29, NEW_SYMBOL))
    ]
    lab.install("a", "1.0", *plug_ins, *variants)
    result = lab.doctor(*A100)
    assert (result.status, "library-missing" in result.codes) == (0, False)


def toolkit(folder, release, gcc=99, headers=True):
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/nvcc").write_text(f"#!/bin/sh\necho release {release}\n")
    (folder / "bin/nvcc").chmod(0o755)
    (folder / "include/crt").mkdir(parents=True)
    (folder / "include/crt/host_config.h").write_text(f"#if __GNUC__ > {gcc}")
    for name in ("cuda", "cuda_runtime", "crt/host_defines", "cublas_v2", "cusparse") * headers:
        (folder / f"include/{name}.h").touch()
    return folder


def test_the_nvcc_that_a_build_would_really_use(lab):
    lab.torch()
    right, wrong = toolkit(lab.root / "a", "12.8"), toolkit(lab.root / "b", "11.2", 4, False)
    path = f"{right / 'bin'}:{os.defpath}"
    assert lab.doctor(*A100, PATH=path).codes == []
    result = lab.doctor("--gpu", "H100", PATH=path, CUDA_HOME=str(wrong))
    assert result.finding("nvcc-torch-mismatch")["fix"] == f"export CUDA_HOME={right}"
    assert "cuda.h" in result.finding("missing-dev-files")["message"]
    assert {"host-compiler-unsupported", "compiler-arch-unsupported"} < set(result.codes)
    used = [(each["cuda"], each["used"]) for each in result.json["compilers"][:2]]
    assert (result.status, used) == (0, [("11.2", True), ("12.8", False)])


def test_a_stale_build_in_torchs_cache(lab):
    lab.torch()
    cache = lab.root / "home/.cache/torch_extensions"
    for name, symbol in (("fresh", OLD_SYMBOL), ("stale", NEW_SYMBOL)):
        lab.library(cache / name / f"{name}.so", calls=[symbol], links=["libtorch.so"])
    stale = [each["fix"] for each in lab.doctor().json["findings"] if each["code"] == "stale-build"]
    assert stale == [f"rm -r {Path(cache, 'stale')}"]


def test_a_library_of_a_package_that_is_gone_is_the_one_cause(lab):
    lab.torch()
    lab.install("ops", "1.0", lab.library("ops.abi3.so", calls=[OLD_SYMBOL], links=["libtorch.so"]))
    (lab.site / "torch/_C.abi3.so").write_bytes(b"")
    cause = lab.cause()
    assert (cause["code"], cause["fix"].split()[-1]) == ("environment-changed", "torch==2.8.0")


def test_packages_from_elsewhere_on_the_path_are_seen(lab):
    lab.torch("2.8.0", "12.8", lab.library("torch/extra.cpython-35-x86_64-linux-gnu.so"))
    elsewhere = lab.site.rename(lab.root / "elsewhere")
    lab.site.mkdir()
    assert "no-framework" in lab.doctor().codes
    assert lab.cause(PYTHONPATH=str(elsewhere))["fix"] == "unset PYTHONPATH"
    (lab.site / "a.pth").write_text(f"import os\n{elsewhere}\n")
    assert "is for Python 3.5" in lab.cause()["message"]
