"""compute-sanitizer: bad memory accesses and shared-memory races."""

import re
from collections.abc import Sequence
from itertools import takewhile

from kernel_ladder.errors import Unsupported, VariantError, WrongResult
from kernel_ladder.measure.profiling import MissingTool, require_tool
from kernel_ladder.measure.task import Task
from kernel_ladder.measure.trial import Trial
from kernel_ladder.measure.worker import Worker
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec

TOOLS = ("memcheck", "racecheck")
CLEAN = "clean"
PREFIX = "========="
NOTHING_FOUND = re.compile(r"SUMMARY: 0 (errors|hazards displayed \(0 errors, 0 warnings\))")


def sanitize(spec: VariantSpec, tasks: Sequence[Task], config: Config, tool: str) -> str:
    """CLEAN, or the tool's first finding. Raises `Unsupported` if the variant declines every task."""
    launcher = [require_tool("compute-sanitizer", "compute-sanitizer"), "--tool", tool, "--print-limit", "3"]
    launcher += ["--kernel-name-exclude", "kns=harness_", "--report-api-errors", "no", "--show-backtrace", "no"]
    declined: list[Unsupported] = []
    failure = ""
    # Guard bytes would make a small overrun a legal access.
    with Worker(spec, {**config, "guard_bytes": 0}, launcher) as worker:
        try:
            worker.open()
            worker.ask("build", ceilings=False)
            for task in tasks:
                try:
                    trial = Trial(worker, task)
                except Unsupported as error:
                    declined.append(error)
                    continue
                trial.run_pass()
                if trial.overlaps:
                    trial.overlapped()
        except (VariantError, WrongResult) as error:
            failure = str(error)
    if declined and len(declined) == len(tasks):
        raise declined[0]
    return first_finding(worker.printed, failure)


def first_finding(printed: str, failure: str = "") -> str:
    if "Device not supported" in printed:
        raise MissingTool("compute-sanitizer does not support this device")
    if NOTHING_FOUND.search(printed):
        return failure or CLEAN
    lines = [line.removeprefix(PREFIX).strip() for line in printed.splitlines() if line.startswith(PREFIX)]
    first = list(takewhile(bool, (line for line in lines if line != "COMPUTE-SANITIZER")))
    # Source files are named with their folders, which a published profile must not hold.
    return re.sub(r"(?<= )/\S*/", "", " ".join(first[:5])) or failure or "the tool gave no summary"
