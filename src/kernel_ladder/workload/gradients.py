"""A workload with its backward pass: each output's gradient is a further input, and each input's a further output."""

from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any, cast

import numpy as np

from kernel_ladder.arrays import Arrays
from kernel_ladder.errors import InputError
from kernel_ladder.workload import (
    Workload,
    answer_layout,
    as_arrays,
    call_reference,
    field_values,
    require,
    stated,
    stated_layout,
)
from kernel_ladder.workload.precision import is_floating

SETTING, PREFIX = "backward", "grad_"


def with_gradients(workload: Workload) -> Workload:
    """The same workload, whose variants must also give the gradients. Its reference must be PyTorch's."""
    if isinstance(workload, Backward):
        return workload
    if workload.reference_backend != "torch":
        raise InputError('gradients come from autograd, so the workload needs reference_backend = "torch"')
    return cast(Workload, _backward_kind(cast(Hashable, type(workload)))(**field_values(workload)))


def add_gradients(returned: Mapping[str, Any], leaves: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The outputs, and the gradient of each leaf. A `Parameter` among the results is a leaf too, and no output."""
    import torch

    weights = {name: one for name, one in returned.items() if isinstance(one, torch.nn.Parameter)}
    outputs = {name: one for name, one in returned.items() if name not in weights}
    leaves = {name: one for name, one in {**leaves, **weights}.items() if one.requires_grad}
    roots = {name: one for name, one in outputs.items() if PREFIX + name in given and one.requires_grad}
    if not roots:
        raise RuntimeError("autograd recorded no output; a kernel of your own needs a torch.autograd.Function")
    upstream = [given[PREFIX + name].to(one.dtype) for name, one in roots.items()]
    found = torch.autograd.grad(list(roots.values()), list(leaves.values()), upstream, materialize_grads=True)
    return outputs | {PREFIX + name: one for name, one in zip(leaves, found, strict=True)}


def as_leaf(tensor: Any) -> Any:
    return tensor.detach().requires_grad_(tensor.is_floating_point() or tensor.is_complex())


class Backward(Workload):
    """It comes first among the bases of a workload's class. What that states of the forward pass alone is dropped."""

    forward_kind: Any
    check, score, output_layout, fresh_answer = (
        Workload.check,
        Workload.score,
        Workload.output_layout,
        Workload.fresh_answer,
    )
    flops, dense_flops, bytes_moved = Workload.flops, Workload.dense_flops, Workload.bytes_moved

    def inputs(self, rng: np.random.Generator) -> Arrays:
        return self._with_upstream(self._forward.inputs(rng), rng)

    def fresh_inputs(self, inputs: Arrays, number: int, rng: np.random.Generator) -> Arrays:
        return self._with_upstream(self._forward.fresh_inputs(_forward_only(inputs), number, rng), rng)

    def reference(self, **tensors: Any) -> dict[str, Any]:
        import torch

        leaves = {name: as_leaf(one) for name, one in _forward_only(tensors).items()}
        with torch.enable_grad():  # It may work in place on copies, but not on leaves.
            answer = self._forward.reference(**{name: one.clone() for name, one in leaves.items()})
            answer = answer if isinstance(answer, Mapping) else {"output": answer}
            wanted = stated_layout(self._forward) or answer
            return add_gradients({name: answer[name] for name in wanted}, leaves, tensors)

    def check_shapes(self) -> list[Workload] | None:
        own = stated(self._forward, "check_shapes")
        return None if own is None else [with_gradients(part) for part in own]

    def variant_shape(self) -> dict[str, Any]:
        return {**stated(self._forward, "variant_shape"), SETTING: True}

    @property
    def _forward(self) -> Workload:
        if "_made" not in vars(self):
            vars(self)["_made"] = self.forward_kind(**field_values(self))
        vars(forward := vars(self)["_made"])["_services"] = self._services
        return cast(Workload, forward)

    def _with_upstream(self, made: Any, rng: np.random.Generator) -> Arrays:
        inputs = as_arrays(made, "inputs()", keeps_strides=True)
        require(len(_forward_only(inputs)) == len(inputs), f"for gradients, no input's name may start with {PREFIX}")
        outputs = stated_layout(self._forward) or answer_layout(
            call_reference(self._forward, inputs, np.float64), inputs
        )
        for name, (shape, dtype) in outputs.items():
            if is_floating(dtype):
                inputs[PREFIX + name] = np.asarray(rng.standard_normal(shape, np.float32)).astype(dtype)
        return inputs


def _forward_only(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if not name.startswith(PREFIX)}


@cache
def _backward_kind(kind: Any) -> Any:
    return type(kind.__name__, (Backward, kind), {"forward_kind": kind})
