"""The layers and tiles on which the cost model in hopper/tiles.py is timed and fitted.

python -m scripts.time_plans conv/hopper conv/hopper_sparse    # on a GPU; writes each rung's timings.csv
python -m scripts.fit_costs conv/hopper conv/hopper_sparse     # prints the constants, which the two share
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from types import SimpleNamespace
from typing import Any

import numpy as np

import kernel_ladder as kl

from .hopper import tiles
from .hopper.tiles import Costs, Tiles, fitting_tiles
from .workload import SPARSE, Conv

COSTS = dict.fromkeys(("hopper", "hopper_sparse"), tiles.COSTS)
SHAPES, PLANS = 12, 8
CONTENDING = 1.5  # times the least cost
MOST_TERMS = 512 * 9  # of a sum, as in the workload's cases; many more could overflow
CYCLES_A_US = 1980
LAUNCH_US = 2.3  # that every tile takes, and the model leaves out


def problems(rung: str, rng: np.random.Generator) -> Iterator[tuple[dict[str, Any], kl.Layout, kl.Layout, kl.Arrays]]:
    """Filters of 3×3 and 5×5, pools of 1 to 3, and maps of 13 to 64 a side."""
    density = SPARSE["filter_density"] if rung == "hopper_sparse" else 1
    for number in count():
        size, pool = (3, 5)[number % 2], 1 + number % 3
        channels, filters, side = rng.integers((48, 48, 13), (MOST_TERMS // size**2, 512, 64), endpoint=True).tolist()
        sizes = {"channels": channels, "filter_count": filters, "size": side, "filter_size": size, "pool": pool}
        layer = Conv(**sizes, filter_density=density)
        arrays = layer.inputs(rng)
        inputs = {name: (array.shape, array.dtype.name) for name, array in arrays.items()}
        yield layer.variant_shape(), inputs, layer.output_layout(), {"filters": arrays["filters"]}


def candidates(rung: str, host: Any, rng: np.random.Generator) -> Iterator[Tiles]:
    """Those that the model ranks first, and then others that it thinks close."""
    resident = host.resident()
    fitting = fitting_tiles(host.shape, host.defines["STEP"], host.device.max_shared_bytes)
    fitting = [one for one in fitting if resident[one.cluster]]
    costs = np.array([one.cycles(resident[one.cluster]) for one in fitting])
    order = np.argsort(costs, kind="stable")[: (costs < CONTENDING * costs.min()).sum()]
    return (fitting[index] for index in (*order[: PLANS // 2], *rng.permutation(order[PLANS // 2 :])))


def describe(host: Any, plan: Tiles) -> dict[str, int]:
    sizes = {"tile_k": plan.tile_k, "rows": plan.rows, "strips": plan.strips, "cluster": plan.cluster}
    return {**vars(plan.shape), **sizes, "resident": host.resident()[plan.cluster]}


def predictor(rows: Sequence[dict[str, Any]]) -> Callable[[Costs], np.ndarray]:
    plans = [Tiles(SimpleNamespace(**row), row["tile_k"], row["rows"], row["strips"], row["cluster"]) for row in rows]

    def microseconds(costs: Costs) -> np.ndarray:
        cycles = [plan.cycles(row["resident"], costs) for plan, row in zip(plans, rows, strict=True)]
        return np.array(cycles) / CYCLES_A_US + LAUNCH_US

    return microseconds
