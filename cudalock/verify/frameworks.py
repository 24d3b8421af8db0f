"""The packages that have a probe. To add one, write probes/<module>_probe.py and a row here."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Framework:
    """A package that has a probe."""

    module: str
    distributions: str
    """A regular expression for the normalised names of the packages that install it."""
    extends: str | None = None
    """The framework whose process it shares."""
    cpu_name: str | None = None
    """The package that people install to have it without CUDA."""
    has_plugin: bool = False
    """Its CUDA half is a separate package."""
    marker: str | None = None
    """The module that shows it to be there, where `module` is also used with no GPU."""
    asked_with: str | None = None
    """A package that is also used with no GPU, and is probed where a lock asks for CUDA too."""
    benchmarks: bool = False

    def comes_from(self, distribution: str) -> bool:
        """Tell whether a package of this name installs it."""
        return re.fullmatch(self.distributions, distribution) is not None


TORCH = Framework("torch", "torch", benchmarks=True)
TRITON = Framework("triton", "triton|pytorch-triton", extends="torch")

# The first that is present, of those that can, also runs the benchmark.
FRAMEWORKS = (
    TORCH,
    Framework("torchvision", "torchvision", extends="torch"),
    Framework("torchaudio", "torchaudio", extends="torch"),
    TRITON,
    Framework("bitsandbytes", "bitsandbytes", extends="torch"),
    Framework("cupy", "cupy(-cuda[0-9]+x?)?", benchmarks=True),
    Framework("jax", "jax|jax-cuda[0-9]+-(plugin|pjrt)", has_plugin=True, benchmarks=True),
    Framework("tensorflow", "tensorflow|tensorflow-gpu|tf-nightly", cpu_name="tensorflow-cpu"),
    Framework("onnxruntime", "onnxruntime-gpu", cpu_name="onnxruntime"),
    Framework("numba", "numba-cuda", marker="numba_cuda", asked_with="numba"),
    Framework("openmm", "openmm-cuda-[0-9]+", marker="openmm_cuda", asked_with="openmm"),
)

# The variables that move a cache of compiled kernels to another folder.
KERNEL_CACHES = (
    "CUPY_CACHE_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "TRITON_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "OPENMM_CACHE_DIR",
)


def processes(present: Collection[Framework]) -> list[list[Framework]]:
    """Group frameworks by process: each one, followed by those that extend it."""
    groups: dict[str, list[Framework]] = {}
    for framework in FRAMEWORKS:
        if framework in present:
            groups.setdefault(framework.extends or framework.module, []).append(framework)
    return list(groups.values())
