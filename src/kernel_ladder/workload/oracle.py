"""The oracle of a case: the right answers to its inputs, and the check. It lives in the parent, and uses no device."""

import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from copy import copy
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from kernel_ladder.arrays import Arrays, Layout, Layouts, for_each_part, layout_of
from kernel_ladder.config import Config
from kernel_ladder.errors import (
    InputError,
    Unsupported,
    WrongResult,
    call_method,
    defined_at,
    users_line,
)
from kernel_ladder.reads import Reads, merge
from kernel_ladder.workload import (
    Outcome,
    Tolerance,
    Workload,
    answer_layout,
    call_reference,
    require,
    stated,
    stated_layout,
)
from kernel_ladder.workload.cases import Case
from kernel_ladder.workload.check_shapes import ARRANGEMENTS, STRESSED_ELEMENTS, DerivedShapes
from kernel_ladder.workload.compare import Error, compare_all, nearest_to_failing
from kernel_ladder.workload.input_sets import InputSets
from kernel_ladder.workload.precision import is_floating, storage_type
from kernel_ladder.workload.self_test import is_statistical, needs_answer, self_test, suits_own_check
from kernel_ladder.workload.sizes import whole_numbers
from kernel_ladder.workload.stress import Stress
from kernel_ladder.workload.thresholds import across_thresholds
from kernel_ladder.workload.tolerance import FEW_ELEMENTS, MOST_SEARCHED, DerivedTolerance, typical_magnitude


class Oracle(InputSets):
    """For each set of inputs, the right answer and its tolerance. Each check shape has an oracle of its own."""

    def __init__(
        self, case: Case, config: Config, *, stores: bool = True, staged: bool = False, part: Workload | None = None
    ) -> None:
        super().__init__(case, config, stores=stores, staged=staged, part=part)
        self.is_wide = self.is_stressed = False  # as a check shape
        self.required = self.workload.required
        self._expected: dict[int, Arrays] = {}
        self._tolerances: dict[tuple[int, str], dict[str, Tolerance]] = {}
        self._derived: dict[int, DerivedTolerance] = {}
        self._layouts: dict[int, Layouts] = {}
        self._stress: dict[str, Stress] = {}
        self._weak_cases: dict[str, list[str]] = {}
        self._whole: Oracle | None = None  # that this is a sample of
        self.weaknesses: dict[str, set[str]] = {}  # by precision, as the self-test found them
        self.notes: list[str] = []  # on its check shapes

    @property
    def reads(self) -> Reads:
        return merge(super().reads, *(part._reads for part in vars(self).get("_check_shapes", ())))

    def layouts(self, number: int) -> Layouts:
        """They differ between sets only where sizes depend on the draw."""
        if number not in self._layouts:
            inputs = self.inputs(number)
            with self._its_code():
                outputs = stated_layout(self.workload) or answer_layout(self.expected(number), inputs)
            if not self._needs_wide_copies():  # Its reference ran in the inputs' own types.
                outputs = {name: (shape, self._small.outputs[name][1]) for name, (shape, _) in outputs.items()}
            self._layouts[number] = Layouts(layout_of(inputs), outputs, self._strides.get(number, self._strides[0]))
        return self._layouts[number]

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
            if is_strict or self.states_check or not self._needs_wide_copies():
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
                oracle.inputs(number)
                if oracle is not self or needs_answer(self, precision):
                    oracle._expected[number] = oracle.expected(number)
                if not self.has_own_check:
                    oracle.tolerances(number, precision)
        for oracle in () if is_statistical(self, precision) else self.to_stress(self.check_shapes(precision)):
            oracle.stress(precision)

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

    def _forget(self, number: int) -> None:
        super()._forget(number)
        for kept in (self._expected, self._derived, self._layouts):
            kept.pop(number, None)
        self._tolerances = {key: found for key, found in self._tolerances.items() if key[0] != number}

    def _needs_wide_copies(self) -> bool:
        return not (self._is_large and self._copies)

    def _part(self, workload: Workload) -> "Oracle":
        return type(self)(self.case, self.config, stores=self._stores, staged=self._staged, part=workload)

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
        inputs, dtype = self.inputs(number), np.float64 if self._needs_wide_copies() else None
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
