"""The script that cudalock's own child processes start with: `launch.py MODULE [ARGUMENT]...`.

It calls the module's `main`. With `python -m` or `-c`, a file in the working folder could take the
place of a module. `-I` would prevent that, but also hide a cudalock that `pip install --user` or
PYTHONPATH provides.
"""

import os
import sys


def launch() -> None:
    """Import the cudalock that this file belongs to, and call the named module's `main`."""
    own_folder = os.path.dirname(os.path.realpath(__file__))
    root = os.path.dirname(os.path.dirname(own_folder))
    # An empty entry in PYTHONPATH stands for the working folder too.
    unwanted = {own_folder, os.path.realpath(os.curdir)}
    unwanted -= {root, os.path.dirname(os.path.realpath(os.__file__))}
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) not in unwanted]

    import importlib.machinery
    import importlib.util

    # The folder around cudalock is not added to the path: it may be the working folder.
    spec = importlib.machinery.PathFinder.find_spec("cudalock", [root])
    assert spec is not None
    assert spec.loader is not None
    sys.modules["cudalock"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["cudalock"])
    importlib.import_module(sys.argv.pop(1)).main()


if __name__ == "__main__":
    launch()
