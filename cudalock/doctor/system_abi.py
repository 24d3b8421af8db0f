"""What any compiled module needs, whether or not it uses a GPU: NumPy's ABI, glibc, libstdc++."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from cudalock.binary.dynamic import Dynamic
from cudalock.binary.numpy_abi import is_for_numpy_1
from cudalock.core.findings import Finding
from cudalock.doctor.installation import Installation
from cudalock.doctor.missing_symbols import missing_versions
from cudalock.doctor.packages import Package
from cudalock.doctor.replay import Replay
from cudalock.doctor.symptoms import Symptom

_MODULE = re.compile(r"\.(cpython-[\w-]+|abi3)\.so$|/lib\w+_python\.so[.0-9]*$")


def system_symptoms(replay: Replay, packages: Iterable[Package]) -> Iterator[Symptom]:
    start = replay.start()
    for package in packages:
        process = start.fork()
        loaded = (each for module in _modules(package) for each in process.open(module.path))
        for each in dict.fromkeys(loaded):
            yield from missing_versions(replay.installation, package, each)


def numpy_symptoms(installation: Installation, packages: Iterable[Package]) -> Iterator[Symptom]:
    numpy = installation.with_file("numpy/version.py")
    if numpy and not numpy.version.startswith("1."):
        for package in packages:
            modules = _modules(package) if package is not numpy else []
            verdicts = (is_for_numpy_1(module.constants()) for module in modules)
            known = (verdict for verdict in verdicts if verdict is not None)
            if next(known, False):
                message = f"{package} was built against NumPy 1, and cannot use {numpy}"
                finding = Finding(
                    "numpy-abi", "error", message, installation.install(numpy, "numpy<2")
                )
                yield Symptom(finding, "numpy", (package.name, "numpy"))


def _modules(package: Package) -> list[Dynamic]:
    paths = package.library_paths
    found = filter(
        None, map(package.read, filter(_MODULE.search, paths) if package.version else paths)
    )
    return list(found)
