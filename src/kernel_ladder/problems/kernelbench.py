"""KernelBench's problems as workloads, and its solutions as variants. See docs/kernelbench.md.

PyTorch is imported only when a problem is run, so planning stays quick.
"""

import ast
import copy
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import field, make_dataclass, replace
from functools import cached_property
from importlib import import_module, util
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from kernel_ladder.arrays import Arrays
from kernel_ladder.errors import Unsupported
from kernel_ladder.variant import Variant
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload import Workload, field_values, require

PROBLEM_MARKS = (rb"^class Model\b", rb"^def get_inputs\b", rb"^def get_init_inputs\b")
SOLUTION_MARK = rb"^(class ModelNew\b|ModelNew *=)"
# As KernelBench's own runs name their files.
GENERATED_NAME = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel")
CHANGES = "__changed_sizes__"
# Signed inputs reach this far, past the bends of the usual activations.
SIGNED_RANGE = 4
# For each element of the inputs, outputs and weights: two sets, their float64 answers, and a fetched result.
BYTES_AN_ELEMENT = {"input": 10, "output": 40, "weight": 24}


def is_problem(path: Path) -> bool:
    """From its text, so that finding hundreds of them imports nothing."""
    if path.suffix != ".py" or not path.is_file():
        return False
    text = path.read_bytes()
    return all(re.search(mark, text, re.MULTILINE) for mark in PROBLEM_MARKS)


def is_solution(path: Path) -> bool:
    return path.suffix == ".py" and path.is_file() and bool(re.search(SOLUTION_MARK, path.read_bytes(), re.MULTILINE))


def solves(solution: Path, problem: Path) -> bool:
    if generated := GENERATED_NAME.fullmatch(solution.stem):
        return problem.stem.startswith(f"{generated[2]}_") and problem.parent.name == f"level{generated[1]}"
    return solution.stem.casefold() == problem.stem.casefold()


def set_name(solution: Path) -> str:
    """Solutions to many problems share their folder's name, and their sample's number after the first."""
    generated = GENERATED_NAME.fullmatch(solution.stem)
    return solution.parent.name + (f"_{generated[3]}" if generated and int(generated[3]) else "")


def variant_keys(path: Path) -> dict[str, Any]:
    return {"backend": "torch", "parallel": True, "jit": is_solution(path)}


def peers(model: VariantSpec) -> list[VariantSpec]:
    compiled = replace(model, jit=True, defines={"COMPILED": 1})
    return [
        replace(model, name="eager", idea="The problem's own Model.", rung=100),
        replace(compiled, name="compiled", idea="The same under torch.compile.", rung=110),
    ]


def host_for(solution: ModuleType, problem: Path) -> type[Variant]:
    from kernel_ladder.problems.kernelbench_model import model_host

    return model_host(solution, problem)


def read_sizes(path: Path) -> dict[str, Any]:
    """The numbers, and tuples of them, that depend on no other name. Those that do will follow a change."""
    found: dict[str, Any] = {}
    for statement in ast.parse(path.read_bytes(), str(path)).body:
        if isinstance(statement, ast.Assign) and not _names(statement.value):
            with suppress(ArithmeticError, TypeError, ValueError):
                exec(compile(ast.Module([statement], []), str(path), "exec"), {}, found)
    return {name: value for name, value in found.items() if is_size(value)}


def is_size(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(type(item) is int for item in value)
    return isinstance(value, int | float)


def run_with(path: Path, sizes: Mapping[str, Any]) -> dict[str, Any]:
    """The file's globals. Each of `sizes` is set again straight after the statement that sets it."""
    own, body = read_sizes(path), []
    for statement in ast.parse(path.read_bytes(), str(path)).body:
        body.append(statement)
        if isinstance(statement, ast.Assign) and not _names(statement.value):
            for name in sorted({name for target in statement.targets for name in _names(target)} & set(sizes)):
                body += ast.parse(f"{name} = {CHANGES}[{name!r}]").body
    # A tuple has become a list on its way through JSON.
    changes = {
        name: type(own[name])(value) if isinstance(value, list | tuple) else value
        for name, value in sizes.items()
        if name in own
    }
    names = {"__name__": "problem", "__file__": str(path), CHANGES: changes}
    exec(compile(ast.Module(body, []), str(path), "exec"), names)
    return names


def _names(node: ast.AST) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def workload_for(path: Path) -> type[Workload]:
    sizes = {name: value for name, value in read_sizes(path).items() if not hasattr(Problem, name)}
    fields = [
        (name, tuple[int, ...], field(default=tuple(value)))
        if isinstance(value, tuple | list)
        else (name, type(value), field(default=value))
        for name, value in sizes.items()
    ]
    return make_dataclass("Model", fields, bases=(Problem,), namespace={"problem_file": path}, frozen=True)


class Problem(Workload):
    problem_file: ClassVar[Path]
    precision: ClassVar = "fp32"
    reference_backend: ClassVar = "torch"

    def inputs(self, rng: np.random.Generator) -> Arrays:
        from kernel_ladder.workload.torch_reference import best_device, to_array

        torch = self._torch
        with torch.device(best_device()), self._models.seeded(int(rng.integers(2**31))):
            made = self._models.named_arguments(self._names)
        return {name: to_array(value) for name, value in made.items() if isinstance(value, torch.Tensor)}

    def fresh_inputs(self, inputs: Arrays, number: int, rng: np.random.Generator) -> Arrays:
        """Signed where the problem allows: on the values of `torch.rand`, a ReLU does nothing."""
        plain = self.inputs(rng)
        is_unit = {
            name: one.dtype.kind == "f" and one.size > 1 and 0 <= one.min() < one.max() < 1
            for name, one in plain.items()
        }
        if not any(is_unit.values()):
            return plain
        signed = {
            name: one * (2 * SIGNED_RANGE) - SIGNED_RANGE if is_unit[name] else one for name, one in plain.items()
        }
        return signed if self._allows(signed) else plain

    def reference(self, **tensors: Any) -> dict[str, Any]:
        torch, first = self._torch, next(iter(tensors.values()))
        dtype = next((one.dtype for one in tensors.values() if one.is_floating_point()), torch.float64)
        model = copy.deepcopy(self._model).to(first.device, dtype)
        state, usual = self._random_state(), torch.get_default_dtype()
        torch.set_default_dtype(dtype)  # for the tensors that `forward` makes itself
        try:
            answer: dict[str, Any] = self._models.call_model(model, self._arguments, tensors)
        finally:
            torch.set_default_dtype(usual)
        require(state == self._random_state(), "its forward() draws random numbers, so it has no one right answer")
        kept = [name for name, value in vars(model).items() if self._has_changed(name, value)]
        require(not kept, f"its forward() changes self.{''.join(kept[:1])}, so each call has another answer")
        return answer

    def check_shapes(self) -> list[Workload]:
        """None: by KernelBench's contract, a solution may be written for the problem's own sizes."""
        return []

    def variant_shape(self) -> dict[str, Any]:
        require(self._elements["input"], "get_inputs() gives no tensor")
        scalars = {name: None if isinstance(one, self._torch.Tensor) else one for name, one in self._arguments.items()}
        # All of forward()'s arguments in order, where some are no tensors and so no inputs.
        has_scalars = len(scalars) > sum(isinstance(one, self._torch.Tensor) for one in self._arguments.values())
        return field_values(self) | ({"forward": scalars} if has_scalars else {})

    def memory_needed(self) -> float:
        return sum(BYTES_AN_ELEMENT[kind] * count for kind, count in self._elements.items())

    @cached_property
    def _elements(self) -> dict[str, int]:
        """Counted on tensors that take no memory, so that too large a problem is refused at once."""
        torch = self._torch
        tensors = {name: one for name, one in self._arguments.items() if isinstance(one, torch.Tensor)}
        counts = {"input": sum(one.numel() for one in tensors.values())}
        try:
            with torch.device("meta"), torch.no_grad():
                model = self._models.make_model(self._names["Model"], self._names)
                counts["weight"] = sum(one.numel() for one in model.parameters())
                counts["output"] = sum(
                    one.numel() for one in self._models.call_model(model, self._arguments, tensors).values()
                )
        except Exception:  # Some operations need values. Any real mistake shows in the real run.
            counts["output"] = counts["input"]
        return counts

    @cached_property
    def _torch(self) -> Any:
        if util.find_spec("torch") is None:
            raise Unsupported(
                "PyTorch is not installed; in the project's folder, run: pip install '.[torch]'", "not_installed"
            )
        return import_module("torch")

    @cached_property
    def _models(self) -> Any:
        return self._torch and import_module("kernel_ladder.problems.kernelbench_model")

    @cached_property
    def _names(self) -> dict[str, Any]:
        return self._torch and run_with(self.problem_file, field_values(self))

    @cached_property
    def _arguments(self) -> dict[str, Any]:
        """With tensors that take no memory."""
        with self._torch.device("meta"):
            return dict(self._models.named_arguments(self._names))

    @cached_property
    def _model(self) -> Any:
        return self._models.make_model(self._names["Model"], self._names)

    def _allows(self, inputs: Arrays) -> bool:
        from kernel_ladder.workload.torch_reference import run_in_torch

        return all(np.isfinite(array).all() for array in run_in_torch(self.reference, inputs, np.float32).values())

    def _random_state(self) -> list[bytes]:
        torch = self._torch
        states = [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ())]
        return [state.numpy().tobytes() for state in states]

    def _has_changed(self, name: str, value: Any) -> bool:
        before = vars(self._model).get(name)
        if not (isinstance(value, self._torch.Tensor) and isinstance(before, self._torch.Tensor)):
            return False
        return value.shape != before.shape or not self._torch.equal(value.to(before), before)
