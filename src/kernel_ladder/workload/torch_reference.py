"""Running a reference that is written in PyTorch: on the GPU where there is one, and in tf32 only on request."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from kernel_ladder.arrays import LARGE, THREADS, Arrays, InParts, plain_type
from kernel_ladder.workload.precision import is_floating, with_parts
from kernel_ladder.workload.steps import Steps

_generator_lock = threading.RLock()  # PyTorch has one generator for all threads.


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def run_in_torch(
    reference: Callable[..., Any],
    inputs: Arrays,
    dtype: DTypeLike | None,
    steps: Steps | None = None,
    keeps_on_gpu: bool = False,
) -> Any:
    """Floating-point inputs are converted where they will be used, so that the host holds no float64 copy."""

    def given(array: np.ndarray, device: str) -> Any:
        wanted = with_parts(array.dtype, dtype) if dtype and is_floating(array.dtype) else array.dtype
        return to_tensor(array).to(device).to(getattr(torch, wanted.name), copy=True)

    def taken(value: Any) -> Any:
        return _OnGpu(value) if keeps_on_gpu and _is_worth_keeping(value) else to_array(value)

    def on(device: str, with_autograd: bool = False) -> Any:
        try:
            tensors = {name: given(array, device) for name, array in inputs.items()}
            with torch.set_grad_enabled(with_autograd), _Following(steps) if steps else nullcontext():
                answer = reference(**tensors)
        except RuntimeError as error:
            if with_autograd or isinstance(error, torch.OutOfMemoryError):
                raise
        else:
            return {name: taken(one) for name, one in answer.items()} if isinstance(answer, Mapping) else taken(answer)
        return on(device, with_autograd=True)  # It may need autograd, whose graph other references are spared.

    with _tf32(bool(steps and steps.allows_tf32)):
        try:
            return on(best_device())
        except torch.OutOfMemoryError:  # float64 needs twice what the variant does.
            return on("cpu")
        finally:
            torch.cuda.empty_cache()


class _Following(torch.overrides.TorchFunctionMode):
    """Where a reference brings in a type of its own, as for a table of angles, the run's own takes its place."""

    def __init__(self, steps: Steps) -> None:
        super().__init__()
        self._steps, is_wide = steps, steps.kept == np.float64
        self._old, self._new = (torch.float32, torch.float64) if is_wide else (torch.float64, torch.float32)

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        steps, named, name = self._steps, named or {}, getattr(function, "__name__", "").removeprefix("fft_")
        result = function(*arguments, **named)
        first = result[0] if isinstance(result, tuple) and result else result
        if not isinstance(first, torch.Tensor) or first.is_meta:
            return result
        steps.note("sort_with_indices" if name == "sort" else name, named, first.numel())
        if steps.kept is None:
            is_plain = first.dtype == torch.float64 and first.layout == torch.strided
            steps.is_inexact = steps.is_inexact or (is_plain and bool((first.float() != first).any()))
            return result
        is_new = first is result and all(getattr(one, "dtype", None) != self._old for one in arguments)
        # What is drawn into an empty tensor depends on its type.
        return result.to(self._new) if is_new and first.dtype == self._old and "empty" not in name else result


class _OnGpu(InParts):
    def __init__(self, tensor: Any) -> None:
        self._flat = tensor.detach().reshape(-1)
        super().__init__(tuple(tensor.shape), to_array(self._flat[:1]).dtype, 1 << 20, THREADS)

    def read(self, start: int) -> Any:
        return to_array(self._flat[start : start + self.step])


def _is_worth_keeping(value: Any) -> bool:
    """The variant needs room on the GPU too."""
    if not (isinstance(value, torch.Tensor) and value.is_cuda and value.numel() >= LARGE):
        return False
    return bool(torch.cuda.memory_allocated() < torch.cuda.mem_get_info()[1] / 2)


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
def _tf32(is_allowed: bool) -> Iterator[None]:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = is_allowed
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before
