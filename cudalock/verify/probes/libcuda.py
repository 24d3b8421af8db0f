"""The CUDA driver API, through ctypes."""

import ctypes
from typing import Any

from .steps import Failure
from .system import DRIVER


class Driver:
    """The driver's library, loaded."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(DRIVER)

    def has(self, function: str) -> bool:
        """Tell whether the driver is new enough to have a function."""
        return hasattr(self._library, function)

    def status(self, function: str, *arguments: Any) -> int:
        """Call a function, and return its error number."""
        return int(getattr(self._library, function)(*arguments))

    def call(self, function: str, *arguments: Any) -> None:
        """Call a function, and raise Failure if it gives an error."""
        status = self.status(function, *arguments)
        if status:
            raise Failure(f"{function} returned CUDA error {status}{self._explain(status)}")

    def get(self, kind: Any, function: str, *arguments: Any) -> Any:
        """Call a function whose first argument receives its result."""
        result = kind()
        self.call(function, ctypes.byref(result), *arguments)
        return result

    def _explain(self, status: int) -> str:
        text = ctypes.c_char_p()
        if self.has("cuGetErrorString"):
            self._library.cuGetErrorString(status, ctypes.byref(text))
        return f" ({text.value.decode(errors='replace')})" if text.value else ""
