"""compute-sanitizer for CUDA, and the compiler's address and undefined-behaviour sanitizers for C."""

import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from kernel_ladder.backends.c import host_compiler
from kernel_ladder.config import Config
from kernel_ladder.errors import Unsupported, VariantError, WrongResult
from kernel_ladder.measure.sandbox import Sandbox
from kernel_ladder.measure.worker import Worker
from kernel_ladder.profile import MissingTool, require_tool, run_passes
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.oracle import Oracle

SANITIZERS = {"cuda": ("memcheck", "racecheck"), "c": ("address",)}
SANITIZING_FLAGS = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
C_FINDING = re.compile(r"SUMMARY: AddressSanitizer: (.*)|(\S+: runtime error: .*)")
CLEAN = "clean"
PREFIX = "========="
NOTHING_FOUND = re.compile(r"SUMMARY: 0 (errors|hazards displayed \(0 errors, 0 warnings\))")


def sanitize(
    spec: VariantSpec, oracles: Sequence[Oracle], config: Config, tool: str, sandbox: Sandbox | None = None
) -> str:
    """CLEAN, or the tool's first finding. Raises `Unsupported` if the variant declines every oracle's shape."""
    if tool == "address":
        spec = replace(spec, flags=[*spec.flags, *SANITIZING_FLAGS])
        launcher = ["env", f"LD_PRELOAD={_c_runtime(spec)}", "ASAN_OPTIONS=detect_leaks=0"]
    else:
        launcher = [require_tool("compute-sanitizer", "compute-sanitizer"), "--tool", tool, "--print-limit", "3"]
        launcher += ["--kernel-name-exclude", "kns=harness_", "--report-api-errors", "no", "--show-backtrace", "no"]
    failure = ""
    # Guard bytes would make a small overrun a legal access.
    with Worker(spec, replace(config, guard_bytes=0), sandbox, launcher) as worker:
        try:
            run_passes(worker, oracles, config, overlapped=True)
        except (VariantError, WrongResult) as error:
            if not worker.is_open or error.cause == "killed":
                raise MissingTool(f"the sanitizer cannot run: {error}") from None
            failure = str(error)
    if tool != "address":
        return first_finding(worker.printed, failure)
    found = C_FINDING.search(worker.printed)
    return re.sub(r"/\S*/", "", found[1] or found[2]) if found else failure or CLEAN


def sanitize_small(spec: VariantSpec, oracle: Oracle, config: Config, tool: str, sandbox: Sandbox | None = None) -> str:
    """On the case's check shapes, or on the case itself if the variant takes none of them."""
    with suppress(Unsupported):
        if small := oracle.check_shapes(spec.precision):
            return sanitize(spec, small, config, tool, sandbox)
    return sanitize(spec, [oracle], config, tool, sandbox)


def first_finding(printed: str, failure: str = "") -> str:
    if "Device not supported" in printed:
        raise MissingTool("compute-sanitizer does not support this device")
    if NOTHING_FOUND.search(printed):
        return failure or CLEAN
    lines = [line.removeprefix(PREFIX).strip() for line in printed.splitlines() if line.startswith(PREFIX)]
    first = list(takewhile(bool, (line for line in lines if line != "COMPUTE-SANITIZER")))
    # Source files are named with their folders, which a published profile must not hold.
    return re.sub(r"(?<= )/\S*/", "", " ".join(first[:5])) or failure or "the tool gave no summary"


def _c_runtime(spec: VariantSpec) -> str:
    """Python was not built with the sanitizer, whose library must therefore be loaded first."""
    asked = subprocess.run([*host_compiler(spec), "-print-file-name=libasan.so"], capture_output=True, text=True)
    if not Path(asked.stdout.strip()).is_absolute():
        raise MissingTool("the C compiler has no libasan; install gcc's, and set CC to gcc")
    return asked.stdout.strip()
