"""Which of a C variant's innermost loops the compiler vectorised, and what it said of the others."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from kernel_ladder.backends import c
from kernel_ladder.backends.toolchain import tool_version
from kernel_ladder.spec.variants import VariantSpec

GCC_FLAGS = ["-fopt-info-vec-optimized-missed"]
CLANG_FLAGS = [f"-Rpass{kind}=loop-vectorize" for kind in ("", "-missed", "-analysis")]
REMARK = re.compile(r"^(.+?):(\d+):\d+: (?:missed|optimized|remark): (.*)", re.MULTILINE)
# GCC names the step at which it gave up, and these are the usual causes.
CAUSES = {
    "no vectype": "it may call a function, depend on an earlier turn, or be written with vectors already",
    "unsupported use": "a sum or maximum of floats must keep its order, unless `#pragma omp simd reduction` frees it",
    "control flow": "it has a branch or an early exit",
    "complicated access": "neighbouring turns do not touch neighbouring elements",
    "number of iterations": "its count is not known when it starts",
}


@dataclass(frozen=True)
class Loop:
    file: str
    line: int
    source: str
    vectorised: bool
    reason: str = ""


def vectorisation(spec: VariantSpec, cache_dir: str) -> list[Loop]:
    asking = CLANG_FLAGS if "clang" in (tool_version(*c.compiler(spec)) or "") else GCC_FLAGS
    built = c.compile_library(spec, [*c.flags(spec), *asking], cache_dir)
    assert spec.source is not None
    return read_loops(built.with_suffix(".log").read_text(encoding="utf-8"), [spec.source.parent, *spec.include_dirs])


def read_loops(printed: str, folders: Sequence[Path]) -> list[Loop]:
    """A loop that was inlined or split is vectorised if any copy is. Those of the system's headers are left out."""
    reasons: dict[tuple[str, int], str | None] = {}  # None for a vectorised loop
    missed, waiting = None, ""
    for file, line, said in REMARK.findall(printed):
        place = file, int(line)
        if said.startswith(("loop vectorized", "vectorized loop")):
            reasons[place] = None
        elif found := re.match(r"loop not vectorized: ([^;\[]*)", said):  # Clang gives reasons, then the loop,
            waiting = found[1].strip()
        elif said.startswith(("couldn't vectorize loop", "loop not vectorized")):
            reasons.setdefault(missed := place, waiting)
            waiting = ""
        elif (found := re.match(r"not vectorized: ([^:]*)", said)) and missed and reasons[missed] == "":  # GCC after.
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
    return next((f"{reason}: {cause}" for words, cause in CAUSES.items() if words in reason), reason)


def _holds_a_loop(head: str, after: list[str]) -> bool:
    """By indentation, as the compiler's remarks do not say where a loop ends."""
    depth = len(head) - len(head.lstrip())
    body = takewhile(lambda line: not line[: depth + 1].strip() or line.startswith("#"), after)
    return any(re.match(r"\s*(for|while|do)\b", line) for line in body)
