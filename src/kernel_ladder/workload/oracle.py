"""The oracle of a case: its inputs, the right answers, and the check. It lives in the parent, and uses no device."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from numbers import Real
from time import perf_counter
from typing import Any, Self

import numpy as np

from kernel_ladder.arrays import Arrays, Layout, host_digest, layout_of
from kernel_ladder.config import Config
from kernel_ladder.errors import (
    InputError,
    Unsupported,
    WrongResult,
    blamed_on,
    call_method,
    choose,
    defined_at,
    users_line,
)
from kernel_ladder.files import content_key, file_sha256
from kernel_ladder.paths import portable
from kernel_ladder.reads import CHANGED, Reads, merge, note, note_earlier_imports, settings, unwatched, watching
from kernel_ladder.store import Store
from kernel_ladder.workload import (
    Outcome,
    Tolerance,
    Workload,
    answer_layout,
    as_arrays,
    as_plain,
    call_reference,
    field_values,
    files_read,
    make_inputs,
    require,
    seeded_libraries,
    stated,
    stated_layout,
)
from kernel_ladder.workload.cases import Case
from kernel_ladder.workload.compare import compare
from kernel_ladder.workload.memory import memory_cap, require_memory
from kernel_ladder.workload.precision import is_floating, storage_type
from kernel_ladder.workload.self_test import self_test
from kernel_ladder.workload.sizes import awkward_instances, with_own_arrays
from kernel_ladder.workload.tolerance import FEW_ELEMENTS, DerivedTolerance, typical_magnitude

DATA_KEYS = ("dataset", "dataset_split", "label_column", "pixel_max", "test_fraction")
# Storing pays when the work takes longer than this, and longer than reading its result back.
WORTH_STORING_S, READ_BYTES_S = 0.05, 4e8
# Bytes for each element of the inputs: two sets of them, and a reference's float64 copy and temporaries.
BYTES_AN_ELEMENT = 32


class Oracle:
    """Inputs come in numbered sets of the same shapes. Set 0 is the case itself.

    Each later set has the same constants and another answer, so that a variant which remembers one gets it wrong.
    """

    def __init__(
        self, case: Case, config: Config, stores: bool = True, staged: bool = False, part: Workload | None = None
    ) -> None:
        """Cheap, unless the workload reads files to learn its shape. `part` is one of the case's check shapes.

        With `stores`, slow answers are kept on disk. With `staged`, datasets come from the pipeline's arrays.
        """
        self.case, self.config, self.seed = case, config, config.seed
        self._stores, self._staged, self._is_part = stores, staged, part is not None
        self._reads: Reads = {}
        with watching(case.ladder.reads):
            self.workload = workload = part or case.instance()
        self._array_files = {} if part else case.array_files
        vars(workload)["_services"] = self
        with self._its_code():
            self.shape: dict[str, Any] = as_plain(dict(stated(workload, "variant_shape")))
            require_memory(stated(workload, "memory_needed") or 0)
            self.flops = float(stated(workload, "flops") or 0)
            require(0 <= self.flops < math.inf, f"flops must be a count, not {self.flops}")
            self.dense_flops = float(stated(workload, "dense_flops") or self.flops)
            self.checkpoints = tuple(stated(workload, "checkpoints"))
            with watching(self._reads):
                note(*files_read(workload))
                own = [file_sha256(path) for path in self._array_files.values()]
            self.data_sha256: str | None = stated(workload, "data_sha256")
            if own:
                self.data_sha256 = content_key(self.data_sha256, own)
        self.required = workload.required
        self._inputs: dict[int, Arrays] = {}
        self._expected: dict[int, Arrays] = {}
        self._tolerances: dict[tuple[int, str], dict[str, Tolerance]] = {}
        self._weak_cases: dict[str, list[str]] = {}

    @property
    def key(self) -> str:
        """The same for oracles that ask the same thing."""
        return content_key(type(self.workload).__name__, field_values(self.workload), self.shape, self.data_sha256)

    @property
    def reads(self) -> Reads:
        """All that the inputs, the answers and the check have depended on so far."""
        note_earlier_imports(self.case.ladder.reads)
        parts = vars(self).get("_check_shapes", ())
        return merge({}, self.case.ladder.reads, self._reads, *(part._reads for part in parts))

    def describe(self) -> str:
        if type(self.workload).__str__ is not object.__str__:
            return str(self.workload)
        return ", ".join(f"{name}={value}" for name, value in self.shape.items())

    def inputs(self, number: int) -> Arrays:
        if number not in self._inputs:
            with self._its_code():
                made = self._fresh_inputs(number) if number else self._first_inputs()
            self._inputs = {0: self._inputs[0], number: made} if number else {0: made}
        return self._inputs[number]

    @cached_property
    def constants(self) -> list[str]:
        names = self.workload.constants
        with self._its_code():
            return [choose("constant", name, self.inputs(0)) for name in ([names] if isinstance(names, str) else names)]

    @property
    def input_layout(self) -> Layout:
        return layout_of(self.inputs(0))

    @cached_property
    def outputs(self) -> Layout:
        with self._its_code():
            return stated_layout(self.workload) or answer_layout(self.expected(0), self.inputs(0))

    def expected(self, number: int) -> Arrays:
        """The reference's answer, computed once for all variants."""
        if number in self._expected:
            return self._expected[number]
        if number and self._overrides("fresh_answer"):
            with self._its_code():
                if (derived := self.workload.fresh_answer(self.expected(0), number)) is not None:
                    return derived
        self._expected[number] = self.stored(("answer", self.digest(number)), lambda: self._solve(number))
        return self._expected[number]

    def check(self, number: int, outputs: Arrays, precision: str, round_: int = 1) -> float:
        """Return the error, or raise `WrongResult`."""
        if self._overrides("check"):
            outcome = Outcome(outputs, self.inputs(number), precision, number, round_, lambda: self.expected(number))
            with self._its_code():
                return self._own_check(outcome)
        errors = []
        for name, (relative, absolute) in self.tolerances(number, precision).items():
            got, want = outputs[name], self.expected(number)[name]
            if relative:
                errors.append(compare(name, got, want, relative, absolute / relative, relative=True))
            else:
                errors.append(compare(name, got, want, absolute))
        return max(errors)

    def tolerances(self, number: int, precision: str) -> dict[str, Tolerance]:
        # Sets that one generator made differ little in their rounding, unless the answer is a few numbers.
        is_generated = not (self._array_files or self._overrides("fresh_inputs"))
        is_alike = is_generated and all(math.prod(shape) >= FEW_ELEMENTS for shape, _ in self.outputs.values())
        key = 0 if is_alike else number, precision
        if key not in self._tolerances:
            with self._its_code():
                self._tolerances[key] = self._find_tolerances(*key)
        return self._tolerances[key]

    def check_shapes(self, precision: str | None = None) -> list[Self]:
        return [part for part in self._check_shapes if not precision or part.workload.applies_to(precision)]

    def least_bytes(self, precision: str) -> float:
        with self._its_code():
            if (own := stated(self.workload, "bytes_moved", precision)) is not None:
                return float(own)
        arrays = [*self.input_layout.values(), *self.outputs.values()]
        sizes = (min(np.dtype(dtype).itemsize, storage_type(precision, dtype).itemsize) for _, dtype in arrays)
        return float(sum(math.prod(shape) * size for (shape, _), size in zip(arrays, sizes, strict=True)))

    @property
    def states_bytes(self) -> bool:
        """Derived bytes are no bound: a gather need not read all of its table."""
        return self._overrides("bytes_moved")

    @property
    def states_check(self) -> bool:
        return self._overrides("check") or self._overrides("tolerance")

    def score(self, outputs: Arrays) -> dict[str, float]:
        with self._its_code():
            found = call_method(self.workload.score, outputs)
            if not isinstance(found, Mapping):
                raise InputError(f"{defined_at(self.workload.score)} must return a dict of numbers by name")
            return {str(name): value if type(value) is int else float(value) for name, value in found.items()}

    def self_test(self, precision: str) -> list[str]:
        """Refuse a workload whose check cannot fail. Returns what the record should say of a weak case."""
        if precision not in self._weak_cases:
            self._weak_cases[precision] = self_test(self, precision)
        return self._weak_cases[precision]

    def prefetch(self, precision: str | None = None) -> None:
        """Do now, and store where that pays, what a variant's checks would otherwise wait for."""
        self.self_test(precision or self.case.precision)
        for oracle in [*self.check_shapes(), self]:
            for number in (0, 1):
                oracle.inputs(number)
                oracle._expected[number] = oracle.expected(number)

    def digest(self, number: int) -> list[str]:
        """Stored results are keyed by the inputs themselves, which a workload may have made without our `rng`."""
        return [host_digest(array) for array in self.inputs(number).values()]

    # The services that the workload has

    @property
    def default_dataset(self) -> str:
        merge(self._reads, settings(self.config, "dataset"))
        return self.config.dataset

    def dataset(self, name: str | None) -> Any:
        from kernel_ladder.data import arrays_path, load_dataset
        from kernel_ladder.data.dataset import known_name, read_arrays, source_path

        name = name or self.default_dataset
        declared = (one or self.config.dataset for one in self.case.instance().datasets())
        with watching(merge(self._reads, settings(self.config, *DATA_KEYS))):
            if not (self._staged and arrays_path(name) in map(arrays_path, declared)):
                return load_dataset(name, self.config)
            if not known_name(name):  # The arrays are made again only after the plan has looked for changes.
                note(source_path(name))
            return read_arrays(arrays_path(name))

    def stored(self, label: object, compute: Callable[[], Arrays]) -> Arrays:
        ladder, store = self.case.ladder, Store(self.config.cache("references"), self.config)
        if not (self._stores and ladder.path):
            return compute()
        asked = portable(ladder.path), self.key, self.seed, label
        with watching(self._reads):
            entry = None if CHANGED in ladder.reads.values() else store.get(asked)
        if entry:
            with unwatched(), np.load(entry.file) as stored:
                return dict(stored)
        begun = perf_counter()
        arrays: dict[str, Any] = compute()
        is_plain = all(array.dtype.kind in "biuf" for array in arrays.values())  # .npz forgets other types.
        is_slow = perf_counter() - begun > WORTH_STORING_S + sum(one.nbytes for one in arrays.values()) / READ_BYTES_S
        if is_plain and is_slow and CHANGED not in self.reads.values():
            with unwatched():
                store.put(asked, self.reads, write=lambda path: np.savez(path, **arrays), suffix=".npz")
        return arrays

    @cached_property
    def _check_shapes(self) -> list[Self]:
        with self._its_code():
            if (own := stated(self.workload, "check_shapes")) is not None:
                parts = list(own)
                if not all(isinstance(part, Workload) for part in parts):
                    raise InputError(f"{defined_at(self.workload.check_shapes)} must give instances of a workload")
                return [type(self)(self.case, self.config, self._stores, self._staged, part) for part in parts]
        found = []
        for part in awkward_instances(self.workload):
            with suppress(InputError, Unsupported):  # Sizes that we made up may break the reference.
                oracle = type(self)(self.case, self.config, self._stores, self._staged, part)
                oracle.expected(0), oracle.expected(1)
                found.append(oracle)
        return found

    def _own_check(self, outcome: Outcome) -> float:
        """It may also be written as a test is: with `assert`, or to return whether the answer is right."""
        try:
            error = call_method(self.workload.check, outcome)
        except AssertionError as failure:
            raise WrongResult(
                f"{users_line(failure)}: {' '.join(str(failure).split()) or 'assertion failed'}"
            ) from None
        if not isinstance(error, bool | np.bool_):
            return float(error or 0)
        if not error:
            raise WrongResult(f"{defined_at(self.workload.check)} returned False")
        return 0.0

    def _first_inputs(self) -> Arrays:
        inputs = make_inputs(self.workload)
        if not self._overrides("memory_needed"):
            require_memory(BYTES_AN_ELEMENT * sum(array.size for array in inputs.values()))
        with watching(self._reads):
            return with_own_arrays(inputs, self._array_files)

    def _fresh_inputs(self, number: int) -> Arrays:
        first = self.inputs(0)
        with seeded_libraries(self.workload, number):
            made = as_arrays(self.workload.fresh_inputs(first, number, self.workload.rng(0, number)), "inputs()")
        if layout_of(made) != layout_of(first):
            raise InputError(
                "inputs() must give the same shapes and types each time, "
                f"not {layout_of(first)} and then {layout_of(made)}"
            )
        return {name: first[name] if name in self.constants else made[name] for name in first}

    def _solve(self, number: int) -> Arrays:
        inputs = self.inputs(number)
        shown = nullcontext() if self._is_part else _spinner(f"The reference of {self.case.workload} {self.case.name}")
        with self._its_code(), shown:
            answer = call_reference(self.workload, inputs, np.float64)
            for name, array in answer.items() if not self._overrides("check") else ():
                if is_floating(array.dtype) and np.isnan(array).any():
                    raise InputError(f"reference() gives NaN in {name}, so no answer can be right")
        return answer

    def _find_tolerances(self, number: int, precision: str) -> dict[str, Tolerance]:
        expected, own = self.expected(number), stated(self.workload, "tolerance", precision)
        if own is not None:
            parts = own if isinstance(own, tuple) else (own,)
            is_valid = len(parts) in (1, 2) and all(
                isinstance(part, Real) and 0 <= float(part) < math.inf for part in parts
            )
            require(is_valid, f"tolerance must be a number from 0 up, or a kernel_ladder.Tolerance, not {own!r}")
            return {
                name: Tolerance(0.0)
                if not is_floating(dtype)
                else Tolerance(*own)
                if isinstance(own, tuple)
                else Tolerance(float(own), float(own) * typical_magnitude(expected[name]))
                for name, (_, dtype) in self.outputs.items()
            }

        def derive() -> Arrays:
            derived = DerivedTolerance(self.workload, self.inputs(number), expected, self.outputs)
            return {name: np.array(derived.tolerance(name, precision)) for name in self.outputs}

        found = self.stored(("tolerance", precision, self.digest(number)), derive)
        return {name: Tolerance(*pair.tolist()) for name, pair in found.items()}

    def _overrides(self, name: str) -> bool:
        return getattr(type(self.workload), name) is not getattr(Workload, name) or name in vars(self.workload)

    @contextmanager
    def _its_code(self) -> Iterator[None]:
        name = self.case.workload
        try:
            with blamed_on(type(self.workload).__name__), watching(self.case.ladder.reads):
                try:
                    yield
                except MemoryError as error:
                    cap, whose = memory_cap()
                    raise InputError(f"the case does not fit in {whose} {cap / 1e9:.3g} GB ({error})") from None
        except InputError as error:
            raise InputError(str(error) if str(error).startswith(f"{name}: ") else f"{name}: {error}") from None


def _spinner(text: str) -> Any:
    """With the time so far, for a person who is watching."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        return nullcontext()
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    shown = Progress(*columns, console=Console(stderr=True), transient=True)
    shown.add_task(text)
    return shown
