"""NVIDIA's compute-sanitizer: how a worker runs under it, and what its reports say."""

import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

from kernel_ladder.backends.cuda.nvcc import cuda_tool
from kernel_ladder.errors import Unsupported, VariantError, WrongResult

TOOLS = ("memcheck", "racecheck")
PREFIX = "========="
BROKE_OFF = "didn't terminate successfully"
KINDS = {"Race reported": "race", "misaligned": "misaligned", "Invalid ": "out_of_bounds"}
ACCESS = re.compile(r"\bat (?:void )?(?:\S+::)?(\w+).*?\+0x[0-9a-f]+(?: in (\S+):(\d+))?")


def launcher(tool: str) -> list[str]:
    if not (program := cuda_tool("compute-sanitizer")):
        raise Unsupported("compute-sanitizer was not found; it comes with the CUDA toolkit", "not_installed")
    quiet = ["--kernel-name-exclude", "kns=harness_", "--report-api-errors", "no", "--show-backtrace", "no"]
    return [program, "--tool", tool, "--print-limit", "20", *quiet]


def finding(printed: str, sources: Mapping[str, str]) -> WrongResult | None:
    """The first bad access, or the first race in a kernel that `sources` name: a library's is not the variant's.

    Raises if the tool did not check the whole run.
    """
    lines = [line.removeprefix(PREFIX).strip() for line in printed.splitlines() if line.startswith(PREFIX)]
    for start, line in enumerate(lines):
        if not re.match(r"Invalid |(Error|Warning): Race reported|Out-of-range|Misaligned", line):
            continue
        report = " ".join(list(takewhile(bool, lines[start:]))[:5])
        kind = next((kind for words, kind in KINDS.items() if words in report), "bad_access")
        access = ACCESS.search(report)
        if kind == "race" and not (access and any(access[1] in text for text in sources.values())):
            continue
        # Folders and addresses would differ from run to run, and a published record must not hold them.
        error = WrongResult(re.sub(r"(?<= )/\S*/|\+0x[0-9a-f]+", "", report), "sanitizer").at(kind=kind)
        return error.at(file=Path(access[2]).name, line=int(access[3])) if access and access[2] else error
    summary = next((line for line in lines if "SUMMARY" in line), None)
    other = next((line for line in lines if line.startswith(("Error", "Internal")) and "Race" not in line), None)
    if other or not summary:
        said = f"compute-sanitizer did not check it: {other or 'it gave no summary'}"
        raise VariantError(said, "killed") if not other or BROKE_OFF in other else Unsupported(said, "not_installed")
    return None
