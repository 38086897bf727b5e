"""The class that a workload extends, which is public (docs/own-workload.md), and the calls of its methods."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import Field, dataclass, fields, is_dataclass
from enum import Enum
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from kernel_ladder.arrays import LARGE, Arrays, InParts, Layout
from kernel_ladder.errors import InputError, call_method, choose, defined_at
from kernel_ladder.workload.endless import EndlessReference, unless_endless
from kernel_ladder.workload.precision import PRECISIONS, is_floating, is_number_type, with_parts
from kernel_ladder.workload.steps import Steps


class Tolerance(NamedTuple):
    """An element may be off by `absolute + relative * abs(expected)`."""

    relative: float
    absolute: float = 0.0


@dataclass
class Outcome:
    """What a workload's own `check` judges. The outputs' names and shapes are right already."""

    outputs: Arrays
    inputs: Arrays
    precision: str
    input_set: int  # 0 for the case itself, then the number that `fresh_inputs` was given
    round: int
    find_expected: Callable[[], Arrays]

    @property
    def roundoff(self) -> float:
        """The largest relative error of one rounding in the declared precision."""
        return PRECISIONS[self.precision].roundoff

    @cached_property
    def expected(self) -> Arrays:
        """All that `reference` returned. It is computed only if it is read."""
        return self.find_expected()


class Services(Protocol):
    """What the harness lends a workload, in place of the config."""

    seed: int

    @property
    def default_dataset(self) -> str: ...

    def dataset(self, name: str | None) -> Any: ...

    def stored(self, label: object, compute: Callable[[], Arrays]) -> Arrays: ...


class Workload:
    """An operation at one size: a dataclass whose fields are its parameters. Only two methods must be written."""

    cases: ClassVar[Mapping[str, Mapping[str, Any]]] = {"default": {}}
    sweeps: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    sweep_variants: ClassVar[Sequence[str]] = ()
    shapes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    shape_variants: ClassVar[Sequence[str]] = ()
    constants: ClassVar[Sequence[str]] = ()  # inputs that stay the same from call to call
    stress: ClassVar[Sequence[str] | None] = None  # the inputs to stress; by default those that hold fractions
    strided: ClassVar[Sequence[str]] = ()  # inputs that keep their layout, and are checked in others too
    unit: ClassVar[str] = "call"  # what one kernel time is for
    precision: ClassVar[str | None] = None  # of a variant that states none; by default that of the inputs
    reference_backend: ClassVar[str] = "numpy"  # or "torch": its arrays are tensors, on the GPU if there is one
    required: ClassVar[bool] = False  # as a check shape: a variant that declines it must skip the case

    _services: ClassVar[Services | None] = None

    def inputs(self, rng: np.random.Generator) -> Mapping[str, Any]:
        """Arrays and scalars by name, made from `rng`."""
        raise InputError(f"{type(self).__name__} needs a method inputs(self, rng)")

    def reference(self, *args: Any, **inputs: Any) -> Any:
        """The right answer, as an array or a dict of them. Floating-point inputs arrive as float64."""
        raise InputError(f"{type(self).__name__} needs a method reference(self, ...) that takes the inputs by name")

    # The harness derives whatever these leave as None. A plain value or a property will do for a method.

    def flops(self) -> float | None:
        """The useful operations in one call."""
        return None

    def dense_flops(self) -> float | None:
        """Those of a variant that skips no zeros. Only time budgets use it."""
        return None

    def bytes_moved(self, precision: str) -> float | None:
        """The fewest bytes that one call can move through the device's memory."""
        return None

    def memory_needed(self) -> float | None:
        """The host's bytes for inputs, outputs and reference, so that too large a case is refused at once."""
        return None

    def tolerance(self, precision: str) -> Tolerance | float | None:
        """A bare number is a share of each element, or of a typical one where that is more."""
        return None

    def check(self, outcome: Outcome) -> float | None:
        """In place of a tolerance: return the error, or raise `WrongResult`, as `compare` does."""
        return None

    def check_shapes(self) -> Sequence["Workload"] | None:
        """Small, awkward instances that a variant must get right, or decline, before it is timed."""
        return None

    def applies_to(self, precision: str) -> bool:
        """As a check shape: whether variants of this class must meet it."""
        return True

    def output_layout(self) -> Layout | None:
        """Each output's shape and type. With it, `reference` may return further arrays for `check`."""
        return None

    def fresh_inputs(self, inputs: Arrays, number: int, rng: np.random.Generator) -> Mapping[str, Any]:
        """Set `number`, from 1, of other inputs than the case's `inputs`, with another answer."""
        return self.inputs(rng)

    def fresh_answer(self, answer: Arrays, number: int) -> Arrays | None:
        """The answer for that set, where it follows cheaply from the case's `answer`."""
        return None

    def variant_shape(self) -> Mapping[str, Any]:
        """All that a variant learns beside the inputs, as plain JSON values."""
        return field_values(self)

    def score(self, outputs: Arrays) -> Mapping[str, float]:
        """How good an answer is for its purpose, such as `accuracy`, `correct`, `count` and `loss`."""
        return {}

    def checkpoints(self) -> Sequence[int]:
        """For an iterated job, whose outputs are the next round's inputs: the rounds to check, from 1."""
        return ()

    def datasets(self) -> Sequence[str | None]:
        """The names that it will give `load_dataset`, so that the pipeline makes them first."""
        return ()

    def files(self) -> Sequence[Path]:
        """Files that it reads through a library which does not use Python's `open`. All others are seen."""
        return [Path(value).expanduser() for value in field_values(self).values() if _names_a_file(value)]

    def data_sha256(self) -> str | None:
        """Names the data that it read, in the record."""
        return None

    # For a workload to call

    def rng(self, *stream: int) -> np.random.Generator:
        """A generator that depends only on the run's seed and on `stream`."""
        return np.random.default_rng([self._services.seed if self._services else 0, *stream])

    @property
    def default_dataset(self) -> str:
        """The config's `dataset`."""
        return self._services.default_dataset if self._services else ""

    def load_dataset(self, name: str | None = None) -> Any:
        """Labelled images; by default the config's `dataset`."""
        if self._services is None:
            raise InputError("a workload can load a dataset only while kernel-ladder runs it")
        return self._services.dataset(name)

    def stored(self, label: str, compute: Callable[[], Arrays]) -> Arrays:
        """`compute()`, kept on disk if it is slow, for the same code, fields, data and seed."""
        return self._services.stored(label, compute) if self._services else compute()


def fields_of(kind: Any) -> list[Field[Any]]:
    """A workload with no parameters need not be a dataclass."""
    return [field for field in fields(kind) if field.init] if is_dataclass(kind) else []


def field_values(workload: Workload) -> dict[str, Any]:
    return {field.name: getattr(workload, field.name) for field in fields_of(workload)}


def as_plain(value: Any) -> Any:
    """Fields as a variant, a record and a config file have them: numbers, text, and lists of those."""
    if isinstance(value, Enum):
        return as_plain(value.value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {name: as_plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    return value if isinstance(value, int | float | str | None) else str(value)


def stated(workload: Workload, name: str, *arguments: Any) -> Any:
    """What a workload says of `name`, whether as a method, a property or a plain value."""
    value = getattr(workload, name)
    return call_method(value, *arguments) if callable(value) else value


def files_read(workload: Workload) -> list[Path]:
    named = stated(workload, "files")
    return [Path(name) for name in ([named] if isinstance(named, str | Path) else named)]


def require(holds: object, message: str) -> None:
    """Refuse a case's parameters or data."""
    if not holds:
        raise InputError(message)


def _names_a_file(value: Any) -> bool:
    try:
        return isinstance(value, str | Path) and Path(value).expanduser().is_file()
    except (OSError, RuntimeError):  # Too long for a name, or no such user after ~.
        return False


def as_arrays(values: Any, source: str, bare: str | None = None, keeps_strides: bool = False) -> Arrays:
    """What a workload's method returned, as row-major arrays by name. A bare result gets the name `bare`."""
    if bare and not isinstance(values, Mapping | tuple) and values is not None:
        values = {bare: values}
    if not isinstance(values, Mapping) or not values:
        wanted = f"{'an array or ' if bare else ''}a dict of arrays by name"
        found = "an empty one" if isinstance(values, Mapping) else type(values).__name__
        raise InputError(f"{source} must return {wanted}, not {found}")
    arrays = {}
    for name, value in values.items():
        if "torch" in sys.modules:
            from kernel_ladder.workload.torch_reference import to_array

            value = to_array(value)
        array: Any = value if isinstance(value, InParts) else np.asarray(value, order="K" if keeps_strides else "C")
        if not (isinstance(name, str) and is_number_type(array.dtype)):
            raise InputError(f"{source} gave {name!r} as {array.dtype}; use numbers or bool, under a text name")
        arrays[name] = array
    if not bare:  # A Python scalar has no type of its own.
        arrays |= {
            name: _narrowed(arrays[name], arrays) for name, value in values.items() if type(value) in (int, float)
        }
    return arrays


def call_reference(
    workload: Workload, inputs: Arrays, dtype: DTypeLike | None, steps: Steps | None = None, keeps_on_gpu: bool = False
) -> Arrays:
    """Run the reference with its floating-point inputs as `dtype`, or as they are. It cannot change them.

    With `keeps_on_gpu`, a large answer that was made there comes as `InParts`.
    """
    backend = choose("reference_backend", workload.reference_backend, ("numpy", "torch"))
    if backend == "numpy":
        return unless_endless(workload, backend, lambda: _run_in_numpy(workload, inputs, dtype, steps))
    from kernel_ladder.workload.torch_reference import run_in_torch

    run = partial(run_in_torch, workload.reference, inputs, dtype, steps, keeps_on_gpu)
    return as_arrays(unless_endless(workload, backend, run), defined_at(workload.reference), bare="output")


def _run_in_numpy(workload: Workload, inputs: Arrays, dtype: DTypeLike | None, steps: Steps | None) -> Arrays:
    source = defined_at(workload.reference)
    given = {}
    for name, array in inputs.items():
        is_real = is_floating(array.dtype) and array.dtype.kind != "c"
        wanted = with_parts(array.dtype, dtype) if dtype and is_floating(array.dtype) else array.dtype
        given[name] = array.astype(wanted, copy=array.size < LARGE).view()
        given[name].flags.writeable = array.size < LARGE or wanted != array.dtype
        given[name] = (
            given[name][()] if not array.ndim else steps.follow(given[name], is_real) if steps else given[name]
        )
    try:
        return as_arrays(call_method(workload.reference, **given), source, bare="output")
    except ValueError:
        if steps or all(array.flags.writeable for array in given.values() if array.ndim):
            raise
    copies = {name: array if not array.ndim else inputs[name].astype(array.dtype) for name, array in given.items()}
    return as_arrays(call_method(workload.reference, **copies), source, bare="output")  # It writes to its inputs.


def follow_reference(
    workload: Workload, inputs: Arrays, dtype: DTypeLike, steps: Steps, keeps_on_gpu: bool = False
) -> Arrays:
    """As `call_reference`. A reference that cannot be followed runs as one step."""
    try:
        with steps.following_ranges(workload.reference):
            return call_reference(workload, inputs, dtype, steps, keeps_on_gpu)
    except EndlessReference:
        raise
    except Exception:
        steps.is_inexact = True
    return call_reference(workload, inputs, dtype, None, keeps_on_gpu)


def watch_reference(workload: Workload, inputs: Arrays) -> tuple[Arrays, Steps]:
    steps = Steps()
    with np.errstate(all="ignore"):
        return follow_reference(workload, inputs, np.float64, steps), steps


def names_in_reference(workload: Workload) -> tuple[str, ...]:
    """Those that its own code uses. They show calls that no watched run does, as on a plain copy of an input."""
    return getattr(getattr(workload.reference, "__code__", None), "co_names", ())


def make_inputs(workload: Workload, keeps_strides: bool = False) -> Arrays:
    with seeded_libraries(workload, 0):
        made = call_method(workload.inputs, workload.rng(0))
    return as_arrays(made, defined_at(workload.inputs), keeps_strides=keeps_strides)


def seeded_libraries(workload: Workload, number: int) -> AbstractContextManager[None]:
    """PyTorch's generator follows the run's seed too, for inputs that are drawn from it."""
    if "torch" not in sys.modules:
        return nullcontext()
    from kernel_ladder.workload.torch_reference import seeded

    return seeded(int(workload.rng(0, number, 1).integers(2**31)))


def stated_inputs(workload: Workload, attribute: str, inputs: Arrays) -> list[str]:
    """The inputs that an attribute such as `constants` names."""
    names = stated(workload, attribute)
    return [choose(f"input in `{attribute}`", name, inputs) for name in ([names] if isinstance(names, str) else names)]


def stated_layout(workload: Workload) -> Layout | None:
    if not (layout := stated(workload, "output_layout")):
        return None
    try:
        return {name: (tuple(map(int, shape)), np.dtype(dtype).name) for name, (shape, dtype) in layout.items()}
    except (AttributeError, TypeError, ValueError):
        example = '{"output": ((rows, columns), "float32")}'
        raise InputError(f"{defined_at(workload.output_layout)} must give {example}, not {layout!r}") from None


def answer_layout(answer: Arrays, inputs: Arrays) -> Layout:
    """A float64 result is float64 only because the reference's inputs were.

    It gets the type of an input of its name and shape, which it may replace in place, or else the inputs' widest.
    """
    parts = [ml_dtypes.finfo(array.dtype).dtype for array in inputs.values() if is_floating(array.dtype)]
    widest = max(parts, key=lambda dtype: dtype.itemsize, default=np.dtype("float32"))

    def type_of(name: str, array: np.ndarray) -> np.dtype:
        if array.dtype not in (np.float64, np.complex128):
            return array.dtype
        old = inputs.get(name)
        is_update = old is not None and old.shape == array.shape and is_floating(old.dtype)
        return with_parts(array.dtype, ml_dtypes.finfo(inputs[name].dtype).dtype if is_update else widest)

    return {name: (array.shape, type_of(name, array).name) for name, array in answer.items()}


def _narrowed(scalar: np.ndarray, arrays: Arrays) -> np.ndarray:
    if scalar.dtype.kind == "f":
        has_doubles = any(array.ndim and array.dtype == np.float64 for array in arrays.values())
        return scalar if has_doubles else scalar.astype(np.float32)
    return scalar.astype(np.int32) if abs(int(scalar)) < 2**31 else scalar
