"""Running a variant under a profiler or a sanitizer, and saying what it found."""

from collections.abc import Sequence
from typing import Any

from kernel_ladder.backends.cuda.nvcc import cuda_tool
from kernel_ladder.config import Config
from kernel_ladder.errors import LadderError, Unsupported
from kernel_ladder.measure.checks import Checker
from kernel_ladder.measure.executor import Executor
from kernel_ladder.measure.worker import Worker
from kernel_ladder.variant.tuning import tuned
from kernel_ladder.workload.oracle import Oracle


class MissingTool(LadderError):
    """The tool is not installed, or may not be used here."""


def require_tool(name: str, title: str) -> str:
    path = cuda_tool(name)
    if path is None:
        raise MissingTool(f"{title} was not found; it comes with the CUDA toolkit: put `{name}` on PATH")
    return path


def run_passes(
    worker: Worker, oracles: Sequence[Oracle], config: Config, passes: int = 1, overlapped: bool = False
) -> dict[str, Any]:
    """Checked passes over each oracle that the variant takes, for a tool to watch. Returns the device's facts."""
    name, declined = worker.open().name, []
    facts = worker.build(tuned(worker.spec, name, config, oracles[0].shape).defines)
    for oracle in oracles:
        try:
            checker = Checker(worker, oracle)
        except Unsupported as error:
            declined.append(error)
            continue
        worker.ask(Executor.start_profiler)  # Work on the constants is done by now, and is not kernel time.
        for _ in range(passes):
            checker.run_pass()
        if checker.overlaps and overlapped:
            checker.overlapped()
    if len(declined) == len(oracles):
        raise declined[0]
    return {**facts, "name": name, "compiler_log": worker.ask(Executor.compiler_log)}
