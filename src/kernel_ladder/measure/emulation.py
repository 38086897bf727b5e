"""A variant's checks on an emulator, which takes only small shapes and gives no time."""

import math
from collections.abc import Iterable
from typing import Any

from kernel_ladder.arrays import Layout
from kernel_ladder.config import Config
from kernel_ladder.errors import Unsupported, VariantError, WrongResult
from kernel_ladder.measure.checks import check_once, check_small_shapes, note_error
from kernel_ladder.measure.executor import Executor
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.worker import Worker
from kernel_ladder.workload.oracle import Oracle

MOST_FLOPS, MOST_ELEMENTS = 1e8, 3 << 20
LIMIT_SHARE = 0.8  # of the worker's own time limit, so that an endless kernel is stopped first, with its line


def fits_emulator(oracle: Oracle) -> bool:
    """Whether a pass should take a few seconds at most."""
    # The outputs come last, since only the reference may know their shapes.
    is_small = oracle.dense_flops <= MOST_FLOPS and _elements(oracle.input_layout) <= MOST_ELEMENTS
    return is_small and _elements(oracle.outputs) <= MOST_ELEMENTS


def by_work(shapes: Iterable[Oracle]) -> list[Oracle]:
    """Those that fit the emulator, the smallest first."""
    return sorted(filter(fits_emulator, shapes), key=lambda shape: shape.dense_flops + _elements(shape.input_layout))


def counted(worker: Worker, oracle: Oracle) -> dict[str, Any] | None:
    """What an emulator counted in its last pass, which was over `oracle`."""
    lines = worker.ask(Executor.line_counts)
    return {"sizes": oracle.shape, "lines": lines} if lines else None


def check_emulated(worker: Worker, oracle: Oracle, result: Result, known: dict[str, Any], config: Config) -> bool:
    """The check shapes, and the case if the emulator gets through it soon enough. False if that ended the worker."""

    def keep_counts(part: Oracle) -> None:
        known[f"counts of {part.key}"] = counted(worker, part)

    worker.ask(Executor.limit_launches, LIMIT_SHARE * worker.time_limit_s)
    try:
        check_small_shapes(worker, oracle, result, known, fits_emulator, keep_counts)
    except WrongResult:
        result.checks["emulator"] = "ran"
        raise
    result.status, result.reason = "checked", "right on the emulator, on smaller shapes than the case; not timed"
    result.checks |= {"emulator": "ran", "case": "it is too large to emulate"}
    has_run = result.checks["shapes"] == "ran"
    largest_first = reversed(by_work(oracle.check_shapes(worker.spec.precision)))
    result.counted = next(filter(None, (known.get(f"counts of {part.key}") for part in largest_first)), None)
    if not fits_emulator(oracle):
        if not has_run:
            raise Unsupported("it takes no shape that is small enough to emulate; try a smaller case", "over_budget")
        return True
    if has_run:
        worker.ask(Executor.limit_launches, min(config.pass_budget_s, LIMIT_SHARE * worker.time_limit_s), gives_up=True)
    try:
        checker = check_once(worker, oracle, keep_counts)
    except VariantError as error:
        if error.cause != "time_limit" or not has_run:
            raise
        result.checks["case"] = f"a launch would take over {config.pass_budget_s:g} s to emulate (pass_budget_s)"
        return False
    note_error(result, checker.error)
    result.score, result.counted = oracle.score(checker.outputs), known[f"counts of {oracle.key}"]
    result.reason, result.checks["case"] = "right on the emulator; not timed", "ran"
    return True


def _elements(layout: Layout) -> int:
    return sum(math.prod(shape) for shape, _ in layout.values())
