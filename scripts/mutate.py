"""Prove the checker: make small faults in one rung of every workload, and list those that pass.

    python scripts/mutate.py [--rung cpu] [--seed 0] [--each 60] [--jobs 2] [WORKLOAD ...]

A mutant that passes on one case is run again on other shapes. If it is right on all of them it gives the same
answers; if not, the check shapes have a gap, and the exit status is 1. A CUDA rung runs on the emulator, and each
of its barriers is always dropped in turn.
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from kernel_ladder.config import load_config
from kernel_ladder.files import scratch_folder
from kernel_ladder.measure.candidate import Policy
from kernel_ladder.measure.engine import Engine
from kernel_ladder.variant.finding import find_variant, list_variants, read_variant
from kernel_ladder.variant.starter import starter_files
from kernel_ladder.workload.cases import find_case
from kernel_ladder.workload.oracle import Oracle

CONFIG = load_config({"exclusive": False, "time_limit_s": 20, "cpu_threads": 1, "emulate": True})
RANDOM_MLP = {"dataset": "random", "init": "glorot", "epochs": 1}
# A mutant is judged on the first, or the first two where the shipped cases differ in a type or a loss. The others
# only tell whether a survivor is harmless.
JUDGED = {"normalize": 2, "mlp": 2, "attention": 2}
SHAPES: dict[str, list[dict[str, Any]]] = {
    "gemm": [{"m": m, "n": n, "k": k} for m, n, k in ((32, 32, 32), (1, 1, 1), (5, 300, 2), (131, 7, 513))],
    "normalize": [{"count": 4096, "dtype": dtype} for dtype in ("uint8", "float32")] + [{"count": 1}],
    "cnn": [{"count": count} for count in (4, 1, 50)],
    "conv": [
        {"channels": channels, "filter_count": count, "size": size, "filter_size": taps, "pool": pool}
        for channels, count, size, taps, pool in ((8, 8, 8, 3, 2), (1, 1, 5, 1, 1), (4, 3, 21, 7, 4), (40, 2, 9, 5, 3))
    ],
    "mlp": [
        {**RANDOM_MLP, "samples": samples, "layers": layers, "batch_size": batch, "loss": loss}
        for samples, layers, batch, loss in (
            (256, "32,16,16,8", 16, "cross_entropy"),
            (256, "32,16,8", 16, "squared_error"),
            (50, "5,3", 1, "cross_entropy"),
            (101, "9,33,7,12,4", 7, "cross_entropy"),
        )
    ],
    "attention": [
        {"batch": 1, "heads": 2, "queries": queries, "keys": keys, "dimension": 64, "causal": causal}
        for queries, keys, causal in ((32, 32, True), (1, 200, False), (70, 133, True), (45, 45, False))
    ],
}
# Bounds, indices, signs, and a dropped statement.
FAULTS = [
    (r" < ", [" <= ", " + 1 < "]),
    (r" <= ", [" < "]),
    (r" > ", [" >= ", " < "]),
    (r" >= ", [" > "]),
    (r" == ", [" != "]),
    (r"(?<== )0\b(?!\.)", ["1"]),
    (r"(?<![\w.])([1-9]\d*)\b(?![.\w])", [r"(\1 + 1)", r"(\1 - 1)"]),
    (r"(?<=[\w)])\]", [" + 1]", " - 1]"]),
    (r" \+ ", [" - "]),
    (r" - ", [" + "]),
    (r" \* (?=[\w(])", [" + "]),
    (r" / ", [" * "]),
    (r" \+= ", [" -= ", " = "]),
    (r" -= ", [" += "]),
    (r" && ", [" || "]),
    (r"\+\+(\w+)\)", [r"\1 += 2)"]),
    (r"\bfmaxf\b", ["fminf"]),
    (r"(?:^\s+|(?<=\) ))[\w*]+(?:\[.*\]|\.\w+)* [-+*/]?= [^;]*;$", [";"]),
    (r"^\s+\w+\([^;]*\);$", [";"]),
]

BARRIER = re.compile(r"__sync(threads|warp)\(")


class Mutant(NamedTuple):
    workload: str
    rung: str
    file: str
    line: int
    text: str


@cache
def originals(workload: str, rung: str) -> dict[str, str]:
    return starter_files(find_variant(CONFIG, workload, rung))


@cache
def oracles(workload: str) -> list[Oracle]:
    return [Oracle(find_case(CONFIG, workload).changed(shape), CONFIG) for shape in SHAPES[workload]]


def mutants(workload: str, rung: str) -> Iterator[Mutant]:
    for file, text in originals(workload, rung).items():
        for number, line in enumerate(text.splitlines() if Path(file).suffix in (".c", ".h", ".cu", ".cuh") else []):
            code = line.partition("//")[0].rstrip()
            for pattern, changes in FAULTS if not code.lstrip().startswith(("#", "__device__")) else ():
                for found in re.finditer(pattern, code):
                    for change in changes:
                        changed = code[: found.start()] + found.expand(change) + code[found.end() :]
                        yield Mutant(workload, rung, file, number, changed)


def judge(mutant: Mutant, cache: Path) -> str:
    files = dict(originals(mutant.workload, mutant.rung))
    lines = files[mutant.file].splitlines()
    lines[mutant.line] = mutant.text
    files[mutant.file] = "\n".join(lines) + "\n"
    with scratch_folder() as folder:
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
        spec = read_variant(folder / next(iter(files)) if len(files) == 1 else folder, mutant.workload)
        engine = Engine(replace(CONFIG, cache_dir=str(cache)), Policy(timed=False))
        engine.oracles = {oracle.case.key: oracle for oracle in oracles(mutant.workload)}
        for place, oracle in enumerate(oracles(mutant.workload)):
            result = engine.measure([spec], [oracle.case])[0].worst
            if result.cause == "build":
                return "does not compile"
            if result.status == "skipped" and place:
                continue
            if result.status not in ("ok", "checked"):
                return (
                    f"SURVIVED, but is wrong on {oracle.describe()}"
                    if place >= JUDGED.get(mutant.workload, 1)
                    else "killed"
                )
    return "same answers"


def main(cache_folder: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help="by default, all that have the rung")
    parser.add_argument("--rung", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=60, help="the most mutants of one workload")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    total: Counter[str] = Counter()
    rung, judged = options.rung, partial(judge, cache=cache_folder)
    with_rung = {spec.workload for spec in list_variants(CONFIG) if spec.name == rung}
    for workload in options.workloads or [name for name in SHAPES if name in with_rung]:
        every = list(dict.fromkeys(mutants(workload, rung)))
        first = every[0]
        if (
            judged(first._replace(text=originals(workload, rung)[first.file].splitlines()[first.line]))
            != "same answers"
        ):
            sys.exit(f"{workload}'s own rung does not pass, so a mutant's failure would say nothing")
        chosen = Random(options.seed).sample(every, min(options.each, len(every)))
        lines = {file: text.splitlines() for file, text in originals(workload, rung).items()}
        dropped = (one for one in every if one.text == ";" and BARRIER.search(lines[one.file][one.line]))
        chosen = list(dict.fromkeys([*chosen, *dropped]))
        counts: Counter[str] = Counter()
        with ProcessPoolExecutor(options.jobs) as pool:
            for mutant, outcome in zip(chosen, pool.map(judged, chosen), strict=True):
                counts[outcome.partition(",")[0]] += 1
                if outcome not in ("killed", "does not compile"):
                    print(
                        f"  {workload} {mutant.file}:{mutant.line + 1}: {mutant.text.strip()}  [{outcome}]", flush=True
                    )
        print(f"{workload}: {dict(counts)}", flush=True)
        total += counts
    print(f"in all: {dict(total)}")
    return 1 if total["SURVIVED"] else 0


if __name__ == "__main__":
    with scratch_folder() as scratch:
        sys.exit(main(scratch))
