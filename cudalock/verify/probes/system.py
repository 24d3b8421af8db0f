"""What differs for a probe between Linux, macOS and Windows."""

import contextlib
import os
import re
import signal
import sys
from typing import List, Optional

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
HAS_GCC = sys.platform != "win32"
_PR_SET_PDEATHSIG = 1
_NO_ERROR_WINDOWS = 0x8003  # for SetErrorMode
_MOST_MODULES = 4096


def behave_as_child() -> None:
    """Leave no core file, open no window on a crash, and do not outlive a killed cudalock."""
    with contextlib.suppress(ImportError, AttributeError, OSError):
        if sys.platform == "win32":
            import msvcrt

            msvcrt.SetErrorMode(_NO_ERROR_WINDOWS)
        else:
            import resource

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def loaded_libraries() -> List[str]:
    """Return the real paths of the shared libraries that this process has loaded."""
    if sys.platform == "win32":
        import ctypes

        kernel, path = ctypes.WinDLL("kernel32"), ctypes.create_unicode_buffer(32768)
        modules, size = (ctypes.c_void_p * _MOST_MODULES)(), ctypes.c_ulong()
        this_process = ctypes.c_void_p(-1)
        kernel.K32EnumProcessModules(
            this_process, modules, ctypes.sizeof(modules), ctypes.byref(size)
        )
        found = []
        for module in filter(None, modules):
            if kernel.GetModuleFileNameW(ctypes.c_void_p(module), path, len(path)):
                found.append(os.path.normpath(path.value))
        return sorted(found)
    try:
        with open("/proc/self/maps", "rb") as maps:
            rows = [line.rstrip(b"\n").split(None, 5) for line in maps]
    except OSError:
        return []
    paths = {os.fsdecode(row[5]) for row in rows if len(row) == 6}
    return sorted(path for path in paths if re.search(r"/lib[^/]*\.so[^/]*$", path))


def find_library(stem: str, paths: List[str]) -> Optional[str]:
    """Find `<stem>.so*` or its DLL, also under the hashed name that a wheel gives its own copy."""
    pattern = r"{}(-[0-9a-f]{{8}})?\.so|{}64_[0-9_]+\.dll".format(stem, stem[len("lib") :])
    return next((path for path in paths if re.match(pattern, os.path.basename(path))), None)


def library_name(stem: str, major: str) -> str:
    """Return the name of a CUDA library on this system."""
    return f"{stem}64_{major}.dll" if sys.platform == "win32" else f"lib{stem}.so.{major}"
