"""The derived tolerance: a multiple of how far the reference moves in the declared precision, and by a rounding."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from kernel_ladder.arrays import LARGE, Arrays, InParts, Layout, for_each_part
from kernel_ladder.errors import Unsupported
from kernel_ladder.workload import Tolerance, Workload, call_reference, follow_reference
from kernel_ladder.workload.compare import distance
from kernel_ladder.workload.precision import (
    PRECISIONS,
    Precision,
    is_floating,
    precision_of,
    satisfies,
    storage_type,
    with_parts,
)
from kernel_ladder.workload.steps import Steps

FP32 = PRECISIONS["fp32"].roundoff
# For the worst element of another, equally honest, arithmetic.
MARGIN = 4
# Roundings that any fp32 answer may be off by: a reference may be luckier than exp2(x * log2(e)) or 1 + erf(x).
LEAST_ROUNDINGS = 64
# A library's erf may be a dozen roundings off, as in PyTorch's GELU on a CPU, and 1 + erf(x) cancels to leave that.
ERROR_FUNCTIONS, ERF_FACTOR = {"erf", "erfc", "ndtr", "special_erf", "special_erfc", "special_ndtr"}, 8
# In an answer with fewer elements than this, one run may be close by luck.
FEW_ELEMENTS, MORE_RUNS = 1024, 6
# Elements in all those runs. So long a sum gets a margin that luck cannot use up.
MOST_NUDGED = 1 << 26
# A running sum in fp32 stalls beyond this, so no right kernel has one.
LONGEST_SUM = 1 << 20
# An element that one rounding moves by this share of its size has crossed a threshold, which says nothing of the rest.
JUMP = 2.0**-8
# The same in 16 bits, in roundings; and those that are allowed for instead.
NARROW_JUMP, NARROW_ROUNDINGS = 48, 4
SAMPLE = 1 << 18
MOST_SEARCHED = 1 << 20  # inputs, among which each element of an answer is looked for
Fit = dict[str, np.ndarray]  # for each floating-point output, (relative, absolute)


class DerivedTolerance:
    def __init__(self, workload: Workload, inputs: Arrays, expected: Arrays, layout: Layout) -> None:
        self._workload, self._inputs, self._expected, self._layout = workload, inputs, expected, layout
        self._floating = [name for name, (_, dtype) in layout.items() if is_floating(dtype)]
        self._narrow_fits: dict[str, Fit] = {}
        self._calls: set[str] = set()  # of the run in fp32

    def tolerance(self, name: str, precision: str, is_copy: bool) -> Tolerance:
        """`is_copy` for an output that holds only values of the inputs."""
        own_type = np.dtype(self._layout[name][1])
        if not is_floating(own_type):
            return Tolerance(0.0)
        if is_copy:
            own, given = PRECISIONS[precision], precision_of(*(array.dtype for array in self._inputs.values()))
            if precision == given or satisfies(precision, precision_of(own_type)):
                return Tolerance(self._constants_error(name))
            return Tolerance(2 * own.roundoff, float(ml_dtypes.finfo(own.dtype).smallest_subnormal))
        measured, moved, root = self._in_fp32[0][name], self._nudged_fit.get(name), math.sqrt(self.depths[name])
        # NumPy sums in pairs or in blocks, and a running sum errs more, by the root of its length. Where the reference
        # has a running sum itself, as in a scan, its error is far above a rounding's effect, and must not grow twice.
        is_explained = moved is not None and (measured <= (MARGIN + 4 * root) * moved).all()
        short = np.clip(measured, moved, 3 * moved) if moved is not None and is_explained else measured
        found = np.maximum((MARGIN + max(MARGIN, root / 2)) * short, 1.5 * MARGIN * measured)
        found *= 2 if self._expected[name].size < FEW_ELEMENTS else 1
        found = np.maximum(found, (LEAST_ROUNDINGS + 2 * root) * FP32 * np.array([1, self._typical[name]]))
        found[1] *= ERF_FACTOR if self._calls & ERROR_FUNCTIONS else 1
        if PRECISIONS[precision].roundoff > FP32:
            found = found + MARGIN * self._narrow_fit(precision)[name]
        return for_output(Tolerance(*(found * finer_than_fp32(precision))), own_type, precision)

    @cached_property
    def copies(self) -> set[str]:
        """The outputs that only move values, as a sort or a gather does: any last bits of the inputs reappear."""
        found: set[str] = set()
        exact = [name for name in self._floating if name in self._in_fp32[2]]
        if exact and sum(array.size for array in self._inputs.values()) <= MOST_SEARCHED:
            with suppress(Exception):
                nudged = next(self._nudged(FP32, 1))
                values = np.concatenate([np.abs(array).reshape(-1) for array in nudged.values()])
                answer = call_reference(self._workload, self._inputs | nudged, np.float64)
                for name in exact:
                    is_changed = answer[name] != self._expected[name]
                    constants = np.unique(answer[name][~is_changed])
                    if (
                        is_changed.any()
                        and constants.size <= 4
                        and np.isin(abs(answer[name][is_changed]), values).all()
                    ):
                        found.add(name)
        return found

    def _constants_error(self, name: str) -> float:
        """0, unless the answer also holds a constant that its type must round, such as a mask's -1e30."""
        own_type = np.dtype(self._layout[name][1])
        is_held = for_each_part(lambda _, part: (part.astype(own_type) == part).all(), self._expected[name])
        return 0.0 if all(is_held) else float(ml_dtypes.finfo(own_type).eps) / 2

    @property
    def depths(self) -> dict[str, float]:
        return self._in_fp32[1]

    @cached_property
    def _typical(self) -> dict[str, float]:
        return {name: typical_magnitude(self._expected[name]) for name in self._floating}

    @cached_property
    def _in_fp32(self) -> tuple[Fit, dict[str, float], set[str]]:
        """The run's error, each output's depth, and the outputs in which it has no error."""
        first = run_in("fp32", self._workload, self._inputs, calls=self._calls)
        exact = {
            name
            for name in self._floating
            if all(
                for_each_part(
                    lambda _, got, want: (got == want.astype(got.dtype)).all(), first[name], self._expected[name]
                )
            )
        }
        return self._fit([first], "fp32"), self._depths(first), exact

    @cached_property
    def _nudged_fit(self) -> Fit:
        try:
            return self._fit(self._nudged_runs(FP32), "fp32", JUMP)
        except Exception:  # It may insist on whole numbers, or on symmetry.
            return {}

    def _narrow_fit(self, precision: str) -> Fit:
        """With rounded inputs and outputs; with rounding between the steps; and with inputs moved by a rounding."""
        if precision not in self._narrow_fits:
            given, roundoff = operands(self._inputs, precision), result_class(precision).roundoff
            found = self._fit([run_in(precision, self._workload, given, by_steps=False)], precision)
            base = dict(found)
            for runs in (
                (run_in(precision, self._workload, one) for one in [given]),
                self._nudged_runs(0.75 * operand_roundoff(self._inputs, precision)),
            ):
                with suppress(Exception):  # Nor need it run in 16 bits at all.
                    for name, more in self._fit(runs, precision).items():
                        one = roundoff * np.array([1, self._typical[name]])
                        is_jump = (more > np.maximum(NARROW_JUMP * one, MARGIN * base[name])).any()
                        found[name] = np.maximum(found[name], NARROW_ROUNDINGS * one if is_jump else more)
            self._narrow_fits[precision] = found
        return self._narrow_fits[precision]

    def _nudged(self, amount: float, count: int) -> Iterator[Arrays]:
        """The inputs that hold fractions, with each element moved at random by up to this share."""
        rng = np.random.default_rng(0)
        names = [name for name, array in self._inputs.items() if array.ndim and has_fractions(array)]
        for _ in range(count if names else 0):
            nudged = {name: self._inputs[name].astype(with_parts(self._inputs[name].dtype, float)) for name in names}
            for flat in (array.reshape(-1) for array in nudged.values()):
                factors = 1 + rng.uniform(-amount, amount, min(flat.size, 65537))  # a prime, which no row follows
                for start in range(0, flat.size, factors.size):
                    flat[start : start + factors.size] *= factors[: flat.size - start]
            yield nudged

    def _nudged_runs(self, amount: float) -> Iterator[Arrays]:
        has_few = min(self._expected[name].size for name in self._floating) < FEW_ELEMENTS
        more = min(MORE_RUNS, MOST_NUDGED // max(1, sum(one.size for one in self._inputs.values())))
        for nudged in self._nudged(amount, max(1, more * has_few)):
            yield run_in("fp64", self._workload, self._inputs | nudged)

    def _fit(self, runs: Iterable[Arrays], precision: str, jump: float = math.inf) -> Fit:
        found: Fit = {}
        for run in runs:
            for name in self._floating:
                fitted = fit(self._expected[name], run[name], self._typical[name], precision, jump)
                found[name] = np.maximum(found.get(name, 0), fitted)
        if not all(np.isfinite(pair).all() for pair in found.values()):
            raise Unsupported(
                f"the reference itself overflows in {precision}, so no tolerance follows from it; "
                "scale the inputs, or give the workload a tolerance"
            )
        return found

    def _depths(self, first: Arrays) -> dict[str, float]:
        """How many inputs meet in one output: the outputs that one input moves, times the inputs for each output."""
        floating = {name: array for name, array in self._inputs.items() if is_floating(array.dtype) and array.size > 1}
        name = max(floating or self._inputs, key=lambda key: self._inputs[key].size)
        size, counts = self._inputs[name].size, dict.fromkeys(self._floating, 1)
        if floating:
            changed = {
                key: array.astype(with_parts(array.dtype, np.float32))
                for key, array in floating.items()
                if key == name or (array.size == size < LARGE and has_fractions(array))
            }
            for array in changed.values():
                array.reshape(-1)[size // 2] += 3 * (typical_magnitude(array) or 1)
            try:
                moved = run_in("fp32", self._workload, self._inputs | changed)
                for key in counts:
                    found = for_each_part(lambda _, one, other: np.count_nonzero(one != other), moved[key], first[key])
                    counts[key] = max(1, int(sum(found)))
            except Exception:  # The change broke what the reference assumes, as of a matrix that it factors.
                counts = {key: first[key].size for key in counts}
        return {key: min(LONGEST_SUM, count * size / max(1, first[key].size)) for key, count in counts.items()}


def run_in(
    precision: str, workload: Workload, inputs: Arrays, by_steps: bool = True, calls: set[str] | None = None
) -> Arrays:
    """The reference in a class, on `operands`. `by_steps` rounds between its steps, and not just at its end.

    `calls` gets the names of those steps.
    """
    own = result_class(precision)
    narrow = np.dtype(own.dtype or float) if own.roundoff > FP32 and precision != "tf32" else None
    wide = np.dtype(np.float32 if own.roundoff >= FP32 else np.float64)
    is_torch, kept = workload.reference_backend == "torch", narrow if narrow and by_steps else wide
    if kept == np.float64 and not is_torch:
        with np.errstate(all="ignore"):
            return call_reference(workload, inputs, wide)
    steps = Steps(kept, allows_tf32=precision == "tf32", names=set() if calls is None else calls)
    with np.errstate(all="ignore"):
        answer = follow_reference(workload, inputs, kept if is_torch else wide, steps, keeps_on_gpu=True)
    if own.roundoff <= FP32:
        return answer
    return {
        name: _Rounded(one, own.name) if isinstance(one, InParts) else rounded(one, own.name)
        for name, one in answer.items()
    }


def operands(inputs: Arrays, precision: str) -> Arrays:
    """As a variant of this class may be given them."""
    is_kept = PRECISIONS[precision].roundoff <= FP32 or _has_own_fp8(inputs, precision)
    return inputs if is_kept else {name: rounded(array, precision) for name, array in inputs.items()}


def operand_roundoff(inputs: Arrays, precision: str) -> float:
    return (result_class(precision) if _has_own_fp8(inputs, precision) else PRECISIONS[precision]).roundoff


def _has_own_fp8(inputs: Arrays, precision: str) -> bool:
    """Operands that are in 8 bits already lose nothing more, and wider inputs beside them are scales."""
    return precision == "fp8" == precision_of(*(array.dtype for array in inputs.values()))


def rounded(array: np.ndarray, precision: str) -> np.ndarray:
    if not is_floating(array.dtype) or (array.dtype.kind == "c" and precision != "tf32"):
        return array
    if precision == "tf32":  # Tensor cores cut the last bits off.
        wide = array.astype(with_parts(array.dtype, np.float32)).reshape(-1)
        return (wide.view(np.uint32) & np.uint32(0xFFFFE000)).view(wide.dtype).reshape(array.shape)
    with np.errstate(all="ignore"):
        return array.astype(storage_type(precision, array.dtype))


class _Rounded(InParts):
    def __init__(self, array: InParts, precision: str) -> None:
        super().__init__(array.shape, array.dtype, array.step)
        self._array, self._precision = array, precision

    def read(self, start: int) -> np.ndarray:
        return rounded(self._array.read(start), self._precision)


def result_class(precision: str) -> Precision:
    return PRECISIONS[PRECISIONS[precision].results or precision]


def finer_than_fp32(precision: str) -> float:
    """For fp64 there are the same roundings, each smaller, in the reference and in the variant."""
    roundoff = PRECISIONS[precision].roundoff
    return 2 * max(roundoff, PRECISIONS["fp64"].roundoff) / FP32 if roundoff < FP32 else 1


def for_output(found: Tolerance, own_type: np.dtype, precision: str) -> Tolerance:
    """At least the output's own rounding, and values too small for it."""
    relative, absolute = found
    for info in map(ml_dtypes.finfo, (own_type, storage_type(precision, own_type, is_output=True))):
        relative = max(relative, float(info.eps))
        absolute = max(absolute, float(info.smallest_subnormal if info.bits < 32 else info.tiny))
    return Tolerance(float(relative), float(absolute))


def has_fractions(array: np.ndarray) -> bool:
    """Whole numbers in a floating type are labels, indices or a mask, which must stay as they are."""
    if not is_floating(array.dtype):
        return False
    sample = _sample(array, 4096).astype(with_parts(array.dtype, float))
    sample = sample[np.isfinite(sample) & (np.abs(sample) < 2**30)]
    return bool((sample != sample.round()).any())


def typical_magnitude(array: np.ndarray) -> float:
    """The median of the finite elements that are not zero, from a sample of them."""
    sizes = np.abs(_sample(array, SAMPLE)).astype(np.float64, copy=False)
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    return float(np.partition(sizes, sizes.size // 2)[sizes.size // 2]) if sizes.size else 0.0


def fit(want: np.ndarray, got: np.ndarray, typical: float, precision: str, jump: float = math.inf) -> np.ndarray:
    """The smallest (relative, absolute) that covers a run: the absolute part from the smaller half of the answer.

    A sum that cancels errs as much near zero as anywhere. A softmax errs in proportion.
    """

    def worst(error: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> float:
        def of_part(_: slice, right: np.ndarray, found: np.ndarray) -> Any:
            size, apart = np.abs(right).astype(np.float64, copy=False), distance(found, right)
            counts = np.isfinite(size) if jump == math.inf else apart <= jump * (size + typical)
            return np.where(counts, error(apart, size), 0).max()

        return float(np.max(for_each_part(of_part, want, got), initial=0))

    own = result_class(precision)
    tiniest = float(ml_dtypes.finfo(own.dtype).smallest_subnormal)
    absolute = max(worst(lambda apart, size: apart * (size <= typical)), own.roundoff * typical, tiniest)
    relative = worst(lambda apart, size: (apart - absolute) / np.maximum(size, max(typical, tiniest)))
    return np.array([max(relative, own.roundoff), absolute])


def _sample(array: Any, count: int) -> np.ndarray:
    if isinstance(array, InParts):
        starts = np.unique(np.linspace(0, array.size - 1, 8).astype(int) // array.step) * array.step
        array = np.concatenate([array.read(int(start)) for start in starts])
    flat = array.reshape(-1)
    return flat if flat.size <= count else flat[np.random.default_rng(0).integers(flat.size, size=count)]
