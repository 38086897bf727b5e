"""Keeping what was prepared from a workload's constants, for as long as their tensors are not written.

A tensor's version counter misses a write through `.data`, and an inference tensor has no such counter. So its storage
is also marked copy-on-write. PyTorch removes that mark before it gives out a pointer that could write there. Since no
other tensor shares the storage, nothing is ever copied.
"""

import re
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, wraps
from typing import Any

import torch

LIST_KERNEL = re.compile(r"aten::_(foreach|amp_foreach|fused_(ada|sgd))\w*_(\.\w+)?")  # those that work in place
is_marked, storage_address = torch._C._is_cow_tensor, torch._C._data_address


def address_for_reading(tensor: torch.Tensor) -> int:
    """`data_ptr()` would count as a write."""
    return storage_address(tensor) + tensor.storage_offset() * tensor.itemsize


class StreamOrder:
    """Makes calls on different streams that share memory follow one another."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.stream: Any = None  # of the last call, as steps take it
        self._last: Any = None

    def switch_to(self, stream: Any, *tensors: torch.Tensor) -> None:
        """Make the current stream, which is about to use `tensors`, wait for the last one."""
        current = torch.cuda.current_stream(self._device)
        if self._last is not None:
            current.wait_stream(self._last)
        for tensor in tensors:
            tensor.record_stream(current)
        self.stream, self._last = stream, current


class WriteCounter:
    """Lives as long as one storage, and counts the times that it may have been written."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.writes = 0
        tensor.untyped_storage().kernel_ladder_writes = self

    def mark(self, tensor: torch.Tensor) -> bool:
        """Whether the next write will be seen. It would not in memory that NumPy or another process shares."""
        storage = tensor.untyped_storage()
        if not storage.resizable() or (storage.is_shared() and not tensor.is_cuda):
            return False
        self.writes += 1
        if tensor.is_cuda:  # The allocator ignores this for a marked storage.
            tensor.record_stream(torch.cuda.current_stream(tensor.device))
        try:
            tensor._lazy_clone()
        except RuntimeError:  # It has an allocator of its own.
            return False
        storage.resize_ = partial(_resize, weakref.ref(storage))
        return True


def _resize(reference: Callable[[], Any], size: int) -> Any:
    """PyTorch 2.13 cannot resize a marked storage, which is how FSDP frees a weight."""
    storage = reference()
    storage.data_ptr()
    return torch.UntypedStorage.resize_(storage, size)


class HiddenWrites:
    """Counts the work that may write a tensor on a GPU, and leave both its mark and its version as they were.

    A graph writes by pointers that it took long ago. The kernels for lists of tensors, as in an optimizer, ask
    for pointers to read, and write through them.
    """

    def __init__(self) -> None:
        self.count, replay = 0, torch.cuda.CUDAGraph.replay
        torch.cuda.CUDAGraph.replay = wraps(replay)(lambda graph: self._counted(replay, graph))
        self._library = torch.library.Library("aten", "IMPL")
        for name in filter(LIST_KERNEL.fullmatch, torch._C._dispatch_get_all_op_names()):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            operation = getattr(getattr(torch.ops.aten, packet), overload or "default")
            # Every call passes this key, at which only factories have a kernel.
            self._library.impl(operation, partial(self._pass_on, operation), "BackendSelect", with_keyset=True)

    def _counted(self, work: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        self.count += 1
        return work(*arguments, **named)

    def _pass_on(self, operation: Any, keys: Any, *arguments: Any, **named: Any) -> Any:
        return self._counted(operation.redispatch, keys.remove(torch.DispatchKey.BackendSelect), *arguments, **named)


hidden_writes = cache(HiddenWrites)


class Prepared:
    def __init__(self, memory: torch.Tensor, counters: list[WriteCounter], forget: Callable[[Any], Any]) -> None:
        self.memory, self.address, self.order = memory, memory.data_ptr(), StreamOrder(memory.device)
        self.state: Any = None  # of the constants that it was prepared from
        self._owners = [weakref.ref(counter, forget) for counter in counters]


class PreparedCache:
    """The kept memory of one preparation, for each set of constants that is alive."""

    def __init__(self, device: torch.device, nbytes: int, is_frozen: bool) -> None:
        self._device, self._nbytes, self._is_frozen = device, nbytes, is_frozen
        self._kept: dict[tuple[Any, ...], Prepared] = {}
        self._hidden = hidden_writes() if device.type == "cuda" and not is_frozen else None

    def find(self, tensors: Sequence[torch.Tensor], stream: Any, is_capturing: bool) -> tuple[Prepared | None, Any]:
        """The memory for these constants, or None if nothing can be kept for them.

        The second value is None if that memory is up to date. Otherwise store it as its `state` after preparing again.
        """
        if is_capturing and not self._is_frozen:  # A replay could not see a write.
            return None, None
        key: list[Any] = []
        state: list[Any] = [self._hidden and self._hidden.count]
        for tensor in tensors:
            counter = getattr(tensor.untyped_storage(), "kernel_ladder_writes", None) or WriteCounter(tensor)
            key += id(counter), tensor.storage_offset()
            if not self._is_frozen:
                if not (counter.writes and is_marked(tensor)) and not counter.mark(tensor):
                    return None, None
                state += counter.writes, tensor.is_inference() or tensor._version
        kept = self._kept.get(tuple(key))
        if is_capturing:
            return kept if kept and kept.state == state else None, None
        kept = kept or self._add(tuple(key), tensors)
        if stream is not kept.order.stream:
            kept.order.switch_to(stream, kept.memory)
        return kept, None if kept.state == state else state

    def _add(self, key: tuple[Any, ...], tensors: Sequence[torch.Tensor]) -> Prepared:
        allocate = partial(torch.empty, self._nbytes, dtype=torch.uint8, device=self._device)
        if self._device.type == "cuda" and (current := torch.cuda.current_stream(self._device)).cuda_stream:
            # torch.compile warms a graph up on a side stream, and lets nothing that this thread allocates outlive that.
            with ThreadPoolExecutor(1) as pool:
                memory = pool.submit(allocate).result()
            current.wait_stream(torch.cuda.default_stream(self._device))
        else:
            memory = allocate()
        counters = [tensor.untyped_storage().kernel_ladder_writes for tensor in tensors]
        kept = self._kept[key] = Prepared(memory, counters, lambda _: self._kept.pop(key, None))
        return kept
