"""The harness's compute time beside Nsight Compute's, for single kernels. Needs a GPU and ncu.

    python benchmarks/timer_against_ncu.py

Exits 1 if a kernel of 50 µs or more differs by over 5%.
"""

import csv
import sys
import tempfile
from pathlib import Path
from statistics import median

from kernel_ladder.backends.cuda.compiler import cuda_tool
from kernel_ladder.cases import Case, find_case
from kernel_ladder.catalog import VariantSpec, find_variant
from kernel_ladder.config import Config, load_config
from kernel_ladder.measure.runner import run_variant
from kernel_ladder.measure.trial import Trial
from kernel_ladder.measure.worker import Worker

# A variant with one kernel, and sizes that take it from tens of microseconds to milliseconds.
KERNELS = {
    ("normalize", "naive"): [{"count": 16_000_000}, {"count": 47_040_000}],
    ("gemm", "naive"): [{"m": size, "n": size, "k": size} for size in (512, 768, 1536)],
}
LAUNCHES = 5


def ncu_times_ms(spec: VariantSpec, cases: list[Case], config: Config) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "ncu.csv"
        launcher = [cuda_tool("ncu") or "ncu", "--csv", "--log-file", str(log), "--print-units", "base"]
        launcher += ["--clock-control", "none", "--cache-control", "all", "--metrics", "gpu__time_duration.sum"]
        with Worker(spec, config, [*launcher, "--kernel-name", "regex:^(?!harness_)"]) as worker:
            worker.open()
            worker.ask("build", ceilings=False)
            for case in cases:
                trial = Trial(worker, case.problem(config))
                for _ in range(LAUNCHES):
                    trial.run_pass()
        rows = csv.DictReader(line for line in log.read_text().splitlines() if line.startswith('"'))
        times = [float(row["Metric Value"].replace(",", "")) / 1e6 for row in rows]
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
