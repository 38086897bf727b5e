"""What limits a C variant: the loops that were not vectorised, and its rates beside the CPU's ceilings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from kernel_ladder.backends.build import tool_version
from kernel_ladder.backends.c import c_flags, compile_library, host_compiler
from kernel_ladder.config import Config
from kernel_ladder.errors import LadderError
from kernel_ladder.measure.candidate import Policy
from kernel_ladder.measure.engine import Engine
from kernel_ladder.profile.counters import BUSY
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.cases import Case

GCC_FLAGS = ["-fopt-info-vec-optimized-missed"]
CLANG_FLAGS = [f"-Rpass{kind}=loop-vectorize" for kind in ("", "-missed", "-analysis")]
REMARK = re.compile(r"^(.+?):(\d+):\d+: (?:missed|optimized|remark): (.*)", re.MULTILINE)
# GCC names the step at which it gave up, and these are the usual causes.
USUAL_CAUSES = {
    "no vectype": "it may call a function, depend on an earlier iteration, or be written with vectors already",
    "unsupported use": "a sum or maximum of floats must keep its order, unless `#pragma omp simd reduction` frees it",
    "control flow": "it has a branch or an early exit",
    "complicated access": "neighbouring iterations do not touch neighbouring elements",
    "number of iterations": "its count is not known when it starts",
}


@dataclass(frozen=True)
class Loop:
    file: str
    line: int
    source: str
    vectorised: bool
    reason: str = ""


def vectorisation(spec: VariantSpec, config: Config) -> list[Loop]:
    asking = CLANG_FLAGS if "clang" in (tool_version(*host_compiler(spec)) or "") else GCC_FLAGS
    built = compile_library(spec, [*c_flags(spec), *asking], config)
    assert spec.source is not None
    return read_loops(built.log, [spec.source.parent, *spec.include_dirs])


def read_loops(printed: str, folders: Sequence[Path]) -> list[Loop]:
    """A loop that was inlined or split is vectorised if any copy is. Those of the system's headers are left out."""
    reasons: dict[tuple[str, int], str | None] = {}  # None for a vectorised loop
    missed, waiting = None, ""  # Clang gives its reason before it names the loop, and GCC after.
    for file, line, said in REMARK.findall(printed):
        place = file, int(line)
        if said.startswith(("loop vectorized", "vectorized loop")):
            reasons[place] = None
        elif found := re.match(r"loop not vectorized: ([^;\[]*)", said):
            waiting = found[1].strip()
        elif said.startswith(("couldn't vectorize loop", "loop not vectorized")):
            reasons.setdefault(missed := place, waiting)
            waiting = ""
        elif (found := re.match(r"not vectorized: ([^:]*)", said)) and missed and reasons[missed] == "":
            reasons[missed] = _explained(found[1].strip(" ."))
    loops = []
    for (file, line), reason in sorted(reasons.items()):
        path = next((folder / file for folder in folders if (folder / file).is_file()), None)
        if path is None or Path(file).is_absolute():
            continue
        head, *after = path.read_text(encoding="utf-8", errors="replace").splitlines()[line - 1 :] or [""]
        if reason is None or not _holds_a_loop(head, after):
            loops.append(Loop(file, line, head.strip(), reason is None, reason or ""))
    return loops


def _explained(reason: str) -> str:
    return next((f"{reason}: {cause}" for words, cause in USUAL_CAUSES.items() if words in reason), reason)


def _holds_a_loop(head: str, after: list[str]) -> bool:
    """By indentation, as the compiler's remarks do not say where a loop ends."""
    depth = len(head) - len(head.lstrip())
    body = takewhile(lambda line: not line[: depth + 1].strip() or line.startswith("#"), after)
    return any(re.match(r"\s*(for|while|do)\b", line) for line in body)


@dataclass(frozen=True)
class Rate:
    """Shares are fractions of a ceiling. There is none of arithmetic for a workload that states no `flops`."""

    name: str
    time_ms: float
    threads: int
    gb_s: float
    gflops: float | None
    memory_share: float
    compute_share: float | None
    verdict: str


def against_ceilings(spec: VariantSpec, case: Case, config: Config) -> tuple[str, Rate]:
    """The device's name, and the rate of a checked run on it."""
    [record] = Engine(config, Policy(ceilings=True)).measure([spec], [case])
    result = record.worst
    if result.kernel is None:
        raise LadderError(f"{spec.name} was not timed ({result.status}): {result.reason}")
    facts, time_ms = record.devices[result.device], result.kernel.median_ms
    gb_s, gflops = (result.bytes or 0) / time_ms / 1e6, result.flops / time_ms / 1e6 if result.flops else None
    memory = gb_s / facts["ceilings"]["copy_gb_s"]
    compute = gflops / facts["ceilings"]["fp32_gflops"] if gflops else None
    verdict = f"no verdict, as {result.disturbed}" if result.disturbed else limit(memory, compute)
    return result.device, Rate(spec.name, time_ms, facts["threads"], gb_s, gflops, memory, compute, verdict)


def limit(memory: float, compute: float | None) -> str:
    if max(memory, compute or 0) >= BUSY:
        return "limited by memory" if memory >= (compute or 0) else "limited by arithmetic"
    if compute is None:
        return "not limited by memory; give the workload `flops` to see its share of the arithmetic"
    return "far from both ceilings: look for scalar loops, sums that wait on each other, and data read again"
