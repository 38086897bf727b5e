"""The harness's kernel time beside Nsight Compute's, for single kernels. Needs an idle GPU and ncu.

    python benchmarks/timer_against_ncu.py [WORKLOAD]

Exits 1 if a kernel of 5 µs or more differs by over 5% and by over 0.5 µs.
"""

import sys
from statistics import median

from kernel_ladder.measure.profiling import ncu
from kernel_ladder.measure.runner import run_variant
from kernel_ladder.measure.task import Task
from kernel_ladder.spec.cases import Case, find_case
from kernel_ladder.spec.config import Config, load_config
from kernel_ladder.spec.variants import VariantSpec, find_variant

# Each workload's `naive` is one kernel. These sizes take it from a few microseconds to hundreds on an H100.
SIZES = {
    "normalize": [{"count": count} for count in (1_500_000, 3_000_000, 6_000_000, 16_000_000)],
    "gemm": [{"m": size, "n": size, "k": size} for size in (64, 128, 256, 768)],
}
LAUNCHES = 5


def ncu_times_us(spec: VariantSpec, cases: list[Case], config: Config) -> list[float]:
    tasks = [Task(case, config) for case in cases]
    _, launches = ncu.profile_launches(spec, tasks, config, [ncu.DURATION], passes=LAUNCHES)
    times = [launch[ncu.DURATION] / 1e3 for _, launch in launches]
    return [median(times[start : start + LAUNCHES]) for start in range(0, len(times), LAUNCHES)]


def main(workloads: list[str]) -> int:
    config, missed = load_config({"time_budget_s": 0.1}), False
    for workload in workloads:
        spec = find_variant(config, workload, "naive")
        cases = [find_case(config, workload).changed(size) for size in SIZES[workload]]
        results = run_variant(spec, cases, config).results
        for size, result, ncu_us in zip(SIZES[workload], results, ncu_times_us(spec, cases, config), strict=True):
            assert result.kernel, result.reason
            ours_us = 1e3 * result.kernel.median_ms
            missed |= ncu_us >= 5 and abs(ours_us - ncu_us) > max(0.5, 0.05 * ncu_us)
            print(f"{workload} {size}: {ours_us:.2f} µs, ncu {ncu_us:.2f} µs, {ours_us / ncu_us - 1:+.1%}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(SIZES)))
