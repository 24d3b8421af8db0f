"""A Windows machine under Wine: conda-forge's Python, cudalock's built wheel, and a stub driver."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import requests
from uv import find_uv_bin

from cudalock.build.conda_python import python_records
from cudalock.cuda.values import PythonVersion
from cudalock.index.rattler.process import Rattler
from cudalock.index.sources import Network
from support.machine import Machine, Result

WINE, SERVER = "/usr/lib/wine/wine64", "/usr/lib/wine/wineserver"
GCC = "x86_64-w64-mingw32-gcc"
_ROOT = Path(__file__).parents[2]
# Wine 8 lacks this function, without which uv does not start.
_RANDOM = """
#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
BOOL WINAPI ProcessPrng(PBYTE bytes, SIZE_T size) { return SystemFunction036(bytes, size); }
"""


def compile_dll(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [GCC, "-shared", "-s", "-w", "-o", path, "-x", "c", "-", "-x", "none", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def on_windows(path):
    return "Z:" + str(path).replace("/", "\\")


class Windows:
    """What all the machines of a test run share."""

    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "python"
        self.system = folder / "prefix/drive_c/windows/system32"
        self.env = {
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=;ucrtbase=n,b",
            "WINEPATH": ";".join(map(on_windows, [self.python, self.python / "Scripts"])),
            "KMP_AFFINITY": "disabled",
            "LANG": "C.UTF-8",
            "LC_ALL": "C.UTF-8",
        }

    def start(self):
        (self.folder / "prefix").mkdir(exist_ok=True)
        self._quietly(SERVER, "-p600")
        self._quietly(WINE, "wineboot", "-i")

    def stop(self):
        subprocess.run([SERVER, "-k"], env=os.environ | self.env)

    def set_up(self):
        self._quietly(WINE, "reg", "add", r"HKCU\Software\Wine", "/v", "Version", "/d", "win10")
        compile_dll(self.system / "bcryptprimitives.dll", _RANDOM, "-ladvapi32")
        for dll, source in (("nvml.dll", "nvml.c"), ("nvcuda.dll", "libcuda.c")):
            compile_dll(self.system / dll, (Path(__file__).parent / source).read_text())
        self.records = python_records(PythonVersion(3, 12), "win-64", None, Network())
        listed = [{**asdict(each), "filename": each.filename} for each in self.records]
        with Rattler(Network()) as rattler:
            job = {"prefix": str(self.python), "platform": "win-64", "progress": False}
            rattler.ask("install", records=listed, **job)
        (self.python / "DLLs/_wmi.pyd").unlink()  # Wine aborts in it

    def install_cudalock(self):
        """Build the wheel, and install it with the Windows uv, which makes cudalock.exe."""
        wheels, site = self.folder / "wheels", self.python / "Lib/site-packages"
        pip = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--wheel-dir", wheels]
        source = self.folder / "source"  # a build leaves files behind
        for name in ("cudalock", "data"):
            shutil.copytree(_ROOT / name, source / name)
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(_ROOT / name, source)
        subprocess.run([*pip, source], check=True)
        wheel = next(wheels.glob("*.whl"))
        target = ["--python-platform", "x86_64-pc-windows-msvc", "--python-version", "3.12"]
        uv = [find_uv_bin(), "pip", "install", "-q", "--link-mode", "copy"]
        subprocess.run([*uv, *target, "--target", site, wheel], check=True)
        (self.python / "Scripts").mkdir(exist_ok=True)
        own_uv = shutil.move(site / "bin/uv.exe", self.python / "Scripts")
        again = ["pip", "install", "--reinstall", "--no-deps", "--no-index", "--no-config"]
        again += ["--no-cache", "--python", on_windows(self.python / "python.exe")]
        command = [WINE, own_uv, *again, on_windows(wheel)]
        subprocess.run(
            command, env=os.environ | self.env, input="", capture_output=True, check=True
        )

    def copy_python(self, channel):
        """Add Python's packages to a local channel, since py-rattler's HTTPS fails under Wine."""
        for each in self.records:
            subdir = each.url.split("/")[-2]
            (channel / subdir / each.filename).write_bytes(requests.get(each.url).content)
            index = json.loads((channel / subdir / "repodata.json").read_text())
            keys = ("name", "version", "build", "build_number", "depends", "sha256", "md5", "size")
            section = "packages.conda" if each.filename.endswith(".conda") else "packages"
            index[section][each.filename] = {key: getattr(each, key) for key in keys}
            index[section][each.filename] |= {"subdir": subdir, "noarch": each.noarch}
            (channel / subdir / "repodata.json").write_text(json.dumps(index))

    def _quietly(self, *command):
        silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(command, env=os.environ | self.env, check=True, **silent)


class WindowsMachine(Machine):
    def __init__(self, folder, cache, windows):
        super().__init__(folder, cache, cache)
        for name in ("LD_LIBRARY_PATH", "PYTHONPYCACHEPREFIX", "UV_CACHE_DIR", "VIRTUAL_ENV"):
            self.env.pop(name, None)
        self.env |= {**windows.env, "CUDALOCK_CACHE_DIR": on_windows(cache)}
        self.env["PIP_CONFIG_FILE"] = "nul"
        self.env["PATH"] = os.defpath
        self.plug(("NVIDIA GeForce RTX 3060", "8.6"), driver="576.02", cuda="12.9")

    def begin(self, *command, **env):
        """Wine's programs need pipes for their streams."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        words = [WINE, *map(str, command)]
        return subprocess.Popen(words, cwd=self.folder, env=self.env | env, **pipes)

    def finish(self, process):
        stdout, stderr = (
            each.decode(errors="replace").replace("\r\n", "\n")
            for each in process.communicate(timeout=900)
        )
        assert "Traceback" not in stderr, stderr
        return Result(process.returncode, stdout, stderr)

    def start(self, *command, **env):
        return self.finish(self.begin(*command, **env))

    def run(self, *arguments, **env):
        return self.start("cudalock.exe", *arguments, **env)
