"""Making a problem's model, or a solution's, as KernelBench does. The parent and the worker share this."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

# KernelBench shares weights only by seeding before each constructor. The inputs have a seed of their own.
WEIGHTS_SEED = 42


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
        torch.manual_seed(seed)
        yield


def make_model(kind: Any, problem: Mapping[str, Any]) -> Any:
    """In training mode, but for dropout, whose random mask no two kernels can share."""
    with seeded(WEIGHTS_SEED), torch.no_grad():
        arguments = problem["get_init_inputs"]()
        torch.manual_seed(WEIGHTS_SEED)
        model = kind(*arguments)
    for module in model.modules():
        if "Dropout" in type(module).__name__:
            module.eval()
        elif isinstance(module, torch.nn.RNNBase | torch.nn.MultiheadAttention):
            module.dropout = 0.0
    return model


def named_arguments(problem: Mapping[str, Any]) -> dict[str, Any]:
    """What `get_inputs` gives, under the names of `forward`'s parameters."""
    values = problem["get_inputs"]()
    parameters = list(inspect.signature(problem["Model"].forward).parameters.values())[1:]
    names = [one.name for one in parameters if one.kind == one.POSITIONAL_OR_KEYWORD]
    return {names[place] if place < len(names) else f"input{place}": value for place, value in enumerate(values)}


def call(model: Any, arguments: Mapping[str, Any], tensors: Mapping[str, Any]) -> dict[str, Any]:
    """The tensors that the model returns, by the names of the outputs. Python scalars are passed as they were given."""
    result = model(*(tensors.get(name, value) for name, value in arguments.items()))
    if isinstance(result, tuple | list):
        return {f"output{place}": one for place, one in enumerate(result)}
    return {"output": result}
