"""Telling which NumPy an extension module was compiled against."""

from __future__ import annotations

from collections.abc import Iterable

# pybind11 has its own copy of NumPy's structures, and got those of NumPy 2 with its release 2.12.
_FIRST_PYBIND11_FOR_NUMPY_2 = "2024-03-27"
_OF_PYBIND11 = b"pybind11 numpy support requires"


def is_for_numpy_1(blocks: Iterable[bytes], published: str | None = None) -> bool | None:
    """Judge a module by its constants. None if it does not use NumPy's C API.

    NumPy's headers and pybind11 compile in the name of the module that has that API, which 2.0
    moved. pybind11 learnt the new name months before the new structures, so there the day on which
    the module was `published` counts too.
    """
    is_early = published is not None and published < _FIRST_PYBIND11_FOR_NUMPY_2
    old = uses_api = False
    for block in blocks:
        if is_early and _OF_PYBIND11 in block:
            return True
        if b"numpy._core" in block and not is_early:
            return False
        old = old or b"numpy.core._multiarray_umath" in block or b"numpy.core.multiarray" in block
        uses_api = uses_api or b"compiled against ABI version" in block or _OF_PYBIND11 in block
    return True if old and uses_api else None
