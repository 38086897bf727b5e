"""GPU MODE's tasks. A submission's `custom_kernel(data)` takes what `generate_input` made, and returns the answer."""

import ast
import sys
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from kernel_ladder.backends.cuda.cards import inventory
from kernel_ladder.documents import read_yaml
from kernel_ladder.errors import InputError, Unsupported, WrongResult, said
from kernel_ladder.problems.hosts import ProblemSolve, host_of
from kernel_ladder.problems.problem import (
    REFERENCE_PEERS,
    Problem,
    parsed,
    precision_named,
    private_modules,
    problem_class,
    run_source,
)
from kernel_ladder.variant import Variant
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload import Outcome, Workload, field_values

PEERS, PEER_PRECISIONS = REFERENCE_PEERS, ("tf32",)
# A later one may import an earlier one.
MODULES = ("task", "utils", "reference")
Sizes = dict[str, bool | int | float | str | list[int]]


class StagedFile(BaseModel):
    name: str
    source: str


class TaskFile(BaseModel):
    files: list[StagedFile]
    tests: list[Sizes] = []
    benchmarks: list[Sizes] = Field(min_length=1)
    multi_gpu: bool = False
    gpus: list[str] = []


def is_problem(path: Path) -> bool:
    return b"@SUBMISSION@" in path.read_bytes()


def is_solution(path: Path) -> bool:
    return path.suffix.lower() == ".py"


def workload_for(path: Path) -> type[Problem]:
    task = parsed(TaskFile, read_yaml(path), path)
    staged = {one.name: (path.parent / one.source).resolve() for one in task.files}
    if "reference.py" not in staged:
        raise InputError(f"{path}: `files` names no reference.py")
    files = {name: staged[f"{name}.py"] for name in MODULES if f"{name}.py" in staged}
    sources = {file: file.read_bytes() for file in files.values()}
    every = [*task.benchmarks, *task.tests]
    # A key that some lines leave out has a default in `generate_input`, which None stands for.
    keys = dict.fromkeys(key for sizes in every for key in sizes)
    return problem_class(
        Task,
        path,
        {key: next(sizes[key] for sizes in every if key in sizes) for key in keys},
        optional=[key for key in keys if not all(key in sizes for sizes in every)],
        task=task,
        modules=files,
        sources=sources,
        cases={f"benchmark_{place}": keys | sizes for place, sizes in enumerate(task.benchmarks, 1)},
        precision=precision_named(sources[files["reference"]]),
        has_many_answers=_checks_properties(sources[files["reference"]]),
    )


def _checks_properties(reference: bytes) -> bool:
    """Whether `check_implementation` does without the reference's answer."""
    functions = {node.name: node for node in ast.parse(reference).body if isinstance(node, ast.FunctionDef)}
    return "check_implementation" in functions and "ref_kernel" not in ast.unparse(functions["check_implementation"])


class Task(Problem):
    title: ClassVar = "GPU MODE"
    task: ClassVar[TaskFile]
    modules: ClassVar[Mapping[str, Path]]

    @classmethod
    def load(cls) -> dict[str, ModuleType]:
        with private_modules(*MODULES):
            return {name: run_source(name, file, cls.sources[file]) for name, file in cls.modules.items()}

    def arguments(self, number: int, device: str) -> dict[str, Any]:
        if self.task.multi_gpu:
            raise Unsupported("it needs several GPUs, and a solution here gets one")
        if not all(hasattr(self._reference, name) for name in ("generate_input", "ref_kernel", "check_implementation")):
            raise Unsupported(
                "it has an evaluator of its own, with no generate_input, ref_kernel and check_implementation"
            )
        sizes = self._sizes | ({"seed": self._sizes["seed"] + number} if "seed" in self._sizes else {})
        return {"data": self._reference.generate_input(**sizes)}

    def run(self, arguments: dict[str, Any], dtype: Any) -> Any:
        return self._reference.ref_kernel(arguments["data"])

    def results(self, returned: Any, values: Mapping[str, Any], inputs: Container[str]) -> dict[str, Any]:
        """An answer that is written over an input has that input's name."""
        names = {id(values[name]): name for name in values if name in inputs}
        return {names.get(id(one), name): one for name, one in super().results(returned, values, inputs).items()}

    def own_check(self, outcome: Outcome) -> float:
        tensors, device = self.tensors, self.tensors.best_device()
        outputs = tuple(tensors.on_device(outcome.outputs, device).values())
        with self.skipping_if_unavailable(), tensors.seeded(0), tensors.placed(device), tensors.torch.no_grad():
            values = tensors.filled(self.skeleton, tensors.on_device(outcome.inputs, device), device, None)
            data = tensors.rebuilt(self.skeleton, values)["data"]
            verdict = self._reference.check_implementation(data, outputs[0] if len(outputs) == 1 else outputs)
        is_right, message = verdict if isinstance(verdict, tuple) else (not verdict, verdict)
        if not is_right:
            raise WrongResult(" ".join(str(message).split()))
        return 0.0

    @property
    def is_small(self) -> bool:
        return self._sizes in self.task.tests

    def check_shapes(self) -> list[Workload]:
        keys = dict.fromkeys(key for key in field_values(self) if key != "strict")
        return [self.changed(**(keys | sizes)) for sizes in self.task.tests if sizes != self._sizes]

    @contextmanager
    def skipping_if_unavailable(self) -> Iterator[None]:
        """Most tasks run on any card, whichever they were set for. One that does not is a skip."""
        try:
            yield
        except (ImportError, RuntimeError, ValueError) as error:
            is_fp4 = b"float4_e2m1" in self.sources[self.modules["reference"]]
            cards = ["B200"] if is_fp4 else _cards(self.problem_file) or self.task.gpus
            is_its_card = not cards or any(card.partition("_")[0] in str(inventory()["gpus"]) for card in cards)
            is_published = self._sizes in (*self.task.tests, *self.task.benchmarks)
            if is_its_card or not is_published or "OutOfMemory" in type(error).__name__:
                with super().skipping_if_unavailable():
                    raise
            cause, names = said(error).splitlines()[0][:200], " or ".join(cards)
            raise Unsupported(f"it was set for {names}, and its reference does not run here ({cause})") from None

    @property
    def _sizes(self) -> dict[str, Any]:
        own = {key: value for key, value in field_values(self).items() if key != "strict" and value is not None}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in own.items()}

    @property
    def _reference(self) -> Any:
        return self.code()["reference"]


def _cards(task: Path) -> list[str]:
    """A competition's file, beside its folder, lists each problem's cards."""
    for file in sorted(task.parent.parent.parent.glob("*.yaml")):
        with suppress(InputError, KeyError, TypeError):
            for problem in read_yaml(file)["problems"]:
                if file.parent / problem["directory"] == task.parent:
                    return [str(card) for card in problem["gpus"]]
    return []


def host_for(spec: VariantSpec) -> type[Variant]:
    assert spec.problem is not None
    kind = workload_for(spec.problem)
    with suppress(ImportError):  # The problem's inputs meet that first, and say which card it needs.
        sys.modules.update(kind.code())
    return host_of(ProblemSolve, kind, spec, "custom_kernel")
