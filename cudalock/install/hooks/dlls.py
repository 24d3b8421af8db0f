"""Lets a Windows environment find its own DLLs, however its Python is started.

cudalock copies this file into site-packages and adds a call to `install`. It runs at every start
of the environment's Python, which may be 3.6, so it imports only what is loaded by then.
Set CUDALOCK_PRELOAD=0 to turn it off.
"""

import os


def install(folders: "list[str]") -> None:
    """Add folders to those that DLLs are looked for in.

    `folders` start at site-packages. Only this process and its children are changed.
    """
    if os.environ.get("CUDALOCK_PRELOAD") == "0":
        return
    site = os.path.dirname(os.path.abspath(__file__))
    paths = [os.path.normpath(os.path.join(site, folder)) for folder in folders]
    paths = [path for path in paths if os.path.isdir(path)]
    # Python looks only in the added folders. NVRTC and cuDNN look for their parts only on PATH.
    add = getattr(os, "add_dll_directory", None)
    if add:
        for path in paths:
            add(path)
    others = [each for each in os.environ.get("PATH", "").split(os.pathsep) if each not in paths]
    os.environ["PATH"] = os.pathsep.join(paths + others)
