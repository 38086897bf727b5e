"""A submission under compute-sanitizer, or for C under the compiler's address and undefined-behaviour sanitizers."""

import re
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernel_ladder.backends import c
from kernel_ladder.errors import Unsupported, VariantError, WrongResult
from kernel_ladder.grading.confined import ConfinedWorker
from kernel_ladder.measure.profiling import MissingTool, require_tool
from kernel_ladder.measure.profiling.sanitizer import CLEAN, TOOLS, first_finding
from kernel_ladder.measure.task import Task
from kernel_ladder.measure.trial import Trial
from kernel_ladder.spec.variants import VariantSpec

C_FLAGS = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
C_FINDING = re.compile(r"SUMMARY: AddressSanitizer: (.*)|(\S+: runtime error: .*)")
Start = Callable[[VariantSpec, Sequence[str]], ConfinedWorker]


def sanitize(spec: VariantSpec, task: Task, start: Start) -> str:
    """CLEAN or the first finding, on the check shapes. `start` gives a confined worker that runs under a tool."""
    tasks = task.check_shapes(spec.precision) or [task]
    if spec.backend == "c":
        tool = ["env", f"LD_PRELOAD={_c_runtime(spec)}", "ASAN_OPTIONS=detect_leaks=0"]
        printed, failure = _run(start(replace(spec, flags=[*spec.flags, *C_FLAGS]), tool), tasks, task)
        found = C_FINDING.search(printed)
        return re.sub(r"/\S*/", "", found[1] or found[2]) if found else failure or CLEAN
    tool = [require_tool("compute-sanitizer", "compute-sanitizer"), "--kernel-name-exclude=kns=harness_"]
    tool += ["--report-api-errors=no", "--show-backtrace=no", "--print-limit=1"]
    findings = (first_finding(*_run(start(spec, [*tool, f"--tool={name}"]), tasks, task)) for name in TOOLS)
    return next((finding for finding in findings if finding != CLEAN), CLEAN)


def _run(worker: ConfinedWorker, small: Sequence[Task], whole: Task) -> tuple[str, str]:
    """What it printed, and why it failed if it did. One that declines every small shape gets the whole case."""
    failure, has_run = "", False
    with worker:
        try:
            worker.open()
        except VariantError as error:
            raise MissingTool(f"the sanitizer cannot start: {error}") from None
        try:
            worker.ask("build", ceilings=False)
            for task in [*small, whole]:
                with suppress(Unsupported):
                    if task is not whole or not has_run:
                        Trial(worker, task).run_pass()
                        has_run = True
        except (VariantError, WrongResult, Unsupported) as error:
            failure = str(error)
        worker.let_end()
    return worker.printed, failure or ("" if has_run else "it declined every shape")


def _c_runtime(spec: VariantSpec) -> str:
    """Python was not built with the sanitizer, whose library must therefore be loaded first."""
    asked = subprocess.run([*c.compiler(spec), "-print-file-name=libasan.so"], capture_output=True, text=True)
    if not Path(asked.stdout.strip()).is_absolute():
        raise MissingTool("the C compiler has no libasan; install gcc's, and set CC to gcc")
    return asked.stdout.strip()
