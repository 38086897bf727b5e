"""Compiling a variant into the cache, while nothing is being timed and other builds can run beside it."""

from collections.abc import Sequence
from contextlib import suppress

from kernel_ladder.errors import LadderError, MachineError, Unsupported
from kernel_ladder.measure.task import Task
from kernel_ladder.measure.trial import set_up
from kernel_ladder.measure.worker import Worker
from kernel_ladder.spec.cases import Case
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


def build_ahead(spec: VariantSpec, cases: Sequence[Case], config: Config) -> str:
    """Say what came of it. A failure is left for the timed job to meet again and record."""
    try:
        with Worker(spec, config) as worker:
            device = worker.open()["name"]
            worker.ask("build", ceilings=False)
            for case in cases if spec.jit else ():
                _compile_shapes(worker, case, config)
    except MachineError:
        raise
    except LadderError as error:
        return str(error)
    return f"built for {device}"


def _compile_shapes(worker: Worker, case: Case, config: Config) -> None:
    try:
        task = Task(case, config)
    except Unsupported:
        return
    for part in (task, *task.check_shapes(worker.spec.precision)):
        with suppress(Unsupported):
            set_up(worker, part)
