"""The self-test: before a check judges anyone, it must reject zeros, one wrong element, and another answer."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from kernel_ladder.arrays import Arrays, for_each_part
from kernel_ladder.errors import InputError, Unsupported, WrongResult
from kernel_ladder.workload import call_reference, stated
from kernel_ladder.workload.compare import undescribed
from kernel_ladder.workload.precision import is_floating, satisfies

if TYPE_CHECKING:
    from kernel_ladder.workload.oracle import Oracle

ZEROS, ELEMENT, OLD_ANSWER = "all zeros", "an answer with one wrong element", "the answer to other inputs"
ALWAYS_ZERO, UNCHANGING = "its answer is all zeros", "its answer does not depend on its inputs"
RANDOM = "it has no one right answer"
SELF_CONTAINED = "its check never looks at the reference's answer"
FINDINGS = (ZEROS, ELEMENT, OLD_ANSWER, ALWAYS_ZERO, UNCHANGING, RANDOM, SELF_CONTAINED)
# A shape that fails the reference once in thirty draws would often get through a few, and then blame a right kernel.
LEAST_DRAWS, MOST_DRAWS, DRAWN_ELEMENTS = 8, 1000, 1 << 24


def self_test(oracle: "Oracle", precision: str) -> list[str]:
    """A weakness of the case is excused, with a note, only where a check shape makes up for it."""
    found, notes = _weaknesses(oracle, precision), []
    name, is_editable = oracle.case.workload, not oracle.case.ladder.suite
    # A problem set's own check may ask only that most elements are right.
    if is_statistical(oracle, precision) or (ELEMENT in found and oracle.has_own_check and not is_editable):
        found, notes = found - {ELEMENT}, ["statistical check: one wrong element would pass"]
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
            # A problem set's tests often hold literal values, which differ only from one shape to the next.
            kinds = {ALWAYS_ZERO, UNCHANGING} if is_editable else {ALWAYS_ZERO}
            if all(kinds & _weaknesses(part, precision) for part in oracle.check_shapes()):
                advice = "; inputs() must make its arrays from `rng`, with values that reach the answer"
                raise InputError(
                    f"{name}: {dull}, so a kernel that does no work would pass{advice if is_editable else ''}"
                )
            return [f"weak case: {dull}, so only the check shapes test the arithmetic"]
    return notes


def is_statistical(oracle: "Oracle", precision: str) -> bool:
    """Whether its own check judges a distribution: it passes one wrong element, and there is no one right answer."""
    if not oracle.has_own_check or any(part.required for part in stated(oracle.workload, "check_shapes") or ()):
        return False
    return RANDOM in _weaknesses(oracle, precision)


def is_strict(oracle: "Oracle", precision: str) -> bool:
    """Whether its check rejects every wrong answer that the self-test tries."""
    return _weaknesses(oracle, precision) <= {SELF_CONTAINED}


def needs_answer(oracle: "Oracle", precision: str) -> bool:
    """False where a right result is checked without the reference's."""
    return SELF_CONTAINED not in _weaknesses(oracle, precision)


def suits_own_check(part: "Oracle", whole: "Oracle") -> bool:
    """A check that was written for the case may refuse the reference itself on fewer samples, or pass anything."""
    precision = whole.case.precision
    draws = 2
    if is_statistical(whole, precision):
        if {ZEROS, OLD_ANSWER} & _weaknesses(part, precision):
            return False
        affordable = DRAWN_ELEMENTS // max(1, sum(array.size for array in part.inputs(0).values()))
        draws = max(LEAST_DRAWS, min(MOST_DRAWS, affordable))
    return all(_accepts(part, number, _right_outputs(part, number), precision) for number in range(draws))


def _weaknesses(oracle: "Oracle", precision: str) -> set[str]:
    oracle = oracle.stand_in

    def attempt() -> Arrays:
        found = _attempt(oracle, precision)
        return {"found": np.array([finding in found for finding in FINDINGS])}

    if precision not in oracle.weaknesses:
        marks = oracle.stored(("self-test", precision, oracle.digest(0)), attempt)["found"]
        oracle.weaknesses[precision] = {finding for finding, marked in zip(FINDINGS, marks, strict=True) if marked}
    return oracle.weaknesses[precision]


def _attempt(oracle: "Oracle", precision: str) -> set[str]:
    right, found = _right_outputs(oracle, 0), set()
    if oracle.layouts(0).outputs == oracle.layouts(1).outputs:
        if all(map(np.array_equal, right.values(), _right_outputs(oracle, 1).values())):
            found.add(UNCHANGING)
        elif _accepts(oracle, 1, right, precision):
            found.add(OLD_ANSWER)
    if not any(array.any() for array in right.values()):
        return found | {ALWAYS_ZERO}
    if _accepts(oracle, 0, {name: np.zeros(array.shape, array.dtype) for name, array in right.items()}, precision):
        found.add(ZEROS)
    largest = {name: _largest(array) for name, array in right.items() if is_floating(array.dtype)}
    for name, array in right.items():
        # An output may be zero but for the reference's rounding, as the gradient of a bias before a norm is.
        is_noise = name in largest and largest[name] < 2.0**-36 * max(largest.values())
        if array.size:
            flat, place = array.reshape(-1), array.size // 2
            value = flat[place].copy()
            flat[place] = _wrong(value, max(largest.values()) if is_noise else largest.get(name))
            found |= {ELEMENT} if _accepts(oracle, 0, right, precision) else set()
            flat[place] = value
    if oracle.has_own_check and not _looks_at_answer(oracle, right, precision):
        found.add(SELF_CONTAINED)
    if ELEMENT in found and oracle.has_own_check and (SELF_CONTAINED in found or _differs_between_runs(oracle)):
        found.add(RANDOM)
    return found


def _looks_at_answer(oracle: "Oracle", right: Arrays, precision: str) -> bool:
    looks: list[Arrays] = []

    def look() -> Arrays:
        looks.append(oracle.expected(0))
        return looks[-1]

    with suppress(WrongResult):
        oracle.own_check(right, oracle.inputs(0), precision, 0, 1, look)
    return bool(looks)


def _differs_between_runs(oracle: "Oracle") -> bool:
    if stated(oracle.workload, "checkpoints"):
        return False
    again = call_reference(oracle.workload, oracle.inputs(0), np.float64)
    return not all(np.allclose(again[name], oracle.expected(0)[name], equal_nan=True) for name in oracle.outputs)


def _right_outputs(oracle: "Oracle", number: int) -> Arrays:
    expected, found = oracle.expected(number), {}
    for name, (shape, dtype) in oracle.layouts(number).outputs.items():
        if name not in expected or expected[name].shape != tuple(shape):
            raise InputError(
                f"{oracle.case.workload}: reference() must give {name} in the shape {tuple(shape)} each time"
            )
        with np.errstate(over="ignore"):
            found[name] = expected[name].astype(dtype)
    return found


def _largest(array: np.ndarray) -> float:
    parts = for_each_part(lambda _, part: float(np.abs(part[np.isfinite(part)]).astype(float).max(initial=0)), array)
    return max(parts, default=0.0)


def _wrong(value: Any, largest: float | None) -> Any:
    """Off by one, or for fractions by the largest element."""
    if largest is None:
        return 0 if value == 1 else value - 1 if value else 1
    step = largest or 1.0
    return 0 if not np.isfinite(value) else value.item() - step if value.item().real > 0 else value.item() + step


def _accepts(oracle: "Oracle", number: int, outputs: Arrays, precision: str) -> bool:
    try:
        with undescribed():
            oracle.check(number, outputs, precision, is_strict=True)
    except WrongResult:
        return False
    return True
