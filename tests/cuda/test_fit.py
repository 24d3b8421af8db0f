from dataclasses import replace

import pytest
from packaging.version import Version

from cudalock.cuda.audit import audit, findings_of
from cudalock.cuda.evidence import Evidence, Gap, Unknown
from cudalock.cuda.fit import fit
from cudalock.cuda.gpus import parse_gpu
from cudalock.cuda.libraries import component_of_wheel
from cudalock.cuda.target import Target
from cudalock.cuda.toolkits import driver_of
from cudalock.cuda.values import DriverVersion, Glibc, PythonVersion


def target(gpu, driver="580"):
    return Target(
        gpus=(parse_gpu(gpu),),
        driver=driver_of(DriverVersion.parse(driver)),
        python=PythonVersion(3, 12),
        platform="linux-64",
        glibc=Glibc(2, 34),
    )


def build(name="ops", cuda="12.8", sass="", ptx="", **facts):
    facts = {"kind": "gpu", "cuda": cuda, "sass": sass.split(), "ptx": ptx.split(), **facts}
    return Evidence.from_dict(name, "1.0", facts)


def codes(evidence, machine):
    return [finding.code for finding in fit(evidence, machine).findings]


@pytest.mark.parametrize(
    ("sass", "ptx", "gpu", "expected"),
    [
        ("90", "", "9.0", []),
        ("90a", "", "9.0", []),
        ("80", "", "8.9", []),
        ("100f", "", "10.3", []),
        ("100a", "", "10.3", ["gpu-too-new"]),
        ("100f", "", "12.0", ["gpu-too-new"]),
        ("86", "", "8.0", ["gpu-too-old"]),
        ("80 89", "", "9.0", ["gpu-too-new"]),
        ("", "80", "9.0", ["ptx-only"]),
        ("", "90a", "9.0", ["ptx-only"]),
        ("", "90a", "10.0", ["gpu-too-new"]),
        ("", "100", "9.0", ["gpu-too-old"]),
        ("80 86", "", "8.7", ["gpu-too-new"]),
        ("87", "", "8.9", ["gpu-too-new"]),
        ("101", "", "11.0", []),
        ("101", "", "10.3", ["gpu-too-new"]),
    ],
)
def test_kernels(sass, ptx, gpu, expected):
    assert codes(build(sass=sass, ptx=ptx), target(gpu)) == expected


@pytest.mark.parametrize(
    ("cuda", "driver", "runs"),
    [
        ("10.2", "440.33", True),
        ("10.2", "418", False),
        ("10.1", "430", True),
        ("11.8", "450.80.02", True),
        ("11.8", "450.51.06", False),
        ("11.8", "450", True),
        ("12.9", "525.60.13", True),
        ("12.0", "520", False),
        ("13.5", "580", True),
        ("13.0", "575", False),
        ("14.0", "620", False),
        ("9.0", "580", True),
    ],
)
def test_driver(cuda, driver, runs):
    found = codes(build(cuda=cuda, sass="75"), target("T4", driver))
    assert found == ([] if runs else ["driver-too-old"])


def test_ptx_needs_a_driver_that_knows_its_version():
    assert codes(build(ptx="80"), target("H100", "535")) == ["ptx-too-new"]
    assert fit(build(cuda="12", ptx="80"), target("H100", "535")).status == "unknown"


def test_a_framework_must_know_the_generation_whatever_its_fatbins_say():
    assert codes(build("torch", "9.0", "70", "50"), target("RTX 2080 Ti")) == ["gpu-too-new"]
    assert codes(build("torch", "10.2", "75", "37"), target("A100")) == ["gpu-too-new"]
    assert codes(build("torch", "11.7", "80 86"), target("RTX 4090")) == ["newer-chip"]
    assert codes(build("torch", "11.8", "80 86"), target("RTX 4090")) == []


def test_libraries_are_judged_by_their_role():
    pascal = target("1080ti")
    assert fit(build("nvidia-cudnn-cu12", "12", "75"), pascal).status == "misfit"
    assert fit(build("nvidia-cufft", "13.0"), pascal).status == "misfit"
    assert codes(build("nvidia-cusparselt-cu12", "12"), pascal) == ["feature-lost"]
    assert codes(build("nvidia-cudnn-cu11", "11", "86", "70"), target("H100")) == ["gpu-too-new"]


def test_a_gpu_newer_than_the_tables_is_never_simply_passed():
    assert fit(build("nvidia-cuda-nvrtc", "13.5"), target("sm_130", "700")).status == "unknown"


def test_a_second_major_that_a_sample_names_is_not_missing():
    h100, runtime = target("H100"), build("nvidia-cuda-runtime-cu12")
    user = build(sass="90", needs=["libcudart.so.12", "libcudart.so.13"])
    assert [each.finding.code for each in audit([user, runtime], h100)] == ["cuda-lib-missing"]
    assert audit([replace(user, sampled=True), runtime], h100) == []
    unread = replace(user, sass=(), gap=Gap(Unknown.UNREAD_LIBRARY, "libengine.so"))
    assert [each.finding.code for each in audit([unread, runtime], h100)] == ["unknown-fit"]


def test_audit_finds_what_is_missing_or_doubled():
    h100, user = target("H100"), build(sass="90", needs=["libcublas.so.12"])
    assert [each.code for each in findings_of(audit([user], h100))] == ["cuda-lib-missing"]
    assert audit([user, build("nvidia-cublas-cu12")], h100) == []
    path = "nvidia/cudnn/lib/libcudnn.so.9"
    both = [build(f"nvidia-cudnn-cu{n}", str(n), "90", paths={path: n}) for n in (12, 13)]
    findings = findings_of(audit(both, h100))
    assert [finding.code for finding in findings] == ["cuda-build-mismatch", "package-clobber"]


@pytest.mark.parametrize(
    ("name", "version", "cuda"),
    [
        ("nvidia-cublas-cu11", "11.10.3.66", "11.7"),
        ("nvidia-cublas", "13.1.1.3", "13.0"),
        ("nvidia-cublas", "13.99", "13.5"),
        ("nvidia-cublas", "14.0.1", "14"),
        ("nvidia-cusparse-cu12", "12.5.8.93", "12.8"),
        ("nvidia-curand", "10.4.2.66", "13.2"),
        ("nvidia-cuda-nvrtc-cu12", "12.6.77", "12.6"),
        ("nvidia-cudnn-cu13", "9.19.0.56", "13"),
    ],
)
def test_a_librarys_version_is_not_its_toolkits(name, version, cuda):
    assert str(component_of_wheel(name).cuda_of_wheel(name, Version(version))) == cuda
