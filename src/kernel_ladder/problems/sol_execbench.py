"""SOL-ExecBench's problems, which are a definition and its workloads, and its solutions, which are JSON."""

import ast
import inspect
import math
import operator
import os
import sys
from collections.abc import Callable, Container, Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import BaseModel, Field

from kernel_ladder.backends import is_on_gpu
from kernel_ladder.backends.cuda.cards import first_capability
from kernel_ladder.backends.extras import require_extra
from kernel_ladder.errors import InputError, Unsupported, VariantError, WrongResult
from kernel_ladder.files import content_key, write_text
from kernel_ladder.problems.hosts import (
    Entry,
    ProblemSolve,
    function_in,
    host_class,
    host_of,
    loading,
    prepare_extensions,
)
from kernel_ladder.problems.problem import REFERENCE_PEERS, Problem, parsed, problem_class, run_source
from kernel_ladder.reads import note
from kernel_ladder.variant import Variant
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload import Outcome, Tolerance, Workload, field_values, require

PEERS, PEER_PRECISIONS = REFERENCE_PEERS, ("tf32",)
CLASSES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32", "float64": "fp64"}  # narrowest first
# Up to this many of the other workloads are check shapes, if they have no more input elements than this.
CHECK_SHAPES, SMALL = 4, 1 << 22
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


class Axis(BaseModel):
    type: Literal["const", "var", "expr"]
    value: int = 1
    expression: str = ""


class Operand(BaseModel):
    shape: list[str | int] | None  # None for a Python scalar
    dtype: str
    description: str | None = None


class DefinitionFile(BaseModel):
    op_type: str | None = None
    axes: dict[str, Axis]
    inputs: dict[str, Operand]
    outputs: dict[str, Operand]
    reference: str
    custom_inputs_entrypoint: str | None = None


class Origin(BaseModel):
    type: Literal["random", "scalar", "safetensors", "custom"] = "random"
    value: bool | int | float = 0
    path: str = ""
    tensor_key: str = ""


class Bounds(BaseModel):
    max_atol: float = 1e-2
    max_rtol: float = 1e-2
    required_matched_ratio: float = 0.99
    max_error_cap: float | None = None
    allow_negative_inf: bool = False


class Line(BaseModel):
    axes: dict[str, int]
    inputs: dict[str, Origin] = {}
    tolerance: Bounds = Bounds()


class Flags(BaseModel):
    cflags: list[str] = []
    cuda_cflags: list[str] = []
    ld_flags: list[str] = ["-lcuda"]


class Build(BaseModel):
    languages: list[str] = []
    target_hardware: list[str] = ["LOCAL"]
    entry_point: str = Field(pattern="^[^:]+::[^:]+$")
    destination_passing_style: bool = True
    compile_options: Flags | None = None


class SourceFile(BaseModel):
    path: str
    content: str | None = None


class SolutionFile(BaseModel):
    spec: Build
    sources: list[SourceFile]


def is_problem(path: Path) -> bool:
    return path.with_name("workload.jsonl").is_file()


def is_solution(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".py")


def workload_for(path: Path) -> type[Problem]:
    listing = path.with_name("workload.jsonl")
    sources = {file: file.read_bytes() for file in (path, listing)}
    definition = parsed(DefinitionFile, sources[path], path)
    texts = enumerate(sources[listing].splitlines(), 1)
    lines = [parsed(Line, text, f"{listing}, line {number}") for number, text in texts if text.strip()]
    require(lines, f"{listing} holds no workload")
    types = {one.dtype for one in (*definition.inputs.values(), *definition.outputs.values()) if one.shape is not None}
    return problem_class(
        Definition,
        path,
        {"workload": 1} | {name: axis.value for name, axis in definition.axes.items() if axis.type != "expr"},
        definition=definition,
        lines=lines,
        sources=sources,
        cases={f"workload_{place}": _fields(definition, lines, place) for place in range(1, len(lines) + 1)},
        precision=next((name for dtype, name in CLASSES.items() if dtype in types), "fp32"),
    )


def _fields(definition: DefinitionFile, lines: list[Line], place: int) -> dict[str, int]:
    free = [name for name, axis in definition.axes.items() if axis.type == "var"]
    missing = [name for name in free if name not in lines[place - 1].axes]
    require(not missing, f"workload {place} of workload.jsonl gives no value for the axis {''.join(missing[:1])}")
    return {"workload": place} | {name: lines[place - 1].axes[name] for name in free}


class Definition(Problem):
    title: ClassVar = "SOL-ExecBench"
    definition: ClassVar[DefinitionFile]
    lines: ClassVar[list[Line]]
    workload: int  # its line, which says where each input comes from, and gives the set's own tolerance

    @classmethod
    def load(cls) -> ModuleType:
        return run_source("problem_reference", f"{cls.problem_file}'s reference", cls.definition.reference)

    def arguments(self, number: int, device: str) -> dict[str, Any]:
        from kernel_ladder.problems.sol_execbench_inputs import random_input

        if any("float4" in one.dtype for one in (*self.definition.inputs.values(), *self.definition.outputs.values())):
            raise Unsupported("it is in fp4, which needs a Blackwell card, and which kernel-ladder cannot check")
        if device == "cpu" and "@triton.jit" in self.definition.reference:
            raise Unsupported("its reference is in Triton, and so needs a GPU", "no_gpu")
        origins = {name: self._line.inputs.get(name, Origin()) for name in self.definition.inputs}
        found: dict[str, Any] = {name: one.value for name, one in origins.items() if one.type == "scalar"}
        if maker := self.definition.custom_inputs_entrypoint:
            made = getattr(self.code(), maker)(self._axes | found, self.tensors.torch.device(device))
            found |= {name: made[name] for name, one in origins.items() if one.type == "custom"}
        for name, operand in self.definition.inputs.items():
            if origins[name].type == "safetensors":
                found[name] = self._loaded(origins[name]).to(device)
            elif name not in found:
                found[name] = random_input(name, operand, self.shape_of(operand), device, self)
        return {name: found[name] for name in origins}

    def run(self, arguments: dict[str, Any], dtype: Any) -> Any:
        return self.code().run(*arguments.values())

    def results(self, returned: Any, values: Mapping[str, Any], inputs: Container[str]) -> dict[str, Any]:
        names, torch = list(self.definition.outputs), self.tensors.torch
        if not isinstance(returned, Mapping):
            listed = returned if isinstance(returned, tuple | list) else [returned]
            require(len(listed) == len(names), f"run() returns {len(listed)} values for the outputs {', '.join(names)}")
            returned = dict(zip(names, listed, strict=True))
        return {name: torch.as_tensor(returned[name]) for name in names}

    def output_layout(self) -> dict[str, tuple[tuple[int, ...], str]]:
        return {name: (self.shape_of(one), one.dtype) for name, one in self.definition.outputs.items()}

    def own_tolerance(self, precision: str) -> Tolerance:
        return Tolerance(self._line.tolerance.max_rtol, self._line.tolerance.max_atol)

    def own_check(self, outcome: Outcome) -> float:
        """It asks only that a share of the elements are close."""
        bounds = self._line.tolerance
        for name, output in outcome.outputs.items():
            got, want = output.astype(np.float32).ravel(), outcome.expected[name].astype(np.float32).ravel()
            if bounds.allow_negative_inf:
                judged = ~(np.isneginf(got) & np.isneginf(want))
                got, want = got[judged], want[judged]
            if not (np.isfinite(got).all() and np.isfinite(want).all()) or (want.any() and not got.any()):
                raise WrongResult(f"{name} is all zeros, or is not finite")
            errors = np.abs(got - want)
            share = float(np.mean(errors <= bounds.max_atol + bounds.max_rtol * np.abs(want))) if got.size else 1.0
            if share < bounds.required_matched_ratio or errors.max(initial=0) > (bounds.max_error_cap or math.inf):
                raise WrongResult(
                    f"{share:.2%} of {name} is within the tolerance, and the largest error is {errors.max():.3g}"
                )
        return 0.0

    @property
    def has_discrete_outputs(self) -> bool:
        return any(one.dtype not in CLASSES for one in self.definition.outputs.values())

    def check_shapes(self) -> list[Workload]:
        places = (place for place in range(1, len(self.lines) + 1) if place != self.workload)
        others: list[Any] = [self.changed(**_fields(self.definition, self.lines, place)) for place in places]
        small = (one for one in others if one._elements <= SMALL)
        return sorted(small, key=lambda one: one._elements)[:CHECK_SHAPES]

    def shape_of(self, operand: Operand) -> tuple[int, ...]:
        return tuple(_size(str(axis), self._axes) for axis in operand.shape or ())

    @property
    def _elements(self) -> int:
        return sum(math.prod(self.shape_of(one)) for one in self.definition.inputs.values())

    @property
    def _line(self) -> Line:
        require(0 < self.workload <= len(self.lines), f"workload must be from 1 to {len(self.lines)}")
        return self.lines[self.workload - 1]

    @property
    def _axes(self) -> dict[str, int]:
        axes = {name: value for name, value in field_values(self).items() if name in self.definition.axes}
        for name, axis in self.definition.axes.items():
            if axis.type == "expr":
                axes[name] = _size(axis.expression, axes)
        return axes

    def _loaded(self, origin: Origin) -> Any:
        """The path starts at the checkout, or at the folder that the set's own variable names."""
        require_extra("safetensors", "safetensors", "problems")
        roots = [*self.problem_file.parents, Path.cwd(), Path(os.environ.get("FLASHINFER_TRACE_DIR", ""))]
        parts = Path(origin.path).parts
        places = (root.joinpath(*parts[start:]) for start in range(len(parts)) for root in roots)
        if (file := next((place for place in places if place.is_file()), None)) is None:
            raise Unsupported(
                f"it reads {origin.path}; download the set's data, or set FLASHINFER_TRACE_DIR", "refused"
            )
        note(file)
        with import_module("safetensors").safe_open(file, "pt") as opened:
            return opened.get_tensor(origin.tensor_key)


def _size(expression: str, axes: Mapping[str, int]) -> int:
    return int(_value(ast.parse(expression, mode="eval").body, axes))


def _value(node: ast.AST, axes: Mapping[str, int]) -> Any:
    if isinstance(node, ast.BinOp | ast.UnaryOp) and type(node.op) in OPERATORS:
        operands = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.operand,)
        return OPERATORS[type(node.op)](*(_value(one, axes) for one in operands))
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return node.value
    require(ast.unparse(node) in axes, f"`{ast.unparse(node)}` is no axis of the definition, and no arithmetic on them")
    return axes[ast.unparse(node)]


def host_for(spec: VariantSpec) -> type[Variant]:
    assert spec.problem is not None
    kind = workload_for(spec.problem)
    if spec.path.suffix.lower() == ".py" or spec.path == spec.problem:
        return host_of(RunSolve, kind, spec, "run")
    try:
        solution = parsed(SolutionFile, spec.path.read_bytes(), spec.path.name)
    except InputError as error:
        raise VariantError(str(error)) from None
    host = host_class(RunSolve, kind, _entry_point(spec, solution))
    return type("Host", (host,), {"stated_style": solution.spec.destination_passing_style})


class RunSolve(ProblemSolve):
    stated_style: bool | None = None  # whether the outputs are passed in; a bare Python file does not say

    def filled(self) -> list[str]:
        is_passed = self.stated_style
        if is_passed is None and self.solution:
            arrays = len(self.problem.skeleton) + len(self._output_layout)
            is_passed = len(inspect.signature(self.solution).parameters) == arrays
        return list(self._output_layout) if is_passed else []

    def entry(self) -> Entry:
        call, outputs = super().entry(), self.filled()

        def from_zeros(arguments: dict[str, Any]) -> Any:
            for name in outputs:
                arguments[name].zero_()
            return call(arguments)

        return call if self.problem.strict else from_zeros


def _entry_point(spec: VariantSpec, solution: SolutionFile) -> Any:
    build, (file, _, function) = solution.spec, solution.spec.entry_point.partition("::")
    if "LOCAL" not in build.target_hardware and first_capability() != (10, 0):
        raise Unsupported(f"it was written for {' or '.join(build.target_hardware)} alone")
    texts = {}
    for source in solution.sources:
        if Path(source.path).is_absolute() or ".." in Path(source.path).parts:
            raise VariantError(f"{spec.path.name}: the source {source.path} lies outside the solution")
        texts[source.path] = source.content or (spec.folder / source.path).read_text(encoding="utf-8-sig")
    folder = Path(os.environ["TORCH_EXTENSIONS_DIR"], content_key(texts, build.model_dump())[:16])
    for path, text in texts.items():
        if not (folder / path).exists():  # ninja would build a rewritten file again.
            write_text(folder / path, text)
    with loading(spec, "\n".join([*map(repr, texts), *texts.values()])):
        if not file.endswith(".py"):
            return function_in(_extension(spec, folder, list(texts), build), function, Path(file))
        sys.path.insert(0, str(folder))
        return function_in(import_module(file.removesuffix(".py").replace("/", ".")), function, Path(file))


def _extension(spec: VariantSpec, folder: Path, files: list[str], build: Build) -> Any:
    from torch.utils import cpp_extension

    prepare_extensions()
    flags, cutlass = build.compile_options or Flags(), Path(os.environ.get("CUTLASS_DIR", "/usr/local/cutlass"))
    if "cutlass" in build.languages and not cutlass.is_dir():
        raise Unsupported("it needs CUTLASS; set CUTLASS_DIR to a checkout of it", "not_installed")
    if first_capability() == (10, 0):
        os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "10.0a")
    # The driver's library is linked from the toolkit's stub, since a machine may have it only as libcuda.so.1.
    linked = [*flags.ld_flags, f"-L{cpp_extension.CUDA_HOME}/lib64/stubs"]
    return cpp_extension.load(
        "solution",
        [str(folder / file) for file in files if Path(file).suffix in (".cu", ".cpp", ".cc", ".cxx", ".c")],
        extra_cflags=flags.cflags,
        extra_cuda_cflags=flags.cuda_cflags,
        extra_ldflags=linked if is_on_gpu(spec) else [flag for flag in flags.ld_flags if flag != "-lcuda"],
        extra_include_paths=[str(one) for one in (folder, cutlass / "include", cutlass / "tools/util/include")],
        build_directory=str(folder),
    )
