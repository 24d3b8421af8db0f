import pytest

from cudalock.verify.failures import diagnose
from cudalock.verify.process import StepResult


def failure(text, **more):
    return StepResult(probe="torch", step="import", status="failed", detail=text, **more)


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("libcuda-stub", "CUDARuntimeError: cudaErrorStubLibrary: CUDA driver is a stub library"),
        ("libcuda-missing", "lib/libtorch.so.1: undefined symbol: nvrtcGetProgramLogSize"),
        ("driver-library-mismatch", "cuInit returned CUDA error 804"),
        ("driver-not-ready", "cuInit returned CUDA error 999 (unknown error)"),
        ("gpu-busy", "cuDevicePrimaryCtxRetain returned CUDA error 46"),
        ("driver-too-old", "RuntimeError: The NVIDIA driver on your system is too old"),
        ("no-kernel-image", "CUDA error: no kernel image is available for execution on the device"),
        ("ptx-too-new", "the provided PTX was compiled with an unsupported toolchain."),
        ("gpu-busy", "OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"),
        ("nvrtc-builtins", "nvrtc: error: failed to load builtins for compute_75."),
        ("nvrtc-builtins", "failed to open libnvrtc-builtins.so.13.0."),
        ("cuda-lib-missing", "Advice\r\n\noriginal error: libcublas.so.10.0: cannot open shared"),
        ("cuda-lib-missing", 'DynamicLibNotFoundError: Failure finding "libnvrtc.so.13": No such'),
        ("cuda-lib-shadowed", "libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1"),
        ("torch-abi-mismatch", "RuntimeError: operator torchvision::nms does not exist"),
        ("torch-abi-mismatch", "_C.so: undefined symbol: _ZN3c104cuda14ExchangeDeviceEa"),
        ("numpy-abi", "RuntimeError: Numpy is not available"),
        ("system-abi", "libc.so.6: version `GLIBC_2.28' not found (required by libtorch.so)"),
        ("library-missing", "ImportError: libcurl.so.4: cannot open shared object file"),
        ("check-failed", "KeyError: '{who}'"),
    ],
)
def test_error_texts(code, text):
    finding = diagnose(failure(text), "torch")
    assert finding.code == code
    assert text.splitlines()[-1] in finding.message


def test_a_crash_is_explained_by_its_last_words():
    text = "killed by SIGABRT\nlibcudnn_ops.so.9: cannot open shared object file"
    finding = diagnose(failure(text, death="crash"), "torch")
    assert finding.code == "cuda-lib-missing"
    assert "SIGABRT" in finding.message
