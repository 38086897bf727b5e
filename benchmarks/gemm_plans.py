"""gemm's `hopper` against cuBLAS on seeded shapes of its families, by the harness's clock. Needs an idle H100.

    python benchmarks/gemm_plans.py [--seed 1] [--shapes 300] [--plans 1] [--out plans.jsonl]

With more `--plans` it also times those that the cost model ranks next, and fit_gemm_costs.py can learn from `--out`.
Exits 1 if any plan's product differs from cuBLAS's.
"""

import argparse
import atexit
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace
from itertools import cycle, islice, product
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import torch

from kernel_ladder.backends.cuda import compiler, open_device
from kernel_ladder.backends.cuda.bindings import bindings, checked
from kernel_ladder.paths import ROOT
from kernel_ladder.spec.config import load_config
from kernel_ladder.spec.variants import find_variant

sys.path.append(str(ROOT))
from kernels.gemm.cost import stacked
from kernels.gemm.hopper.host import COSTS, TILES, WIDE_TILES, Host
from kernels.gemm.plan import Plan
from kernels.gemm.workload import Gemm

Sizes = tuple[int, int, int]
MOST_VALUES, MOST_PRODUCTS = 200_000_000, 1.5e11
MOST_SLICED_VALUES = 132 * 256 * 128  # a tile for each multiprocessor
CONTENDING = 1.3  # times the least cost


def family_shapes(seed: int) -> Iterator[Sizes]:
    """Squares, few rows, long k, layers, short k and uneven sizes, in turn. Rows are whole 16 bytes."""
    rng = np.random.default_rng(seed)

    def pick(*values: int) -> int:
        return int(rng.choice(values))

    def size(least: int, most: int) -> int:
        return max(round(math.exp(rng.uniform(math.log(least), math.log(most))) / unit), 1) * unit

    families: list[Callable[[], Sizes]] = [
        lambda: (side := size(384, 5200), side, side),
        lambda: (pick(1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384), size(2048, 16384), size(2048, 14336)),
        lambda: (size(128, 1100), size(128, 1100), size(6000, 66000)),
        lambda: (size(1024, 60000), pick(128, 256, 512, 768, 1536, 3072, 4096), pick(256, 512, 768, 784, 2048, 4096)),
        lambda: (size(1024, 8192), size(1024, 8192), pick(32, 64, 96, 128, 192, 256)),
        lambda: (size(400, 3000) + pick(0, 3), size(400, 3000), size(400, 4000)),
    ]
    for family in cycle(families):
        unit = pick(8, 64, 128, 128, 256)
        m, n, k = family()
        if m * n * k < MOST_PRODUCTS and max(m * n, m * k, k * n) < MOST_VALUES:
            yield m, n, k


class AnyPlan(Host):
    """Runs plan after plan on one set of buffers."""

    def bind(self) -> None:
        self.chosen, self.matrices = {"BF16": 0}, self.operands("float16")
        self.room = self.scratch("slices", (MOST_SLICED_VALUES,))

    def use(self, plan: Plan) -> None:
        self.plan, self.launches = plan, []
        self.bind_tiles(*self.matrices)

    def choose(self) -> Plan:
        return self.plan

    def slices(self, count: int, c: Any) -> Any:
        return self.room if count > 1 else c


class Timer:
    def __init__(self, samples: int) -> None:
        config = load_config()
        spec = replace(find_variant(config, "gemm", "hopper"), pinned=False)
        self.device, self.samples = open_device(spec, config, None), samples
        self.device.build()
        atexit.register(self.device.use_pycuda().Context.pop)
        self.values = torch.rand(2, MOST_VALUES, device="cuda").mul_(2).sub_(1).half()

    def compile_all(self) -> None:
        device = self.device
        tiles = [*product(TILES, (2, 4)), *product(WIDE_TILES, (2,))]
        defines = ({"TILE_M": m, "TILE_N": n, "FEW_ROWS": 0, "PATCHES": patches} for (m, n), patches in tiles)
        build = lambda spec: compiler.compile_variant(spec, device.target, device.config["cache_dir"])  # noqa: E731
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(build, map(device.spec.with_defines, defines)))

    def microseconds(self, work: Callable[[], Any]) -> float:
        times = []
        for _ in range(self.samples):
            self.device.flush_cache()
            times.append(1e3 * self.device.time(self.device.fenced(work), hold=True))
        return round(median(times), 2)

    def shape(self, sizes: Sizes, count: int) -> dict[str, Any]:
        """cuBLAS's time, and those of the `count` best plans in the cost model's order."""
        m, n, k = sizes
        self.device.release()
        inputs = {"a": ((1, m, k), "float32"), "b": ((k, n), "float32")}
        host = AnyPlan(self.device, {"batch": 1, "m": m, "n": n, "k": k}, inputs, {"output": ((1, m, n), "float32")})
        host.setup()
        a, b, c = self.values[0, : m * k].view(m, k), self.values[1, : k * n].view(k, n), host.matrices[2]
        for buffer, tensor in zip(host.matrices, (a, b), strict=False):
            checked(bindings.cuMemcpyDtoD(buffer.address, tensor.data_ptr(), buffer.nbytes))
        want = a @ b
        got, allowed = torch.empty_like(want), 2 * Gemm(m=m, n=n, k=k).allowed_error("fp16") * math.sqrt(k) / 3
        found: dict[str, Any] = {"sizes": sizes, "peer": self.microseconds(lambda: torch.mm(a, b, out=want))}
        found |= {"plans": [], "wrong": []}
        plans = list(host.plans())
        costs = COSTS.of(stacked(plans))
        for index in np.argsort(costs, kind="stable")[: min(count, (costs < CONTENDING * costs.min() + 1).sum())]:
            host.use(plans[index])
            c.fill(0xFF)
            host.compute()
            checked(bindings.cuMemcpyDtoD(got.data_ptr(), c.address, c.nbytes))
            is_right = bool((got - want).abs().max() <= allowed)
            found["plans" if is_right else "wrong"].append([astuple(host.plan), self.microseconds(host.compute)])
        return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in (("seed", 1), ("shapes", 300), ("plans", 1), ("samples", 15)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--out", type=Path, default=Path(os.devnull))
    options = parser.parse_args()
    timer, ratios = Timer(options.samples), {}
    timer.compile_all()
    with options.out.open("w") as out:
        for sizes in dict.fromkeys(islice(family_shapes(options.seed), options.shapes)):
            found = timer.shape(sizes, options.plans)
            print(json.dumps(found), file=out, flush=True)
            if found["wrong"]:
                print(f"wrong products: {found['wrong']}")
                return 1
            ratios[sizes] = found["peer"] / found["plans"][0][1]
    print(f"{len(ratios)} shapes: geometric mean {geometric_mean(ratios.values()):.3f}× cuBLAS. The worst:")
    for sizes in sorted(ratios, key=ratios.__getitem__)[:5]:
        print(f"  {sizes}: {ratios[sizes]:.3f}×")
    return 0


if __name__ == "__main__":
    sys.exit(main())
