"""A rung of gemm against its best peer on seeded shapes of its families, through `kl.bench`. Needs an idle GPU.

    python -m scripts.gemm_random_shapes [--rung hopper] [--seed 303] [--shapes 30]

Exits 1 at the first shape on which the rung is not right and timed.
"""

import argparse
import sys
from itertools import islice
from statistics import geometric_mean

import numpy as np
from kernel_ladder.shipped.gemm.survey import family_sizes
from kernel_ladder.shipped.gemm.workload import Gemm

import kernel_ladder as kl


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rung", default="hopper")
    parser.add_argument("--seed", type=int, default=303)
    parser.add_argument("--shapes", type=int, default=30, help="to draw; repeats are left out")
    options = parser.parse_args()
    speedups = {}
    for m, n, k in dict.fromkeys(islice(family_sizes(np.random.default_rng(options.seed)), options.shapes)):
        result = kl.bench(Gemm(m=m, n=n, k=k), options.rung)
        if result.speedup_vs_peer is None:
            print(result)
            return 1
        speedups[f"{m} × {n} × {k}"] = result.speedup_vs_peer
        print(f"{m} × {n} × {k}: {result.speedup_vs_peer:.3f}×", flush=True)
    mean, worst = geometric_mean(speedups.values()), min(speedups, key=speedups.__getitem__)
    print(f"{len(speedups)} shapes: geometric mean {mean:.3f}×, and at worst {speedups[worst]:.3f}× on {worst}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
