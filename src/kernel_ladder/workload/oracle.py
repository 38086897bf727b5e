"""The oracle of a case: its inputs, the right answers, and the check. It lives in the parent, and uses no device."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from functools import cached_property, partial
from numbers import Real
from time import perf_counter
from typing import Any

import numpy as np

from kernel_ladder.arrays import LARGE, Arrays, Layout, Layouts, Strides, for_each_part, host_digest, layout_of
from kernel_ladder.config import Config
from kernel_ladder.errors import (
    InputError,
    Unsupported,
    WrongResult,
    blamed_on,
    call_method,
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
    stated_inputs,
    stated_layout,
)
from kernel_ladder.workload.cases import Case
from kernel_ladder.workload.check_shapes import ARRANGEMENTS, STRESSED_ELEMENTS, DerivedShapes, strides_of
from kernel_ladder.workload.compare import Error, compare_all, nearest_to_failing
from kernel_ladder.workload.large import Rows
from kernel_ladder.workload.memory import memory_cap, require_memory
from kernel_ladder.workload.precision import is_floating, storage_type
from kernel_ladder.workload.self_test import is_statistical, self_test, suits_own_check
from kernel_ladder.workload.sizes import whole_numbers, with_own_arrays
from kernel_ladder.workload.stress import Stress
from kernel_ladder.workload.thresholds import across_thresholds
from kernel_ladder.workload.tolerance import FEW_ELEMENTS, MOST_SEARCHED, DerivedTolerance, typical_magnitude

DATA_KEYS = ("dataset", "dataset_split", "label_column", "pixel_max", "test_fraction")
# Storing pays when the work takes longer than this, and longer than reading its result back.
WORTH_STORING_S, READ_BYTES_S = 0.05, 4e8
# For each floating-point element of the inputs: a reference's float64 copy, its temporaries and its answer.
REFERENCE_BYTES = 24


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
        self._arrangement: int | None = None  # of the strided inputs, if not the workload's own
        self.is_wide = self.is_stressed = False  # as a check shape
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
        self._derived: dict[int, DerivedTolerance] = {}
        self._layouts: dict[int, Layouts] = {}
        self._strides: dict[int, Strides] = {}
        self._stress: dict[str, Stress] = {}
        self._weak_cases: dict[str, list[str]] = {}
        self._rows: Rows | None = None
        self._whole: Oracle | None = None  # that this is a sample of
        self.weaknesses: dict[str, set[str]] = {}  # by precision, as the self-test found them
        self.notes: list[str] = []  # on its check shapes

    @property
    def key(self) -> str:
        """The same for oracles that ask the same thing."""
        asked = type(self.workload).__name__, field_values(self.workload), self.shape, self.data_sha256
        return content_key(*asked, self._arrangement)

    @property
    def reads(self) -> Reads:
        """All that the inputs, the answers and the check have depended on so far."""
        note_earlier_imports(self.case.ladder.reads)
        parts = vars(self).get("_check_shapes", ())
        return merge({}, self.case.ladder.reads, self._reads, *(part._reads for part in parts))

    def describe(self) -> str:
        sizes = ", ".join(f"{name}={value}" for name, value in self.shape.items())
        text = sizes if type(self.workload).__str__ is object.__str__ else str(self.workload)
        strides = (f", {name} with the strides {steps}" for name, steps in self._strides.get(0, {}).items())
        return text + "".join(strides)

    def inputs(self, number: int) -> Arrays:
        """Sets 0 and 1 are kept for good. A later one goes, with all that was made of it, when another is asked for."""
        if number not in self._inputs:
            with self._its_code():
                made = self._fresh_inputs(number) if number else self._first_inputs()
            for old in [old for old in self._inputs if old > 1]:
                for kept in (self._inputs, self._expected, self._derived, self._layouts):
                    kept.pop(old, None)
                self._tolerances = {key: found for key, found in self._tolerances.items() if key[0] != old}
            self._inputs[number] = made
        return self._inputs[number]

    @cached_property
    def constants(self) -> list[str]:
        with self._its_code():
            return stated_inputs(self.workload, "constants", self.inputs(0))

    def layouts(self, number: int) -> Layouts:
        """They differ between sets only where sizes depend on the draw."""
        if number not in self._layouts:
            inputs = self.inputs(number)
            with self._its_code():
                outputs = stated_layout(self.workload) or answer_layout(self.expected(number), inputs)
            if self._is_large and self._copies:  # Its reference ran in the inputs' own types.
                outputs = {name: (shape, self._small.outputs[name][1]) for name, (shape, _) in outputs.items()}
            self._layouts[number] = Layouts(layout_of(inputs), outputs, self._strides.get(number, self._strides[0]))
        return self._layouts[number]

    @property
    def input_layout(self) -> Layout:
        return layout_of(self.inputs(0))

    @property
    def outputs(self) -> Layout:
        return self.layouts(0).outputs

    def expected(self, number: int) -> Arrays:
        """The reference's answer, computed once for all variants. That of a large case may be `InParts`."""
        if number in self._expected:
            return self._expected[number]
        inputs = self.inputs(number)
        if number and self._overrides("fresh_answer"):
            with self._its_code():
                if (derived := self.workload.fresh_answer(self.expected(0), number)) is not None:
                    return derived
        if rows := self._rows:
            self._expected[number] = rows.answer(lambda *ends: self._answer(partial(rows.solve, inputs, *ends)))
        else:
            self._expected[number] = self.stored(("answer", self.digest(number)), lambda: self._solve(number))
        return self._expected[number]

    def check(
        self,
        number: int,
        outputs: Arrays,
        precision: str,
        round_: int = 1,
        beside: Callable[[], Any] = nullcontext,
        is_strict: bool = False,
    ) -> Error:
        """Return the error, or raise `WrongResult`. Work that runs none of the workload's code is done in `beside`.

        `is_strict` excuses no element for lying on a threshold.
        """
        if self.has_own_check:
            return self.own_check(
                outputs, self.inputs(number), precision, number, round_, lambda: self.expected(number)
            )
        expected, tolerances = self.expected(number), self.tolerances(number, precision)
        try:
            with nullcontext() if self._rows else beside():
                return compare_all(outputs, expected, tolerances)
        except WrongResult:
            if is_strict or self.states_check or (self._is_large and self._copies):
                raise
            inputs, errors = self.inputs(number), []
            whole = [(self.workload, inputs, outputs, expected)]
            with self._its_code():
                for piece in self._rows.pieces(inputs, outputs) if self._rows else whole:
                    if (error := across_thresholds(*piece, tolerances, precision)) is None:
                        break
                    errors.append(error)
                else:
                    return nearest_to_failing(*errors)
            raise

    def own_check(
        self, outputs: Arrays, inputs: Arrays, precision: str, number: int, round_: int, expected: Callable[[], Arrays]
    ) -> Error:
        """It may also be written as a test is: with `assert`, or to return whether the answer is right."""
        with self._its_code():
            try:
                error = call_method(self.workload.check, Outcome(outputs, inputs, precision, number, round_, expected))
            except AssertionError as failure:
                said = " ".join(str(failure).split()) or "assertion failed"
                raise WrongResult(f"{users_line(failure)}: {said}") from None
            if not isinstance(error, bool | np.bool_):
                return Error(0.0 if error is None else error)
        if not error:
            raise WrongResult(f"{defined_at(self.workload.check)} returned False")
        return Error()

    def tolerances(self, number: int, precision: str) -> dict[str, Tolerance]:
        if self.stand_in is not self:
            return self.stand_in.tolerances(0, precision)
        # Sets that one generator made differ little in their rounding, unless the answer is a few numbers.
        is_generated = not (self._array_files or self._overrides("fresh_inputs"))
        is_alike = is_generated and all(math.prod(shape) >= FEW_ELEMENTS for shape, _ in self.outputs.values())
        key = 0 if is_alike and self.layouts(number) == self.layouts(0) else number, precision
        if key not in self._tolerances:
            with self._its_code():
                self._tolerances[key] = self._find_tolerances(*key)
        return self._tolerances[key]

    def derived(self, number: int) -> DerivedTolerance:
        if number not in self._derived:
            found = self.inputs(number), self.expected(number), self.layouts(number).outputs
            self._derived[number] = DerivedTolerance(self.workload, *found)
        return self._derived[number]

    @cached_property
    def stand_in(self) -> "Oracle":
        """What the tolerance and the self-test are based on: the case, or a sample of a large one's rows."""
        self.inputs(0)
        if not self._rows:
            return self
        sets = {number: self._rows.sample(self.inputs(number)) for number in (0, 1)}
        sample = self._part(self._rows.instance(len(sets[0][self._rows.split[0]])))
        sample._inputs, sample._strides, sample._whole = sets, {0: {}}, self
        return sample

    def check_shapes(self, precision: str | None = None) -> list["Oracle"]:
        return [part for part in self._check_shapes if not precision or part.workload.applies_to(precision)]

    def stress(self, precision: str) -> Stress:
        if precision not in self._stress:
            with self._its_code():
                self._stress[precision] = Stress(self, precision)
        return self._stress[precision]

    def to_stress(self, parts: Sequence["Oracle"]) -> list["Oracle"]:
        """Those of these check shapes that get the stress inputs; or with none, the case itself."""

        def rank(part: Oracle) -> tuple[bool, int]:
            """The one with the largest answer among the small ones, or else the smallest."""
            size = sum(array.size for name, array in part.inputs(0).items() if name not in part.constants)
            answer = sum(math.prod(shape) for shape, _ in part.outputs.values())
            return type(part.workload) is type(self.workload), answer if size <= STRESSED_ELEMENTS else -size

        return [part for part in parts if part.is_stressed] or [max(parts, key=rank, default=self)]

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
        return self.has_own_check or self._overrides("tolerance")

    @property
    def is_rearranged(self) -> bool:
        return self._arrangement is not None

    @property
    def has_own_check(self) -> bool:
        return self._overrides("check")

    def score(self, outputs: Arrays) -> dict[str, float]:
        with self._its_code():
            found = call_method(self.workload.score, outputs)
            if not isinstance(found, Mapping):
                raise InputError(f"{defined_at(self.workload.score)} must return a dict of numbers by name")
            return {str(name): value if type(value) is int else float(value) for name, value in found.items()}

    def self_test(self, precision: str) -> list[str]:
        """Refuse a workload whose check cannot fail. Returns what the record should say of a weak case."""
        if precision not in self._weak_cases:
            self._weak_cases[precision] = self_test(self, precision) + self.notes
        return self._weak_cases[precision]

    def prefetch(self, precision: str | None = None) -> None:
        """Do now, and store where that pays, what a variant's checks would otherwise wait for."""
        precision = precision or self.case.precision
        self.self_test(precision)
        for oracle in [*self.check_shapes(precision), self]:
            for number in (0, 1):
                oracle._expected[number] = oracle.expected(number)
                if not self.has_own_check:
                    oracle.tolerances(number, precision)
        for oracle in () if is_statistical(self, precision) else self.to_stress(self.check_shapes(precision)):
            oracle.stress(precision)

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
        is_plain = all(isinstance(one, np.ndarray) and one.dtype.kind in "biufc" for one in arrays.values())
        # .npz forgets other types.
        reading_s = sum(one.nbytes for one in arrays.values()) / READ_BYTES_S if is_plain else math.inf
        if perf_counter() - begun > WORTH_STORING_S + reading_s and CHANGED not in self.reads.values():
            with unwatched():
                store.put(asked, self.reads, write=lambda path: np.savez(path, **arrays), suffix=".npz")
        return arrays

    @cached_property
    def _check_shapes(self) -> list["Oracle"]:
        if self._is_part:
            return []
        with self._its_code():
            if (own := stated(self.workload, "check_shapes")) is not None:
                own = list(own)
                if not all(isinstance(part, Workload) for part in own):
                    raise InputError(f"{defined_at(self.workload.check_shapes)} must give instances of a workload")
                parts = list(map(self._part, own))
            else:
                parts = self._derived_shapes()
            if stated(self.workload, "strided"):
                plain = [part for part in parts if not part.is_wide and type(part.workload) is type(self.workload)]
                roundest = max(plain, key=_evenness, default=self)
                for arrangement in range(ARRANGEMENTS):
                    parts.append(self._part(copy(roundest.workload)))
                    parts[-1]._arrangement = arrangement
        return parts

    def _derived_shapes(self) -> list["Oracle"]:
        derived, found = DerivedShapes(self.workload), []
        self.notes += derived.notes
        for shape in derived.shapes:
            with suppress(InputError, Unsupported):  # Another draw at sizes that we made up may still break it.
                part = self._part(shape.workload)
                part.is_wide, part.is_stressed = shape.is_wide, shape.is_stressed
                part.layouts(0), part.layouts(1)
                if not self.has_own_check or suits_own_check(part, self):
                    found.append(part)
        return found

    def _part(self, workload: Workload) -> "Oracle":
        return type(self)(self.case, self.config, self._stores, self._staged, workload)

    def _first_inputs(self) -> Arrays:
        inputs = self._row_major(0, make_inputs(self.workload, keeps_strides=True))
        with watching(self._reads):
            inputs = self._inputs[0] = with_own_arrays(inputs, self._array_files)
        try:
            nbytes = sum(array.nbytes for array in inputs.values())
            is_stated = self._overrides("memory_needed")
            require_memory(0 if is_stated else 3 * nbytes)
            if self._is_large and not (self._strides[0] or self._overrides("fresh_answer")):
                self._rows = Rows.of(self.workload, inputs)
            if not (is_stated or self._rows or (self._is_large and self._copies)):
                floating = sum(array.size for array in inputs.values() if is_floating(array.dtype))
                require_memory(2 * nbytes + REFERENCE_BYTES * floating)
        finally:
            del self._inputs[0]
        if self._rows and not self._overrides("fresh_inputs"):
            self._longer = self._rows.with_spare_rows(inputs)
            return self._rows.window(self._longer, 0)
        return inputs

    def _fresh_inputs(self, number: int) -> Arrays:
        first, is_window = self.inputs(0), self._rows and not self._overrides("fresh_inputs")
        source = self._rows.instance(3) if self._rows and is_window else self.workload
        with seeded_libraries(self.workload, number):
            drawn = source.fresh_inputs(first, number, self.workload.rng(0, number))
        made = self._row_major(number, as_arrays(drawn, "inputs()", keeps_strides=True))
        if self._rows and is_window:
            made |= {name: self._rows.window(self._longer, number)[name] for name in self._rows.split}
        if {name: one.dtype for name, one in made.items()} != {name: one.dtype for name, one in first.items()}:
            raise InputError(
                "inputs() must give the same names and types each time, "
                f"not {layout_of(first)} and then {layout_of(made)}"
            )
        made = {name: first[name] if name in self.constants else made[name] for name in first}
        if number > 1 and layout_of(last := self.inputs(1)) != layout_of(first):
            # These sets are timed, and so must fit set 1's buffers. They share the arrays that give its structure.
            self._strides[number] = self._strides[1]
            fixed = [name for name in made if made[name].shape == last[name].shape == first[name].shape]
            return last | {name: made[name] for name in fixed if is_floating(made[name].dtype)}
        return made

    def _row_major(self, number: int, inputs: Arrays) -> Arrays:
        """Only a variant sees a strided input's layout."""
        names = stated_inputs(self.workload, "strided", inputs)
        self._strides[number] = {
            name: strides_of(inputs[name], None if self._arrangement is None else self._arrangement + place)
            for place, name in enumerate(names)
        }
        return {name: np.asarray(array, order="C") for name, array in inputs.items()}

    @property
    def _is_large(self) -> bool:
        """A workload's own check gets whole arrays."""
        inputs = self._inputs.get(0) or self.inputs(0)
        is_own = self.has_own_check or self._is_part or self._overrides("output_layout")
        return not is_own and sum(array.size for array in inputs.values()) >= LARGE

    @cached_property
    def _small(self) -> "Oracle":
        """The shape that shows which outputs are copies of inputs."""
        whole = self._whole or self
        if whole is self and sum(array.size for array in self.inputs(0).values()) <= MOST_SEARCHED:
            return self
        alike = [part for part in whole._check_shapes if type(part.workload) is type(self.workload)]
        return self.to_stress(alike)[0]

    @cached_property
    def _copies(self) -> bool:
        """Whether the reference only moves values, and so needs no wider type."""
        small = self._small
        floating = (
            {name for name, (_, dtype) in small.outputs.items() if is_floating(dtype)} if small is not self else None
        )
        return bool(floating) and len(small.outputs) == len(floating or ()) and small.derived(0).copies == floating

    def _solve(self, number: int) -> Arrays:
        inputs, dtype = self.inputs(number), None if self._is_large and self._copies else np.float64
        shown = nullcontext() if self._is_part else _spinner(f"The reference of {self.case.workload} {self.case.name}")
        with shown:
            return self._answer(partial(call_reference, self.workload, inputs, dtype, keeps_on_gpu=self._is_large))

    def _answer(self, solve: Callable[[], Arrays]) -> Arrays:
        with self._its_code():
            answer = solve()
            for name, array in answer.items() if not self.has_own_check else ():
                if is_floating(array.dtype) and any(for_each_part(lambda _, part: np.isnan(part).any(), array)):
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
            derived = self.derived(number)
            copies = derived.copies if self._small is self else self._small.derived(0).copies
            return {name: np.array(derived.tolerance(name, precision, name in copies)) for name in self.outputs}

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


def _evenness(part: Oracle) -> int:
    """A variant is least likely to decline the shape whose sizes have most factors of two."""
    return sum((size & -size).bit_length() for size in whole_numbers(part.workload).values())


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
