"""What a timed job can do before it has the machine: start its worker, and make its inputs and answers."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self

import psutil

from kernel_ladder.errors import LadderError
from kernel_ladder.measure.memory import memory_cap
from kernel_ladder.measure.runner import Options, over_budget
from kernel_ladder.measure.task import Task
from kernel_ladder.measure.worker import Worker
from kernel_ladder.spec.cases import Case
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec

MEMORY_SHARE = 1 / 16  # past which a job begins no further case, since several may be waiting


class HeadStart:
    """It touches no device. A fault is left for the timed run to meet again and record."""

    def __init__(self, spec: VariantSpec, config: Config) -> None:
        self._worker = Worker(spec, config)
        self._waiting = [self._worker]
        self._tasks: dict[str, Task] = {}

    @property
    def options(self) -> Options:
        """For `run_variant`. Each thing is handed over once, and is then the run's to free."""
        return Options(
            make_worker=self._make_worker,
            make_task=lambda case, config: self._tasks.pop(case.name, None) or Task(case, config),
        )

    def get_ready(self, cases: Sequence[Case], config: Config, threads: int) -> None:
        """`threads` cases at a time."""
        with ThreadPoolExecutor(1) as beside, ThreadPoolExecutor(threads) as pool:
            imports = beside.submit(self._worker.import_libraries)
            list(pool.map(lambda case: self._load(case, config), cases))
        if imports.exception():
            self._waiting.clear()

    def close(self) -> None:
        self._worker.close(patient=False)
        self._tasks.clear()

    def _make_worker(self, spec: VariantSpec, config: Config, launcher: Sequence[str]) -> Worker:
        return self._waiting.pop() if self._waiting and spec == self._worker.spec else Worker(spec, config, launcher)

    def _load(self, case: Case, config: Config) -> None:
        has_room = psutil.Process().memory_info().rss < MEMORY_SHARE * memory_cap()[0]
        if has_room and case.ladder.kind.reference_backend == "numpy":  # PyTorch's would use the GPU.
            with suppress(LadderError):
                task = Task(case, config)
                if not over_budget(self._worker.spec, task, config):
                    task.load_ahead(self._worker.spec.for_case(case).precision)
                self._tasks[case.name] = task

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
