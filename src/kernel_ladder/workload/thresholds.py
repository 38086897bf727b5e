"""Elements that an honest rounding may put on either side of a threshold, as in quantising, binning or an argmin."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kernel_ladder.arrays import Arrays, for_each_part
from kernel_ladder.errors import WrongResult
from kernel_ladder.workload import Tolerance, Workload, watch_reference
from kernel_ladder.workload.compare import Error, compare_all, distance, undescribed
from kernel_ladder.workload.precision import is_floating, precision_of, satisfies, with_parts
from kernel_ladder.workload.tolerance import (
    FP32,
    JUMP,
    MARGIN,
    finer_than_fp32,
    has_fractions,
    operand_roundoff,
    run_in,
    typical_magnitude,
)

ROUNDINGS = 256  # far more than a kernel errs by, so that a move at random still crosses what that error did
FEW = 1 / 32  # the share of an answer that may have jumped, beside integers that are only a little off


def across_thresholds(
    workload: Workload,
    inputs: Arrays,
    outputs: Arrays,
    expected: Arrays,
    tolerances: Mapping[str, Tolerance],
    precision: str,
) -> Error | None:
    """The error of a result that is wrong only where the reference jumps as far when its inputs move. Else None."""
    with suppress(WrongResult), undescribed():
        return compare_all(outputs, expected, tolerances)
    if any(_has_many_wrong(outputs[name], expected[name], tolerance) for name, tolerance in tolerances.items()):
        return None
    given = precision_of(*(array.dtype for array in inputs.values()))
    amount = max(ROUNDINGS * FP32 * finer_than_fp32(precision), MARGIN * operand_roundoff(inputs, precision))
    excused = {name: np.asarray(expected[name]) for name in tolerances}
    reach: dict[str, Any] = dict.fromkeys(tolerances, 0)
    try:
        if satisfies(precision, given) and not watch_reference(workload, inputs)[1].is_inexact:
            return None  # Nothing is rounded, so even a threshold must be met exactly.
        for moved in nudged(inputs, [name for name, one in inputs.items() if has_fractions(one)], amount, seeds=3):
            run = run_in("fp64", workload, inputs | moved)
            reach = {name: np.fmax(reach[name], apart(run[name], want)) for name, want in excused.items()}
    except Exception:  # It may insist on whole numbers, or on symmetry.
        return None
    for name, want in excused.items():
        allowed = _allowed(want, tolerances[name])
        is_excused = apart(outputs[name], want) <= reach[name] + allowed
        if is_floating(outputs[name].dtype):
            is_excused &= reach[name] > np.maximum(allowed, JUMP * (np.abs(want) + typical_magnitude(want)))
        excused[name] = np.where(is_excused, outputs[name], want)
    with suppress(WrongResult), undescribed():
        return compare_all(outputs, excused, tolerances)
    return None


def nudged(inputs: Arrays, names: Sequence[str], amount: float, seeds: int) -> Iterator[Arrays]:
    """These arrays, moved one way and the other by up to this share. Equal values stay equal."""
    wide = {name: inputs[name].astype(with_parts(inputs[name].dtype, float)) for name in names if inputs[name].ndim}
    for seed in range(seeds):
        moves = {name: amount * _scattered(array, seed) for name, array in wide.items()}
        for sign in (1, -1):
            yield {name: array * (1 + sign * moves[name]) for name, array in wide.items()}


def apart(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.where(got == want, 0, distance(np.atleast_1d(got), np.atleast_1d(want)).reshape(want.shape))


def _allowed(want: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    return tolerance.absolute + tolerance.relative * np.nan_to_num(np.abs(want).astype(float), posinf=0)


def _has_many_wrong(got: np.ndarray, want: np.ndarray, tolerance: Tolerance) -> bool:
    near = tolerance if is_floating(got.dtype) else Tolerance(FEW, 1)
    count = sum(for_each_part(lambda _, one, right: (~(apart(one, right) <= _allowed(right, near))).sum(), got, want))
    return bool(count > max(2, FEW * got.size))


def _scattered(values: np.ndarray, seed: int) -> Any:
    """A hash of each value's size, from -1 to 1."""
    bits = np.abs(values).view(np.uint64) + np.uint64(seed)
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= np.uint64(0x9E3779B97F4A7C15)
    return bits.view(np.int64) / 2.0**63
