"""Registering a variant with PyTorch's dispatcher."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from kernel_ladder.api import AnyWorkload, resolve
from kernel_ladder.errors import InputError
from kernel_ladder.files import content_key
from kernel_ladder.operators.plans import Plan, Planner, operator_config, require_dense_cuda
from kernel_ladder.variant.spec import source_hash
from kernel_ladder.workload import field_values, stated
from kernel_ladder.workload.oracle import Oracle
from kernel_ladder.workload.sizes import Dimensions

# The most that a load or a tensor map asks of an address. The harness, too, gives kernels aligned buffers.
ALIGNMENT = 32
MOST_PLANS = 1024
# torch.library.custom_op is not used, as its wrapper alone takes longer than the rest of a call.
LIBRARY = torch.library.Library("kernel_ladder", "FRAGMENT")
_operators: dict[str, Any] = {}
# With each output's shape, strides and type: PyTorch allocates quickest when it is given all three.
Planned = tuple[Plan, list[tuple[Any, Any, torch.dtype]]]


def operator(
    workload: AnyWorkload,
    variant: Any,
    *,
    precision: str | None = None,
    config: Mapping[str, Any] | None = None,
    **fields: Any,
) -> Any:
    """A CUDA variant as a PyTorch operator, which takes the workload's inputs and returns its outputs.

    Sizes come from the tensors of each call. Other fields are those of `workload`, or `fields`.
    """
    case, spec, _ = resolve(workload, variant, precision, None, config)
    case, settings = case.changed(fields), operator_config(config, (case.workload,))
    planner, instance = Planner(spec, settings), case.instance()
    if stated(instance, "datasets"):
        instance = Oracle(case, settings).workload
    key = content_key(
        field_values(instance),
        source_hash(spec),
        spec.precision,
        dict(settings),
        id(type(instance)) * (not case.ladder.path),
    )
    name = re.sub(r"\W", "_", f"op_{spec.workload}_{spec.name}_{key[:8]}", flags=re.ASCII)
    name = name.removeprefix("op_") if name[3].isalpha() else name
    if name not in _operators:
        _operators[name] = _Operator(f"{spec.workload}'s {spec.name}", Dimensions(instance), planner).register(name)
    return _operators[name]


class _Operator:
    def __init__(self, title: str, dimensions: Dimensions, planner: Planner) -> None:
        self._title, self._dimensions, self._planner = title, dimensions, planner
        self._plans: dict[tuple[Any, ...], Planned] = {}
        self._typed: Plan | None = None  # any plan, since the types do not change with the shape

    def register(self, name: str) -> Any:
        parameters = ", ".join(f"Tensor {name}" for name in self._dimensions.inputs)
        LIBRARY.define(f"{name}({parameters}) -> ({', '.join('Tensor' for _ in self._dimensions.outputs)})")
        LIBRARY.impl(name, self.call, "CompositeExplicitAutograd")  # for every device, so that the refusal is ours
        LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")  # `call` refuses what needs a gradient
        torch.library.register_fake(f"kernel_ladder::{name}", self.trace, lib=LIBRARY)
        self._name, self._registered = name, getattr(torch.ops.kernel_ladder, name).default
        return self._registered

    def call(self, *tensors: torch.Tensor, out: torch.Tensor | None = None) -> Any:
        """Every line here counts towards the host's time for a call. `out` comes from a compiled model."""
        key: list[Any] = []
        addresses, is_plain = [], True
        for tensor in tensors:
            address = tensor.data_ptr()
            key += tensor.shape, tensor.dtype, tensor.get_device()
            addresses.append(address)
            if address % ALIGNMENT or not tensor.is_contiguous() or (tensor.requires_grad and torch.is_grad_enabled()):
                is_plain = False
        known = self._plans.get(tuple(key)) if is_plain else None
        plan, layouts = known or self._add(tuple(key), tensors)
        if out is not None:
            return plan.run([*addresses, out.data_ptr()])
        outputs = [tensors[0].new_empty_strided(shape, strides, dtype=dtype) for shape, strides, dtype in layouts]
        for output in outputs:
            addresses.append(output.data_ptr())
        plan.run(addresses)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def trace(self, *tensors: torch.Tensor) -> Any:
        """What torch.compile sees. Sizes may be symbols, and stay so."""
        sizes = self._sizes(tensors)
        if self._typed is None:
            hints = {name: size.node.hint if isinstance(size, torch.SymInt) else size for name, size in sizes.items()}
            self._plan(tensors[0].device, hints)
        assert self._typed is not None
        self._require_types(self._typed, tensors)
        if len(self._dimensions.outputs) == 1:
            from kernel_ladder.operators.lowering import call_directly  # It imports PyTorch's compiler.

            call_directly(self._registered, self._name, self.call)
        shapes = self._dimensions.output_shapes(sizes)
        outputs = [tensors[0].new_empty(shapes[name], dtype=dtype) for name, dtype in self._typed.output_types.items()]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _add(self, key: tuple[Any, ...], tensors: Sequence[torch.Tensor]) -> Planned:
        sizes = self._sizes(tensors)
        for name, tensor in zip(self._dimensions.inputs, tensors, strict=True):
            if tensor.data_ptr() % ALIGNMENT:
                raise ValueError(f"{self._title} needs {name} to start at a multiple of {ALIGNMENT} bytes; .clone() it")
        plan = self._plan(tensors[0].device, sizes)
        self._require_types(plan, tensors)
        shapes = self._dimensions.output_shapes(sizes)
        if len(self._plans) >= MOST_PLANS:
            self._plans.clear()
        outputs = [torch.empty(shapes[name], dtype=dtype, device="meta") for name, dtype in plan.output_types.items()]
        known = self._plans[key] = plan, [(one.shape, one.stride(), one.dtype) for one in outputs]
        return known

    def _sizes(self, tensors: Sequence[torch.Tensor]) -> dict[str, Any]:
        named = dict(zip(self._dimensions.inputs, tensors, strict=True))
        try:
            sizes = self._dimensions.sizes({name: tuple(tensor.shape) for name, tensor in named.items()})
        except InputError as error:
            raise ValueError(f"{self._title}: {error}") from None
        for name, tensor in named.items():
            require_dense_cuda(f"as {name}, {self._title}", tensor)
            if tensor.device != tensors[0].device:
                raise ValueError(f"{self._title} needs one GPU, but has {tensors[0].device} and {tensor.device}")
            if tensor.requires_grad and torch.is_grad_enabled():
                raise RuntimeError(f"{self._title} has no gradient; call it under torch.no_grad(), or detach {name}")
        return sizes

    def _plan(self, device: torch.device, sizes: dict[str, int]) -> Plan:
        try:
            instance = self._dimensions.instance(sizes)
        except InputError as error:
            raise ValueError(f"{self._title}: {error}") from None
        self._typed = self._planner.plan(device, stated(instance, "variant_shape"), *self._dimensions.layouts(sizes))
        return self._typed

    def _require_types(self, plan: Plan, tensors: Sequence[torch.Tensor]) -> None:
        for (name, dtype), tensor in zip(plan.input_types.items(), tensors, strict=True):
            if tensor.dtype != dtype:
                raise TypeError(f"{self._title} takes {name} as {dtype}, not {tensor.dtype}, and makes no copy")
