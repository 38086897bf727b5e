"""In the worker: loading a solution, and calling it as its set does."""

import inspect
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from filelock import FileLock

from kernel_ladder.backends import EMULATOR, is_on_gpu
from kernel_ladder.backends.extras import install_command
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.files import import_file
from kernel_ladder.problems.problem import Problem
from kernel_ladder.variant import Variant
from kernel_ladder.variant.solve import ParameterRole, PythonSolve
from kernel_ladder.variant.spec import VariantSpec, read_source
from kernel_ladder.workload import fields_of

# A solution that imports one of these is skipped where it is missing. Any other name is its own mistake.
KERNEL_LIBRARIES = ("triton", "cutlass", "cuda", "cudnn", "cupy", "helion", "tilelang", "flashinfer", "einops")
CUDA_SOURCE = re.compile(r"\b__global__\b|\bcuda_sources\b|\.cu[\"']")

Entry = Callable[[dict[str, Any]], Any]


class ProblemSolve(PythonSolve):
    """Calls a solution with the problem's arguments, whose tensors are the harness's buffers."""

    kind: type[Problem]
    solution: Any  # None where the problem's reference is its own solution

    def entry(self) -> Entry:
        """The function that calls the solution: by position, unless a subclass has another contract."""
        solution, problem = self.solution, self.problem
        return lambda arguments: solution(*arguments.values()) if solution else problem.run(arguments, None)

    def filled(self) -> list[str]:
        """The outputs that the solution writes in memory that it is given."""
        return []

    def setup(self) -> None:
        shape = vars(self.shape)
        fields: dict[str, Any] = {one.name: shape[one.name] for one in fields_of(self.kind) if one.name in shape}
        fields |= {name: tuple(one) for name, one in fields.items() if type(one) is list}
        self.problem = self.kind(**fields)
        tensors, skeleton = self.problem.tensors, self.problem.skeleton
        filled = self.filled()
        names = list(
            dict.fromkeys([*(name for name in tensors.tensors_of(skeleton) if name in self._input_layout), *filled])
        )
        values = {name: shape[name] for name in tensors.leaves(skeleton) if name in shape and name not in fields}
        entry, known = self.entry(), dict[str, Any]()

        def solve(**given: Any) -> Any:
            if known.get("ids") != (ids := [*map(id, given.values())]):
                last = {name: given[name] for name in filled if name not in skeleton}
                known.update(ids=ids, given=given, arguments=tensors.rebuilt(skeleton, values | given) | last)
            returned = entry(known["arguments"])
            return None if filled else self.listed(returned)

        parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
        self.solve = solve
        vars(solve)["__signature__"] = inspect.Signature(parameters)
        super().setup()
        for name, one in tensors.tensors_of(skeleton).items():
            if name not in names:
                like = tensors.stored(one)
                values[name] = self._arrays.view(self.scratch(name, tuple(like.shape), self._arrays.dtype(like)))
        self._output_addresses = {one.data_ptr() for one in values.values() if tensors.is_tensor(one)}

    def listed(self, returned: Any) -> Any:
        """What it returned, in the form that `solve` may."""
        is_tree = isinstance(returned, tuple | list) and not all(map(np.isscalar, returned))
        return list(self.problem.tensors.tensors_of({"": returned}).values()) if is_tree else returned

    def declared_type(self, role: ParameterRole, name: str) -> np.dtype:
        return self.own_type(role, name) if self.kind.has_fixed_types else super().declared_type(role, name)

    def _take(self, name: str, result: Any) -> None:
        """An empty tensor that the problem passed in for the result becomes the output, with no copy on the clock."""
        buffer, is_tensor = self.outputs[name], self.problem.tensors.is_tensor(result)
        if is_tensor and result.numel() == 1 == np.prod(buffer.shape):
            result = result.reshape(buffer.shape)
        fits = (
            is_tensor
            and result.is_contiguous()
            and (result.shape, self._arrays.dtype(result)) == (buffer.shape, buffer.dtype)
        )
        if fits and result.data_ptr() in self._output_addresses:
            self._arrays.adopt(buffer, result)
        else:
            super()._take(name, result)

    @property
    def _place(self) -> str:
        return self.device.spec.path.name


def host_class(base: type[ProblemSolve], kind: type[Problem], solution: Any) -> type[Variant]:
    return type("Host", (base,), {"kind": kind, "solution": staticmethod(solution)})


def host_of(base: type[ProblemSolve], kind: type[Problem], spec: VariantSpec, function: str) -> type[Variant]:
    """For a solution that is one function in a Python file, or for the problem as its own solution."""
    if spec.path != spec.problem:
        return host_class(base, kind, function_in(import_solution(spec), function, spec.path))
    with loading(spec, b"".join(kind.sources.values()).decode(errors="replace"), is_reference=True):
        return host_class(base, kind, None)


def function_in(module: ModuleType, name: str, file: Path) -> Any:
    if not callable(function := getattr(module, name, None)):
        raise VariantError(f"{file.name} must define a function `{name}`")
    return function


def import_solution(spec: VariantSpec) -> ModuleType:
    sys.path.append(str(spec.folder))
    with loading(spec, read_source(spec.path)):
        return import_file("submission", spec.path)


_for_the_process = ExitStack()


@contextmanager
def loading(spec: VariantSpec, code: str, is_reference: bool = False) -> Iterator[None]:
    """Make this process ready for a solution with that code, which the block then imports."""
    from kernel_ladder.problems import tensors

    if not is_on_gpu(spec):
        if CUDA_SOURCE.search(code) and not is_reference:
            raise Unsupported("a CUDA extension needs a GPU; run on a machine where nvidia-smi lists one", "no_gpu")
        # A mode slows every call of PyTorch's, and Triton's interpreter has one already.
        if re.search(r"\bcuda\b", code) and spec.device != EMULATOR:
            _for_the_process.enter_context(tensors.placed("cpu"))
    if "cpp_extension" in code:
        prepare_extensions()
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] in KERNEL_LIBRARIES:
            raise Unsupported(f"it imports {error.name}, which is not installed", "not_installed") from None
        raise


def prepare_extensions() -> None:
    from torch.utils import cpp_extension

    # A virtual environment that was never activated has its ninja off the path.
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    if not shutil.which("ninja"):
        raise Unsupported(f"PyTorch builds an extension with ninja; {install_command('problems')}", "not_installed")
    cpp_extension.FileBaton = BuildLock


class BuildLock:
    """PyTorch's own lock is a file, which outlives an interrupted build, and every later build then waits for it."""

    def __init__(self, path: str) -> None:
        self._lock = FileLock(f"{path}.held")

    def try_acquire(self) -> bool:
        self._lock.acquire()
        return True

    def release(self) -> None:
        self._lock.release()
