"""The harness's kernel time beside Nsight Compute's, for single kernels. Needs an idle GPU and ncu.

    python benchmarks/timer_against_ncu.py [WORKLOAD]

Exits 1 if a kernel of 5 µs or more differs by over 5% and by over 0.5 µs.
"""

import sys
from statistics import median

from kernel_ladder.measure.profiling import ncu
from kernel_ladder.measure.task import Task
from kernel_ladder.measure.trial import Trial
from kernel_ladder.measure.worker import Worker
from kernel_ladder.spec.cases import find_case
from kernel_ladder.spec.config import Config, load_config
from kernel_ladder.spec.variants import VariantSpec, find_variant

# Each workload's `naive` is one kernel. These sizes take it from a few microseconds to tens on an H100.
SIZES = {
    "gemm": [{"m": size, "n": size, "k": size} for size in (32, 64, 128, 256, 512)],
    "normalize": [{"count": count} for count in (1_500_000, 3_000_000, 6_000_000, 16_000_000)],
}
SAMPLES, LAUNCHES = 41, 3


def own_times_us(spec: VariantSpec, tasks: list[Task], config: Config) -> list[float]:
    """The samples that every kernel time is made of."""
    times = []
    with Worker(spec, config) as worker:
        worker.open()
        worker.ask("build", ceilings=False, shape=tasks[0].shape)
        for task in tasks:
            trial = Trial(worker, task)
            trial.fenced = True
            trial.run_pass()
            times.append(1e3 * median(trial.sample(hold=True).ms for _ in range(SAMPLES)))
    return times


def ncu_times_us(spec: VariantSpec, tasks: list[Task], config: Config) -> list[float]:
    _, launches = ncu.profile_launches(spec, tasks, config, [ncu.DURATION], passes=LAUNCHES)
    times = [launch[ncu.DURATION] / 1e3 for _, launch in launches]
    return [median(times[start : start + LAUNCHES]) for start in range(0, len(times), LAUNCHES)]


def main(workloads: list[str]) -> int:
    config, missed = load_config(), False
    for workload in workloads:
        spec = find_variant(config, workload, "naive")
        tasks = [Task(find_case(config, workload).changed(size), config) for size in SIZES[workload]]
        times = own_times_us(spec, tasks, config), ncu_times_us(spec, tasks, config)
        for size, own_us, ncu_us in zip(SIZES[workload], *times, strict=True):
            missed |= ncu_us >= 5 and abs(own_us - ncu_us) > max(0.5, 0.05 * ncu_us)
            print(f"{workload} {size}: {own_us:.2f} µs, ncu {ncu_us:.2f} µs, {own_us / ncu_us - 1:+.1%}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(SIZES)))
