"""Compiling a variant into the cache, while nothing is being timed and other builds can run beside it."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from kernel_ladder.errors import LadderError, MachineError, Unsupported
from kernel_ladder.measure.task import Task
from kernel_ladder.measure.trial import set_up
from kernel_ladder.measure.worker import Worker
from kernel_ladder.spec.cases import Case
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


def build_ahead(spec: VariantSpec, cases: Sequence[Case], config: Config, workers: int = 1) -> str:
    """Say what came of it. A failure is left for the timed job to meet again and record."""
    try:
        waiting = deque(_shapes_by_case(spec, cases, config) if spec.jit else ())
        with ThreadPoolExecutor(workers) as pool:
            others = [pool.submit(_compile, spec, waiting, config) for _ in range(min(workers, len(waiting)) - 1)]
            try:
                device = _compile(spec, waiting, config)
            finally:
                waiting.clear()
        for other in others:
            other.result()
    except MachineError:
        raise
    except LadderError as error:
        return str(error)
    return f"built for {device}"


def _shapes_by_case(spec: VariantSpec, cases: Sequence[Case], config: Config) -> Iterator[list[Task]]:
    """Each shape once. A case's check shapes follow it, since a library may reuse what it tuned for the case."""
    seen: set[str] = set()
    for case in cases:
        with suppress(Unsupported):
            task = Task(case, config)
            parts = [part for part in (task, *task.check_shapes(spec.precision)) if part.key not in seen]
            seen.update(part.key for part in parts)
            yield parts


def _compile(spec: VariantSpec, waiting: deque[list[Task]], config: Config) -> str:
    """Take cases until none is left. Returns the device's name."""
    with Worker(spec, config) as worker:
        device = worker.open()["name"]
        worker.ask("build", ceilings=False)
        while True:
            try:
                parts = waiting.popleft()
            except IndexError:
                return str(device)
            for part in parts:
                with suppress(Unsupported):
                    set_up(worker, part)
