"""What the wide shapes, the stress inputs and the sanitizers add to a `bench`, by running it with and without them.

python scripts/checks_cost.py [examples/softmax examples/softmax/cpu.c]

Each round starts from an empty cache, and then runs again after an edit. Wall times need an idle machine.
"""

import argparse
import ctypes
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

PR_SET_CHILD_SUBREAPER = 36  # so that the CPU time of workers which outlive their parent is counted
BENCH = "import runpy; runpy.run_module('kernel_ladder', run_name='__main__')"
WITHOUT = """
from kernel_ladder.measure import sanitizing
from kernel_ladder.workload import check_shapes, stress
sanitizing.sanitizers_for = lambda *_: ([], [])
check_shapes.DerivedShapes._widened = lambda *_: None
stress.Stress._choose_inputs = lambda _: "turned off"
"""


def bench(code: str, workload: str, variant: Path) -> tuple[float, float]:
    """The wall's seconds and the CPU's."""
    settings = [f"--config={one}" for one in ("exclusive=false", "time_budget_s=0.05", f"cache_dir={variant.parent}/c")]
    begun, used = perf_counter(), sum(os.times()[2:4])
    command = [sys.executable, "-c", code, "bench", workload, variant, "--no-peers", *settings]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    wall_s = perf_counter() - begun
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return wall_s, sum(os.times()[2:4]) - used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", nargs="?", default="examples/softmax")
    parser.add_argument("variant", nargs="?", default="examples/softmax/cpu.c", help="one file")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    times = defaultdict(list)
    for code in (WITHOUT + BENCH, BENCH) * options.rounds:
        with TemporaryDirectory() as folder:
            variant = Path(shutil.copy(options.variant, folder))
            for state in ("first run", "after an edit"):
                times[state, code == BENCH].append(bench(code, options.workload, variant))
                variant.write_text(variant.read_text() + "\n")
    for state in ("first run", "after an edit"):
        for place, clock in enumerate(("wall", "CPU")):
            without, with_them = (median(run[place] for run in times[state, is_on]) for is_on in (False, True))
            print(f"{state}, {clock}: {without:.2f} s without, and {with_them - without:.2f} s more with them")


if __name__ == "__main__":
    main()
