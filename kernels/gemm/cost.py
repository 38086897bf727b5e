"""The cost model by which the Hopper rungs choose a plan. It ranks plans; it is too coarse to predict a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernel_ladder.variant import ceil_div

from .placement import GPC_BLOCKS
from .plan import SHARED_BYTES, TILE_K, Plan

OVERLAP = 6  # The limits on the main loop are joined by this norm: the largest rules, and a close second still counts.
GPCS = 8
LEAST_BLOCKS, LEAST_GPCS = 50, 6  # that keep device memory busy
WRITTEN = 0.7  # the share of c that reaches device memory in time to matter
MOST_STAGES = 12


def stacked(plans: Sequence[Plan]) -> Any:
    """One plan whose fields are arrays, so that thousands are costed at once."""
    return Plan(*np.array([list(vars(plan).values()) for plan in plans]).T)


@dataclass(frozen=True)
class Operand:
    k_tile_kb: np.ndarray
    lost_merges: np.ndarray

    def merged_kb(self, in_cluster: np.ndarray, in_gpc: np.ndarray) -> np.ndarray:
        """A block's share of what L2 sends, where so many blocks need the same k-tile.

        A GPC's plain reads of one line are merged on their way to L2. Multicast reads seem not to be.
        """
        plain = self.lost_merges + (1 - self.lost_merges) / in_gpc
        return self.k_tile_kb * np.where(in_cluster > 1, 1 / in_cluster, plain)


@dataclass(frozen=True)
class Costs:
    """Microseconds, fitted on an H100 from a cold L2. An area counts in 1,024 outputs of a tile."""

    value_bytes: int
    k_tile_area: float  # a k-tile: for each area,
    k_tile_column: float  # and for each column of the tile
    request_kb: float  # that one block asks for
    l2_kb: float  # that L2 sends, to any GPC
    memory_mb: float  # from device memory
    unmerged: float  # not a time: what a request weighs on L2 even if it is merged with another
    straddling: float  # not a time: the extra share of requests where rows start anywhere in a line of 128 bytes
    tile: float  # going on to another
    store_area: float  # of the last tile, which nothing hides
    multicast: float  # for a cluster's blocks to wait for each other
    cluster_splits: float  # adding them up: once,
    each_cluster_split: float  # and for each
    grid_splits: float  # adding them up: once,
    each_grid_split: float  # for each,
    partials_mb: float  # and for all their bytes
    k_tile: float = 0  # beside its MMAs
    least_k_tile: float = 0  # however small the tile: once,
    k_tile_peer: float = 0  # and for each other block that a stage goes back to
    latency: float = 0  # of a load, which the other pipeline stages must cover
    first_kb: float = 0  # of the first k-tile, which nothing hides
    received_kb: float = 0  # by one block, whoever asked for it
    partial_area: float = 0  # that a partial tile takes to store, beyond store_area
    unmerging: float = 0  # not a time: the share of merges that are lost where rows start anywhere in a line
    split_a_mb: float = 0  # of the operand that is split beforehand
    scattered_area: float = 0  # of every transposed tile whose rows start within a sector of 32 bytes

    def best(self, plans: Iterable[Plan]) -> Plan:
        listed = list(plans)
        return listed[int(self.of(stacked(listed)).argmin())]

    def of(self, plan: Any) -> np.ndarray:
        area = np.minimum(plan.tile_m, plan.m) * plan.tile_n / 1024
        a = self.operand(np.minimum(plan.tile_m, plan.m), TILE_K if self.split_a_mb else plan.k)
        b = self.operand(plan.tile_n, np.where(plan.transposed, plan.k, plan.n))
        scattering = plan.transposed * (plan.m % 8 > 0) * area * self.scattered_area
        cluster_splits = self.cluster_splits + plan.cluster_splits * self.each_cluster_split
        each_partial = self.each_grid_split + 4e-6 * plan.m * plan.n * self.partials_mb
        grid_splits = self.grid_splits + plan.grid_splits * each_partial
        splits_k = plan.cluster_splits * plan.grid_splits > 1
        time = self.main_loop(plan, a, b) + (a.k_tile_kb + b.k_tile_kb) * self.first_kb
        time += plan.waves * (self.tile + scattering) + area * (self.store_area + splits_k * self.partial_area)
        time += (plan.cluster_m * plan.cluster_n > 1) * self.multicast
        time += (plan.cluster_splits > 1) * cluster_splits + (plan.grid_splits > 1) * grid_splits
        return time + 4e-6 * plan.m * plan.k * self.split_a_mb

    def main_loop(self, plan: Any, a: Operand, b: Operand) -> np.ndarray:
        k_tiles, blocks = plan.waves * plan.k_tiles, plan.blocks
        arithmetic = self.k_tile + plan.tile_n * (plan.tile_m / 1024 * self.k_tile_area + self.k_tile_column)
        asked_kb = a.k_tile_kb / plan.cluster_n + b.k_tile_kb / plan.cluster_m
        height, width = gpc_rectangle(plan)
        merged_kb = a.merged_kb(plan.cluster_n, width) + b.merged_kb(plan.cluster_m, height)
        values = (plan.m + plan.n) * plan.k + WRITTEN * plan.m * plan.n
        memory = 1e-6 * self.value_bytes * values * self.memory_mb
        limits = (
            k_tiles * arithmetic,
            k_tiles * (self.least_k_tile + (plan.cluster_m + plan.cluster_n - 2) * self.k_tile_peer),
            k_tiles * self.latency / (stages(plan) - 1),
            k_tiles * asked_kb * self.request_kb,
            k_tiles * (a.k_tile_kb + b.k_tile_kb) * self.received_kb,
            k_tiles * blocks * (merged_kb + asked_kb * self.unmerged) * self.l2_kb,
            memory * np.maximum(1, LEAST_GPCS * plan.cluster / blocks),  # A cluster lies within one GPC.
            memory * LEAST_BLOCKS / blocks,
        )
        return np.power(limits, OVERLAP).sum(axis=0) ** (1 / OVERLAP)

    def operand(self, lines: np.ndarray, pitch: Any) -> Operand:
        """That many rows of a, or columns of b. Ragged rows have been padded to 32 bytes."""
        offset = pitch * self.value_bytes % 128
        straddles = np.where(offset % 32 == 16, 1, (offset != 0) / 2)
        k_tile_kb = lines * TILE_K * self.value_bytes / 1024 * (1 + straddles * self.straddling)
        return Operand(k_tile_kb, straddles * self.unmerging)


def gpc_rectangle(plan: Any) -> tuple[np.ndarray, np.ndarray]:
    """The tiles of one GPC and one split of k: how many share b, and how many share a."""
    down, across = ceil_div(plan.m, plan.tile_m), ceil_div(plan.n, plan.tile_n)
    blocks = np.clip(plan.blocks / GPCS, plan.cluster, GPC_BLOCKS // plan.cluster * plan.cluster)
    tiles = np.minimum(blocks / plan.cluster_splits, down * across)
    height = np.maximum(np.minimum(plan.height * plan.cluster_m, tiles / plan.cluster_n), tiles / across)
    height = np.clip(height, 1, down)
    return height, np.maximum(tiles / height, 1)


def stages(plan: Any) -> np.ndarray:
    """Of `hopper`'s pipeline, beside its two patches."""
    room = SHARED_BYTES - 1024 - 4 * plan.tile_n * np.minimum(plan.tile_m, 64)
    return np.minimum(room // (2 * TILE_K * (plan.tile_m + plan.tile_n)), MOST_STAGES)
