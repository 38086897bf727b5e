"""The host memory that a `bench` of a large case needs, for each byte of its inputs.

python scripts/host_memory.py [--megabytes 1024] [softmax gather sum]

It is the peak of the summed memory of the command and its workers; Python's own is included. The variants are in C, so
the worker's own input and output count too. No peer runs.
"""

import argparse
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic, sleep

import psutil

WIDTH = 1024
WORKLOAD = f"""
from dataclasses import dataclass
import numpy as np, scipy.special, kernel_ladder as kl

@dataclass(frozen=True)
class Large(kl.Workload):
    rows: int = 64
    def inputs(self, rng):
        return {{{{"x": rng.standard_normal((self.rows, {WIDTH}), "float32"){{more}}}}}}
    def reference(self, {{names}}):
        return {{answer}}
"""
# Further inputs, the answer, and a kernel.
OPERATIONS = {
    "softmax": (
        "",
        "scipy.special.softmax(x, -1)",
        """void solve(const float* x, float* output, long rows) {
            for (long r = 0; r < rows; ++r, x += WIDTH, output += WIDTH) {
                float top = -INFINITY, sum = 0;
                for (int i = 0; i < WIDTH; ++i) top = fmaxf(top, x[i]);
                for (int i = 0; i < WIDTH; ++i) sum += output[i] = expf(x[i] - top);
                for (int i = 0; i < WIDTH; ++i) output[i] /= sum;
            }
        }""",
    ),
    "gather": (
        ', "ids": rng.integers(self.rows, size=256)',
        "x[ids]",
        """void solve(const float* x, const long* ids, float* output) {
            for (int i = 0; i < 256 * WIDTH; ++i) output[i] = x[ids[i / WIDTH] * WIDTH + i % WIDTH];
        }""",
    ),
    "sum": (
        "",
        "x.sum(0)",
        """void solve(const float* x, float* output, long rows) {
            for (int i = 0; i < WIDTH; ++i) output[i] = 0;
            for (long r = 0; r < rows; ++r) for (int i = 0; i < WIDTH; ++i) output[i] += x[r * WIDTH + i];
        }""",
    ),
}


def peak_bytes(folder: Path, rows: int) -> int:
    settings = [f"--set=rows={rows}", "--config=time_budget_s=0.1", "--config=exclusive=false"]
    command = [sys.executable, "-m", "kernel_ladder", "bench", "large.py", "kernel.c", "--no-peers", *settings]
    process, peak = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
        sleep(0.02)
    if process.returncode:
        raise SystemExit(f"bench ended with the exit status {process.returncode}")
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("operations", nargs="*", default=list(OPERATIONS))
    parser.add_argument("--megabytes", type=int, default=1024, help="of the input")
    options = parser.parse_args()
    nbytes = options.megabytes << 20
    for name in options.operations:
        more, answer, kernel = OPERATIONS[name]
        with TemporaryDirectory() as temporary:
            folder = Path(temporary)
            (folder / "large.py").write_text(WORKLOAD.format(more=more, names="x, ids" if more else "x", answer=answer))
            (folder / "kernel.c").write_text(f"#include <math.h>\n#define WIDTH {WIDTH}\n{kernel}\n")
            begun = monotonic()
            peak = peak_bytes(folder, nbytes // 4 // WIDTH)
        print(f"{name}: {peak / nbytes:.1f} bytes for each byte of input, in {monotonic() - begun:.0f} s")


if __name__ == "__main__":
    main()
