"""How often `compare` calls two runs of unchanged kernels different, and how often it catches 10% more work.

    python scripts/compare_reliability.py [--variants cpu,cpu_simd] [--rows]

Every run of a variant gets a fresh worker. The planted slowdown is the same kernel on a product whose k is 10%
longer, recorded under the original case. The exit status is 1 if either target is missed.
"""

import argparse

from kernel_ladder.config import load_config
from kernel_ladder.measure.engine import Engine
from kernel_ladder.report.comparison import DEFAULT_THRESHOLD, Change, compare_runs
from kernel_ladder.report.runs import Run
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.workload.cases import Case
from kernel_ladder.workload.ladders import find_ladder

# (m, n, k). Both k and 1.1 k are whole tiles of 32.
SHAPES = [(64 * (2 + place % 4), 128 * (1 + place % 3), 320 * (3 + place % 5)) for place in range(10)]
MOST_FALSE_ALARMS = 0.05
CONFIG = load_config({"time_budget_s": 0.1})
ENGINE = Engine(CONFIG)
GEMM = find_ladder(CONFIG, "gemm")
CASES = [Case(GEMM, f"{m}x{n}x{k}", {"batch": 1, "m": m, "n": n, "k": k}) for m, n, k in SHAPES]


def run(variant: str, work: float = 1.0) -> Run:
    cases = [case.changed({"k": round(case.parameters["k"] * work)}) for case in CASES]
    [record] = ENGINE.measure([find_variant(CONFIG, "gemm", variant)], cases)
    for result, case in zip(record.results, CASES, strict=True):
        result.parameters = case.parameters  # The further work stands for a slower kernel on the same case.
    for result in record.results:
        if result.status != "ok":
            raise SystemExit(f"{variant} is {result.status} on {result.case}: {result.reason}")
    return Run(variant, [record])


def shown(title: str, changes: list[Change], rows: bool) -> list[Change]:
    for change in changes if rows else []:
        if change.ratio:
            ratio = f"{change.ratio.value:.4f} ({change.ratio.low:.4f} to {change.ratio.high:.4f})"
            print(f"{title} {change.label}: {change.row.ms:.4g} ms, {ratio}, {change.verdict}", flush=True)
    return changes


def spread(changes: list[Change]) -> str:
    ratios = [change.ratio.value for change in changes if change.ratio]
    return f"ratios from {min(ratios):.3f} to {max(ratios):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--variants", default="shared_memory,naive,register_tiled,tensor_core")
    parser.add_argument("--planted", type=int, default=1, help="how many of the variants also get the slowdown")
    parser.add_argument("--rows", action="store_true", help="print every comparison")
    arguments = parser.parse_args()
    unchanged, planted = [], []
    for place, variant in enumerate(arguments.variants.split(",")):
        first = run(variant)
        if place < arguments.planted:
            planted += shown("planted", compare_runs(first, run(variant, work=1.1)), arguments.rows)
        unchanged += shown("unchanged", compare_runs(first, run(variant)), arguments.rows)

    alarms = sum(change.verdict in ("faster", "slower") for change in unchanged)
    undecided = sum(change.verdict == "no evidence" for change in unchanged + planted)
    caught = sum(change.is_regression(DEFAULT_THRESHOLD) for change in planted)
    print(f"On {unchanged[0].row.result.device}:")
    print(f"  unchanged, called different: {alarms} of {len(unchanged)}, {spread(unchanged)}")
    print(f"  10% more work, called a regression: {caught} of {len(planted)}, {spread(planted)}")
    print(f"  no evidence: {undecided} of {len(unchanged + planted)}")
    raise SystemExit(alarms > MOST_FALSE_ALARMS * len(unchanged) or caught < len(planted))


if __name__ == "__main__":
    main()
