"""What a variant's host.py imports. This is public: see docs/variants.md."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kernel_ladder.arrays import Arrays, Layout, Strides, ceil_div, round_up
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.workload.precision import storage_type

__all__ = ["Arrays", "Unsupported", "Variant", "ceil_div", "round_up"]


class Variant:
    """One implementation of a workload, on one problem size.

    A pass is `pack`, `upload`, `prepare`, `compute`, `download`. The harness owns every clock and
    check, and calls `compute` many times: it must leave inputs and prepared buffers as they are,
    and write every output each time.
    """

    def __init__(self, device: Any, shape: Mapping[str, Any], inputs: Layout, outputs: Layout) -> None:
        self.device = device
        self.shape = SimpleNamespace(**shape)
        self.defines: Mapping[str, Any] = device.spec.defines
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, Any] = {}
        self.strides: Strides = {}  # of the workload's `strided` inputs
        self.updated: dict[str, Any] = {}  # the outputs that start as copies of their inputs
        self.converted: set[str] = set()
        self._input_layout, self._output_layout = inputs, outputs

    def setup(self) -> None:
        """Allocate buffers and bind kernels from `self.shape`, or raise `Unsupported`. Not timed."""
        raise VariantError("the Host class has no setup()")

    def pack_constants(self, constants: Arrays) -> Arrays:
        """As `pack`, for the workload's constants alone. It runs once, and its time is shown apart."""
        return constants

    def prepare_constants(self) -> None:
        """As `prepare`, reading only the workload's constants. It runs once, and its time is shown apart."""

    def pack(self, inputs: Arrays) -> Arrays:
        """Rearrange inputs on the host, as arrays by buffer name. It is part of kernel time.

        An array may have fewer rows than its buffer; only those rows are uploaded.
        """
        return inputs

    def upload(self) -> None:
        for buffer in self.inputs.values():
            buffer.upload()

    def prepare(self) -> None:
        """Fill prepared buffers from the inputs, on the device. It is part of kernel time."""

    def compute(self) -> None:
        raise VariantError("the Host class has no compute()")

    def download(self) -> None:
        for buffer in self.outputs.values():
            buffer.download()

    def end_to_end(self) -> None:
        """From the inputs' host arrays to the outputs' host arrays. Override it to overlap the stages."""
        self.upload()
        self.prepare()
        self.compute()
        self.download()

    def doubt(self) -> str:
        """Why a wrong result would say nothing of the kernel, if there is such a reason. This is not public."""
        return ""

    def input(self, name: str, shape: tuple[int, ...] | None = None, dtype: DTypeLike | None = None) -> Any:
        """A buffer for the workload's input `name`, or, given a shape and type, for an array from `pack`.

        With a type alone, which must be that of the declared precision, the input arrives converted at no cost.
        """
        strided = None
        if shape is None or dtype is None:
            shape, own_dtype = _look_up("input", name, self._input_layout)
            if dtype is None or np.dtype(dtype) == own_dtype:
                dtype = own_dtype
            elif np.dtype(dtype) == storage_type(self.device.spec.precision, own_dtype):
                self.converted.add(name)
            else:
                raise VariantError(
                    f"the input {name!r} is {own_dtype}, and a variant in {self.device.spec.precision} "
                    f"cannot have it as {np.dtype(dtype)}; convert it in prepare()"
                )
            if name in self.strides:
                strided = shape, self.strides[name]
                span = 1 + sum((size - 1) * step for size, step in zip(*strided, strict=True)) if all(shape) else 0
                shape = (span,)
        self.inputs[name] = self.device.allocate(name, "input", shape, dtype)
        self.inputs[name].strided = strided
        return self.inputs[name]

    def output(self, name: str = "output", dtype: DTypeLike | None = None) -> Any:
        """A buffer for the workload's output `name`. It is poisoned before every `compute`."""
        shape, usual_dtype = _look_up("output", name, self._output_layout)
        self.outputs[name] = self.device.allocate(name, "output", shape, dtype or usual_dtype)
        return self.outputs[name]

    def in_place(self, name: str, dtype: DTypeLike | None = None) -> Any:
        """A buffer for the output `name` that holds the input `name` before every `compute`, at no cost."""
        if _look_up("output", name, self._output_layout)[0] != _look_up("input", name, self._input_layout)[0]:
            raise VariantError(f"the output {name!r} has another shape than the input, so it cannot be made in place")
        source = self.input(name, dtype=dtype)
        self.updated[name] = self.outputs[name] = self.device.allocate(name, "output", source.shape, source.dtype)
        self.updated[name].strided = source.strided
        return self.updated[name]

    def scratch(self, name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Any:
        """Working memory. It is poisoned before every `compute`."""
        return self.device.allocate(name, "scratch", shape, dtype)

    def prepared(self, name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Any:
        """Memory that `prepare` fills and `compute` reads. It starts as zeros."""
        return self.device.allocate(name, "prepared", shape, dtype)


def _look_up(kind: str, name: str, layout: Layout) -> tuple[tuple[int, ...], str]:
    if name not in layout:
        raise VariantError(f"the workload has no {kind} {name!r}; it has: {', '.join(layout)}")
    shape, dtype = layout[name]
    return tuple(shape), dtype
