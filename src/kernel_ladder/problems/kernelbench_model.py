"""Making a KernelBench model as KernelBench does, for the reference and for a solution."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kernel_ladder.errors import VariantError
from kernel_ladder.problems.tensors import FLOATS, seeded

# KernelBench shares weights only by seeding before each constructor. The inputs have a seed of their own.
WEIGHTS_SEED = 42
# A tensor whose elements are all 0 or all 1, as that value and their number.
Constant = tuple[float, int]


def make_model(kind: Any, problem: Mapping[str, Any], varied: frozenset[Constant] = frozenset()) -> Any:
    """In training mode, but for dropout, whose random mask no two kernels can share.

    Each tensor that is one of `varied` gets other values, which depend on nothing but its constant. So both sides
    agree whatever a solution calls its gain, and even if it folds that into other weights as it is made.
    """
    with seeded(WEIGHTS_SEED), torch.no_grad():
        arguments = problem["get_init_inputs"]()
        torch.manual_seed(WEIGHTS_SEED)
        with Varying(varied) if varied else nullcontext():
            model = kind(*arguments)
        for tensor in _tensors(model) if varied else ():
            _vary(tensor, varied)
    for module in model.modules():
        if "Dropout" in type(module).__name__:
            module.eval()
        elif isinstance(module, torch.nn.RNNBase | torch.nn.MultiheadAttention):
            module.dropout = 0.0
    return model


def constants_of(model: Any) -> frozenset[Constant]:
    """Of its gains, its biases and its running statistics."""
    statistics = [one for name, one in model.named_buffers() if name.endswith(("running_mean", "running_var"))]
    return frozenset(filter(None, map(_constant, [*model.parameters(), *statistics])))


def paired_names(original: Any, model: Any) -> dict[str, str]:
    """For each parameter of the problem's model, the name of the solution's that has its values."""
    left, pairs = dict(model.named_parameters()), {}
    for name, wanted in original.named_parameters():
        equal = [own for own, one in left.items() if one.shape == wanted.shape and one.equal(wanted.to(one))]
        if wanted.requires_grad and not equal:
            raise VariantError(f"the gradient of Model's {name} is checked, and no parameter has its shape and values")
        if wanted.requires_grad:
            pairs[name] = name if name in equal else equal[0]
            del left[pairs[name]]
    return pairs


def convert_plain_tensors(model: Any, dtype: Any) -> None:
    """Those that are neither parameters nor buffers, which `Module.to` leaves alone."""
    for module in model.modules():
        vars(module).update({name: one.to(dtype) for name, one in plain_tensors(module).items() if one.dtype in FLOATS})


def plain_tensors(module: Any) -> dict[str, Any]:
    return {name: one for name, one in vars(module).items() if isinstance(one, torch.Tensor)}


def fingerprints(model: Any) -> set[tuple[int, int]]:
    return {fingerprint(tensor) for tensor in _tensors(model) if tensor.is_floating_point()}


def fingerprint(tensor: Any) -> tuple[int, int]:
    """The same for the same values in any order, as after a transposition."""
    return tensor.numel(), int(tensor.detach().float().contiguous().view(torch.int32).sum(dtype=torch.int64))


class Varying(TorchFunctionMode):
    """PyTorch's layers set their constants with these two methods."""

    def __init__(self, varied: frozenset[Constant]) -> None:
        super().__init__()
        self._varied = varied

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in (torch.Tensor.fill_, torch.Tensor.zero_):
            _vary(result, self._varied)
        return result


def _tensors(model: Any) -> Iterator[Any]:
    yield from (*model.parameters(), *model.buffers())
    yield from (one for module in model.modules() for one in plain_tensors(module).values())


def _constant(tensor: Any) -> Constant | None:
    if tensor.dtype not in FLOATS or not tensor.numel():
        return None
    first = float(tensor.detach()[(0,) * tensor.ndim])
    return (first, tensor.numel()) if first in (0, 1) and bool((tensor == first).all()) else None


def _vary(tensor: Any, varied: frozenset[Constant]) -> None:
    if (constant := _constant(tensor)) and constant in varied:
        value, count = constant
        generator = torch.Generator().manual_seed(2 * count + int(value))
        values = torch.rand(count, generator=generator, dtype=torch.float32, device="cpu") + (value - 0.5)
        tensor.detach().copy_(values.view(tensor.shape))
