"""Causes that follow from the symbol or the library that an error names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from cudalock.cuda.building import recipe_of
from cudalock.cuda.constraints import supplier
from cudalock.cuda.families import bounds, torch_index_packages
from cudalock.cuda.libraries import (
    Component,
    as_on_linux,
    component_of,
    component_of_wheel,
    components,
    is_dll,
    is_driver_library,
    soname_version,
)
from cudalock.cuda.symbols import first_release, is_from_nvcc, owner_of
from cudalock.cuda.tables import table
from cudalock.cuda.values import CudaVersion
from cudalock.evidence.clues import parse_cuda
from cudalock.evidence.names import cuda_of_sonames
from cudalock.logs import fixes
from cudalock.logs.guesses import Error, Guess, TorchOf, guess

_REBUILD = "install the build for this {0}, or build it again with no cache"
_LIBSTDCXX = "conda install -c conda-forge libstdcxx-ng"
_PART_OF_TORCH = re.compile(r"lib(torch(_python|_cpu|_cuda\w*)?|c10_cuda|shm)\.so")


def symbol(error: Error) -> Iterator[Guess]:
    name, line = error.values["symbol"], error.line
    user = next(reversed(re.findall(r"([\w.+-]+\.(?:so[.\d]*(?=:)|pyd|dll))", line)), error.who)
    owner, since = owner_of(name), first_release(name)
    needs = f"{user} needs {name}" + (f", which came with CUDA {since}" if since else "")
    at_link_time = "undefined reference" in line or "unresolved external" in line
    if owner in components() and not at_link_time:
        yield from _library_symbol(error, user, needs)
    elif owner == "driver" and not at_link_time:
        yield guess(3, "driver-too-old", f"the driver is too old: {needs}", "upgrade the driver")
        yield guess(2, "link-library-missing", f"{user} does not link libcuda", "add -lcuda")
    elif owner == "torch" and _PART_OF_TORCH.match(user):
        message = f"parts of two torches get loaded: {needs}"
        fix = "remove every copy, conda's too, and install one: pip uninstall -y torch"
        yield guess(2, "package-clobber", message, fix)
        yield guess(2, "cuda-lib-shadowed", message, fixes.UNSHADOW)
    elif owner == "torch":
        yield other_torch(error, user)
    elif owner == "tensorflow":
        message = f"{user} was built for another TensorFlow"
        package, version = error.package, error.versions.get("tensorflow")
        pair = [package] if package and package != "tensorflow" else []
        pair.append(f"tensorflow=={version}" if version else "tensorflow")
        fix = fixes.pip_install(*pair, flags="--force-reinstall")
        yield guess(3, "torch-abi-mismatch", message, fix)
    elif owner == "mkl":
        message = f"{needs}, which the MKL that gets loaded lacks"
        yield guess(4, "mkl-symbol", message, "conda install 'mkl<2024.1'")
    elif owner == "libstdc++":
        yield guess(3, "system-abi", f"{needs}, which this libstdc++ lacks", _LIBSTDCXX)
    elif owner == "python":
        message = f"{user} was built for another Python"
        yield guess(3, "stale-build", message, _REBUILD.format("Python"))
    elif owner:
        flag = components()[owner].files[0][3:] if owner in components() else "cuda"
        message = f"the build uses {name}, and does not link lib{flag}"
        yield guess(3, "link-library-missing", message, f"add -l{flag} to the link line")
    elif "version" not in error.values:
        message = f"{needs}, which is probably in a file that was left out of its link line"
        yield guess(1, "link-library-missing", message, f"run `cudalock doctor` on {user}")


def _library_symbol(error: Error, user: str, needs: str) -> Iterator[Guess]:
    name = error.values["symbol"]
    library = components()[owner_of(name) or ""]
    flag = library.files[0].removeprefix("lib")
    # Whoever made these linked them properly; a versioned reference proves the same.
    was_linked = "version" in error.values or bool(
        component_of(user) or re.match(r"lib(torch|c10|caffe2|tensorflow)", user)
    )
    older = f"an older {library.title.removeprefix('the ')} gets loaded: {needs}"
    if is_from_nvcc(name):
        message = f"the nvcc that built it is not of the CUDA runtime that gets loaded: {needs}"
        fix = "point CUDA_HOME at the framework's CUDA, delete the old build, and build again"
        yield guess(3, "nvcc-torch-mismatch", message, fix)
    elif library.name == "nvrtc" and user.startswith("libtorch.so"):
        message = "libcuda.so.1 is missing: this torch gets NVRTC through a module that needs it"
        yield guess(4, "libcuda-missing", message, fixes.GET_DRIVER)
    elif "Cannot load symbol" in error.line:
        message = f"the part of {library.title} that has {name} is not found"
        steps = _library_fixes(error, f"{library.files[0]}.so", library, None)
        yield guess(2, "cuda-lib-missing", message, *steps)
    elif not was_linked:
        fix = f"add -l{flag} to its link line (libraries=['{flag}'] in setup.py), and build again"
        yield guess(3, "link-library-missing", f"{needs}, and does not link lib{flag}", fix)
        yield guess(1, "cuda-lib-shadowed", older, fixes.UNSHADOW)
    elif library.name == "cudnn":
        yield guess(4, "cudnn-mismatch", f"parts of two cuDNNs get loaded: {needs}", fixes.UNSHADOW)
    elif library.suffixed:
        message = f"another CUDA's {library.title} wheel has probably replaced its own: {needs}"
        wheels = " ".join(f"{library.wheel}-cu{major}" for major in (11, 12, 13))
        fix = (
            f"pip uninstall -y {wheels} && pip install --force-reinstall {error.package or 'torch'}"
        )
        yield guess(3, "package-clobber", message, fix)
        yield guess(2, "cuda-lib-shadowed", older, fixes.UNSHADOW)
    else:
        yield guess(3, "cuda-lib-shadowed", older, fixes.UNSHADOW)


def other_torch(error: Error, user: str, weight: int = 3) -> Guess:
    """Return the cause for a library, `user`, that does not go with the installed torch."""
    package, torch = error.package, error.versions.get("torch")
    message = f"{user} was built for another torch" + (f" than {torch}" if torch else "")
    found = guess(weight, "torch-abi-mismatch", message, fixes.for_this_torch(error))
    if package and package != "torch" and package in error.versions:
        return found._replace(question=TorchOf(package, error.versions[package]))
    return found


def torch_extension(error: Error) -> Iterator[Guess]:
    """Judge a missing operator. Its namespace names the package, which need not be in a frame."""
    package = error.values.get("package", "").lower()
    if package and package not in ("aten", "_c"):
        error = replace(error, line=f"-packages/{package}")
    yield other_torch(error, error.who)


def library(error: Error) -> Iterator[Guess]:
    name, who = error.values["library"].rstrip("."), error.who
    soname = as_on_linux(name)
    component = component_of(soname)
    # TensorFlow tries libraries that it can do without, and carries on.
    weight = 2 if re.search("dso_loader|dynamic library", error.line) else 3
    if soname == "libcuda.so":  # only the link for compilers is missing
        message = f"{who} opens the driver as libcuda.so, a link that is not on the library path"
        wsl = "under WSL: export LD_LIBRARY_PATH=/usr/lib/wsl/lib:$LD_LIBRARY_PATH"
        yield guess(weight + 1, "libcuda-missing", message, wsl, fixes.GET_DRIVER)
    elif is_driver_library(soname):
        message = f"the driver's library, {name}, was not found"
        yield guess(weight, "libcuda-missing", message, fixes.GET_DRIVER)
    elif component:
        cuda = cuda_of_sonames([soname])
        message = f"{who} cannot load {name}" + (f", which is of CUDA {cuda}" if cuda else "")
        steps = _library_fixes(error, name, component, cuda)
        yield guess(weight, "cuda-lib-missing", message, *steps)
    elif soname.startswith(("libtorch_cuda.", "libc10_cuda.")):
        message = f"{who} needs {name}, which a torch without CUDA lacks"
        yield guess(3, "cpu-build", message, fixes.cuda_build())
    elif re.match(r"lib(c10|torch|torch_cpu|torch_python)\.", soname):
        message = f"{who} was imported before torch, and does not know where {name} is"
        yield guess(2, "cuda-lib-missing", message, "import torch first")
        yield other_torch(error, f"or {who}", 1)
    elif re.match("lib(torch|caffe2|ATen|c10)", soname):
        yield other_torch(error, f"{who}, which needs {name},")
    elif weight == 3:
        for row in table("signatures")["library"]:
            if match := re.match(row["names"], soname):
                fix = row["fix"].format(number=soname_version(soname), match=match)
                yield guess(3, row["code"], f"{who} cannot load {name}, {row['what']}", fix)
                return
        if not soname.startswith("libmkl"):
            fix = f"find its package with `apt-file search {name}`, and install that"
            yield guess(1, "library-missing", f"{who} cannot load {name}", fix)


def _library_fixes(
    error: Error, name: str, component: Component, cuda: CudaVersion | None
) -> Iterator[str]:
    """Yield the pins that the solver's tables know, and the wheel that has the library."""
    soname = as_on_linux(name)
    if component.name == "cudnn":
        yield from _for_another_cudnn(error, soname_version(soname).partition(".")[0])
    if "cupy" in f"{error.context} {error.who}".lower() and cuda and cuda.major >= 12:
        yield fixes.pip_install(f"cupy-cuda{cuda.major}x[ctk]")
        return
    if "tensorflow" in error.context and not is_dll(name):
        yield fixes.pip_install("tensorflow[and-cuda]", flags="--upgrade")
    line = cuda or parse_cuda(error.values.get("cuda", "")) or CudaVersion(12)
    major = soname_version(soname).partition(".")[0]
    plain = f"{component.files[0]}.so.{major}" if component.suffixed and major else soname
    if (cuda or not component.sonames) and (wheel := supplier(plain, line)):
        yield fixes.pip_install(f"{wheel[0]}{wheel[1]}")
        variable, folder = ("PATH", "bin") if is_dll(name) else ("LD_LIBRARY_PATH", "lib")
        yield f"then put its folder, site-packages/nvidia/*/{folder}, on {variable}"
    elif cuda:
        yield f"conda install -c conda-forge cudatoolkit={cuda}"
    yield "or let `cudalock init` lock every library that is needed"


def _for_another_cudnn(error: Error, major: str) -> Iterator[str]:
    """Yield the releases of the failing package that load another cuDNN than the missing one."""
    for package, signs in table("signatures")["cudnn-users"].items():
        rows = [each for each in bounds() if each.package.name == package]
        if not major.isdigit() or not re.search(signs, error.context, re.IGNORECASE):
            continue
        for row in reversed(rows):
            library = component_of_wheel(row.requires.name)
            if library and library.name == "cudnn" and Version(major) not in row.requires.specifier:
                pin = fixes.pip_install(str(row.package))
                yield f"{pin}  # these load {row.requires}"
                return


_TORCH_EXTENSION = re.compile(r"_C\w*|_ext|\w+_cuda|_fused|_qattn\w*|libtorch(audio|codec)\w*")
_NAMES_IT = "`cudalock doctor` names the DLL that is missing"


def dll(error: Error) -> Iterator[Guess]:
    named = re.findall(r"([\w.-]+)\.(?:dll|pyd)\b", f"{error.line} {error.rest}")
    file = named[-1] if named else error.values.get("module", "")
    package, who = error.package or "", error.who
    if file.startswith("onnxruntime"):
        package = who = "onnxruntime"
    lacks_function = bool(re.search(r"(?i)error:? 127|specified procedure", error.line))
    component = component_of(f"{file}.dll")
    if re.search(r"WinError 193|not a valid Win32", error.line):
        message = f"a DLL that {who} loads is damaged, or is for 32-bit Windows"
        again = fixes.pip_install(package or "NAME", flags="--force-reinstall --no-cache-dir")
        yield guess(2, "system-abi", message, f"with a 64-bit Python: {again}")
    elif re.fullmatch(table("loading")["visual-c"]["names"], f"{file.lower()}.dll"):
        yield _visual_c(3, f"{who} needs {file}.dll, of Microsoft's Visual C++ runtime")
    elif component and lacks_function:
        code = "cudnn-mismatch" if component.name == "cudnn" else "cuda-lib-shadowed"
        message = f"{file}.dll meets parts of another release of its library, loaded before it"
        yield guess(3, code, message, "import torch first", fixes.UNSHADOW_ON_WINDOWS)
    elif component or file in ("nvcuda", "nvml", "torch_cuda", "c10_cuda"):
        yield from library(replace(error, values={**error.values, "library": f"{file}.dll"}))
    elif _is_torch_extension(file, package):
        yield other_torch(error, who, 3 if lacks_function else 2)
        message = f"{who} needs a torch with CUDA, and the main index's is for the CPU"
        yield guess(1, "cpu-build", message, fixes.cuda_build())
    elif "cuda" in file.lower() or package.startswith("cupy") or "cupy" in error.context:
        message = f"{who} cannot find CUDA's or cuDNN's DLLs"
        yield guess(2, "cuda-lib-missing", message, *_cuda_fixes(package or file), _NAMES_IT)
    else:
        yield _visual_c(2, f"{who} lacks Microsoft's Visual C++ runtime, or gets an old one")
        if package.startswith("tensorflow"):
            message = "an old TensorFlow also fails so without the CUDA and cuDNN that it is for"
            yield guess(1, "cuda-lib-missing", message, fixes.SOLVE)


def _is_torch_extension(file: str, package: str) -> bool:
    if package == "torch":
        return False
    is_known = (
        package in torch_index_packages() or package.startswith("torch") or recipe_of(package)
    )
    is_named_so = _TORCH_EXTENSION.fullmatch(file) and "onnxruntime" not in file
    return bool(is_known or is_named_so)


def _visual_c(weight: int, message: str) -> Guess:
    return guess(weight, "library-missing", message, table("loading")["visual-c"]["fix"], _NAMES_IT)


def _cuda_fixes(name: str) -> list[str]:
    if name.startswith("onnxruntime"):
        install = fixes.pip_install("onnxruntime-gpu[cuda,cudnn]")
        return [install, "then call onnxruntime.preload_dlls() before the first session"]
    return [fixes.SOLVE]
