"""The shapes and plans on which the Hopper rungs' cost model is timed and fitted.

python -m scripts.time_plans gemm/hopper gemm/hopper_fp32    # on a GPU; writes each rung's timings.csv
python -m scripts.fit_costs gemm/hopper                      # prints the constants for that rung's host.py
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, fields
from itertools import cycle
from typing import Any

import numpy as np

import kernel_ladder as kl

from .cost import Costs, stacked
from .hopper import host as hopper
from .hopper_fp32 import host as hopper_fp32
from .plan import Plan

COSTS = {"hopper": hopper.COSTS, "hopper_fp32": hopper_fp32.COSTS}
SHAPES, PLANS = 90, 24
MOST_VALUES, MOST_MULTIPLY_ADDS = 200_000_000, 1.5e11
CONTENDING = 1.3  # times the least cost
LAUNCH_US = 2.3  # that every plan takes, and the model leaves out


def family_sizes(rng: np.random.Generator) -> Iterator[tuple[int, int, int]]:
    """m, n and k of squares, few rows, long k, layers, short k and uneven sizes, in turn. Rows are whole 16 bytes."""

    def pick(*values: int) -> int:
        return int(rng.choice(values))

    def size(least: int, most: int) -> int:
        return max(round(math.exp(rng.uniform(math.log(least), math.log(most))) / unit), 1) * unit

    families: list[Callable[[], tuple[int, int, int]]] = [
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
        if m * n * k < MOST_MULTIPLY_ADDS and max(m * n, m * k, k * n) < MOST_VALUES:
            yield m, n, k


def problems(rung: str, rng: np.random.Generator) -> Iterator[tuple[dict[str, Any], kl.Layout, kl.Layout, kl.Arrays]]:
    for m, n, k in family_sizes(rng):
        if rung != "hopper_fp32" or m > hopper_fp32.FEW_ROWS:  # Fewer rows have kernels of their own, and no plan.
            inputs = {"a": ((1, m, k), "float32"), "b": ((k, n), "float32")}
            yield {"batch": 1, "m": m, "n": n, "k": k}, inputs, {"output": ((1, m, n), "float32")}, {}


def candidates(rung: str, host: Any, rng: np.random.Generator) -> Iterator[Plan]:
    """Those that the model ranks first, and then others that it thinks close."""
    plans = list(host.plans())
    costs = COSTS[rung].of(stacked(plans))
    order = np.argsort(costs, kind="stable")[: (costs < CONTENDING * costs.min() + 1).sum()]
    return (plans[index] for index in (*order[: PLANS // 2], *rng.permutation(order[PLANS // 2 :])))


def describe(host: Any, plan: Plan) -> dict[str, int]:
    return {name: int(value) for name, value in asdict(plan).items()}


def predictor(rows: Sequence[dict[str, Any]]) -> Callable[[Costs], np.ndarray]:
    plans = stacked([Plan(*(row[field.name] for field in fields(Plan))) for row in rows])
    return lambda costs: costs.of(plans) + LAUNCH_US
