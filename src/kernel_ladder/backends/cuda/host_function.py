"""The `solve` of a CUDA source."""

import ctypes
from collections.abc import Callable
from typing import Any

from kernel_ladder.backends.c import Function
from kernel_ladder.errors import VariantError


class HostFunction(Function):
    """A function that launches kernels itself, on the default stream, and so may leave an error behind."""

    def __init__(self, device: Any, library: ctypes.CDLL, signature: Any) -> None:
        super().__init__(library, signature)
        self._device, self._last_error = device, library["kernel_ladder_last_error"]
        self._last_error.restype = ctypes.c_char_p

    def bind(self, *arguments: Any) -> Callable[[], None]:
        call, signature = super().bind(*arguments), self.signature

        def launch() -> None:
            call()
            self.raise_last_error()

        traced: Callable[[], None] = self._device.traced("kernel", signature.name, launch)
        return traced

    def raise_last_error(self) -> None:
        if error := self._last_error():
            place, name = self.signature.place, self.signature.name
            raise VariantError(f"{place}: a launch or CUDA call in {name} failed: {error.decode()}")
