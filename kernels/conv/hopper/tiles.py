"""How a layer is cut up: every tile and cluster that fits is given an estimate of its time, and the least wins."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from types import SimpleNamespace

from kernel_ladder.variant import Unsupported, ceil_div, round_up

FILTERS, THREADS, SPLITTERS = 64, 384, 96
MOST_EIGHTS = 16  # runs of 8 pixels: with both of their bytes, the 256 columns of the widest MMA
CLUSTERS = (1, 2, 3, 4, 8)
MAP_STAGES, MOST_RUNS = 2, 5
BARRIER_BYTES = 256


@dataclass(frozen=True)
class Costs:
    """The cost model, in cycles of an H100. survey.py says how to fit it again."""

    l2_bytes: float = 2900  # not a time: what L2 sends in a cycle, to all SMs together
    split_turn: float = 700  # for the splitting warps to wait for one turn's loads,
    split_run: float = 240  # and for each run that a thread splits
    sparse_share: float = 0.6  # not a time: the share of the splitting that holds up sparse MMAs
    start: float = 2000  # until the first MMA: once,
    start_run: float = 400  # and for each run of the first k-tile
    epilogue: float = 500  # once,
    epilogue_eight: float = 50  # and for each 8 pixels
    exchange: float = 700  # of partial sums in a cluster: once,
    exchange_eight: float = 45  # and for each 8 pixels


COSTS = Costs()


@dataclass(frozen=True)
class Tiles:
    """The sizes in layout.cuh and block.cuh, for one layer."""

    shape: SimpleNamespace
    tile_k: int
    rows: int
    strips: int
    cluster: int

    @property
    def grid(self) -> tuple[int, int, int]:
        shape, pool = self.shape, self.shape.pool
        across = ceil_div(shape.width // pool, 8 * self.strips // pool)
        down = ceil_div(shape.height // pool, self.rows // pool)
        return self.cluster * ceil_div(shape.filter_count, FILTERS), across, down

    @property
    def eights(self) -> int:
        return self.rows * self.strips

    @property
    def padded_pixels(self) -> int:
        border = self.shape.filter_size - 1
        return (self.rows + border) * self.strips * (8 + border)

    @property
    def filter_row_bytes(self) -> int:
        places = 512 if self.tile_k == 64 else 0
        return self.shape.filter_size * (2 * 32 * FILTERS + places)

    def shared_bytes(self, filter_stages: int) -> int:
        maps = MAP_STAGES * round_up(2 * self.tile_k * self.padded_pixels, 128)
        swapped = 2048 * self.eights
        inbox = round_up(FILTERS // 2, self.cluster) * 64 * (self.eights | 1)
        return filter_stages * self.filter_row_bytes + maps + swapped + inbox + BARRIER_BYTES

    def filter_stages(self, shared_limit: int) -> int:
        return (shared_limit - self.shared_bytes(0)) // self.filter_row_bytes

    def defines(self, filter_stages: int) -> dict[str, int]:
        return {
            "CHANNELS": self.shape.channels,
            "HEIGHT": self.shape.height,
            "WIDTH": self.shape.width,
            "FILTER_COUNT": self.shape.filter_count,
            "SIZE": self.shape.filter_size,
            "POOL": self.shape.pool,
            "ROWS": self.rows,
            "STRIPS": self.strips,
            "MMA_N": 16 * self.eights,
            "CLUSTER": self.cluster,
            "FILTER_STAGES": filter_stages,
        }

    def runs(self, threads: int) -> int:
        """How many times each of so many threads loads 16 channels, to split one k-tile."""
        size, pool = self.shape.filter_size, self.shape.pool
        run = 1 if self.shape.width % 2 or 8 * self.strips // pool * pool % 2 else 2
        in_tile = (self.rows + size - 1) * self.strips * ceil_div(size // 2 % run + 7 + size, run)
        return ceil_div(in_tile * self.tile_k // 16, threads)

    def cycles(self, resident: int, costs: Costs = COSTS) -> float:
        """An estimate, on a GPU that runs `resident` such clusters at once."""
        size, blocks = self.shape.filter_size, math.prod(self.grid)
        tap_rows = ceil_div(ceil_div(self.shape.channels, self.tile_k) * size, self.cluster)
        # For a row of taps. Narrow MMAs wait for shared memory, as do all sparse ones.
        mmas = 2 * size * max(8 * self.eights, 16 + self.tile_k * self.eights / 8)
        at_once = resident * self.cluster
        copying = self.filter_row_bytes * max(64, min(blocks, at_once)) / costs.l2_bytes
        runs = self.runs(SPLITTERS)
        splitting = (costs.split_turn * ceil_div(runs, MOST_RUNS) + costs.split_run * runs) / size
        later_row = max(mmas + (costs.sparse_share * splitting if self.tile_k == 64 else 0), copying, splitting)
        first_rows = min(size, tap_rows)
        start = costs.start + costs.start_run * self.runs(THREADS)
        exchange = costs.exchange + costs.exchange_eight * self.eights if self.cluster > 1 else 0
        end = costs.epilogue + costs.epilogue_eight * self.eights + exchange
        block = start + first_rows * max(mmas, copying) + (tap_rows - first_rows) * later_row + end
        return ceil_div(blocks, at_once) * block


def fitting_tiles(shape: SimpleNamespace, tile_k: int, shared_limit: int) -> list[Tiles]:
    tap_rows = ceil_div(shape.channels, tile_k) * shape.filter_size
    sizes = product(range(shape.pool, MOST_EIGHTS + 1, shape.pool), range(1, MOST_EIGHTS + 1), CLUSTERS)
    candidates = (Tiles(shape, tile_k, *each) for each in sizes)
    return [
        tiles
        for tiles in candidates
        if tiles.eights <= MOST_EIGHTS
        and 8 * tiles.strips >= shape.pool
        and tiles.cluster <= tap_rows
        and tiles.filter_stages(shared_limit) >= 2
    ]


def choose_tiles(shape: SimpleNamespace, tile_k: int, resident: Mapping[int, int], shared_limit: int) -> Tiles:
    """`resident` says how many clusters of each size the GPU runs at once."""
    if not (candidates := [tiles for tiles in fitting_tiles(shape, tile_k, shared_limit) if resident[tiles.cluster]]):
        raise Unsupported(
            f"no tile of this kernel holds a pooling window of {shape.pool} a side under filters of "
            f"{shape.filter_size}; tensor_core takes any"
        )
    return min(candidates, key=lambda tiles: tiles.cycles(resident[tiles.cluster]))
