"""The self-test: before a check judges anyone, it must reject zeros, one wrong element, and another answer."""

from typing import TYPE_CHECKING

import numpy as np

from kernel_ladder.arrays import Arrays
from kernel_ladder.errors import InputError, Unsupported, WrongResult
from kernel_ladder.workload.compare import undescribed
from kernel_ladder.workload.precision import is_floating, satisfies

if TYPE_CHECKING:
    from kernel_ladder.workload.oracle import Oracle

ZEROS, ELEMENT, OLD_ANSWER = "all zeros", "an answer with one wrong element", "the answer to other inputs"
ALWAYS_ZERO, UNCHANGING = "its answer is all zeros", "its answer does not depend on its inputs"
FINDINGS = (ZEROS, ELEMENT, OLD_ANSWER, ALWAYS_ZERO, UNCHANGING)


def self_test(oracle: "Oracle", precision: str) -> list[str]:
    """A weakness of the case is excused, with a note, only where a check shape makes up for it."""
    found = _weaknesses(oracle, precision)
    name, is_editable = oracle.case.workload, not oracle.case.ladder.suite
    for accepted in (ZEROS, ELEMENT, OLD_ANSWER):
        strict = (part for part in oracle.check_shapes() if part.required)
        if accepted in found and all(accepted in _weaknesses(part, precision) for part in strict):
            is_usual = satisfies(precision, oracle.case.precision)
            cause = "" if oracle.states_check else ": the answer is no larger than its own rounding error"
            advice = (
                f"; give the workload a {'tighter ' if oracle.states_check else ''}tolerance" if is_editable else ""
            )
            raise (InputError if is_usual else Unsupported)(
                f"{name}: in {precision}, the check of {oracle.describe() or 'this case'} accepts {accepted}, "
                f"so it cannot judge a kernel{cause if accepted == ZEROS else ''}{advice}"
            )
    for dull in (ALWAYS_ZERO, UNCHANGING):
        if dull in found:
            if all({ALWAYS_ZERO, UNCHANGING} & _weaknesses(part, precision) for part in oracle.check_shapes()):
                advice = "; inputs() must make its arrays from `rng`, with values that reach the answer"
                raise InputError(
                    f"{name}: {dull}, so a kernel that does no work would pass{advice if is_editable else ''}"
                )
            return [f"weak case: {dull}, so only the check shapes test the arithmetic"]
    return []


def _weaknesses(oracle: "Oracle", precision: str) -> set[str]:
    def attempt() -> Arrays:
        found = _attempt(oracle, precision)
        return {"found": np.array([finding in found for finding in FINDINGS])}

    marks = oracle.stored(("self-test", precision, oracle.digest(0)), attempt)["found"]
    return {finding for finding, marked in zip(FINDINGS, marks, strict=True) if marked}


def _attempt(oracle: "Oracle", precision: str) -> set[str]:
    right, other = _right_outputs(oracle, 0), _right_outputs(oracle, 1)
    found = set()
    if all(np.array_equal(right[name], other[name]) for name in right):
        found.add(UNCHANGING)
    elif _accepts(oracle, 1, right, precision):
        found.add(OLD_ANSWER)
    if not any(array.any() for array in right.values()):
        return found | {ALWAYS_ZERO}
    if _accepts(oracle, 0, {name: np.zeros_like(array) for name, array in right.items()}, precision):
        found.add(ZEROS)
    for name, array in right.items():
        if array.size and _accepts(oracle, 0, {**right, name: _with_one_wrong(array)}, precision):
            found.add(ELEMENT)
    return found


def _right_outputs(oracle: "Oracle", number: int) -> Arrays:
    expected, found = oracle.expected(number), {}
    for name, (shape, dtype) in oracle.outputs.items():
        if name not in expected or expected[name].shape != tuple(shape):
            raise InputError(
                f"{oracle.case.workload}: reference() must give {name} in the shape {tuple(shape)} each time"
            )
        with np.errstate(over="ignore"):
            found[name] = expected[name].astype(dtype)
    return found


def _with_one_wrong(array: np.ndarray) -> np.ndarray:
    """Off by one, or for fractions by the largest element."""
    wrong = array.copy()
    flat, place = wrong.reshape(-1), array.size // 2
    if not is_floating(array.dtype):
        flat[place] = 0 if flat[place] == 1 else flat[place] - 1 if flat[place] else 1
    elif np.isfinite(value := float(flat[place])):
        largest = float(np.abs(flat[np.isfinite(flat)]).max()) or 1.0
        flat[place] = value - largest if value > 0 else value + largest
    else:
        flat[place] = 0
    return wrong


def _accepts(oracle: "Oracle", number: int, outputs: Arrays, precision: str) -> bool:
    try:
        with undescribed():
            oracle.check(number, outputs, precision)
    except WrongResult:
        return False
    return True
