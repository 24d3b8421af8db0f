"""A script that asks a package's build backend for its metadata, in the current folder.

It runs under the package's Python, which may be 3.6. A setup.py that imports torch gets a stand-in,
so that no solve has to download torch.
"""

import importlib
import importlib.abc
import importlib.machinery
import json
import os
import sys
from typing import Any
from unittest import mock


class _Torch(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        is_torch = name.partition(".")[0] == "torch"
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_torch else None

    def create_module(self, spec: Any) -> Any:
        module = mock.MagicMock(__path__=[], __spec__=spec, __name__=spec.name, __version__="2.0.0")
        module.cuda.is_available.return_value = module.is_available.return_value = False
        module.version = mock.MagicMock(cuda="12.0", hip=None)
        if spec.name == "torch.utils.cpp_extension":
            _fill_cpp_extension(module)
        return module

    def exec_module(self, module: Any) -> None:
        """There is no code to run."""


def _fill_cpp_extension(module: Any) -> None:
    setuptools = importlib.import_module("setuptools")
    command = importlib.import_module("setuptools.command.build_ext").build_ext
    with_options = classmethod(lambda cls, **options: cls)
    module.BuildExtension = type("BuildExtension", (command,), {"with_options": with_options})
    module.CUDAExtension = module.CppExtension = lambda name, *rest, **more: setuptools.Extension(
        name, []
    )
    module.CUDA_HOME = module.ROCM_HOME = None
    module.IS_HIP_EXTENSION = False


def _main() -> None:
    job = json.loads(sys.argv[1])
    sys.path[:1] = [os.path.abspath(path) for path in job["backend_path"]]
    sys.meta_path.insert(0, _Torch())
    module, _, attribute = job["backend"].partition(":")
    backend: Any = importlib.import_module(module)
    for part in filter(None, attribute.split(".")):
        backend = getattr(backend, part)
    if job["ask"] == "requires":
        requires: Any = getattr(backend, "get_requires_for_build_wheel", list)()
        with open(os.path.join(job["output"], "requires.json"), "w") as stream:
            json.dump(requires, stream)
    else:
        getattr(backend, "prepare_metadata_for_build_wheel", backend.build_wheel)(job["output"])


if __name__ == "__main__":
    _main()
