"""Stress sets: the stress inputs on which the reference is itself finite and right, each with its own tolerance."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from kernel_ladder.arrays import Arrays
from kernel_ladder.errors import InputError, WrongResult
from kernel_ladder.workload import (
    Tolerance,
    call_reference,
    names_in_reference,
    require,
    stated,
    stated_inputs,
    watch_reference,
)
from kernel_ladder.workload.compare import compare_all, undescribed
from kernel_ladder.workload.endless import EndlessReference
from kernel_ladder.workload.precision import is_floating, storage_type, with_parts
from kernel_ladder.workload.steps import ORDERINGS
from kernel_ladder.workload.stress_inputs import MILDEST_FIRST, Stressed, stress_inputs
from kernel_ladder.workload.thresholds import across_thresholds, apart, nudged
from kernel_ladder.workload.tolerance import (
    FP32,
    LONGEST_SUM,
    MARGIN,
    finer_than_fp32,
    fit,
    for_output,
    has_fractions,
    operand_roundoff,
    result_class,
    run_in,
    typical_magnitude,
)

if TYPE_CHECKING:
    from kernel_ladder.workload.oracle import Oracle

# The faults that stress shows are gross, so its tolerances are generous.
STRESS_MARGIN, LEAST_ROUNDINGS, LEAST_NUDGE = 8, 256, 32
# An element that a nudge moves by this share of its size depends on how ties and thresholds round. It must be finite.
JUMP = 1 / 8
MOST_SETS, MOST_COST, LEAST_SETS = 48, 1 << 25, 8
CAREFUL_NEAR_ZERO = {"expm1", "log1p"}
# A kernel finds a bin from the distance to the range's start, in which a tiny value is lost.
BINNINGS = {"histogram", "histogram2d", "histogramdd", "histc"}
# Before NumPy 2.5, these loop for ever inside LAPACK on an infinity, where nothing can stop them.
SINGULAR_VALUES = {"svd", "pinv", "lstsq", "polyfit"}


@dataclass
class StressSet:
    stressed: Stressed
    inputs: Arrays
    expected: Arrays
    unsteady: Arrays  # for each output, the elements that need only be finite
    tolerances: dict[str, Tolerance]


class Stress:
    """The stress sets of one shape in one class. They start from the oracle's set 1, which a check ends on."""

    def __init__(self, oracle: "Oracle", precision: str) -> None:
        self._oracle, self._precision, self._workload = oracle, precision, oracle.workload
        self._plain, self._layout = oracle.inputs(1), oracle.layouts(1).outputs
        self.sets: list[StressSet] = []
        self.why_none = self._choose_inputs()
        if self.why_none:
            return
        found = oracle.stored(("stress", precision, oracle.digest(1)), self._derive)
        for number, stressed in zip(range(int(found["tried"])), self._candidates(), strict=False):
            parts = [_entries(found, f"{number}/{part}/") for part in ("expected", "unsteady", "tolerance")]
            if parts[0]:
                tolerances = {name: Tolerance(*pair.tolist()) for name, pair in parts[2].items()}
                self.sets.append(StressSet(stressed, self._plain | stressed.changed, parts[0], parts[1], tolerances))
        self.sets.sort(key=lambda one: MILDEST_FIRST.index(one.stressed.family.name))
        if not self.sets:
            self.why_none = "the reference is right on none that keep what is special about the inputs"

    def check(self, one: StressSet, outputs: Arrays) -> None:
        """A workload's own check may allow other answers than the reference's, so it has the last word."""
        excused = {
            name: np.where(one.unsteady[name] & np.isfinite(got), got, one.expected[name])
            for name, got in outputs.items()
        }
        try:
            compare_all(outputs, excused, one.tolerances)
        except WrongResult:
            if self._oracle.has_own_check and self._own_check_accepts(outputs, one.inputs, one.expected):
                return
            if across_thresholds(self._workload, one.inputs, outputs, excused, one.tolerances, self._precision) is None:
                raise

    def _choose_inputs(self) -> str:
        """Returns why there is no stress, if there is none."""
        oracle, plain = self._oracle, self._plain
        size = sum(array.size for array in plain.values()) + sum(oracle.expected(1)[name].size for name in self._layout)
        self._count = min(LEAST_SETS, MOST_COST // max(1, size))
        if stated(self._workload, "stress") is not None:
            self._names = stated_inputs(self._workload, "stress", plain)
            for name in self._names:
                require(is_floating(plain[name].dtype) and plain[name].ndim, f"`stress` names {name}, no float array")
            if not self._names:
                return "the workload's `stress` names no input"
        else:
            self._names = [
                name
                for name, array in plain.items()
                if array.size > 1 and has_fractions(array) and name not in oracle.constants
            ]
        for name, steps in oracle.layouts(1).strides.items():  # Elements that share memory cannot differ.
            if (
                sum((size - 1) * step for size, step in zip(plain[name].shape, steps, strict=True))
                < plain[name].size - 1
                or 0 in steps
            ):
                self._names = [other for other in self._names if other != name]
        if not self._names:
            return "no input is an array of fractions that changes from call to call"
        if not self._count:
            return "the case is too large, and the variant takes no smaller shape"
        unread = self._unread_input()
        return f"the reference does not read {unread}, so that may have to agree with other inputs" if unread else ""

    def _candidates(self) -> Iterator[Stressed]:
        return stress_inputs(self._plain, self._oracle.inputs(0), self._names, self._precision)

    def _derive(self) -> Arrays:
        _, steps = watch_reference(self._workload, self._plain)
        self._calls, found, tried, usable = steps.names, Arrays(), 0, 0
        cost = steps.cost + sum(array.size for array in self._plain.values())
        wanted = min(MOST_SETS, max(self._count, MOST_COST // cost))
        endless: set[str] = set()  # families
        for number, stressed in enumerate(self._candidates()):
            tried, parts = number + 1, None
            try:
                with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                    parts = None if stressed.family.name in endless else self._judge(stressed)
            except EndlessReference:
                endless.add(stressed.family.name)
            except Exception:  # Values that we made up may break any assumption of the reference's.
                pass
            for part, arrays in (parts or {}).items():
                found |= {f"{number}/{part}/{name}": array for name, array in arrays.items()}
            usable += bool(parts)
            if usable == wanted or tried == 2 * wanted:
                break
        return found | {"tried": np.array(tried)}

    def _unread_input(self) -> str | None:
        """Such as a saved mean, which the reference works out again. A kernel may rely on it, so none may change."""
        expected = self._oracle.expected(1)
        floating = [name for name, array in self._plain.items() if is_floating(array.dtype) and array.size > 1]
        for name in floating if len(floating) > 1 and stated(self._workload, "stress") is None else ():
            other = np.flip(self._plain[name].astype(with_parts(self._plain[name].dtype, float))) * 1.25 + 0.25
            try:
                with np.errstate(all="ignore"):
                    answer = call_reference(self._workload, self._plain | {name: other}, np.float64)
            except Exception:
                continue
            if all(np.array_equal(answer[key], expected[key]) for key in self._layout):
                return name
        return None

    def _judge(self, stressed: Stressed) -> dict[str, Arrays] | None:
        """The answer, its unsteady elements and its tolerances; or None where no variant can be held to it."""
        inputs, is_exact = self._plain | stressed.changed, False
        if stressed.family.name == "tiny" and self._calls & BINNINGS:
            return None
        if SINGULAR_VALUES & {*self._calls, *names_in_reference(self._workload)}:
            if stressed.family.name == "masked":
                return None
            with np.errstate(divide="raise", over="raise"):
                call_reference(self._workload, inputs, np.float64)
        if stressed.family.name == "tied":  # Where every step is exact, even a threshold must be met exactly.
            want, steps = watch_reference(self._workload, inputs)
            is_exact = bool(steps.cost) and not steps.is_inexact and result_class(self._precision).roundoff <= FP32
        else:
            want = call_reference(self._workload, inputs, np.float64)
        if not all(self._is_finite(name, want[name], stressed) for name in self._layout):
            return None
        if self._calls & ORDERINGS and self._depends_on_order_of_ties(inputs, want):
            return None
        trial = self._trial(inputs, stressed)
        given = {name: trial[name].astype(dtype) for name, (_, dtype) in self._layout.items()}
        if self._oracle.has_own_check and not self._own_check_accepts(given, inputs, want):
            return None
        runs = [] if is_exact else [run_in("fp64", self._workload, inputs | one) for one in self._nudged(inputs)]
        unsteady, tolerances = {}, {}
        for name in self._layout:
            judged = self._judge_output(name, want[name], trial[name], [run[name] for run in runs], stressed)
            if judged is None:
                return None
            unsteady[name], tolerances[name] = judged[0], np.array(judged[1])
        return {"expected": want, "unsteady": unsteady, "tolerance": tolerances}

    def _judge_output(
        self, name: str, want: np.ndarray, trial: np.ndarray, runs: list[np.ndarray], stressed: Stressed
    ) -> tuple[np.ndarray, Tolerance] | None:
        own_type, precision = np.dtype(self._layout[name][1]), self._precision
        if not is_floating(own_type):
            unsteady = np.any([want != run for run in (want, *runs)], axis=0)
            return (unsteady, Tolerance(0.0)) if (unsteady | (trial == want)).all() else None
        if not all(_agrees_on_finite(run, want) for run in (trial, *runs)):
            return None
        floor, typical = self._floor(name, stressed), typical_magnitude(want)
        far = JUMP * (np.abs(want) + typical + floor.absolute)
        unsteady = np.any([apart(run, want) > far for run in (want, *runs)], axis=0)
        fits = [fit(want, np.where(unsteady, want, run), typical, self._fitted_as) for run in runs or [want]]
        found = np.maximum(STRESS_MARGIN * np.max(fits, axis=0), [floor.relative, floor.relative * typical])
        found[1] = max(found[1], floor.absolute)
        # An error that no nudge explains is the reference's own, as when it takes a variance by the mean square.
        error = apart(trial, want)
        if (~unsteady & (error > (found[1] + found[0] * np.abs(want)) / 3)).any() or (error > far).mean() > 0.1:
            return None
        return unsteady | (found[0] > 2 * JUMP), for_output(Tolerance(*(found * self._shrink)), own_type, precision)

    def _is_finite(self, name: str, want: np.ndarray, stressed: Stressed) -> bool:
        """Also in the output's type. It may be infinite where it always is, and pass a mask's -inf on."""
        shape, dtype = self._layout[name]
        if want.shape != tuple(shape) or not is_floating(dtype):
            return want.shape == tuple(shape)
        held = (2 * want).astype(storage_type(self._precision, dtype, is_output=True)).astype(dtype)
        is_meant = want == self._oracle.expected(1)[name]
        for array in (array for array in stressed.changed.values() if array.shape == want.shape):
            is_masked = array == -np.inf
            is_meant |= (want == -np.inf) & is_masked & ~is_masked.all(-1, keepdims=True)
        return bool((np.isfinite(held) | is_meant).all())

    def _trial(self, inputs: Arrays, stressed: Stressed) -> Arrays:
        """The reference in the declared precision. One large input is no excuse for squaring it in fp16."""
        is_one_large = stressed.family.name == "large" and len(stressed.changed) == 1
        is_wide_inside = is_one_large and self._precision == "fp16" and self._workload.reference_backend == "numpy"
        return run_in(self._fitted_as, self._workload, inputs, by_steps=not is_wide_inside)

    def _nudged(self, inputs: Arrays) -> Iterator[Arrays]:
        """Moved by as much as a running sum errs."""
        amount = max(max(LEAST_NUDGE, MARGIN + self._depth**0.5 / 2) * FP32, min(self._slack, 2.0**-8))
        amount = max(amount, operand_roundoff(self._plain, self._precision))
        names = [name for name, array in self._plain.items() if has_fractions(array)]
        has_few = min(self._oracle.expected(1)[name].size for name in self._layout) < 64
        return nudged(inputs, names, amount, seeds=3 if has_few else 1)

    def _depends_on_order_of_ties(self, inputs: Arrays, want: Arrays) -> bool:
        """Whether the answer changes when equal values are set apart, in favour of the first or of the last."""
        for sign in (1, -1):
            tilted = {}
            for name in self._names:
                values = inputs[name].astype(with_parts(inputs[name].dtype, float))
                size = np.abs(values[np.isfinite(values)]).max(initial=0) or 1
                ramp = np.linspace(0, sign * size * 2.0**-30, values.size).reshape(values.shape)
                tilted[name] = np.maximum(values, -1024 * size) + ramp
            answer = call_reference(self._workload, inputs | tilted, np.float64)
            for name in self._layout:
                slack = 1e-4 * (np.abs(want[name]) + typical_magnitude(want[name])) * is_floating(want[name].dtype)
                if (apart(answer[name], want[name]) > slack + self._plain_tolerances[name].absolute).any():
                    return True
        return False

    def _floor(self, name: str, stressed: Stressed) -> Tolerance:
        """Sums of equal values round one way. An error that plain inputs allow is never blamed, as 1 + erf(x) has."""
        relative = max((LEAST_ROUNDINGS + min(self._depth, 1 << 14) / 2) * FP32, MARGIN * self._slack)
        plain = self._plain_tolerances[name].absolute + self._slack * typical_magnitude(self._oracle.expected(1)[name])
        is_careful = stressed.family.name == "tiny" and self._calls & CAREFUL_NEAR_ZERO
        return Tolerance(relative, 0.0 if is_careful else 2 * plain)

    @cached_property
    def _fitted_as(self) -> str:
        """Classes that are finer than fp32 have its stress sets, with smaller tolerances."""
        return self._precision if finer_than_fp32(self._precision) == 1 else "fp32"

    @cached_property
    def _shrink(self) -> float:
        return 1 if self._slack else finer_than_fp32(self._precision)

    @cached_property
    def _depth(self) -> float:
        """The longest sum that a kernel may have."""
        axes = (size for array in self._plain.values() for size in array.shape)
        return min(LONGEST_SUM, max([*self._oracle.derived(0).depths.values(), *axes]))

    @cached_property
    def _plain_tolerances(self) -> dict[str, Tolerance]:
        derived = self._oracle.derived(0)
        return {name: derived.tolerance(name, self._fitted_as, is_copy=False) for name in self._layout}

    @cached_property
    def _slack(self) -> float:
        """The error that a workload's own tolerance or check allows, as a share of an element, to a factor of 4."""
        expected = self._oracle.expected(1)
        for share in 4.0 ** -np.arange(1, 12) if self._oracle.states_check else ():
            outputs = {}
            for name, (_, dtype) in self._layout.items():
                moved = share * (np.abs(expected[name]) + typical_magnitude(expected[name])) / 2
                outputs[name] = np.asarray(expected[name] + moved if is_floating(dtype) else expected[name])
            try:
                with undescribed():
                    self._oracle.check(1, outputs, self._precision, is_strict=True)
            except WrongResult:
                continue
            return float(4 * share)
        return 0.0

    def _own_check_accepts(self, outputs: Arrays, inputs: Arrays, expected: Arrays) -> bool:
        try:
            with undescribed(), np.errstate(all="ignore"):
                self._oracle.own_check(outputs, inputs, self._precision, 1, 1, lambda: expected)
        except (WrongResult, InputError):
            return False
        return True


def _agrees_on_finite(got: np.ndarray, want: np.ndarray) -> bool:
    return got.shape == want.shape and bool(np.where(np.isfinite(want), np.isfinite(got), got == want).all())


def _entries(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
