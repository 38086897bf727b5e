"""The derived tolerance: a multiple of how far the reference moves when it is run in the declared precision."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial

import ml_dtypes
import numpy as np

from kernel_ladder.arrays import Arrays, Layout
from kernel_ladder.errors import Unsupported
from kernel_ladder.workload import Tolerance, Workload, call_reference
from kernel_ladder.workload.compare import largest_error
from kernel_ladder.workload.precision import PRECISIONS, is_floating, storage_type

FP32 = PRECISIONS["fp32"].roundoff
# For the worst element of another, equally honest, arithmetic.
MARGIN = 4
# Roundings that any fp32 answer may be off by: a reference may be luckier than exp2(x * log2(e)) or 1 + erf(x).
LEAST_ROUNDINGS = 64
# In an answer with fewer elements than this, one run may be close by luck.
FEW_ELEMENTS, MORE_RUNS = 1024, 6
# Elements in all those runs. So long a sum gets a margin that luck cannot use up.
MOST_NUDGED = 1 << 26
# A running sum in fp32 stalls beyond this, so no right kernel has one.
LONGEST_SUM = 1 << 20
SAMPLE = 1 << 18


class DerivedTolerance:
    def __init__(self, workload: Workload, inputs: Arrays, expected: Arrays, layout: Layout) -> None:
        self._workload, self._inputs, self._expected, self._layout = workload, inputs, expected, layout

    def tolerance(self, name: str, precision: str) -> Tolerance:
        want, own_type = self._expected[name], np.dtype(self._layout[name][1])
        if not is_floating(own_type):
            return Tolerance(0.0)
        typical = typical_magnitude(want)
        # NumPy sums in pairs or in blocks. A running sum errs more, by the root of its length.
        root = math.sqrt(min(self._depths[name], LONGEST_SUM))
        growth, least = MARGIN + root / 2, (LEAST_ROUNDINGS + 2 * root) * FP32
        relative, absolute = (growth * part for part in _fit(want, [run[name] for run in self._runs], typical, FP32))
        relative, absolute = max(relative, least), max(absolute, least * typical)
        roundoff = PRECISIONS[precision].roundoff
        if roundoff < FP32:  # The same roundings, each smaller, in the reference and in the variant.
            shrink = 2 * max(roundoff, PRECISIONS["fp64"].roundoff) / FP32
            relative, absolute = relative * shrink, absolute * shrink
        elif roundoff > FP32:
            more = _fit(want, [self._narrow_run(precision)[name]], typical, roundoff, precision)
            relative, absolute = relative + MARGIN * more[0], absolute + MARGIN * more[1]
        # The output's own rounding, and values too small for it.
        for info in (ml_dtypes.finfo(own_type), ml_dtypes.finfo(storage_type(precision, own_type))):
            relative = max(relative, float(info.eps))
            absolute = max(absolute, float(info.smallest_subnormal if info.bits < 32 else info.tiny))
        return Tolerance(relative, absolute)

    @cached_property
    def _runs(self) -> list[Arrays]:
        runs = [self._in_fp32(self._inputs)]
        if min(array.size for array in self._expected.values()) < FEW_ELEMENTS:
            rng = np.random.default_rng(0)
            for _ in range(min(MORE_RUNS, MOST_NUDGED // max(1, sum(one.size for one in self._inputs.values())))):
                nudged = {
                    name: array * (1 + rng.uniform(-FP32, FP32, array.shape))
                    for name, array in self._inputs.items()
                    if is_floating(array.dtype)
                }
                with suppress(Exception):  # It may insist on whole numbers, or on symmetry.
                    runs.append(call_reference(self._workload, {**self._inputs, **nudged}, np.float64))
        return runs

    @cached_property
    def _depths(self) -> dict[str, float]:
        """How many inputs meet in one output: the outputs that one input moves, times the inputs for each output."""
        floating = {name: array for name, array in self._inputs.items() if is_floating(array.dtype) and array.size > 1}
        name = max(floating, key=lambda key: floating[key].size, default=None)
        if name is None:
            return {
                key: max(array.size for array in self._inputs.values()) / max(1, want.size)
                for key, want in self._expected.items()
            }
        changed = floating[name].astype(np.float32)
        changed.reshape(-1)[changed.size // 2] += changed.reshape(-1)[:SAMPLE].std() * 3
        try:
            moved, first = self._in_fp32({**self._inputs, name: changed}), self._runs[0]
        except Exception:  # The change broke what the reference assumes, as of a matrix that it factors.
            return dict.fromkeys(self._expected, changed.size)
        return {
            key: max(1, int(np.count_nonzero(moved[key] != first[key]))) * changed.size / max(1, first[key].size)
            for key in first
        }

    def _narrow_run(self, precision: str) -> Arrays:
        def rounded(array: np.ndarray) -> np.ndarray:
            if not is_floating(array.dtype):
                return array
            if precision == "tf32":  # Tensor cores cut the last bits off.
                return np.asarray(array.astype(np.float32).view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
            return array.astype(storage_type(precision, array.dtype))

        with np.errstate(all="ignore"):
            answer = self._in_fp32({name: rounded(array) for name, array in self._inputs.items()})
            return {name: rounded(array) for name, array in answer.items()}

    def _in_fp32(self, inputs: Arrays) -> Arrays:
        with np.errstate(all="ignore"):
            return call_reference(self._workload, inputs, np.float32)


def typical_magnitude(array: np.ndarray) -> float:
    """The median of the finite elements that are not zero, from a sample of them."""
    flat = array.reshape(-1)
    sample = flat if flat.size <= SAMPLE else flat[np.random.default_rng(0).integers(flat.size, size=SAMPLE)]
    sizes = np.abs(sample.astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0


def _fit(
    want: np.ndarray, runs: list[np.ndarray], typical: float, roundoff: float, precision: str = "fp32"
) -> tuple[float, float]:
    """The smallest (relative, absolute) that covers the runs: the absolute part from the smaller half of the answer.

    A sum that cancels errs as much near zero as anywhere. A softmax errs in proportion.
    """
    flat_want = want.reshape(-1)

    def worst(error: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> float:
        def of_part(got: np.ndarray, part: slice) -> np.ndarray:
            size = np.abs(flat_want[part], dtype=np.float64)
            apart = np.abs(np.subtract(got[part], flat_want[part], dtype=np.float64))
            return np.where(np.isfinite(size), error(apart, size), 0)

        return float(np.max([largest_error(want.size, partial(of_part, run.reshape(-1))) for run in runs]))

    tiniest = float(ml_dtypes.finfo(storage_type(precision, np.float32)).smallest_subnormal)
    absolute = max(worst(lambda apart, size: np.where(size <= typical, apart, 0)), roundoff * typical, tiniest)
    relative = worst(lambda apart, size: np.maximum(apart - absolute, 0) / np.maximum(size, max(typical, tiniest)))
    if not math.isfinite(absolute + relative):
        raise Unsupported(
            f"the reference itself overflows in {precision}, so no tolerance follows from it; "
            "scale the inputs, or give the workload a tolerance"
        )
    return max(relative, roundoff), absolute
