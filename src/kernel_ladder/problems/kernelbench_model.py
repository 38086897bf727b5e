"""Making and calling a KernelBench model as KernelBench does, for the reference and as a variant's host side."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.problems.kernelbench import is_size, run_with
from kernel_ladder.variant import Variant
from kernel_ladder.variant.solve import PythonSolve
from kernel_ladder.workload.precision import PRECISIONS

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


def call_model(model: Any, arguments: Mapping[str, Any], tensors: Mapping[str, Any]) -> dict[str, Any]:
    """The tensors that the model returns, by the names of the outputs. Python scalars are passed as they were given."""
    result = model(*(tensors.get(name, value) for name, value in arguments.items()))
    if isinstance(result, tuple | list):
        return {f"output{place}": one for place, one in enumerate(result)}
    return {"output": result}


def model_host(solution: ModuleType, problem: Path) -> type[Variant]:
    kind = getattr(solution, "ModelNew", None) or getattr(solution, "Model", None)
    if not (isinstance(kind, type) and issubclass(kind, torch.nn.Module)):
        raise VariantError(f"{Path(solution.__file__ or '').name} must define `class ModelNew(nn.Module)`")
    return type("Host", (ModelSolve,), {"solution": solution, "kind": kind, "problem": problem})


class ModelSolve(PythonSolve):
    solution: ModuleType
    kind: Any
    problem: Path

    def setup(self) -> None:
        self._names = names = run_with(self.problem, vars(self.shape))
        # A solution often repeats the problem's sizes, and reads them when it is called.
        vars(self.solution).update({name: names[name] for name in vars(self.solution) if is_size(names.get(name))})
        dtype = getattr(torch, PRECISIONS[self.device.spec.precision].dtype or "float32")
        self._model = make_model(self.kind, names)
        self._weights = _fingerprints(self._model)
        model = self._model.to("cuda" if self.device.kind == "gpu" else "cpu", dtype)
        if self.defines.get("COMPILED"):
            model = torch.compile(model, dynamic=False)
        arguments = getattr(self.shape, "forward", dict.fromkeys(self._input_layout))

        def forward(**tensors: Any) -> dict[str, Any]:
            return call_model(model, arguments, tensors)

        torch.set_grad_enabled(False)
        self.solve = forward
        super().setup()
        if self.device.spec.peer:
            self._warm_up()

    def doubt(self) -> str:
        original = make_model(self._names["Model"], self._names)
        for name, parameter in original.named_parameters():
            if parameter.numel() > 1 and parameter.std() > 0 and _fingerprint(parameter) not in self._weights:
                return (
                    f"its parameters differ from Model's, so its answer cannot be judged: none has the values of "
                    f"{name}. They are shared only by a seed, so make the same ones in the same order"
                )
        return ""

    def _warm_up(self) -> None:
        """A model that does not compile is a skip. Inputs are zeros, since an index of -1 could fault."""
        if self.defines.get("COMPILED"):
            for buffer in self.inputs.values():
                buffer.fill(0)
            try:
                self.compute()
            except torch._dynamo.exc.TorchDynamoException as error:
                raise Unsupported(
                    f"torch.compile cannot take this model: {str(error).strip().splitlines()[0]}"
                ) from None

    @property
    def _place(self) -> str:
        return Path(self.solution.__file__ or "").name


def _fingerprints(model: Any) -> set[tuple[int, int]]:
    attributes = (value for module in model.modules() for value in vars(module).values())
    tensors = [*model.parameters(), *model.buffers(), *(one for one in attributes if isinstance(one, torch.Tensor))]
    return {_fingerprint(tensor) for tensor in tensors if tensor.is_floating_point()}


def _fingerprint(tensor: Any) -> tuple[int, int]:
    """The same for the same values in any order, as after a transposition."""
    return tensor.numel(), int(tensor.detach().float().contiguous().view(torch.int32).sum(dtype=torch.int64))
