"""Unchanged code on a busy machine: python scripts/compare_busy.py [COMPARISONS [KEY=VALUE ...]]

gemm's C rungs are timed again and again while every core is kept busy, and `compare` gets each run with the last.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from busy import busy_cores

from kernel_ladder.config import load_config, split_assignments
from kernel_ladder.measure.engine import Engine
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.workload.cases import Case
from kernel_ladder.workload.ladders import find_ladder

VARIANTS, SIZES = ("cpu", "cpu_simd"), (128, 256)
TARGET = 19 / 20


def main(comparisons: str = "20", *changes: str) -> int:
    config, passed = load_config(split_assignments(list(changes))), 0
    gemm = find_ladder(config, "gemm")
    cases = [Case(gemm, f"size{size}", {"batch": 1, **dict.fromkeys("mnk", size)}) for size in SIZES]
    with tempfile.TemporaryDirectory() as folder, busy_cores():
        for number in range(int(comparisons) + 1):
            for name in VARIANTS:
                [record] = Engine(config).measure([find_variant(config, gemm, name)], cases)
                record.save(Path(folder, str(number), "gemm", f"{name}.json"))
            if number:
                command = [sys.executable, "-m", "kernel_ladder", "compare", str(number - 1), str(number)]
                done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
                passed += done.returncode in (0, 3)
                print(done.returncode, *(done.stdout or done.stderr).splitlines()[-1:], flush=True)
    print(f"compare found no regression in {passed} of {comparisons} comparisons")
    return int(passed < TARGET * int(comparisons))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
