"""Running a reference that is written in PyTorch: on the GPU where there is one, and never in tf32."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from kernel_ladder.arrays import Arrays, plain_type
from kernel_ladder.workload.precision import is_floating, with_parts

_generator_lock = threading.RLock()  # PyTorch has one generator for all threads.


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def run_in_torch(reference: Callable[..., Any], inputs: Arrays, dtype: type | None) -> Any:
    """Floating-point inputs are converted where they will be used, so that the host holds no float64 copy."""

    def given(array: np.ndarray, device: str) -> Any:
        wanted = with_parts(array.dtype, dtype) if dtype and is_floating(array.dtype) else array.dtype
        return to_tensor(array).to(device).to(getattr(torch, wanted.name), copy=True)

    def on(device: str, with_autograd: bool = False) -> Any:
        try:
            with torch.set_grad_enabled(with_autograd):
                answer = reference(**{name: given(array, device) for name, array in inputs.items()})
        except RuntimeError as error:
            if with_autograd or isinstance(error, torch.OutOfMemoryError):
                raise
        else:
            is_named = isinstance(answer, Mapping)
            return {name: to_array(one) for name, one in answer.items()} if is_named else to_array(answer)
        return on(device, with_autograd=True)  # It may need autograd, whose graph other references are spared.

    with _without_tf32():
        try:
            return on(best_device())
        except torch.OutOfMemoryError:  # float64 needs twice what the variant does.
            return on("cpu")
        finally:
            torch.cuda.empty_cache()


def to_tensor(array: np.ndarray) -> Any:
    """PyTorch takes NumPy's own types only, so those of ml_dtypes cross as integers."""
    return torch.from_numpy(array.view(plain_type(array.dtype))).view(getattr(torch, array.dtype.name))


def to_array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    tensor, dtype = value.detach().cpu().resolve_conj().resolve_neg(), np.dtype(str(value.dtype).removeprefix("torch."))
    return tensor.view(getattr(torch, plain_type(dtype).name)).numpy().view(dtype)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with _generator_lock, torch.random.fork_rng(devices=devices):
        torch.manual_seed(seed)
        yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = False
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before
