"""A call's arguments as a tree of tensors, and running others' PyTorch on another device or in another type."""

import copy
import random
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from kernel_ladder.arrays import Arrays
from kernel_ladder.backends.torch_modes import Placing, Poisoning
from kernel_ladder.workload.torch_reference import best_device as best_device
from kernel_ladder.workload.torch_reference import seeded as seeded
from kernel_ladder.workload.torch_reference import to_array, to_tensor

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
CONVERSIONS = (torch.Tensor.half, torch.Tensor.bfloat16, torch.Tensor.float, torch.Tensor.double)
UNSET = 0xA5  # Unlike 0xFF, which is -1, no generator would fill a tensor with it.


class NeedsOwnTypes(Exception):
    """The code cannot run in another type than it was written for."""


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def mapped(tree: Any, change: Callable[[str, Any], Any], name: str = "") -> Any:
    """The tree with each leaf changed. A leaf's name is its path, and a module's leaves are its parameters."""

    def inner(key: Any, value: Any) -> Any:
        return mapped(
            value, change, re.sub(r"\W", "_", f"{name}_{key}" if name and type(key) is str else f"{name}{key}")
        )

    if isinstance(tree, dict):
        return {key: inner(key, value) for key, value in tree.items()}
    if type(tree) in (tuple, list):
        return type(tree)(inner(f"{place}" if name[-1:].isdigit() else place, one) for place, one in enumerate(tree))
    if isinstance(tree, torch.nn.Module):
        own = {id(one): torch.nn.Parameter(inner(key, one.data), False) for key, one in tree.named_parameters()}
        return copy.deepcopy(tree, own | {id(one): inner(key, one) for key, one in tree.named_buffers()})
    return change(name, tree)


def leaves(tree: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    mapped(tree, found.setdefault)
    return found


def tensors_of(tree: Any) -> dict[str, Any]:
    return {name: one for name, one in leaves(tree).items() if is_tensor(one)}


def without_values(tree: Any) -> Any:
    return mapped(tree, lambda _, one: torch.empty_like(one, device="meta") if is_tensor(one) else one)


def stored(tensor: Any) -> Any:
    """The tensor as it lies in memory: its widest stride first, and as bytes if it is an 8-bit or 4-bit float."""
    tensor = tensor.permute(_memory_order(tensor))
    return tensor.view(torch.uint8) if _is_packed(tensor) else tensor


def rebuilt(skeleton: Any, values: Mapping[str, Any]) -> Any:
    """The skeleton with these values for its leaves. It undoes `stored`."""

    def leaf(name: str, like: Any) -> Any:
        value = values.get(name, like)
        if not is_tensor(like):
            return value
        value, order = value.view(like.dtype) if _is_packed(like) else value, _memory_order(like)
        return value if order == sorted(order) else value.permute(np.argsort(order).tolist())

    return mapped(skeleton, leaf)


def arrays_of(drawn: Any) -> Arrays:
    """A tensor that was never initialised is room for an output, and so no input."""
    arrays = {name: to_array(stored(one).contiguous()) for name, one in tensors_of(drawn).items()}
    return {name: array for name, array in arrays.items() if not _is_poison(array)}


def filled(skeleton: Any, given: Mapping[str, Any], device: Any, dtype: Any) -> dict[str, Any]:
    """Every tensor of the skeleton, for one call that may write in it. Floats are `dtype`, or their own type."""
    values = {}
    for name, one in tensors_of(skeleton).items():
        like = stored(one)
        wanted = dtype if dtype and like.dtype in FLOATS else like.dtype
        room = None if name in given else torch.zeros(like.shape, dtype=wanted, device=device)
        values[name] = given[name].to(wanted) if room is None else room
    return values


def on_device(arrays: Arrays, device: str) -> dict[str, Any]:
    return {name: to_tensor(array).to(device, copy=True) for name, array in arrays.items()}


def are_equal(one: Any, other: Any) -> bool:
    pairs = zip(tensors_of({"": one}).values(), tensors_of({"": other}).values(), strict=True)
    return all(torch.allclose(first.double(), second.double(), rtol=1e-3, equal_nan=True) for first, second in pairs)


def random_state() -> list[bytes]:
    states = [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ())]
    return [state.numpy().tobytes() for state in states]


@contextmanager
def drawing(device: str, seed: int, number: int) -> Iterator[None]:
    """For a generator of inputs. One that sets a seed of its own still gives other values for another `number`."""
    set_seed, states = torch.manual_seed, (random.getstate(), np.random.get_state())
    with seeded(seed), placed(device), Poisoning(UNSET), torch.no_grad(), ExitStack() as stack:
        stack.enter_context(patch.object(torch, "manual_seed", lambda own: set_seed(own + number)))
        stack.callback(random.setstate, states[0])
        stack.callback(np.random.set_state, states[1])
        if device == "meta":
            stack.enter_context(torch.device("meta"))
        random.seed(seed)
        np.random.seed(seed)
        yield


@contextmanager
def placed(device: Any, dtype: Any = None) -> Iterator[None]:
    """What names a CUDA device gets `device`. With `dtype`, all floating-point arithmetic is in that type.

    It changes what all threads share, so use it within `seeded`, which holds a lock.
    """
    device = torch.device(device)
    with ExitStack() as stack:
        if device.type != "cuda":
            stack.enter_context(patch.object(torch, "Generator", CpuGenerator))
            stack.enter_context(patch.object(torch.cuda, "synchronize", lambda device=None: None))
            stack.enter_context(Placing(device))
        if dtype:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(dtype)
            stack.enter_context(Converting(dtype))
        yield


@contextmanager
def as_written() -> Iterator[None]:
    """Undoes all that changes the types of the code, as for drawing weights: a seed gives others in another type."""
    with ExitStack() as stack:
        while torch._C._len_torch_function_stack():
            stack.enter_context(torch.overrides._pop_mode_temporarily())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield


class CpuGenerator(torch.Generator):
    def __new__(cls, device: Any = None) -> Any:
        return super().__new__(cls)


class Converting(TorchFunctionMode):
    """It also reaches the tensors that no `Module.to` finds, as in a closure."""

    def __init__(self, dtype: Any) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in CONVERSIONS:
            return args[0].to(self._dtype)
        if function is torch.Tensor.view and isinstance(args[-1], torch.dtype):
            if args[0].dtype in FLOATS:
                raise NeedsOwnTypes
            return function(*args)
        if getattr(function, "__name__", "") in ("__get__", "__set__"):
            return function(*args)
        return function(*self._converted(args), **{key: self._converted(one) for key, one in (kwargs or {}).items()})

    def _converted(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._converted, value))
        if isinstance(value, torch.dtype):
            return self._dtype if value in FLOATS else self._dtype.to_complex() if value.is_complex else value
        return value.to(self._dtype) if is_tensor(value) and value.dtype in FLOATS else value


class Counting(TorchDispatchMode):
    """A rough count of operations: those of products and convolutions, and one for each element of other results."""

    def __init__(self, most_calls: int = 500) -> None:
        """Past `most_calls` it raises TimeoutError, since a loop over thousands of steps is slow to count."""
        super().__init__()
        self.flops, self._calls_left = 0, most_calls

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from torch.utils.flop_counter import flop_registry

        self._calls_left -= 1
        if self._calls_left < 0:
            raise TimeoutError
        result = function(*args, **(kwargs or {}))
        if formula := flop_registry.get(function.overloadpacket):
            self.flops += formula(*args, **(kwargs or {}), out_val=result)
        elif is_tensor(result) and not function.is_view:
            self.flops += result.numel()
        return result


def _is_poison(array: np.ndarray) -> bool:
    raw = array.reshape(-1).view(np.uint8)
    return bool(raw.size > 1 and (raw[:64] == UNSET).all() and (raw == UNSET).all())


def _is_packed(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() and tensor.dtype not in FLOATS)


def _memory_order(tensor: Any) -> list[int]:
    axes = list(range(tensor.ndim))
    return axes if tensor.is_contiguous() else sorted(axes, key=lambda axis: -tensor.stride(axis))
