"""What the sets share: a problem makes a call's arguments with PyTorch, and has a reference that takes them.

PyTorch is imported only when a problem is run, so planning stays quick.
"""

import ast
import json
import linecache
import re
import sys
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, make_dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from kernel_ladder.arrays import Arrays, layout_of
from kernel_ladder.backends.extras import require_extra
from kernel_ladder.errors import InputError, Unsupported
from kernel_ladder.workload import Outcome, Tolerance, Workload, field_values, require
from kernel_ladder.workload.compare import compare
from kernel_ladder.workload.memory import require_memory

REFERENCE_PEERS: dict[str, tuple[str, dict[str, Any]]] = {"eager": ("The problem's own reference.", {})}
# The fields that choose how a solution is judged. They are shown only where they were changed.
SWITCHES = {"strict": True, "eval": False}
Document = TypeVar("Document", bound=BaseModel)


@dataclass(frozen=True)
class Problem(Workload):
    strict: bool = True  # False for the set's own inputs, reference and tolerance, and no more

    title: ClassVar[str]  # of its set
    problem_file: ClassVar[Path]
    sources: ClassVar[Mapping[Path, bytes]]  # read when the class is made, so that the key holds what will be run
    has_fixed_types: ClassVar[bool] = True  # False where a precision converts the arguments
    has_many_answers: ClassVar[bool] = False  # as a factorisation has, which only the set's own check can judge
    reference_backend: ClassVar = "torch"
    required: ClassVar = True
    _code: ClassVar[Any] = None

    def __post_init__(self) -> None:
        if self.has_many_answers or not self.strict:
            vars(self)["check"] = self.own_check

    # What each problem set implements

    @classmethod
    def load(cls) -> Any:
        """Run the problem's files, for `code`."""
        raise NotImplementedError

    def arguments(self, number: int, device: str) -> dict[str, Any]:
        """The `number`th draw of the call's arguments. Each is a tensor, another value, or a tree of those."""
        raise NotImplementedError

    def run(self, arguments: dict[str, Any], dtype: Any) -> Any:
        """Call the reference. `dtype` is that of the floating-point arguments, where they have been converted."""
        raise NotImplementedError

    def results(self, returned: Any, values: Mapping[str, Any], inputs: Container[str]) -> dict[str, Any]:
        """The outputs by name, from what a call returned and its tensors, of which `inputs` had values."""
        return dict(self.tensors.tensors_of({"output": returned}))

    def own_tolerance(self, precision: str) -> Tolerance:
        raise NotImplementedError

    def own_check(self, outcome: Outcome) -> float:
        return all_close(outcome.outputs, outcome.expected, self.own_tolerance(outcome.precision))

    @property
    def has_discrete_outputs(self) -> bool:
        """Indices and counts turn on the last bit of a comparison, so the reference must run as it was written."""
        return False

    @property
    def is_small(self) -> bool:
        return False

    def second_opinions(self) -> Iterator[tuple["Problem", str]]:
        """Other readings of the problem, each with a hint for a wrong solution that would be right under it."""
        return iter(())

    # What `Workload` asks for

    def variant_shape(self) -> dict[str, Any]:
        fields = {name: value for name, value in field_values(self).items() if SWITCHES.get(name, ...) != value}
        with suppress(Unsupported):  # `inputs` meets that again, where it is a skip.
            return fields | {name: value for name, value in self._scalars(self.skeleton).items() if name not in fields}
        return fields

    def inputs(self, rng: np.random.Generator) -> Arrays:
        require_memory(2 * sum(one.nbytes for one in self.tensors.tensors_of(self.skeleton).values()))
        arrays = self.tensors.arrays_of(self._draw(0, self.tensors.best_device()))
        require(arrays, "it gives a solution no tensor")
        return dict(arrays)

    def fresh_inputs(self, inputs: Arrays, number: int, rng: np.random.Generator) -> Arrays:
        """A new draw, or `inputs` again if the new one has other sizes."""
        drawn = self._draw(number, self.tensors.best_device())
        arrays = self.tensors.arrays_of(drawn)
        is_alike = layout_of(arrays) == layout_of(inputs) and self._scalars(drawn) == self._scalars(self.skeleton)
        return dict(arrays) if is_alike else inputs

    def reference(self, **given: Any) -> dict[str, Any]:
        """It runs in the types and on the device of `given`, whichever the authors' code names."""
        torch = self.tensors.torch
        dtype = next((one.dtype for one in given.values() if one.is_floating_point()), torch.float64)
        if self.strict and dtype.itemsize >= 4 and not (self.has_discrete_outputs or self.has_many_answers):
            with suppress(self.tensors.NeedsOwnTypes):
                return self._answer(given, dtype, throughout=True)
        narrow = dtype if dtype.itemsize < 4 else torch.float32
        with self.tensors.as_written():
            return self._answer(given, None if self.has_fixed_types else narrow, throughout=False)

    @property
    def stress(self) -> tuple[str, ...] | None:  # type: ignore[override]
        return None if self.strict and not (self.has_discrete_outputs or self.has_many_answers) else ()

    def tolerance(self, precision: str) -> Tolerance | None:
        return self.own_tolerance(precision) if self.has_discrete_outputs else None

    def changed(self, **fields: Any) -> "Problem":
        return replace(self, **fields)

    # Helpers for the problem sets and their hosts

    @classmethod
    def code(cls) -> Any:
        if cls._code is None:
            cls._code = cls.load()
        return cls._code

    @cached_property
    def tensors(self) -> Any:
        require_extra("torch", "PyTorch", "torch")
        return import_module("kernel_ladder.problems.tensors")

    @cached_property
    def skeleton(self) -> dict[str, Any]:
        """The arguments, with tensors that take no memory, so that too large a problem is refused at once."""
        drawn = None
        with suppress(Exception):  # Some generators need values. Any real mistake shows again.
            drawn = None if self.is_small else self._draw(0, "meta")
        drawn = drawn or self._draw(0, self.tensors.best_device())
        return dict(self.tensors.without_values(drawn))

    @contextmanager
    def skipping_if_unavailable(self) -> Iterator[None]:
        try:
            yield
        except ModuleNotFoundError as error:
            raise Unsupported(f"the problem imports {error.name}, which is not installed", "not_installed") from None

    @contextmanager
    def drawing(self, number: int, device: str) -> Iterator[None]:
        with (
            self.skipping_if_unavailable(),
            self.tensors.drawing(device, int(self.rng(0, number).integers(2**31)), number),
        ):
            yield

    def _draw(self, number: int, device: str) -> dict[str, Any]:
        with self.drawing(number, device):
            return self.arguments(number, device)

    def _scalars(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: one for name, one in self.tensors.leaves(arguments).items() if isinstance(one, int | float)}

    def _answer(self, given: Mapping[str, Any], dtype: Any, throughout: bool) -> dict[str, Any]:
        tensors, device = self.tensors, next(iter(given.values())).device
        skeleton = self.skeleton

        def call() -> dict[str, Any]:
            with tensors.placed(device, dtype if throughout else None):
                values = tensors.filled(skeleton, given, device, dtype)
                returned = self.run(tensors.rebuilt(skeleton, values), dtype)
            return self.results(returned, values, given)

        with self.skipping_if_unavailable(), tensors.seeded(0):
            state, answer = tensors.random_state(), call()
            is_random = state != tensors.random_state() and not tensors.are_equal(answer, call())
        require(not is_random, "its reference draws random numbers, so it has no one right answer")
        return answer


def problem_class(
    base: type[Problem], path: Path, defaults: Mapping[str, Any], optional: Container[str] = (), **attributes: Any
) -> type[Problem]:
    """`base`, with a field for each of `defaults` and these class attributes. An `optional` field may be None."""
    if taken := [name for name in defaults if hasattr(base, name)]:
        raise InputError(f"{path}: the size {taken[0]!r} has a name that kernel-ladder uses itself")
    fields = []
    for name, value in defaults.items():
        default = tuple(value) if isinstance(value, list) else value
        hint: Any = tuple[int, ...] if isinstance(default, tuple) else type(default)
        fields.append((name, hint | None if name in optional else hint, field(default=default)))
    attributes["problem_file"] = path
    return make_dataclass(base.__name__, fields, bases=(base,), namespace=attributes, frozen=True)


def parsed(model: type[Document], document: Any, source: object) -> Document:
    """From JSON's bytes, or from what a YAML file held."""
    try:
        return model.model_validate(json.loads(document) if isinstance(document, bytes) else document)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{source}: {'.'.join(map(str, first['loc'])) or 'the document'}: {first['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}: not valid JSON: {error}") from None


def run_source(name: str, file: Path | str, code: bytes | str) -> ModuleType:
    """A problem's code, as a module. Its assertions are left out, since they insist on types and devices."""
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    if isinstance(code, str):  # Triton reads a kernel's source, which is in no file of its own.
        linecache.cache[str(file)] = (len(code), None, code.splitlines(keepends=True), str(file))
    exec(compile(code, str(file), "exec", dont_inherit=True, optimize=1), vars(module))
    return module


@contextmanager
def private_modules(*names: str) -> Iterator[None]:
    """Every problem has its own `utils` or `core`, and a user may have another."""
    before = {name: sys.modules.pop(name, None) for name in names}
    try:
        yield
    finally:
        for name, module in before.items():
            sys.modules.pop(name, None)
            sys.modules.update({name: module} if module else {})


def precision_named(code: bytes) -> str:
    """The narrowest class among the types that the code names."""
    text = ast.unparse(ast.parse(code))
    if re.search(r"[.']bfloat16\b", text):
        return "bf16"
    return "fp16" if re.search(r"[.']float16\b|\.half\b", text) else "fp32"


def all_close(outputs: Arrays, expected: Arrays, tolerance: Tolerance) -> float:
    relative, absolute = tolerance
    scale, bound = (absolute / relative, relative) if relative else (1.0, absolute)
    return max(compare(name, got, expected[name], bound, scale, relative > 0) for name, got in outputs.items())
