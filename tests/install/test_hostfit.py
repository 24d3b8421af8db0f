from pathlib import Path

import pytest

from cudalock.cuda.target import MACHINES
from cudalock.host.probe import current_platform
from support.locks import locked_file
from support.wheels import compile_library, make_wheel

A100, KEPLER = ("NVIDIA A100", "8.0"), ("Tesla K80", "3.7")
SECOND_GPU = "GPU-00000000-0000-0000-0000-000000000001"


@pytest.fixture
def kernels(project):
    """A CUDA 12 build for the A100 alone, already locked."""
    package = project.wheel("kernels", kind="gpu", cuda="12.4", sass=["80"])
    project.lock(package)
    return package


def severities(result):
    return {finding["severity"] for finding in result.json["findings"]}


def test_a_misfit_is_refused_before_anything_is_fetched_or_made(project, server, kernels):
    project.machine.plug(A100, driver="470.57.02", cuda="11.4")
    refused = project.install(status=1)
    assert refused.codes == ["driver-too-old"]
    assert "--force" in refused.json["findings"][-1]["fix"]
    assert server.requests == []
    assert not project.prefix.parent.exists()
    forced = project.install("--force")
    assert (forced.codes, severities(forced)) == (["driver-too-old"], {"warning"})


def test_an_image_installs_with_no_gpu_and_is_checked_where_it_runs(project, kernels):
    assert severities(project.install()) == {"note"}
    project.machine.plug(KEPLER)
    refused = project.machine.run("run", "echo", "ran")
    assert (refused.status, refused.stdout) == (1, "")
    assert "gpu-too-old" in refused.stderr
    assert project.machine.run("run", "--force", "echo", "ran").stdout == "ran\n"
    project.machine.plug(A100)
    assert project.install().codes == []


def test_a_mixed_host_is_refused_only_if_no_visible_gpu_fits(project, kernels):
    project.machine.plug(KEPLER, A100)
    for unclear in ({}, {"CUDA_VISIBLE_DEVICES": "0"}):
        (finding,) = project.install(**unclear).json["findings"]
        assert finding["severity"] == "warning"
        assert finding["fix"].endswith(f"CUDA_VISIBLE_DEVICES={SECOND_GPU}")
    assert project.install(CUDA_VISIBLE_DEVICES=SECOND_GPU).codes == []
    assert project.install(CUDA_VISIBLE_DEVICES="").codes == ["no-gpu"]
    by_bus = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert project.install(CUDA_VISIBLE_DEVICES="1", **by_bus).codes == []
    assert project.install(CUDA_VISIBLE_DEVICES="0", status=1, **by_bus).codes == ["gpu-too-old"]


def test_numbers_select_gpus_in_the_order_that_cuda_gives(project, kernels, tmp_path):
    source = (Path(__file__).parents[1] / "support/libcuda.c").read_text()
    fastest_first = source.replace("out[15] = device;", "out[15] = 1 - device;")
    library = compile_library(tmp_path / "driver/libcuda.so.1", fastest_first)
    project.machine.plug(KEPLER, A100)
    project.machine.env["LD_LIBRARY_PATH"] += f":{library.parent}"
    assert project.install(CUDA_VISIBLE_DEVICES="0").codes == []
    refused = project.machine.run("run", "echo", "ran", CUDA_VISIBLE_DEVICES="1")
    assert (refused.status, refused.stdout) == (1, "")
    assert "gpu-too-old" in refused.stderr


def test_every_run_warns_of_a_gpu_that_it_may_get_and_cannot_use(project, kernels):
    project.machine.plug(KEPLER, A100)
    for _ in range(3):
        result = project.machine.run("run", "echo", "ran", CUDA_VISIBLE_DEVICES="0")
        assert result.stdout == "ran\n"
        assert SECOND_GPU in result.stderr


def test_a_trusted_package_and_a_cpu_target_are_not_held_to_the_gpu(project, kernels):
    project.machine.plug(KEPLER)
    project.lock(kernels, trusted=("kernels",))
    assert project.install().codes == []
    project.lock(project.wheel("torch", "2.7.1", kind="cpu"), gpu=False)
    assert project.install().codes == []


def test_a_broken_driver_is_a_warning(project, kernels):
    result = project.install(STUB_INIT_ERROR="18")
    assert (result.codes, severities(result)) == (["driver-library-mismatch"], {"warning"})


def test_a_newer_glibc_is_refused(project):
    project.lock(glibc="2.99")
    assert project.install(status=1).codes == ["system-abi"]


def test_another_platform_is_refused_unless_forced(project, server):

    other = next(name for name in MACHINES if name != current_platform())
    tag = f"py3-none-manylinux_2_17_{MACHINES[other]}"
    wheel = make_wheel(server.folder, "alpha", "1.0", tag=tag)
    project.lock(locked_file(wheel, server=server), platform=other)
    assert project.install(status=1).codes == ["system-abi"]
    project.install("--force")
    assert project.version_of("alpha") == "1.0"
