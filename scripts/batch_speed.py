"""How fast candidates are judged: the table of docs/batches.md. Every candidate is new, and all checks are on.

python scripts/batch_speed.py [KEY=VALUE ...] [--rows cuda_rate cuda_one c torch default_run] [--operations NAME ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path
from statistics import median
from time import monotonic

import psutil
from made_up_candidates import OPERATIONS, write_candidate, write_workload

import kernel_ladder as kl
from kernel_ladder.backends.cuda.cards import inventory
from kernel_ladder.config import split_assignments

COMMAND = [sys.executable, "-m", "kernel_ladder"]


def cpu_seconds() -> float:
    """Of this process and of all that it has started, running or ended."""
    total = 0.0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def cuda_rate(operation: str, count: int, config: dict[str, str]) -> str:
    """One command, from its start to its end, with its reference and its peer."""
    paths = [write_candidate(Path(), operation, ".cu") for _ in range(count)]
    begun = monotonic()
    records = [json.loads(line) for line in bench(operation, config, *paths, "--jsonl").splitlines()]
    seconds, results = monotonic() - begun, [record["results"][0] for record in records]
    times = sorted(result["kernel"]["median_ms"] for result in results if result["kernel"]) or [0]
    statuses = Counter("disturbed" if result["disturbed"] else result["status"] for result in results)
    return f"{60 * count / seconds:.0f} a minute; {dict(statuses)}; {times[0]:.4g} to {times[-1]:.4g} ms"


def cuda_one(operation: str, count: int, config: dict[str, str]) -> str:
    seconds = []
    for _ in range(min(count, 3)):
        begun = monotonic()
        printed = bench(operation, config, write_candidate(Path(), operation, ".cu"))
        seconds.append(monotonic() - begun)
    return f"{median(seconds):.2f} s; {' '.join(printed.split()[:16])}"


def in_a_loop(suffix: str) -> Callable[[str, int, dict[str, str]], str]:
    def row(operation: str, count: int, config: dict[str, str]) -> str:
        with kl.Harness(f"{operation}.py", case="small", config=config) as harness:
            harness.bench(write_candidate(Path(), operation, suffix))
            before, begun = cpu_seconds(), monotonic()
            results = [harness.bench(write_candidate(Path(), operation, suffix)) for _ in range(count)]
            cpu_s, wall_s = (cpu_seconds() - before) / count, (monotonic() - begun) / count
        statuses = Counter("disturbed" if one.record.worst.disturbed else one.status for one in results)
        counted = "" if config.get("sandbox") == "true" else f"{cpu_s:.2f} CPU s and "  # A sandbox's is not seen.
        return f"{counted}{wall_s:.2f} s each; {dict(statuses)}"

    return row


def default_run(operation: str, count: int, config: dict[str, str]) -> str:
    begun = monotonic()
    settings = [f"{key}={value}" for key, value in config.items()]
    done = subprocess.run([*COMMAND, "run", *["--config"] * bool(settings), *settings], stdout=subprocess.DEVNULL)
    return f"{monotonic() - begun:.0f} s; exit status {done.returncode}"


def bench(operation: str, config: dict[str, str], *arguments: object) -> str:
    settings = [f"--config={key}={value}" for key, value in config.items()]
    command = [*COMMAND, "bench", f"{operation}.py", *map(str, arguments), *settings]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout


ROWS = {
    "cuda_rate": ("One-file CUDA candidates", cuda_rate, 96),
    "cuda_one": ("One bench of a new CUDA file", cuda_one, 3),
    "c": ("A small C candidate, in a loop", in_a_loop(".c"), 20),
    "torch": ("A small PyTorch candidate, in a loop", in_a_loop(".py"), 20),
    "default_run": ("The default run, with empty caches", default_run, 1),
}


def main() -> None:
    usual = ["cuda_rate", "cuda_one"] * bool(inventory()["gpus"]) + ["c", "torch"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=usual)
    parser.add_argument("--operations", nargs="+", choices=OPERATIONS, default=list(OPERATIONS))
    parser.add_argument("--count", type=int, help="of candidates for each figure")
    asked = parser.parse_args()
    print(f"{os.cpu_count()} cores, with a load of {os.getloadavg()[0]:.1f}; GPUs: {inventory()['gpus']}")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for operation in asked.operations:
            write_workload(Path(), operation)
        for name in asked.rows:
            title, row, count = ROWS[name]
            for operation in [""] if name == "default_run" else asked.operations:
                figure = row(operation, asked.count or count, split_assignments(asked.config))
                print(f"{', '.join(filter(None, [title, operation]))}: {figure}", flush=True)


if __name__ == "__main__":
    main()
