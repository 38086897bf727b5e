"""The host side of schedule.cuh: the ways to share out a product, and what the Hopper rungs' hosts have in common."""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from kernel_ladder.variant import ceil_div, round_up

from .pad import PaddingHost
from .placement import GPC_BLOCKS, MOST_CLUSTERS, first_tiles, gpc_sizes

TILE_K = 64
SHARED_BYTES = 227 * 1024
SWIZZLE = 128
MOST_CLUSTER = 16
STRIP, STRIP_ROWS, STRIP_DEPTH, STRIP_THREADS, STRIP_BLOCKS = 128, 8, 64, 256, 2  # as in few_rows.cuh
PAIRS = ((1, 1), (2, 1), (1, 2), (2, 2))  # cluster tiles, as (cluster_m, cluster_n)
FOURS = ((4, 1), (1, 4), (4, 2), (2, 4))
SWIZZLED_ROWS = 8  # A block's share of a multicast box is whole groups of these.


@dataclass(frozen=True)
class Plan:
    m: int
    n: int
    k: int
    tile_m: int
    tile_n: int
    cluster_m: int
    cluster_n: int
    cluster_splits: int
    grid_splits: int
    resident: int  # how many such clusters the GPU holds at once
    transposed: bool = False

    @property
    def cluster(self) -> int:
        return self.cluster_m * self.cluster_n * self.cluster_splits

    @property
    def down(self) -> int:
        return ceil_div(self.m, self.tile_m * self.cluster_m)

    @property
    def across(self) -> int:
        return ceil_div(self.n, self.tile_n * self.cluster_n)

    @property
    def waves(self) -> int:
        return ceil_div(self.down * self.across * self.grid_splits, self.resident)

    @property
    def k_tiles(self) -> int:
        """Of a block, for one tile."""
        return ceil_div(self.k, TILE_K * self.cluster_splits * self.grid_splits)

    @property
    def blocks(self) -> int:
        """The fewest that finish in the fewest waves: more would only compete for memory and power."""
        return ceil_div(self.down * self.across * self.grid_splits, self.waves) * self.cluster

    @property
    def height(self) -> Any:
        """Of a band, in cluster tiles. It keeps the tiles of a GPC near a square, which needs the fewest reads."""
        square = np.sqrt(GPC_BLOCKS / self.cluster * self.cluster_n * self.tile_n / (self.cluster_m * self.tile_m))
        return ceil_div(self.down, np.clip(self.down / square, 1, self.down).astype(int))

    @property
    def last_corner(self) -> tuple[int, int]:
        """The last tile's row and column, where its loads and stores still start on sectors of 32 bytes."""
        return max(round_up(self.m, 8) - self.tile_m, 0), max(round_up(self.n, 16) - self.tile_n, 0)

    @property
    def defines(self) -> dict[str, int]:
        return {"TILE_M": self.tile_m, "TILE_N": self.tile_n, "FEW_ROWS": 0}

    def argument(self, band: int, gpcs: list[int]) -> bytes:
        """The kernel's `Plan`, for bands of at most `band` × 256 rows, on GPCs of these sizes."""
        height = min(max(256 * band // (self.tile_m * self.cluster_m), 1), int(self.height))
        cuts = self.cluster_m, self.cluster_n, self.cluster_splits, self.grid_splits
        k_tiles = divmod(ceil_div(self.k, TILE_K), self.cluster_splits * self.grid_splits)
        divisors = self.down * self.across, height * self.across, height, self.down % height or height
        numbers = struct.pack("12i", self.m, self.n, self.k, *cuts, *k_tiles, self.down, *self.last_corner)
        firsts = bytes(first_tiles(self.blocks // self.cluster, self.cluster, gpcs).tolist())
        return numbers + b"".join(map(divisor, divisors)) + firsts.ljust(MOST_CLUSTERS, b"\0")


def divisor(value: int) -> bytes:
    """The kernel's `Divisor`, which is exact for dividends under 2³¹."""
    shift = 31 + (value - 1).bit_length()
    return struct.pack("3I", value, ceil_div(1 << shift, value), shift)


def plans(
    sizes: tuple[int, int, int],
    tiles: Sequence[tuple[int, int]],
    cluster_shapes: Sequence[tuple[int, int]],
    resident: Callable[[int], int],
    transposed: bool = False,
) -> Iterator[Plan]:
    """Every plan worth costing. k is split only so far that all its splits run at once."""
    m, n, k = sizes
    k_tiles = ceil_div(k, TILE_K)
    for (tile_m, tile_n), (cluster_m, cluster_n) in product(tiles, cluster_shapes):
        down, across = ceil_div(m, tile_m), ceil_div(n, tile_n)
        if cluster_m > down or cluster_n > across or tile_m % (cluster_n * SWIZZLED_ROWS):
            continue
        count = ceil_div(down, cluster_m) * ceil_div(across, cluster_n)
        for cluster_splits in range(1, min(MOST_CLUSTER // (cluster_m * cluster_n), k_tiles) + 1):
            room = resident(cluster_m * cluster_n * cluster_splits)
            most_splits = min(room // count, k_tiles // cluster_splits)
            for grid_splits in sorted({1, ceil_div(most_splits, 2), most_splits} - {0}):
                if cluster_splits == 1 or most_splits:
                    yield Plan(
                        m, n, k, tile_m, tile_n, cluster_m, cluster_n, cluster_splits, grid_splits, room, transposed
                    )


class PlanningHost(PaddingHost):
    """A subclass picks a plan, and queues its `gemm` kernel through `launch_gemm`."""

    def resident(self, cluster: int) -> int:
        """A block has an SM to itself whatever its tile, so any build of the kernel can answer."""
        return int(self.device.kernel("gemm").resident_clusters(32, cluster, SHARED_BYTES))

    @cached_property
    def gpcs(self) -> list[int]:
        return gpc_sizes(self.resident)

    def tensor_map(self, matrix: Any, box: tuple[int, int], promotion: int = 0) -> bytes:
        return bytes(self.device.tensor_map(matrix, box, SWIZZLE, promotion=promotion))

    def launch_few_rows(self, a: Any, b: Any, c: Any) -> None:
        m, n, k = self.sizes
        strips, groups = ceil_div(n, STRIP), ceil_div(m, STRIP_ROWS)
        most_splits = max(STRIP_BLOCKS * self.device.multiprocessors // (strips * groups), 1)
        depth = round_up(ceil_div(k, most_splits), STRIP_DEPTH)
        splits = ceil_div(k, depth)
        partials = self.partials(splits, c)
        arguments = a, b, c, partials if splits > 1 else None, m, n, k, depth
        self.launches.append(self.kernel("few_rows").bind((strips * groups, splits), STRIP_THREADS, *arguments))
        self.add_partials(splits, partials, c)

    def launch_gemm(self, plan: Plan, threads: int, partials: Any, c: Any, *arguments: Any) -> None:
        self.launches.append(
            self.kernel("gemm").bind(
                plan.blocks,
                threads,
                *arguments,
                plan.argument(self.defines["BAND"], self.gpcs),
                shared=SHARED_BYTES,
                cluster=plan.cluster,
                dependent=bool(self.launches),
            )
        )
        self.add_partials(plan.grid_splits, partials, c)
