"""A device's buffers as the arrays of NumPy, PyTorch, CuPy or JAX, and those arrays as outputs, with no copy."""

from typing import Any

import numpy as np

# The harness reads device memory in vectors of this many bytes.
DEVICE_ALIGNMENT = 16


class NumpyArrays:
    title = "NumPy"
    mutable = True

    def __init__(self, device: Any) -> None:
        self.device, self.on_gpu = device, device.kind == "gpu"

    def view(self, buffer: Any) -> Any:
        return buffer.host.view()

    def accept(self, result: Any) -> Any:
        """`result` as an array of this library, or None."""
        return np.asarray(result) if isinstance(result, np.ndarray | np.generic | int | float) else None

    def dtype(self, array: Any) -> np.dtype:
        return np.dtype(array.dtype)

    def adopt(self, buffer: Any, array: Any) -> None:
        """Make `array` the buffer's memory. The harness will poison it, so a view of anything else is copied."""
        flags = array.flags
        if not (flags.c_contiguous and flags.writeable) or self._is_taken(array.ctypes.data, buffer):
            array = array.copy()
        buffer.host, buffer.address = array, array.ctypes.data

    def _is_taken(self, address: int, output: Any) -> bool:
        others = (buffer for buffer in self.device.buffers if buffer is not output)
        return any(buffer.address <= address < buffer.address + buffer.nbytes for buffer in others)


class TorchArrays(NumpyArrays):
    title = "PyTorch"

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        import torch

        self.torch, self.place = torch, "cuda" if self.on_gpu else "cpu"

    def view(self, buffer: Any) -> Any:
        return buffer.tensor

    def accept(self, result: Any) -> Any:
        if isinstance(result, int | float):
            return self.torch.tensor(result, device=self.place)
        return result.detach().to(self.place) if isinstance(result, self.torch.Tensor) else None

    def dtype(self, array: Any) -> np.dtype:
        return np.dtype(str(array.dtype).removeprefix("torch."))

    def adopt(self, buffer: Any, array: Any) -> None:
        array = array.contiguous()
        if array.data_ptr() % DEVICE_ALIGNMENT or self._is_taken(array.data_ptr(), buffer):
            array = array.clone()
        buffer.adopt(array)


class CupyArrays(NumpyArrays):
    title = "CuPy"

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        import cupy

        self.cupy = cupy

    def view(self, buffer: Any) -> Any:
        return buffer.array

    def accept(self, result: Any) -> Any:
        return self.cupy.asarray(result) if isinstance(result, self.cupy.ndarray | int | float) else None

    def adopt(self, buffer: Any, array: Any) -> None:
        address = array.data.ptr
        if not array.flags.c_contiguous or address % DEVICE_ALIGNMENT or self._is_taken(address, buffer):
            array = array.copy()
        buffer.adopt(array)


class JaxArrays(NumpyArrays):
    """JAX's buffers are its own arrays, which an upload replaces."""

    title = "JAX"
    mutable = False

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        import jax

        self.jax = jax

    def view(self, buffer: Any) -> Any:
        return buffer.array

    def accept(self, result: Any) -> Any:
        return self.jax.numpy.asarray(result) if isinstance(result, self.jax.Array | int | float) else None

    def adopt(self, buffer: Any, array: Any) -> None:
        buffer.array = array


ARRAYS = {
    "numpy": NumpyArrays,
    "torch": TorchArrays,
    "torch_cpu": TorchArrays,
    "cupy": CupyArrays,
    "jax": JaxArrays,
    "jax_cpu": JaxArrays,
}
