"""Lock GPU environments that run on your GPU and driver. Only the names here are public."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudalock.api import Solved, check_lock, explain_log, install_lock, solve_lock
    from cudalock.core.findings import CudalockError, Finding

__all__ = [
    "CudalockError",
    "Finding",
    "Solved",
    "check_lock",
    "explain_log",
    "install_lock",
    "solve_lock",
]


def __getattr__(name: str) -> object:
    """Return a public name.

    They are imported on first use, since every command starts by importing this module.
    """
    import importlib

    if name not in __all__:
        raise AttributeError(f"module 'cudalock' has no attribute {name!r}")
    module = "core.findings" if name in ("CudalockError", "Finding") else "api"
    return getattr(importlib.import_module(f"cudalock.{module}"), name)
