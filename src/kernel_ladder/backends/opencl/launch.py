"""OpenCL kernels behind the same launch calls as CUDA's, so that one host side can serve both."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from kernel_ladder.backends.base import Buffer, Pointer
from kernel_ladder.backends.signature import Dimensions, Parameter, Signature, scalar_bytes, whole_sizes
from kernel_ladder.errors import VariantError

if TYPE_CHECKING:
    from kernel_ladder.backends.opencl.device import OpenclDevice


class Kernel:
    """`grid` counts work-groups, as CUDA's counts blocks; `block` is the size of one."""

    def __init__(self, device: "OpenclDevice", program: Any, signature: Signature) -> None:
        self._device, self._program, self._signature = device, program, signature

    def __call__(self, grid: Dimensions, block: Dimensions, *arguments: Any) -> None:
        self._described(arguments).check(arguments)
        self.bind(grid, block, *arguments)()

    def bind(self, grid: Dimensions, block: Dimensions, *arguments: Any) -> Callable[..., None]:
        """Check and set a launch's arguments once. Scalars left off the end are passed to each call of the result."""
        signature, device = self._described(arguments), self._device
        signature.check(arguments, partial=True)
        groups, group = self._padded("grid", grid), self._padded("block", block)
        if len(groups) > 3 or len(group) > 3 or min(*groups, *group) < 1 or math.prod(group) > device.max_group_size:
            raise VariantError(
                f"{signature.name}: cannot launch {groups} work-groups of {group}; "
                f"this device allows three dimensions and {device.max_group_size} work-items a group"
            )
        items = tuple(count * size for count, size in zip(groups, group, strict=True))
        late = list(enumerate(signature.parameters))[len(arguments) :]
        if any(parameter.pointer or parameter.dtype is None for _, parameter in late):
            signature.check(arguments)
        kernel = cl.Kernel(self._program, signature.name)  # A kernel object holds one set of arguments.
        for index, (parameter, value) in enumerate(zip(signature.parameters, arguments, strict=False)):
            kernel.set_arg(index, _argument(parameter, value))

        def launch(*scalars: Any) -> None:
            # Naming `arguments` here also keeps their memory alive, which the kernel object does not.
            if len(scalars) != len(late):
                signature.check((*arguments, *scalars))
            for (index, parameter), value in zip(late, scalars, strict=True):
                kernel.set_arg(index, _argument(parameter, value))
            device.track(cl.enqueue_nd_range_kernel(device.queue, kernel, items, group))

        return launch

    def _described(self, arguments: tuple[Any, ...]) -> Signature:
        """Where a binary does not describe a parameter, the argument does; one that comes later is an int."""
        values = [*arguments, *[0] * len(self._signature.parameters)]
        pairs = zip(self._signature.parameters, values, strict=False)
        return self._signature._replace(parameters=[one if one.text else _like(value) for one, value in pairs])

    def _padded(self, what: str, given: Dimensions) -> tuple[int, ...]:
        sizes = whole_sizes(self._signature.name, what, given)
        return sizes + (1,) * (3 - len(sizes))


def _like(value: Any) -> Parameter:
    if value is None or isinstance(value, Buffer | Pointer | bytes):
        return Parameter("?", not isinstance(value, bytes), None)
    usual = np.float32 if isinstance(value, float) else np.int32
    return Parameter("?", False, value.dtype if isinstance(value, np.generic) else np.dtype(usual))


def _argument(parameter: Parameter, value: Any) -> Any:
    if parameter.pointer:
        return None if value is None else value.memory
    return scalar_bytes(parameter, value)
