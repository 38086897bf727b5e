"""Running a reference that is written in PyTorch: on the GPU where there is one, and never in tf32."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from kernel_ladder.arrays import Arrays


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def run_in_torch(reference: Callable[..., Any], inputs: Arrays, dtype: type | None) -> Any:
    """Floating-point inputs are converted where they will be used, so that the host holds no float64 copy."""

    def on(device: str) -> Any:
        wanted = dtype and getattr(torch, np.dtype(dtype).name)
        tensors = {name: to_tensor(array).to(device, copy=True) for name, array in inputs.items()}
        tensors = {
            name: one.to(wanted or one.dtype) if one.is_floating_point() else one for name, one in tensors.items()
        }
        answer = reference(**tensors)
        return (
            {name: to_array(one) for name, one in answer.items()} if isinstance(answer, Mapping) else to_array(answer)
        )

    with torch.no_grad(), _without_tf32():
        try:
            return on(best_device())
        except torch.OutOfMemoryError:  # float64 needs twice what the variant does.
            return on("cpu")
        finally:
            torch.cuda.empty_cache()


def to_tensor(array: np.ndarray) -> Any:
    """PyTorch takes NumPy's own types only, so those of ml_dtypes cross as integers."""
    if array.dtype.kind in "biuf" and array.dtype.type.__module__ == "numpy":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(getattr(torch, array.dtype.name))


def to_array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    tensor, dtype = value.detach().cpu().contiguous(), np.dtype(str(value.dtype).removeprefix("torch."))
    if dtype.type.__module__ == "numpy":
        return tensor.numpy()
    return tensor.view(getattr(torch, f"int{8 * dtype.itemsize}")).numpy().view(dtype)


@contextmanager
def _without_tf32() -> Iterator[None]:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = False
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before
