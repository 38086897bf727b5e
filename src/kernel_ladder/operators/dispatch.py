"""Registering an operator with PyTorch's dispatcher, so that each way to differentiate it is right or raises.

torch.library.custom_op is not used. Its wrapper alone takes longer than the rest of a call, and it drops the tangents
of forward mode.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NoReturn

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

LIBRARY = torch.library.Library("kernel_ladder", "FRAGMENT")
BACKENDS = torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA
Tensors = Sequence[torch.Tensor]
requires_grad = attrgetter("requires_grad")


class Gradient:
    """How an operator is differentiated. This base class has no gradient, and raises when asked for one."""

    def __init__(self, title: str) -> None:
        self.title = title

    def require(self, inputs: Tensors) -> None:
        """May refuse a call, one of whose inputs requires a gradient."""

    def save(self, context: Any, inputs: Tensors, outputs: Tensors) -> None:
        pass

    def of_inputs(self, context: Any, of_outputs: Sequence[torch.Tensor | None]) -> Sequence[torch.Tensor | None]:
        raise RuntimeError(f"{self.title} has no gradient")


def register(
    name: str,
    inputs: Sequence[str],
    outputs: int,
    run: Callable[..., Any],
    trace: Callable[..., Any],
    gradient: Gradient,
) -> Any:
    """`run` takes real tensors, and `trace` those that torch.compile makes."""
    operator = _define(name, inputs, outputs)
    is_last: dict[int, bool] = {}  # by a call's dispatch keys: whether only the back end is left after autograd

    def redispatch(keys: Any, *tensors: torch.Tensor) -> Any:
        if (bits := keys.raw_repr()) not in is_last:
            is_last[bits] = (keys & torch._C._after_autograd_keyset).highestPriorityTypeId() in BACKENDS
        if is_last[bits]:  # A second pass through the dispatcher would take as long as the launch.
            return run(*tensors)
        with torch._C._AutoDispatchBelowAutograd():
            return operator.redispatch(keys & torch._C._after_autograd_keyset, *tensors)

    def autograd(keys: Any, *tensors: torch.Tensor) -> Any:
        if any(map(requires_grad, tensors)) and torch.is_grad_enabled():
            gradient.require(tensors)
        elif forward_ad._current_level < 0:
            return run(*tensors) if is_last.get(keys.raw_repr()) else redispatch(keys, *tensors)
        if not torch._C._are_functorch_transforms_active():
            return KernelLadder.apply(redispatch, gradient, keys, *tensors)
        with enable_single_level_autograd_function():
            return KernelLadder.apply(redispatch, gradient, keys, *tensors)

    _hide_from_dynamo(getattr(run, "func", run), autograd, KernelLadder.backward)
    LIBRARY.impl(name, run, "CompositeExplicitAutograd")  # for every device, so that the refusal is ours
    LIBRARY.impl(name, autograd, "Autograd", with_keyset=True)
    torch.library.register_fake(f"kernel_ladder::{name}", trace, lib=LIBRARY)
    return operator


def register_some_outputs(name: str, inputs: Sequence[str], whole: Any, shown: Sequence[int]) -> Any:
    """An operator that is `whole`, but returns only its outputs at these positions."""
    operator, pick = _define(name, inputs, len(shown)), itemgetter(*shown)
    LIBRARY.impl(name, lambda *tensors: pick(whole(*tensors)), "CompositeImplicitAutograd")
    return operator


def _hide_from_dynamo(*functions: Any) -> None:
    """After a graph break it would compile them, and all that they call. torch.compiler.disable costs time per call."""
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "_FrameExecStrategy"):  # from PyTorch 2.7
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for function in functions:
            frames.set_code_exec_strategy(function.__code__, skip)


def _define(name: str, inputs: Sequence[str], outputs: int) -> Any:
    parameters = ", ".join(f"Tensor {name}" for name in inputs)
    LIBRARY.define(f"{name}({parameters}) -> ({', '.join(['Tensor'] * outputs)})", tags=[torch.Tag.pt2_compliant_tag])
    return getattr(torch.ops.kernel_ladder, name).default


class KernelLadder(torch.autograd.function._SingleLevelFunction):
    """Like the autograd of a built-in operator, it handles one of torch.func's levels and passes the call on."""

    @staticmethod
    def forward(context: Any, redispatch: Callable[..., Any], gradient: Gradient, keys: Any, *tensors: Any) -> Any:
        if torch._C._are_functorch_transforms_active():
            with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):  # The outer levels need both.
                result = redispatch(keys, *tensors)
        else:
            result = redispatch(keys, *tensors)
        context.gradient = gradient
        context.set_materialize_grads(False)
        gradient.save(context, tensors, result if isinstance(result, tuple) else (result,))
        return result

    @staticmethod
    def backward(context: Any, *of_outputs: torch.Tensor | None) -> Any:
        return None, None, None, *context.gradient.of_inputs(context, of_outputs)

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> NoReturn:
        raise RuntimeError(f"{context.gradient.title} has no gradient in forward mode, as torch.func.jvp needs")
