"""One variant as an operator: from a call's tensors to its sizes, its plan and its outputs."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from kernel_ladder.config import Config
from kernel_ladder.errors import InputError
from kernel_ladder.operators.constants import address_for_reading
from kernel_ladder.operators.dispatch import Gradient, register
from kernel_ladder.operators.plans import Plan, Planner, require_dense
from kernel_ladder.variant.solve import output_parameter
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload import Workload, field_values, stated
from kernel_ladder.workload.sizes import Dimensions, with_fields

MOST_PLANS = 1024
# A plan, with each output's shape, strides and type: PyTorch allocates fastest when it is given all three.
Planned = tuple[Plan, list[tuple[Any, Any, torch.dtype]]]


class Operator:
    def __init__(self, workload: Workload, spec: VariantSpec, config: Config, is_frozen: bool = False) -> None:
        self.title, self.fields = f"{spec.workload}'s {spec.name}", field_values(workload)
        self._planner = Planner(spec, config, workload.constants, is_frozen)
        self._dimensions = dimensions = _dimensions_of(workload)
        self.device_type, self.sizes, self.inputs = self._planner.device_type, dimensions.read, list(dimensions.inputs)
        self.outputs = [output_parameter(name, dimensions.inputs) for name in dimensions.outputs]  # type: ignore[arg-type]
        self._constants = [index for index, name in enumerate(self.inputs) if name in workload.constants]
        self._strided = workload.strided
        self._addressing = [
            address_for_reading if name in workload.constants else torch.Tensor.data_ptr for name in self.inputs
        ]
        self._plans: dict[tuple[Any, ...], Planned] = {}
        self._any_plan: Plan | None = None  # for the arrays' types, which are the same in every plan
        self.backward: Operator | None = None
        # For tensors that autograd or the compiler placed, where a user could do nothing about their alignment
        self.call_or_copy = partial(self._call, True)

    def register(self, name: str, gradient: Gradient, may_copy: bool = False) -> Any:
        call = self.call_or_copy if may_copy else partial(self._call, False)
        self._name, self.registered = name, register(name, self.inputs, len(self.outputs), call, self.trace, gradient)
        return self.registered

    def _call(self, may_copy: bool, *tensors: torch.Tensor, out: torch.Tensor | None = None) -> Any:
        """Every line here counts towards the host's time for a call. `out` comes from a compiled model."""
        key: list[Any] = []
        addresses, low_bits = [], 0
        for tensor, address_of in zip(tensors, self._addressing):  # noqa: B905
            address = address_of(tensor)
            key += tensor.shape, tensor.dtype, tensor.stride(), tensor.get_device()
            addresses.append(address)
            low_bits |= address
        plan, layouts = self._plans.get(tuple(key)) or self._add(tuple(key), tensors)
        if low_bits % plan.alignment:
            return self._call(False, *self._aligned(tensors, addresses, plan.alignment, may_copy), out=out)
        if out is not None:
            if out.shape != layouts[0][0]:
                raise RuntimeError(f"{self.title} was compiled for other sizes; pass dynamic=False to torch.compile")
            addresses.append(out.data_ptr())
            return plan.run(tensors, addresses)
        outputs = [tensors[0].new_empty_strided(shape, strides, dtype=dtype) for shape, strides, dtype in layouts]
        for output in outputs:
            addresses.append(output.data_ptr())
        plan.run(tensors, addresses)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def trace(self, *tensors: torch.Tensor) -> Any:
        """What torch.compile sees. Sizes may be symbols, and stay so."""
        sizes = self._sizes(tensors)
        with unset_fake_temporarily():  # A workload's reference may use PyTorch.
            if self._any_plan is None:
                self._plan(tensors, {name: _example(size) for name, size in sizes.items()})
            shapes = self._dimensions.output_shapes(sizes)
        assert self._any_plan is not None
        self._require_types(self._any_plan, tensors)
        from kernel_ladder.operators.lowering import call_directly  # It imports PyTorch's compiler.

        # A backward pass that comes from the compiler's cache is never traced.
        for one in filter(None, (self, self.backward)):
            call_directly(one.registered, one._name, one.call_or_copy, one._constants)
        outputs = [
            tensors[0].new_empty(shapes[name], dtype=dtype) for name, (_, dtype) in self._any_plan.outputs.items()
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _aligned(self, tensors: Sequence[torch.Tensor], addresses: list[int], to: int, may_copy: bool) -> list[Any]:
        if not may_copy:
            name = next(name for name, address in zip(self.inputs, addresses, strict=True) if address % to)
            raise ValueError(f"{self.title} needs {name} to start at a multiple of {to} bytes; .clone() it")
        return [one.clone() if address % to else one for one, address in zip(tensors, addresses, strict=True)]

    def _add(self, key: tuple[Any, ...], tensors: Sequence[torch.Tensor]) -> Planned:
        sizes = self._sizes(tensors)
        plan = self._plan(tensors, sizes)
        self._require_types(plan, tensors)
        for (name, (shape, _)), tensor in zip(plan.inputs.items(), tensors, strict=True):
            if tensor.shape != shape:
                raise ValueError(f"{self.title}: {name} must have the shape {shape}, not {tuple(tensor.shape)}")
        if len(self._plans) >= MOST_PLANS:
            self._plans.clear()
        outputs = [torch.empty(shape, dtype=dtype, device="meta") for shape, dtype in plan.outputs.values()]
        known = self._plans[key] = plan, [(one.shape, one.stride(), one.dtype) for one in outputs]
        return known

    def _sizes(self, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        named = dict(zip(self.inputs, tensors, strict=True))
        try:
            sizes = self._dimensions.sizes({name: tuple(tensor.shape) for name, tensor in named.items()})
        except InputError as error:
            raise ValueError(f"{self.title}: {error}") from None
        for name, tensor in named.items():
            require_dense(f"as {name}, {self.title}", tensor, self.device_type, name in self._strided)
            if tensor.device != tensors[0].device:
                raise ValueError(f"{self.title} needs one GPU, but has {tensors[0].device} and {tensor.device}")
        return sizes

    def _plan(self, tensors: Sequence[torch.Tensor], sizes: dict[str, int]) -> Plan:
        try:
            instance = self._dimensions.instance(sizes)
        except InputError as error:
            raise ValueError(f"{self.title}: {error}") from None
        named, layouts = dict(zip(self.inputs, tensors, strict=True)), self._dimensions.layouts(sizes)
        strides = {name: tuple(map(_example, named[name].stride())) for name in self._strided}
        self._any_plan = self._planner.plan(tensors[0].device, stated(instance, "variant_shape"), *layouts, strides)
        return self._any_plan

    def _require_types(self, plan: Plan, tensors: Sequence[torch.Tensor]) -> None:
        for (name, (_, dtype)), tensor in zip(plan.inputs.items(), tensors, strict=True):
            if tensor.dtype != dtype:
                raise TypeError(f"{self.title} takes {name} as {dtype}, not {tensor.dtype}, and makes no copy")


def _example(size: Any) -> int:
    """int() would make torch.compile specialise on a symbol's value."""
    return int(size.node.hint if isinstance(size, torch.SymInt) else size)


def _dimensions_of(workload: Workload) -> Dimensions:
    """Also of the fields that default to None, such as attention's `kv_heads`, where they are a tensor's dimension."""
    values, dimensions = field_values(workload), Dimensions(workload)
    for name, size in stated(workload, "variant_shape").items():
        if name in values and values[name] is None and type(size) is int:
            with suppress(InputError):
                filled = with_fields(workload, **{name: size})
                if name in (found := Dimensions(filled)).read:
                    workload, dimensions = filled, found
    return dimensions
