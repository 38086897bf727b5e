"""The harness's compute time beside Nsight Compute's, for single kernels. Needs a GPU and ncu.

    python benchmarks/timer_against_ncu.py

Exits 1 if a kernel of 50 µs or more differs by over 5%.
"""

import sys
from statistics import median

from kernel_ladder.measure.profiling import ncu
from kernel_ladder.measure.runner import run_variant
from kernel_ladder.spec.cases import Case, find_case
from kernel_ladder.spec.config import Config, load_config
from kernel_ladder.spec.variants import VariantSpec, find_variant

# A variant with one kernel, and sizes that take it from tens of microseconds to milliseconds.
KERNELS = {
    ("normalize", "naive"): [{"count": 16_000_000}, {"count": 47_040_000}],
    ("gemm", "naive"): [{"m": size, "n": size, "k": size} for size in (512, 768, 1536)],
}
LAUNCHES = 5


def ncu_times_ms(spec: VariantSpec, cases: list[Case], config: Config) -> list[float]:
    problems = [case.problem(config) for case in cases]
    _, launches = ncu.profile_launches(spec, problems, config, [ncu.DURATION], passes=LAUNCHES)
    times = [launch[ncu.DURATION] / 1e6 for _, launch in launches]
    return [median(times[start : start + LAUNCHES]) for start in range(0, len(times), LAUNCHES)]


def main() -> int:
    config, missed = load_config(), False
    for (workload, variant), sizes in KERNELS.items():
        spec = find_variant(config, workload, variant)
        cases = [find_case(config, workload).changed(size) for size in sizes]
        results = run_variant(spec, cases, config).results
        for size, result, ncu_ms in zip(sizes, results, ncu_times_ms(spec, cases, config), strict=True):
            assert result.compute, result.reason
            ours_ms = result.compute.median_ms
            missed |= ncu_ms >= 0.05 and abs(ours_ms / ncu_ms - 1) > 0.05
            print(f"{workload} {variant} {size}: {ours_ms:.4f} ms, ncu {ncu_ms:.4f} ms, {ours_ms / ncu_ms - 1:+.1%}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
