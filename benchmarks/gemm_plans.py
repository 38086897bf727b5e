"""A Hopper rung of gemm against cuBLAS on seeded shapes of its families, by the harness's clock. Needs an idle H100.

    python benchmarks/gemm_plans.py [--rung hopper] [--seed 1] [--shapes 300] [--plans 1] [--out plans.jsonl]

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
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import torch

from kernel_ladder.backends.cuda import compiler, open_device
from kernel_ladder.backends.cuda.bindings import bindings, checked
from kernel_ladder.paths import ROOT
from kernel_ladder.spec.config import load_config
from kernel_ladder.spec.precision import storage_type
from kernel_ladder.spec.variants import VariantSpec, find_variant
from kernel_ladder.variant import Variant

sys.path.append(str(ROOT))
from kernels.gemm.cost import stacked
from kernels.gemm.hopper import host as hopper
from kernels.gemm.hopper_fp32 import host as hopper_fp32
from kernels.gemm.plan import Plan, PlanningHost
from kernels.gemm.workload import Gemm

Sizes = tuple[int, int, int]
MOST_VALUES, MOST_PRODUCTS = 200_000_000, 1.5e11
RUNGS = {"hopper": hopper, "hopper_bf16": hopper, "hopper_fp32": hopper_fp32}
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


class AnyPlan(PlanningHost):
    """Goes before a rung's host, and runs plan after plan on one set of buffers."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.operands = cache(self.operands)
        self.scratch = cache(lambda name, shape, *dtype: Variant.scratch(self, f"{name} {shape}", shape, *dtype))

    def bind(self) -> None:
        pass

    def use(self, plan: Plan) -> None:
        self.plan, self.launches = plan, []
        self.bind_tiles()

    def choose(self) -> Plan:
        return self.plan


class Timer:
    def __init__(self, spec: VariantSpec, samples: int) -> None:
        self.rung = RUNGS[spec.name]
        self.device, self.samples = open_device(replace(spec, pinned=False), load_config(), None), samples
        self.device.build()
        atexit.register(self.device.use_pycuda().Context.pop)
        self.dtype = storage_type(spec.precision, "float32").name
        self.built: set[tuple] = set()
        self.values = torch.rand(2, MOST_VALUES, device="cuda").mul_(2).sub_(1).to(getattr(torch, self.dtype))

    def host(self, sizes: Sizes) -> Any:
        m, n, k = sizes
        self.device.release()
        inputs = {"a": ((1, m, k), "float32"), "b": ((k, n), "float32")}
        kind = type("Host", (AnyPlan, self.rung.Host), {})
        host = kind(self.device, {"batch": 1, "m": m, "n": n, "k": k}, inputs, {"output": ((1, m, n), "float32")})
        host.setup()
        return host

    def contenders(self, host: Any, count: int) -> list[Plan]:
        plans = list(host.plans())
        costs = self.rung.COSTS.of(stacked(plans))
        order = np.argsort(costs, kind="stable")[: min(count, (costs < CONTENDING * costs.min() + 1).sum())]
        return [plans[index] for index in order]

    def compile(self, host: Any, plans: list[Plan]) -> None:
        """Side by side, where the host would build one after another."""
        device, wanted = self.device, {tuple(host.plan_defines(plan).items()) for plan in plans} - self.built
        build = lambda spec: compiler.compile_variant(spec, device.target, device.config["cache_dir"])  # noqa: E731
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(build, (device.spec.with_defines(dict(defines)) for defines in wanted)))
        self.built |= wanted

    def microseconds(self, work: Callable[[], Any]) -> float:
        times = []
        for _ in range(self.samples):
            self.device.flush_cache()
            times.append(1e3 * self.device.time(self.device.fenced(work), hold=True))
        return round(median(times), 2)

    def shape(self, sizes: Sizes, count: int) -> dict[str, Any]:
        """cuBLAS's time, and those of the `count` best plans in the cost model's order."""
        (m, n, k), host = sizes, self.host(sizes)
        *operands, c = host.operands(self.dtype)
        a, b = self.values[0, : m * k].view(m, k), self.values[1, : k * n].view(k, n)
        for buffer, tensor in zip(operands, (a, b), strict=True):
            checked(bindings.cuMemcpyDtoD(buffer.address, tensor.data_ptr(), buffer.nbytes))
        want, precision = a @ b, self.device.spec.precision
        got, allowed = torch.empty_like(want), 2 * Gemm(m=m, n=n, k=k).allowed_error(precision) * math.sqrt(k) / 3
        found: dict[str, Any] = {"sizes": sizes, "peer": self.microseconds(lambda: torch.mm(a, b, out=want))}
        found |= {"plans": [], "wrong": []}
        plans = self.contenders(host, count)
        self.compile(host, plans)
        for plan in plans:
            host.use(plan)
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
    parser.add_argument("--rung", choices=RUNGS, default="hopper")
    parser.add_argument("--out", type=Path, default=Path(os.devnull))
    options = parser.parse_args()
    timer, ratios = Timer(find_variant(load_config(), "gemm", options.rung), options.samples), {}
    with options.out.open("w") as out:
        for sizes in dict.fromkeys(islice(family_shapes(options.seed), options.shapes)):
            if timer.rung is hopper_fp32 and sizes[0] <= hopper_fp32.FEW_ROWS:
                continue  # Such shapes have kernels of their own, and no plan.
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
