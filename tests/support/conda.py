"""Small real conda packages and channels."""

import hashlib
import io
import json
import os
import sys
import tarfile
import zipfile

import zstandard

from support.gpu_wheels import KEPLER, NEW, fatbin, library

SERIES = f"{sys.version_info.major}.{sys.version_info.minor}"
SITE = f"lib/python{SERIES}/site-packages"


def _tar(files, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for path, content in files.items():
            info = tarfile.TarInfo(path)
            info.mode = 0o755
            if isinstance(content, os.PathLike):
                info.type, info.linkname, content = tarfile.SYMTYPE, os.fspath(content), b""
            data = content.encode() if isinstance(content, str) else content
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def _paths(files):
    rows = []
    for path, content in files.items():
        if isinstance(content, os.PathLike):
            rows.append({"_path": path, "path_type": "softlink"})
        else:
            data = content.encode() if isinstance(content, str) else content
            facts = {"sha256": hashlib.sha256(data).hexdigest(), "size_in_bytes": len(data)}
            rows.append({"_path": path, "path_type": "hardlink", **facts})
    return json.dumps({"paths": rows, "paths_version": 1})


def conda_package(channel, stem, depends=(), files=None, *, info=None, old=False, **more):
    """Add `name-version-build` to a channel's folder and to its index."""
    name, version, build = stem.rsplit("-", 2)
    subdir = "noarch" if more.get("noarch") else more.pop("subdir", "linux-64")
    record = {"name": name, "version": version, "build": build, "build_number": 0}
    record |= {"depends": list(depends), "subdir": subdir, **more}
    files = files or {f"share/{name}/readme": stem}
    about = {
        "info/paths.json": _paths(files),
        "info/index.json": json.dumps(record),
        "info/files": "\n".join(files),
        **(info or {}),
    }
    if old or "info/has_prefix" in about:
        del about["info/paths.json"]
    for each in ("noarch", "linux-64", subdir):
        (channel / each).mkdir(parents=True, exist_ok=True)
        if not (index := channel / each / "repodata.json").exists():
            empty = {"info": {"subdir": each}, "packages": {}, "packages.conda": {}}
            index.write_text(json.dumps(empty))
    path = channel / subdir / (stem + (".tar.bz2" if old else ".conda"))
    if old:
        path.write_bytes(_tar(about | files, "w:bz2"))
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("metadata.json", '{"conda_pkg_format_version": 2}')
            for section, members in (("pkg", files), ("info", about)):
                archive.writestr(f"{section}-{stem}.tar.zst", zstandard.compress(_tar(members)))
    data = path.read_bytes()
    record |= {kind: hashlib.new(kind, data).hexdigest() for kind in ("sha256", "md5")}
    listing = json.loads((index := channel / subdir / "repodata.json").read_text())
    listing["packages" if old else "packages.conda"][path.name] = record | {"size": len(data)}
    index.write_text(json.dumps(listing))
    return path


def python_package(channel, series=SERIES):
    """For this series it works: it is a virtual environment of the Python that runs the tests."""
    real = os.path.realpath(sys.executable)
    with open(real, "rb") as stream:
        program = stream.read()
    files = {
        "bin/python": program if series == SERIES else "",
        "pyvenv.cfg": f"home = {os.path.dirname(real)}\n",
        f"lib/python{series}/site-packages/README.txt": "",
    }
    patch = sys.version_info.micro if series == SERIES else 0
    conda_package(channel, f"python-{series}.{patch}-0", files=files)


def pure_package(channel, name, version, depends=(), *, pypi=None, source=""):
    module = (pypi or name).replace("-", "_")
    folder = f"site-packages/{module}-{version}.dist-info"
    files = {
        f"site-packages/{module}/__init__.py": f"__version__ = {version!r}\n{source}",
        f"{folder}/METADATA": f"Metadata-Version: 2.1\nName: {module}\nVersion: {version}\n",
    }
    conda_package(channel, f"{name}-{version}-py_0", ["python", *depends], files, noarch="python")


def torch_header(sass):
    flags = ";".join(f"-gencode;arch=compute_{arch},code=sm_{arch}" for arch in sass.split())
    return {"include/ATen/cuda/CUDAConfig.h": f'#define NVCC_FLAGS_EXTRA "{flags}"\n'}


LIBRARIES = (
    "cuda-cudart",
    "cuda-nvrtc",
    "libcublas",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
)


def build_forge(channel, series=SERIES):
    """A channel with the shape, and the traps, of conda-forge. Python 3.7 has only CPU builds."""
    python_package(channel, series)
    python_package(channel, "3.7")
    python = f"python {series}.*"
    site = f"lib/python{series}/site-packages"
    for version in ("1.26.4", "2.4.6"):
        pure_package(channel, "numpy", version)
    for release in ("10.2", "11.8", "12.2", "12.9", "13.0"):
        major = int(release[:2])
        limits = [f"cudatoolkit {release}.*", f"__cuda >={major}"]
        conda_package(channel, f"cuda-version-{release}-0", noarch="generic", constrains=limits)
        pin = [f"cuda-version {release}.*"]
        if major < 12:
            conda_package(channel, f"cudatoolkit-{release}.0-0", constrains=[limits[1]])
        for name in (*LIBRARIES, "cuda-cudart-dev", "libnvjitlink") if major >= 12 else ():
            conda_package(channel, f"{name}-{release}.1-0", pin)
    on = {10: ["cudatoolkit 10.2.*"], 11: ["cudatoolkit >=11.8,<12"]}
    on |= {n: [f"cuda-version >={n}.0,<{n + 1}", "libcublas", "cuda-cudart"] for n in (12, 13)}
    for version, major in (
        ("7.6.5", 10),
        ("8.9.7", 11),
        ("9.10.2.21", 12),
        ("9.19.0", 12),
        ("9.19.0", 13),
    ):
        conda_package(channel, f"cudnn-{version}-h{major}_0", on[major])
    for version, tag, sass in (
        ("1.10.0", "102", "35 50 60 70 75"),
        ("2.3.1", "118", KEPLER),
        ("2.5.1", "120", "50 60 70 75 80 86 90"),
        ("2.10.0", "130", NEW),
    ):
        needs = [python, "numpy", "cudnn", *on[int(tag[:2])], *["__cuda"] * (tag != "102")]
        conda_package(
            channel, f"pytorch-{version}-cuda{tag}_0", needs, torch_header(sass), old=tag == "102"
        )
    for version in ("1.10.2", "2.13.0"):
        conda_package(channel, f"pytorch-{version}-cpu_0", ["python", "numpy"])
    for major, sass in ((11, KEPLER), (12, "50 60 70 80 90"), (13, NEW)):
        files = {f"{site}/cupy/random/_generator_api.abi3.so": library(fatbin(sass))}
        parts = LIBRARIES if major >= 12 else ()
        conda_package(channel, f"cupy-13.6.0-h{major}_0", [python, *on[major], *parts], files)
