"""Whether a batch of right, wrong, crashing and hanging candidates gets the verdicts that one `bench` each does.

It also shows the command's memory as the batch goes on, and sets the batch's times against fresh ones. A second fresh
time of each shows how often the machine's own noise breaks a tie.

python scripts/mixed_batch.py [KEY=VALUE ...] [--count 500] [--alone 500] [--busy]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, chdir
from pathlib import Path
from time import monotonic

import psutil
from made_up_candidates import FAULTS, write_candidate, write_workload

from kernel_ladder.backends.cuda.cards import inventory
from kernel_ladder.measure.record import Record, Result
from kernel_ladder.measure.verdict import verdict

SHARES = {"right": 70, "wrong": 12, "broken": 6, "crashing": 8, "spinning": 2, "sleeping": 2}
COMMAND = [sys.executable, "-m", "kernel_ladder", "bench", "softmax.py", "--case=small", "--no-peers"]


def make_candidates(count: int) -> list[Path]:
    chance, suffixes = random.Random(0), [".c"] * 4 + [".py"] + [".cu"] * 5 * bool(inventory()["gpus"])
    faults = chance.choices(list(SHARES), list(SHARES.values()), k=count)
    fitting = ([suffix for suffix in suffixes if suffix in FAULTS[fault][2]] for fault in faults)
    return [
        write_candidate(Path(), "softmax", chance.choice(own), fault)
        for own, fault in zip(fitting, faults, strict=True)
    ]


def run_batch(paths: list[Path], settings: list[str]) -> dict[Path, Result]:
    Path("paths").write_text("".join(f"{path}\n" for path in paths))
    results, begun = {}, monotonic()
    with (
        Path("paths").open() as listed,
        psutil.Popen([*COMMAND, "-", "--jsonl", *settings], stdin=listed, stdout=subprocess.PIPE) as run,
    ):
        for number, line in enumerate(run.stdout, 1):
            results[Path(json.loads(line)["path"])] = Record.from_json(line, "a line").worst
            if number % max(1, len(paths) // 10) == 0 and number < len(paths):
                held = f"{run.memory_info().rss / 1e6:.0f} MB, {run.num_fds()} files, {run.num_threads()} threads"
                print(f"{number} after {monotonic() - begun:.0f} s: {held}", flush=True)
    return results


def run_alone(path: Path, settings: list[str]) -> Result:
    """Forced, or it would repeat a wrong result that the batch stored."""
    done = subprocess.run([*COMMAND, str(path), "--json", "--force", *settings], stdout=subprocess.PIPE)
    return Record.from_json(done.stdout, str(path)).worst


def unexpected(results: dict[Path, Result]) -> list[str]:
    return [
        f"{path}: {result.status}, {result.cause}: {result.reason}"
        for path, result in results.items()
        if (result.status, result.cause) != FAULTS[path.name.partition("_")[0]][:2]
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--alone", type=int, default=500, help="how many of them to bench again, one at a time")
    parser.add_argument("--busy", action="store_true", help="keep every core busy meanwhile")
    asked = parser.parse_args()
    settings = [f"--config={one}" for one in ("time_limit_s=5", *asked.config)]
    with tempfile.TemporaryDirectory() as folder, chdir(folder), ExitStack() as load:
        for _ in range((os.cpu_count() or 1) * asked.busy):
            load.callback(load.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        write_workload(Path(), "softmax")
        paths = make_candidates(asked.count)
        batch = run_batch(paths, settings)
        print(f"In the batch: {dict(Counter(result.cause or result.status for result in batch.values()))}")
        print(*unexpected(batch), sep="\n", end="", flush=True)
        alone = {path: run_alone(path, settings) for path in paths[: asked.alone]}
        again = {path: run_alone(path, settings) for path, one in alone.items() if one.kernel}
    differing = [
        path for path, one in alone.items() if (one.status, one.cause) != (batch[path].status, batch[path].cause)
    ]
    print(f"Alone: {len(alone)}, of which {len(differing)} differ.")
    for name, others in (("The batch's times", batch), ("A second bench of each", again)):
        verdicts = Counter(verdict(others[path], alone[path]) for path in again)
        print(f"{name} against these: {dict(verdicts)}")
    print(*unexpected(alone), sep="\n", end="")
    return int(len(batch) != len(paths) or bool(differing or unexpected(batch)))


if __name__ == "__main__":
    sys.exit(main())
