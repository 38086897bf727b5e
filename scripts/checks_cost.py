"""What the derived checks cost on a case: the seconds to derive them, and to put one variant through them.

python scripts/checks_cost.py [examples/softmax examples/softmax/cpu.c]

Nothing is taken from the cache. The sanitizers, the build and the case itself are left out.
"""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from time import perf_counter

from kernel_ladder.api import resolve
from kernel_ladder.measure.checks import check_once
from kernel_ladder.measure.worker import Worker
from kernel_ladder.workload.oracle import Oracle


@contextmanager
def timed(label: str) -> Iterator[None]:
    begun = perf_counter()
    yield
    print(f"{label:<32}{perf_counter() - begun:.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", nargs="?", default="examples/softmax")
    parser.add_argument("variant", nargs="?", default="examples/softmax/cpu.c")
    options = parser.parse_args()
    with TemporaryDirectory() as cache:
        case, spec, config = resolve(options.workload, options.variant, None, None, {"cache_dir": cache})
        oracle, precision = Oracle(case, config), spec.precision
        with timed("deriving the check shapes"):
            parts = oracle.check_shapes(precision)
            for part in parts if not oracle.has_own_check else ():
                part.tolerances(0, precision), part.tolerances(1, precision)
        with timed("deriving the stress sets"):
            stress = {part: part.stress(precision) for part in oracle.to_stress(parts)}
        with Worker(spec, config) as worker:
            worker.open()
            worker.build({})
            with timed(f"checking {len(parts)} shapes and {sum(len(one.sets) for one in stress.values())} sets"):
                for part in parts:
                    checker = check_once(worker, part)
                    if part in stress:
                        checker.stress(stress[part])


if __name__ == "__main__":
    main()
