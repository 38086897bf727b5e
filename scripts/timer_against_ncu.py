"""The harness's kernel time beside Nsight Compute's, for single kernels. Needs an idle GPU and ncu.

    python scripts/timer_against_ncu.py [WORKLOAD]

Exits 1 if a kernel of 5 µs or more differs by over 5% and by over 0.5 µs.
"""

import sys
from statistics import median

from kernel_ladder.config import Config, load_config
from kernel_ladder.measure.checks import Checker
from kernel_ladder.measure.worker import Worker
from kernel_ladder.profile.counters import DURATION, profile_launches
from kernel_ladder.variant.finding import find_variant
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.workload.cases import find_case
from kernel_ladder.workload.oracle import Oracle

# Each workload's `naive` is one kernel. These sizes take it from a few microseconds to tens on an H100.
SIZES = {
    "gemm": [{"m": size, "n": size, "k": size} for size in (32, 64, 128, 256, 512)],
    "normalize": [{"count": count} for count in (1_500_000, 3_000_000, 6_000_000, 16_000_000)],
}
SAMPLES, LAUNCHES = 41, 3


def own_times_us(spec: VariantSpec, oracles: list[Oracle], config: Config) -> list[float]:
    """The samples that every kernel time is made of."""
    times = []
    with Worker(spec, config) as worker:
        worker.open()
        worker.ask("build", ceilings=False, shape=oracles[0].shape)
        for oracle in oracles:
            trial = Checker(worker, oracle)
            trial.fenced = True
            trial.run_pass()
            times.append(1e3 * median(trial.sample(hold=True).ms for _ in range(SAMPLES)))
    return times


def ncu_times_us(spec: VariantSpec, oracles: list[Oracle], config: Config) -> list[float]:
    _, launches = profile_launches(spec, oracles, config, [DURATION], passes=LAUNCHES)
    times = [launch[DURATION] / 1e3 for _, launch in launches]
    return [median(times[start : start + LAUNCHES]) for start in range(0, len(times), LAUNCHES)]


def main(workloads: list[str]) -> int:
    config, missed = load_config(), False
    for workload in workloads:
        spec = find_variant(config, workload, "naive")
        oracles = [Oracle(find_case(config, workload).changed(size), config) for size in SIZES[workload]]
        times = own_times_us(spec, oracles, config), ncu_times_us(spec, oracles, config)
        for size, own_us, ncu_us in zip(SIZES[workload], *times, strict=True):
            missed |= ncu_us >= 5 and abs(own_us - ncu_us) > max(0.5, 0.05 * ncu_us)
            print(f"{workload} {size}: {own_us:.2f} µs, ncu {ncu_us:.2f} µs, {own_us / ncu_us - 1:+.1%}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(SIZES)))
