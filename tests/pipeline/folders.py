"""A working folder with a user's own ladder, and the pipeline run in it."""

import csv
import json
import subprocess
import sys

from kernel_ladder.paths import ROOT

WORKLOAD = """
from dataclasses import dataclass
import kernel_ladder as kl

@dataclass(frozen=True)
class Twice(kl.Workload):
    count: int = 100

    cases = {"small": {}, "tall": {"count": 300}}
    sweeps = {"size": {"count": [80, 160]}}
    shapes = {"odd": {"count": 77}}
    shape_variants = ["first"]

    def inputs(self, rng):
        return {"x": rng.normal(size=self.count).astype("float32")}

    def reference(self, x):
        return 2 * x

    def flops(self):
        return self.count

    def check_shapes(self):
        return [Twice(70)]
"""
KERNEL = """#include "term.h"
void solve(const float* x, float* output, int count) {
    for (int i = 0; i < count; ++i) output[i] = TERM(x[i]);
}
"""
RIGHT, WRONG = "#define TERM(x) ((x) + (x))\n", "#define TERM(x) ((x) * (x))\n"
WRONG_IF_TALL, BROKEN = "#define TERM(x) (count > 200 ? 0 : 2 * (x))\n", "#define TERM(x) (\n"
ON_A_GPU = '// precision = "fp32"\nvoid solve(const float* x, float* output, int count) {}\n'
CONFIG = {
    "exclusive": False,
    "tolerated_load": 1000,
    "time_budget_s": 0.005,
    "kernel_dirs": ["my kernels"],
    "workloads": ["twice"],
}
SNAKEMAKE = [sys.executable, "-m", "kernel_ladder", "run", "--cores", "2"]
QUICK_FILE = ROOT / "config" / "quick.yaml"
LADDER = "my kernels/twice"


def add_variant(folder, name, header=RIGHT, toml=""):
    variant = folder / LADDER / name
    variant.mkdir(parents=True)
    (variant.parent / "workload.py").write_text(WORKLOAD)
    (variant / "variant.toml").write_text(f'backend = "c"\nprecision = "fp32"\n{toml}')
    (variant / "kernel.c").write_text(KERNEL)
    (variant / "term.h").write_text(header)
    (folder / "test.yaml").write_text(json.dumps(CONFIG))
    return variant


def snakemake(folder, *arguments, env=None, under=()):
    command = [*under, *SNAKEMAKE, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)


def summary_rows(folder, path="results/summary.csv"):
    with (folder / path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def results(folder, variant):
    record = json.loads((folder / f"results/twice/{variant}.json").read_bytes())
    return {result["case"]: result for result in record["results"]}


def statuses(folder, variant):
    return {case: result["status"] for case, result in results(folder, variant).items()}


def modified_times(folder):
    of_the_lock = ("lock", "last-run")
    files = (path for path in (folder / "results").rglob("*") if path.is_file() and path.name not in of_the_lock)
    return {path: path.stat().st_mtime_ns for path in files}
