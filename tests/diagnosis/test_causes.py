"""What follows from a missing name, library or symbol, as more is known."""

import pytest
from packaging.version import Version

from cudalock.cuda.values import CudaVersion
from cudalock.diagnosis.commands import render
from cudalock.diagnosis.imports import NameChange, cause_of_break
from cudalock.diagnosis.libraries import cause_of_library
from cudalock.diagnosis.remedies import Install, Known, KnownPackage, Reinstall, Relock
from cudalock.diagnosis.symbols import MissingSymbol, cause_of_symbol
from cudalock.imports.uses import Use
from cudalock.imports.walk import Break
from cudalock.logs.causes import find_causes

OPS = KnownPackage("ops", "1.0", links_torch=True, pins_torch=True)
CUDA_TORCH = KnownPackage("torch", "2.8.0", cuda=CudaVersion(12, 8), is_cpu=False)
CPU_TORCH = KnownPackage("torch", "2.8.0+cpu", is_cpu=True)
FOR_THIS_TORCH = Install(["ops!=1.0", "torch==2.8.0"])


def audited(torch):
    return Known(who="ops 1.0", package=OPS, torch=torch, is_audited=True)


@pytest.mark.parametrize(
    ("name", "torch", "code", "remedy"),
    [
        ("libtorch_cuda.so", None, "library-missing", Install(["torch"])),
        ("libtorch_cuda.so", CPU_TORCH, "cpu-build", Relock()),
        ("torch_cuda.dll", CPU_TORCH, "cpu-build", Relock()),
        ("libtorch_cuda_cu.so", CUDA_TORCH, "torch-abi-mismatch", FOR_THIS_TORCH),
        ("libcublas.so.11", CUDA_TORCH, "cuda-lib-missing", FOR_THIS_TORCH),
        ("cublas64_11.dll", CUDA_TORCH, "cuda-lib-missing", FOR_THIS_TORCH),
        ("libcublas.so.12", CUDA_TORCH, "cuda-lib-missing", Relock()),
        ("python39.dll", CUDA_TORCH, "stale-build", Reinstall(OPS)),
    ],
)
def test_a_missing_library_is_judged_by_the_torch_beside_it(name, torch, code, remedy):
    cause = cause_of_library(name, audited(torch))
    assert (cause.code, cause.remedies[0]) == (code, remedy)


def test_an_audit_knows_the_libraries_that_the_log_reader_knows():
    assert "opencv-python-headless" in render(
        cause_of_library("libGL.so.1", audited(None)).remedies
    )
    assert cause_of_library("libnvidia-ml.so.1", audited(None)).code == "libcuda-missing"


def test_a_log_from_windows_is_not_sent_to_ubuntus_drivers():
    finding = find_causes(["OSError: Could not find module 'nvcuda.dll'"])[0].finding
    assert finding.code == "libcuda-missing"
    assert finding.fix == "install the NVIDIA driver for this GPU, and restart"


def test_a_symbol_of_a_linked_library_calls_for_the_release_that_brought_it():
    runtime = KnownPackage("nvidia-cuda-runtime-cu12", "12.1.105")
    symbol = MissingSymbol("cudaGetDriverEntryPointByVersion", "cudart", "", supplier=runtime)
    cause = cause_of_symbol(symbol, audited(CUDA_TORCH))
    assert cause.code == "cuda-build-mismatch"
    assert cause.remedies == [Install(["nvidia-cuda-runtime-cu12>=12.5,<13"])]
    unlinked = symbol._replace(is_linked=False)
    assert cause_of_symbol(unlinked, audited(CUDA_TORCH)).code == "link-library-missing"


@pytest.mark.parametrize(
    ("change", "words", "requirement"),
    [
        (NameChange(Version("3.0"), True), "hub 3.0 removed", "hub<3.0"),
        (NameChange(Version("3.0"), False), "hub has only from 3.0", "hub>=3.0"),
        (
            NameChange(Version("3.0"), True, Version("2.0")),
            "hub has only from 2.0 until 3.0",
            "hub>=2.0,<3.0",
        ),
    ],
)
def test_a_break_gets_the_bound_of_its_change(change, words, requirement):
    found = Break(use=Use(0, "hub", ("old",)), name="hub.old", importer="painter", provider="hub")
    cause = cause_of_break(found, change=change)
    assert cause.message == f"painter uses hub.old, which {words}"
    assert cause.remedies[0] == Install([requirement])


def test_the_pin_of_a_known_wording_is_data():
    cause = find_causes(["ImportError: Numba needs NumPy 2.1 or less. Got NumPy 2.2."])[0]
    assert cause.diagnosis.remedies[0] == Install(["numpy==2.1.*"])
