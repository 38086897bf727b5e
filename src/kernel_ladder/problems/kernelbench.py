"""KernelBench's problems, which have a `Model`, and its solutions, which have a `ModelNew`."""

import ast
import inspect
import re
import sys
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from kernel_ladder.arrays import Arrays
from kernel_ladder.backends.cuda.cards import first_capability
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.problems.hosts import Entry, ProblemSolve, host_class, loading
from kernel_ladder.problems.problem import Problem, all_close, problem_class
from kernel_ladder.variant import Variant
from kernel_ladder.variant.spec import VariantSpec, read_source
from kernel_ladder.workload import Outcome, Tolerance, Workload, field_values, require
from kernel_ladder.workload.gradients import SETTING
from kernel_ladder.workload.precision import PRECISIONS

PEERS = {
    "eager": ("The problem's own Model.", {}),
    "compiled": ("The same under torch.compile.", {"jit": True, "defines": {"COMPILED": 1}}),
}
PEER_PRECISIONS = ("tf32", "fp16", "bf16")
PROBLEM_MARKS = (rb"^class Model\b", rb"^def get_inputs\b", rb"^def get_init_inputs\b")
SOLUTION_MARK = rb"^(class ModelNew\b|ModelNew *=)"
USES_CUDNN = rb"\b(Conv|conv)(Transpose|_transpose)?[123]d\(|\bnn\.(LSTM|GRU|RNN)\("
OTHER_MODE = {
    False: "It is right for the Model in eval mode, and KernelBench leaves it in training mode; pass --eval for that",
    True: "It is right for the Model in training mode; leave --eval out for that",
}
CHANGES = "__changed_sizes__"
KEPT_SHARE = 1 / 8  # of a GPU's memory, for each of the reference's models; the solution needs room too
# Signed inputs reach this far, past the bends of the usual activations.
SIGNED_RANGE = 4
# Of the host's memory: two sets of inputs and a worker's, and their float64 answers, unless those stay on a GPU.
BYTES_AN_ELEMENT = {"cpu": {"input": 20, "output": 40, "weight": 24}, "cuda": {"input": 12, "output": 16, "weight": 12}}


def is_problem(path: Path) -> bool:
    text = path.read_bytes()
    return all(re.search(mark, text, re.MULTILINE) for mark in PROBLEM_MARKS)


def is_solution(path: Path) -> bool:
    return path.suffix == ".py" and bool(re.search(SOLUTION_MARK, path.read_bytes(), re.MULTILINE))


def workload_for(path: Path) -> type[Problem]:
    """KernelBench leaves PyTorch's defaults alone, and by those cuDNN uses tf32 on a card that has it."""
    code = path.read_bytes()
    sizes = {name: value for name, value in read_sizes(path, code).items() if not hasattr(Model, name)}
    is_tf32 = re.search(USES_CUDNN, code) and (first_capability() or (0, 0)) >= (8, 0)
    return problem_class(Model, path, sizes, sources={path: code}, precision="tf32" if is_tf32 else "fp32")


def read_sizes(path: Path, code: bytes) -> dict[str, Any]:
    """The numbers, and tuples of them, that depend on no other name. Those that do will follow a change."""
    found: dict[str, Any] = {}
    for statement in ast.parse(code, str(path)).body:
        if isinstance(statement, ast.Assign) and not _names(statement.value):
            with suppress(ArithmeticError, TypeError, ValueError):
                exec(compile(ast.Module([statement], []), str(path), "exec"), {}, found)
    return {name: value for name, value in found.items() if is_size(value)}


def is_size(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(type(item) is int for item in value)
    return isinstance(value, int | float)


def run_with(path: Path, code: bytes, sizes: Mapping[str, Any]) -> dict[str, Any]:
    """The file's globals. Each of `sizes` is set again straight after the statement that sets it."""
    own, body = read_sizes(path, code), []
    for statement in ast.parse(code, str(path)).body:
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


@dataclass(frozen=True)
class Model(Problem):
    eval: bool = False

    title: ClassVar = "KernelBench"
    has_fixed_types: ClassVar = False

    def arguments(self, number: int, device: str) -> dict[str, Any]:
        """What `get_inputs` gives, under the names of `forward`'s parameters."""
        parameters = list(inspect.signature(self.namespace["Model"].forward).parameters.values())[1:]
        names = [one.name for one in parameters if one.kind == one.POSITIONAL_OR_KEYWORD]
        with self.tensors.torch.device(device):
            values = self.namespace["get_inputs"]()
        return {names[place] if place < len(names) else f"input{place}": one for place, one in enumerate(values)}

    def run(self, arguments: dict[str, Any], dtype: Any) -> Any:
        tensors = self.tensors
        model = self._model_on(next(iter(tensors.tensors_of(arguments).values())).device, dtype)
        before = {name: one.clone() for name, one in self.models.plain_tensors(model).items()}
        tensors.torch.backends.cudnn.allow_tf32 |= not self.strict
        answer = model(*arguments.values())
        after = self.models.plain_tensors(model)
        kept = [name for name, one in before.items() if name not in after or not one.equal(after[name].to(one))]
        is_steady = not kept or tensors.are_equal(answer, model(*arguments.values()))
        require(is_steady, f"its forward() changes self.{''.join(kept[:1])}, so each call has another answer")
        return {"output": answer, "self": dict(model.named_parameters()) if tensors.torch.is_grad_enabled() else {}}

    def results(self, returned: Any, values: Mapping[str, Any], inputs: Container[str]) -> dict[str, Any]:
        """With the parameters among them, where gradients are wanted."""
        return dict(self.tensors.tensors_of(returned))

    def own_check(self, outcome: Outcome) -> float:
        from kernel_ladder.workload.torch_reference import run_in_torch

        dtype = PRECISIONS[outcome.precision].dtype
        if dtype not in ("float16", "bfloat16"):
            return all_close(outcome.outputs, outcome.expected, Tolerance(1e-4, 1e-4))
        expected = run_in_torch(self.reference, outcome.inputs, np.dtype(dtype).type)
        return all_close(outcome.outputs, expected, Tolerance(1e-2, 1e-2))

    def second_opinions(self) -> Iterator[tuple[Problem, str]]:
        if re.search(rb"BatchNorm|\.training\b", self.sources[self.problem_file]):
            yield self.changed(eval=not self.eval), OTHER_MODE[self.eval]

    def fresh_inputs(self, inputs: Arrays, number: int, rng: np.random.Generator) -> Arrays:
        """Signed where the problem allows: on the values of `torch.rand`, a ReLU does nothing."""
        drawn = super().fresh_inputs(inputs, number, rng)
        floats = [one for one in drawn.values() if one.dtype.kind == "f" and one.size > 1]
        unit = [one for one in floats if 0 <= one.min() < one.max() < 1] if self.strict and drawn is not inputs else []
        for array in unit:  # In place, since one may take several GB.
            array *= 2 * SIGNED_RANGE
            array -= SIGNED_RANGE
        return drawn if not unit or self._allows(drawn) else super().fresh_inputs(inputs, number, rng)

    def check_shapes(self) -> list[Workload]:
        """None: by KernelBench's contract, a solution may be written for the problem's own sizes."""
        return []

    def memory_needed(self) -> float:
        with suppress(Unsupported):
            each = BYTES_AN_ELEMENT[self.tensors.best_device()]
            return sum(each[kind] * count for kind, count in self._count_elements().items())
        return 0

    def build(self, kind: Any) -> Any:
        """The problem's `Model` or a solution's, in the problem's mode."""
        model = self.models.make_model(kind, self.namespace, self._constants)
        return model.eval() if self.eval else model

    @cached_property
    def models(self) -> Any:
        return self.tensors and import_module("kernel_ladder.problems.kernelbench_model")

    @cached_property
    def namespace(self) -> dict[str, Any]:
        return self.tensors and run_with(self.problem_file, self.sources[self.problem_file], field_values(self))

    @cached_property
    def _constants(self) -> frozenset[Any]:
        """Gains of 1 and biases of 0 would let a solution leave them out."""
        if not self.strict:
            return frozenset()
        return frozenset(self.models.constants_of(self.models.make_model(self.namespace["Model"], self.namespace)))

    def _model_on(self, device: Any, dtype: Any) -> Any:
        """Made anew for each type, since no copy reaches a layer that a closure holds. That takes seconds."""
        kept = {} if self.tensors.torch.is_grad_enabled() else vars(self).setdefault("_kept", {})
        if (device, dtype) in kept:
            return kept[device, dtype]
        with self.tensors.as_written():
            model = self.build(self.namespace["Model"]).to(device, dtype)
            self.models.convert_plain_tensors(model, dtype)
        nbytes = sum(one.nbytes for one in model.parameters())
        if device.type != "cuda" or nbytes <= KEPT_SHARE * self.tensors.torch.cuda.mem_get_info(device)[1]:
            kept[device, dtype] = model
        return model

    def _count_elements(self) -> dict[str, int]:
        """On tensors that take no memory."""
        tensors, torch = self.tensors, self.tensors.torch
        counts = {"input": sum(one.numel() for one in tensors.tensors_of(self.skeleton).values())}
        try:
            with torch.device("meta"), torch.no_grad():
                model = self.models.make_model(self.namespace["Model"], self.namespace)
                counts["weight"] = sum(one.numel() for one in model.parameters())
                with tensors.Counting():
                    outputs = tensors.tensors_of({"": model(*self.skeleton.values())})
                counts["output"] = sum(one.numel() for one in outputs.values())
        except Exception:  # Some need values, or take too many steps. Any real mistake shows in the real run.
            counts["output"] = counts["input"]
        return counts

    def _allows(self, inputs: Arrays) -> bool:
        from kernel_ladder.workload.torch_reference import run_in_torch

        return all(np.isfinite(array).all() for array in run_in_torch(self.reference, inputs, np.float32).values())


def host_for(spec: VariantSpec) -> type[Variant]:
    """A solution is run among its problem's globals, as KernelBench runs it."""
    assert spec.problem is not None
    kind, is_reference = workload_for(spec.problem), spec.path == spec.problem
    with loading(spec, read_source(spec.path), is_reference):
        import torch

        if spec.follows_case:
            torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.benchmark = False
        torch.set_grad_enabled(False)
        if is_reference:
            return host_class(ModelSolve, kind, None)
        sys.path.append(str(spec.folder))
        module = sys.modules["solution"] = ModuleType("solution")
        vars(module).update(run_with(spec.problem, kind.sources[spec.problem], {}))
        vars(module).update(__name__="solution", __file__=str(spec.path))
        exec(compile(spec.path.read_bytes(), spec.path, "exec", dont_inherit=True), vars(module))
    model = getattr(module, "ModelNew", None)
    if not (isinstance(model, type) and issubclass(model, torch.nn.Module)):
        raise VariantError(f"{spec.path.name} must define `class ModelNew(nn.Module)`")
    return host_class(ModelSolve, kind, module)


class ModelSolve(ProblemSolve):
    problem: Model

    def entry(self) -> Entry:
        problem, torch = self.problem, self.problem.tensors.torch
        dtype = getattr(torch, PRECISIONS[self.device.spec.precision].dtype or "float32")
        torch.backends.cudnn.allow_tf32 |= not problem.strict
        if self.solution:  # It often repeats the problem's sizes, and reads them when it is called.
            vars(self.solution).update({name: value for name, value in problem.namespace.items() if is_size(value)})
        model = problem.build(self.solution.ModelNew if self.solution else problem.namespace["Model"])
        if self.solution:
            self._weights = problem.models.fingerprints(model)
        else:
            problem.models.convert_plain_tensors(model, dtype)
        is_backward = getattr(self.shape, SETTING, False)
        paired = problem.models.paired_names(problem.build(problem.namespace["Model"]), model) if is_backward else {}
        model = model.to("cuda" if self.device.kind == "gpu" else "cpu", dtype)
        weights = problem.tensors.tensors_of({"self": {name: model.get_parameter(own) for name, own in paired.items()}})
        model = torch.compile(model, dynamic=False) if self.defines.get("COMPILED") else model
        if is_backward:
            return lambda arguments: problem.tensors.tensors_of({"output": model(*arguments.values())}) | weights
        return lambda arguments: model(*arguments.values())

    def setup(self) -> None:
        """A model that does not compile is a skip. Its first inputs are zeros, since an index of -1 could fault."""
        super().setup()
        if self.defines.get("COMPILED"):
            for buffer in self.inputs.values():
                buffer.fill(0)
            try:
                self.compute()
            except self.problem.tensors.torch._dynamo.exc.TorchDynamoException as error:
                cause = str(error).strip().splitlines()[0]
                raise Unsupported(f"torch.compile cannot take this model: {cause}") from None

    def doubt(self) -> str:
        models, names = self.problem.models, self.problem.namespace
        for name, parameter in models.make_model(names["Model"], names).named_parameters() if self.solution else ():
            if parameter.numel() > 1 and parameter.std() > 0 and models.fingerprint(parameter) not in self._weights:
                return (
                    f"its parameters differ from Model's, so its answer cannot be judged: none has the values of "
                    f"{name}. They are shared only by a seed, so make the same ones in the same order"
                )
        return ""
