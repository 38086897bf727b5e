"""The host side of schedule.cuh: the ways to share out a product, and what the Hopper rungs' hosts have in common."""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from kernel_ladder.variant import ceil_div, round_up
from kernels.gemm.pad import PaddingHost
from kernels.gemm.placement import GPC_BLOCKS, MOST_CLUSTERS, first_teams, gpc_sizes

TILE_K = 64
SHARED_BYTES = 227 * 1024
SWIZZLE = 128
MOST_CLUSTER = 16
STRIP, STRIP_ROWS, STRIP_DEPTH, STRIP_THREADS, STRIP_BLOCKS = 128, 8, 64, 256, 2  # as in few_rows.cuh
PAIRS = ((1, 1), (2, 1), (1, 2), (2, 2))  # teams, as (stack, abreast)
FOURS = ((4, 1), (1, 4), (4, 2), (2, 4))
SWIZZLED_ROWS = 8  # A block's share of a multicast box is whole groups of these.


@dataclass(frozen=True)
class Plan:
    m: int
    n: int
    k: int
    tile_m: int
    tile_n: int
    stack: int
    abreast: int
    splits: int
    slices: int
    resident: int  # how many such clusters the GPU holds at once
    transposed: bool = False

    @property
    def cluster(self) -> int:
        return self.stack * self.abreast * self.splits

    @property
    def down(self) -> int:
        return ceil_div(self.m, self.tile_m * self.stack)

    @property
    def across(self) -> int:
        return ceil_div(self.n, self.tile_n * self.abreast)

    @property
    def waves(self) -> int:
        return ceil_div(self.down * self.across * self.slices, self.resident)

    @property
    def steps(self) -> int:
        """Of a block, for one tile."""
        return ceil_div(self.k, TILE_K * self.splits * self.slices)

    @property
    def blocks(self) -> int:
        """The fewest that finish in the fewest waves: more would only compete for memory and power."""
        return ceil_div(self.down * self.across * self.slices, self.waves) * self.cluster

    @property
    def height(self) -> Any:
        """Of a band, in teams. It keeps the tiles of a GPC near a square, which needs the fewest reads."""
        square = np.sqrt(GPC_BLOCKS / self.cluster * self.abreast * self.tile_n / (self.stack * self.tile_m))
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
        height = min(max(256 * band // (self.tile_m * self.stack), 1), int(self.height))
        cuts = self.stack, self.abreast, self.splits, self.slices
        steps = divmod(ceil_div(self.k, TILE_K), self.splits * self.slices)
        divisors = self.down * self.across, height * self.across, height, self.down % height or height
        numbers = struct.pack("12i", self.m, self.n, self.k, *cuts, *steps, self.down, *self.last_corner)
        teams = bytes(first_teams(self.blocks // self.cluster, self.cluster, gpcs).tolist())
        return numbers + b"".join(map(divisor, divisors)) + teams.ljust(MOST_CLUSTERS, b"\0")


def divisor(value: int) -> bytes:
    """The kernel's `Divisor`, which is exact for dividends under 2³¹."""
    shift = 31 + (value - 1).bit_length()
    return struct.pack("3I", value, ceil_div(1 << shift, value), shift)


def plans(
    sizes: tuple[int, int, int],
    tiles: Sequence[tuple[int, int]],
    teams: Sequence[tuple[int, int]],
    resident: Callable[[int], int],
    transposed: bool = False,
) -> Iterator[Plan]:
    """Every plan worth costing. k is cut only so far that all its parts run at once."""
    m, n, k = sizes
    steps = ceil_div(k, TILE_K)
    for (tile_m, tile_n), (stack, abreast) in product(tiles, teams):
        down, across = ceil_div(m, tile_m), ceil_div(n, tile_n)
        if stack > down or abreast > across or tile_m % (abreast * SWIZZLED_ROWS):
            continue
        count = ceil_div(down, stack) * ceil_div(across, abreast)
        for splits in range(1, min(MOST_CLUSTER // (stack * abreast), steps) + 1):
            room = resident(stack * abreast * splits)
            most_slices = min(room // count, steps // splits)
            for slices in sorted({1, ceil_div(most_slices, 2), most_slices} - {0}):
                if splits == 1 or most_slices:
                    yield Plan(m, n, k, tile_m, tile_n, stack, abreast, splits, slices, room, transposed)


class PlanningHost(PaddingHost):
    """A subclass picks a plan, and queues its `gemm` kernel through `launch_gemm`."""

    def resident(self, cluster: int) -> int:
        """A block has a multiprocessor to itself whatever its tile, so any build of the kernel can answer."""
        return int(self.device.kernel("gemm").resident_clusters(32, cluster, SHARED_BYTES))

    @cached_property
    def gpcs(self) -> list[int]:
        return gpc_sizes(self.resident)

    def tensor_map(self, matrix: Any, box: tuple[int, int]) -> bytes:
        return bytes(self.device.tensor_map(matrix, box, SWIZZLE, promotion=0))

    def launch_few_rows(self, a: Any, b: Any, c: Any) -> None:
        m, n, k = self.sizes
        strips, groups = ceil_div(n, STRIP), ceil_div(m, STRIP_ROWS)
        most_slices = max(STRIP_BLOCKS * self.device.multiprocessors // (strips * groups), 1)
        depth = round_up(ceil_div(k, most_slices), STRIP_DEPTH)
        count = ceil_div(k, depth)
        slices = self.slices(count, c)
        arguments = a, b, c, slices if count > 1 else None, m, n, k, depth
        self.launches.append(self.kernel("few_rows").bind((strips * groups, count), STRIP_THREADS, *arguments))
        self.add_slices(count, slices, c)

    def launch_gemm(self, plan: Plan, threads: int, slices: Any, c: Any, *arguments: Any) -> None:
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
        self.add_slices(plan.slices, slices, c)
