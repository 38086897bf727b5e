"""Check each KernelBench problem's own Model as its solution. None may be called wrong.

python scripts/kernelbench_self_check.py [--jobs 2] KernelBench/level1 KernelBench/level2
"""

import argparse
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from time import monotonic

from kernel_ladder.config import load_config
from kernel_ladder.measure.candidate import Policy
from kernel_ladder.measure.engine import Engine
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.workload.cases import find_case


def judge(problem: Path) -> tuple[str, str]:
    begun, config = monotonic(), load_config({"exclusive": False}) | {"cache_references": False}
    case = find_case(config, problem)
    result = (
        Engine(config, Policy(timed=False, staged=True))
        .measure([find_variant(config, case.ladder, problem)], [case])[0]
        .worst
    )
    status = "refused" if result.cause == "refused" else result.status
    return status, f"{problem.parent.name}/{problem.stem}: {status} ({monotonic() - begun:.0f} s) {result.reason}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="+", type=Path, help="files, or folders of them")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    files = [file for path in options.problems for file in (sorted(path.glob("*.py")) if path.is_dir() else [path])]
    counts: Counter[str] = Counter()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for done in as_completed([pool.submit(judge, file) for file in files]):
            status, line = done.result()
            counts[status] += 1
            print(line, flush=True)
    print(dict(counts))
    return 1 if counts["incorrect"] or counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
