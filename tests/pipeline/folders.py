"""A working folder with a user's own variants, and the pipeline run in it."""

import csv
import json
import shutil
import subprocess
import sys

from support import CACHE_DIR

from kernel_ladder.paths import KERNELS, ROOT

KERNEL = """#include <stddef.h>
#include "term.h"
void gemm(const float* a, const float* b, float* c, size_t m, size_t n, size_t k) {
    for (size_t row = 0; row < m; ++row)
        for (size_t column = 0; column < n; ++column) {
            double sum = 0;
            for (size_t i = 0; i < k; ++i) sum += TERM(a[row * k + i], b[i * n + column]);
            c[row * n + column] = sum;
        }
}
"""
RIGHT, WRONG = "#define TERM(a, b) ((double)(a) * (b))\n", "#define TERM(a, b) ((a) + (b))\n"
CONFIG = {
    "cache_dir": CACHE_DIR,
    "exclusive": False,
    "time_budget_s": 0.01,
    "kernel_dirs": ["my kernels"],
    "workloads": ["gemm"],
    "cases": ["small", "tall"],
    "parameters": {"gemm": {"small": {"m": 9, "n": 8, "k": 7}, "tall": {"m": 40, "n": 3, "k": 5}}},
}
SNAKEMAKE = [sys.executable, "-m", "kernel_ladder", "run", "--cores", "2"]
QUICK_FILE = ROOT / "config" / "quick.yaml"


def add_variant(folder, name, header=RIGHT, toml=""):
    variant = folder / "my kernels" / name
    variant.mkdir(parents=True)
    shutil.copy(KERNELS / "gemm/cpu/host.py", variant)
    (variant / "variant.toml").write_text(f'workload = "gemm"\nbackend = "c"\nprecision = "fp32"\n{toml}')
    (variant / "kernel.c").write_text(KERNEL)
    (variant / "term.h").write_text(header)
    (folder / "test.yaml").write_text(json.dumps(CONFIG))
    return variant


def snakemake(folder, *arguments, env=None):
    command = [*SNAKEMAKE, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)


def summary_rows(folder):
    with (folder / "results/summary.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def modified_times(folder):
    return {path: path.stat().st_mtime_ns for path in (folder / "results").rglob("*") if path.is_file()}
