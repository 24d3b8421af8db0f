"""Where this system keeps other tools' settings, its Pythons, and its compilers."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

PIP_SETTINGS = "pip.ini" if sys.platform == "win32" else "pip.conf"


def user_settings() -> Path:
    """Return the folder of this user's settings."""
    if sys.platform == "win32":
        return Path(os.environ.get("APPDATA") or os.path.expanduser("~/AppData/Roaming"))
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))


def machine_settings() -> list[Path]:
    """Return the folders of the settings that hold for all users."""
    if sys.platform == "win32":
        return [Path(os.environ.get("PROGRAMDATA") or "C:/ProgramData")]
    return list(map(Path, (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)))


def user_pip_settings() -> list[Path]:
    """Return pip's files for this user, in rising order of precedence."""
    home = Path(os.path.expanduser("~"))
    folders = [home / ("pip" if sys.platform == "win32" else ".pip"), user_settings() / "pip"]
    if sys.platform == "darwin":
        folders.append(home / "Library" / "Application Support" / "pip")
    return [folder / PIP_SETTINGS for folder in folders]


def uv_cache() -> Path:
    """Return where uv keeps its cache by default."""
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or os.path.expanduser("~"), "uv", "cache")
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "uv")


def jupyter_data() -> Path:
    """Return the folder in which Jupyter looks for this user's kernels."""
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Jupyter"
    return _user_data() / "jupyter"


def pythons(major: int, minor: int) -> Iterator[Path]:
    """Yield the places where a Python of a series may be, the likeliest first."""
    series = f"{major}.{minor}"
    folders = [Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
    uv = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or _user_data() / "uv" / "python")
    if sys.platform == "win32":
        yield from _registered_pythons(series)
        yield from _newest_first(uv, f"cpython-{series}.*/python.exe")
        # The Store's stand-in for a missing Python opens a window.
        yield from (folder / "python.exe" for folder in folders if folder.name != "WindowsApps")
        return
    yield from (folder / f"python{series}" for folder in folders)
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"), "versions")
    yield from _newest_first(pyenv, f"{series}.*/bin/python{series}")
    yield from _newest_first(uv, f"cpython-{series}.*/bin/python{series}")
    yield from (folder / name for folder in folders for name in ("python3", "python"))


def toolkits() -> list[Path]:
    """Return the folders that NVIDIA's installers have put CUDA toolkits in."""
    if sys.platform == "win32":
        programs = Path(os.environ.get("PROGRAMFILES") or "C:/Program Files")
        return sorted(programs.glob("NVIDIA GPU Computing Toolkit/CUDA/v*"))
    return sorted(Path("/usr/local").glob("cuda*")) + sorted(Path("/opt").glob("cuda*"))


def system_dlls() -> Path:
    """Return the folder of Windows' own DLLs."""
    return Path(os.environ.get("SYSTEMROOT") or "C:/Windows", "System32")


def visual_studio() -> str | None:
    """Return the folder of a Visual Studio that has the C++ compiler, as its installer tells."""
    programs = os.environ.get("PROGRAMFILES(X86)") or "C:/Program Files (x86)"
    vswhere = Path(programs, "Microsoft Visual Studio", "Installer", "vswhere.exe")
    wanted = ["-requires", "Microsoft.VisualStudio.Component.VC.Tools.x86.x64"]
    command = [str(vswhere), "-latest", "-products", "*", *wanted, "-property", "installationPath"]
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run([*command, "-utf8"], capture_output=True, timeout=30)
        return done.stdout.decode(errors="replace").strip() or None
    return None


def _user_data() -> Path:
    if sys.platform == "win32":
        return user_settings()
    return Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"))


def _newest_first(root: Path, pattern: str) -> list[Path]:
    return sorted(root.glob(pattern), reverse=True) if os.access(root, os.R_OK) else []


def _registered_pythons(series: str) -> list[Path]:
    """Return those that python.org's installer has listed in the registry (PEP 514)."""
    found: list[Path] = []
    if sys.platform == "win32":
        import winreg

        for hive in (winreg.HKEY_CURRENT_USER, winreg.HKEY_LOCAL_MACHINE):
            with contextlib.suppress(OSError):
                key = rf"Software\Python\PythonCore\{series}\InstallPath"
                found.append(Path(winreg.QueryValue(hive, key), "python.exe"))
    return found
