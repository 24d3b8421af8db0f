"""The script that a probe process starts with: `python -I launch.py JOB_FILE EVENTS_FILE`."""

import importlib
import importlib.util
import os
import sys

PACKAGE = "_cudalock_probes"


def main() -> None:
    """Load this package by its path, and run the job."""
    # Loaded by path: putting cudalock's own folder on sys.path would lend the environment
    # packages that it does not have.
    init = os.path.join(os.path.dirname(os.path.abspath(__file__)), "__init__.py")
    spec = importlib.util.spec_from_file_location(PACKAGE, init)
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(PACKAGE + ".harness").main(sys.argv[1], sys.argv[2])


if __name__ == "__main__":
    main()
