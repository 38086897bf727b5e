"""LeetGPU's challenges. A solution's `solve` takes the challenge's parameters by position, and writes in place."""

import ast
import ctypes
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

from kernel_ladder.backends import FILE_BACKENDS
from kernel_ladder.errors import InputError, Unsupported, VariantError
from kernel_ladder.measure.emulation import MOST_ELEMENTS
from kernel_ladder.problems.hosts import ProblemSolve, host_of
from kernel_ladder.problems.problem import (
    REFERENCE_PEERS,
    Problem,
    precision_named,
    private_modules,
    problem_class,
    run_source,
)
from kernel_ladder.variant import Variant
from kernel_ladder.variant.solve import CompiledSolve
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload import Tolerance, Workload, require

PEERS, PEER_PRECISIONS = REFERENCE_PEERS, ("tf32",)
BASE = Path("core", "challenge_base.py")
FEW_ELEMENTS = 1 << 14
INTEGER_TYPES = (ctypes.c_int8, ctypes.c_uint8, ctypes.c_int32, ctypes.c_uint32, ctypes.c_int64, ctypes.c_uint64)


def is_problem(path: Path) -> bool:
    return b"ChallengeBase" in path.read_bytes()


def is_solution(path: Path) -> bool:
    return path.suffix.lower() in FILE_BACKENDS


def workload_for(path: Path) -> type[Problem]:
    base = next((folder / BASE for folder in path.parents if (folder / BASE).is_file()), None)
    if base is None:
        raise InputError(f"{path} imports {BASE}, which no folder above it holds; leave it in LeetGPU's checkout")
    sources = {base: base.read_bytes(), path: path.read_bytes()}
    return problem_class(Challenge, path, {"test": 0}, sources=sources, precision=precision_named(sources[path]))


class Challenge(Problem):
    title: ClassVar = "LeetGPU"
    test: int  # 0 for the performance test; then the functional tests, and last the example

    @classmethod
    def load(cls) -> Any:
        (base, base_code), (path, code) = cls.sources.items()
        with private_modules("core", "core.challenge_base", "challenge"):
            run_source("core", base.parent, b"")
            run_source("core.challenge_base", base, base_code)
            return run_source("challenge", path, code).Challenge

    def arguments(self, number: int, device: str) -> dict[str, Any]:
        challenge = _on(self.code(), device)
        if getattr(challenge, "num_gpus", 1) > 1:
            raise Unsupported(f"it needs {challenge.num_gpus} GPUs, and a solution here gets one")
        if not self.test:
            return _arguments(challenge, challenge.generate_performance_test())
        tests = _small_tests(self.code(), device, self.tensors.torch.initial_seed())
        require(0 < self.test <= len(tests), f"test must be from 1 to {len(tests)}, or 0 for the performance test")
        return tests[self.test - 1]

    def run(self, arguments: dict[str, Any], dtype: Any) -> None:
        device = next(one.device for one in arguments.values() if self.tensors.is_tensor(one))
        _on(self.code(), device.type).reference_impl(*arguments.values())

    def results(self, returned: Any, values: Mapping[str, Any], inputs: Container[str]) -> dict[str, Any]:
        return {name: values[name] for name, (_, direction) in self._signature.items() if direction != "in"}

    def own_tolerance(self, precision: str) -> Tolerance:
        challenge = _on(self.code(), "cpu")
        return Tolerance(challenge.rtol, challenge.atol)

    @property
    def has_discrete_outputs(self) -> bool:
        written = (kind for kind, direction in self._signature.values() if direction != "in")
        return any(getattr(kind, "_type_", None) in INTEGER_TYPES for kind in written)

    @property
    def stress(self) -> tuple[str, ...]:  # type: ignore[override]
        """Not the zeros that an output starts with."""
        tensors = self.tensors.tensors_of(self.skeleton) if super().stress is None else {}
        read = (name for name, (_, direction) in self._signature.items() if direction != "out" and name in tensors)
        return tuple(name for name in read if tensors[name].dtype in self.tensors.FLOATS and tensors[name].numel() > 1)

    @property
    def is_small(self) -> bool:
        return self.test > 0

    def dense_flops(self) -> float:
        """It tells the emulator to leave out a large product. Counting is slow, so clear cases go by their size."""
        with suppress(Unsupported):
            tensors = self.tensors
            elements = sum(one.numel() for one in tensors.tensors_of(self.skeleton).values())
            if not FEW_ELEMENTS < elements < 2 * MOST_ELEMENTS:
                return float(elements)
            # It ends early where the reference needs values.
            with suppress(Exception), tensors.seeded(0), tensors.placed("meta"), tensors.Counting() as counted:
                self.run(self.skeleton, None)
            return float(counted.flops)
        return 0

    def check_shapes(self) -> list[Workload]:
        with self.drawing(0, device := self.tensors.best_device()):
            count = len(_small_tests(self.code(), device, self.tensors.torch.initial_seed()))
        return [self.changed(test=test) for test in range(1, count + 1) if test != self.test]

    @property
    def _signature(self) -> dict[str, tuple[Any, str]]:
        with self.skipping_if_unavailable():
            return dict(_on(self.code(), "cpu").get_solve_signature())


def _on(kind: Any, device: str) -> Any:
    challenge = kind()
    challenge.device = device
    return challenge


@lru_cache(maxsize=2)
def _small_tests(kind: Any, device: str, seed: int) -> list[dict[str, Any]]:
    """One call makes them all."""
    challenge = _on(kind, device)
    tests = [*challenge.generate_functional_test(), challenge.generate_example_test()]
    return [_arguments(challenge, test) for test in tests]


def _arguments(challenge: Any, test: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _made(test[name], challenge.device) for name in challenge.get_solve_signature()}


def _made(value: Any, device: str) -> Any:
    """A test may only describe a tensor, for the judge to make."""
    import torch

    kind = type(value).__name__
    if kind not in ("RandTensor", "RandnTensor", "RandIntTensor", "FullTensor", "OutTensor"):
        return value
    tensor = torch.empty(value.shape, dtype=getattr(torch, value.dtype), device=device)
    if kind == "OutTensor" or tensor.is_meta:
        return tensor
    if kind == "RandnTensor":
        return tensor.normal_(value.mean, value.std)
    if kind == "FullTensor":
        return tensor.fill_(value.value)
    return (tensor.uniform_ if kind == "RandTensor" else tensor.random_)(value.low, value.high)


def host_for(spec: VariantSpec) -> type[Variant]:
    assert spec.problem is not None
    if not spec.source:
        return host_of(InPlaceSolve, workload_for(spec.problem), spec, "solve")
    # From the text, since importing the challenge would cost a compiled solution PyTorch's start.
    methods = (node for node in ast.walk(ast.parse(spec.problem.read_bytes())) if isinstance(node, ast.FunctionDef))
    parameters = next(method.args.args[1:] for method in methods if method.name == "reference_impl")
    return type("Host", (PositionalSolve,), {"names": [one.arg for one in parameters]})


class InPlaceSolve(ProblemSolve):
    def filled(self) -> list[str]:
        return list(self._output_layout)


class PositionalSolve(CompiledSolve):
    names: list[str]

    def setup(self) -> None:
        solve, inputs, outputs = self.device.kernel("solve"), self._input_layout, self._output_layout
        self._place, parameters = solve.signature.place, solve.signature.parameters
        if len(parameters) != len(self.names):
            raise VariantError(f"{self._place}: solve must take the challenge's {', '.join(self.names)}, in that order")
        if lacking := [name for name in self.names if name not in {*inputs, *outputs, *vars(self.shape)}]:
            raise Unsupported(f"the challenge's {lacking[0]} is a Python object, so it takes no compiled solution")
        self._in_place = set(inputs) & set(outputs)
        arguments = [
            self._argument(one, "input" if name in inputs else "output" if name in outputs else "field", name)
            for one, name in zip(parameters, self.names, strict=True)
        ]
        self._call = solve.bind(*arguments)
