"""An operator's gradient from the operator of a second workload, whose arrays are matched to the first's by name."""

from collections.abc import Sequence
from typing import Any

import torch

from kernel_ladder.errors import InputError
from kernel_ladder.operators.calls import Operator
from kernel_ladder.operators.dispatch import Gradient, Tensors


class NoBackward(Gradient):
    def __init__(self, forward: Operator) -> None:
        super().__init__(forward.title)
        self._inputs = forward.inputs

    def require(self, inputs: Tensors) -> None:
        name = next(name for name, tensor in zip(self._inputs, inputs, strict=True) if tensor.requires_grad)
        raise RuntimeError(
            f"{self.title} has no gradient; give kl.operator a `backward`, call it under torch.no_grad(), "
            f"or detach {name}"
        )


class Backward(Gradient):
    """It takes any of the forward's inputs and outputs, and `grad_<output>`. It gives `grad_<input>`."""

    def __init__(self, forward: Operator, backward: Operator) -> None:
        super().__init__(forward.title)
        self._forward, self._backward = forward, backward
        self._arrays = [*forward.inputs, *forward.outputs]
        self._of_inputs, self._of_outputs = (
            [f"grad_{name}" for name in names] for names in (forward.inputs, forward.outputs)
        )
        self._saved = [name for name in backward.inputs if name in self._arrays]
        for verb, names, known in (
            ("takes", backward.inputs, self._arrays + self._of_outputs),
            ("gives", backward.outputs, self._of_inputs + forward.outputs),
        ):
            if unknown := [name for name in names if name not in known]:
                raise InputError(f"{backward.title} {verb} {unknown[0]!r}, which is none of {', '.join(known)}")
        if not {*self._of_outputs} & {*backward.inputs}:
            raise InputError(f"{backward.title} must take {' or '.join(self._of_outputs)}")
        if unread := sorted((forward.sizes - backward.sizes) & backward.fields.keys()):
            raise InputError(f"{backward.title} needs an input that has {unread[0]} as a dimension, to read it from")
        if forward.device_type != backward.device_type:
            raise InputError(f"{forward.title} and {backward.title} must run on the same kind of device")

    def require(self, inputs: Tensors) -> None:
        for name, tensor in zip(self._forward.inputs, inputs, strict=True):
            if tensor.requires_grad and f"grad_{name}" not in self._backward.outputs:
                raise RuntimeError(f"{self._backward.title} gives no grad_{name}; detach {name}")

    def save(self, context: Any, inputs: Tensors, outputs: Tensors) -> None:
        arrays = dict(zip(self._arrays, (*inputs, *outputs), strict=True))
        context.save_for_backward(*(arrays[name] for name in self._saved))
        context.layouts = [(output.shape, output.dtype, output.device) for output in outputs]

    def of_inputs(self, context: Any, of_outputs: Sequence[torch.Tensor | None]) -> Sequence[torch.Tensor | None]:
        arrays = dict(zip(self._saved, context.saved_tensors, strict=True))
        for name, given, (shape, dtype, device) in zip(self._of_outputs, of_outputs, context.layouts, strict=True):
            if name in self._backward.inputs:
                arrays[name] = torch.zeros(shape, dtype=dtype, device=device) if given is None else given.contiguous()
            elif given is not None:
                raise RuntimeError(f"{self._backward.title} takes no {name}; detach that output before using it")
        found = self._backward.registered(*map(arrays.__getitem__, self._backward.inputs))
        gradients = dict(zip(self._backward.outputs, found if isinstance(found, tuple) else (found,), strict=True))
        return [gradients.get(name) for name in self._of_inputs]
