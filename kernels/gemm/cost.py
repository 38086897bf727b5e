"""The cost model by which the Hopper rungs choose a plan. It ranks plans; it is too coarse to predict a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernel_ladder.variant import ceil_div
from kernels.gemm.plan import BAND_ROWS, TILE_K, Plan

OVERLAP = 4  # The limits on the main loop are joined by this norm: the largest rules, and a close second still tells.
LEAST_BLOCKS = 50  # that keep device memory busy
WRITTEN = 0.7  # the share of c that reaches device memory in time to matter


def stacked(plans: Sequence[Plan]) -> Any:
    """One plan whose fields are arrays, so that thousands are costed at once."""
    return Plan(*np.array([list(vars(plan).values()) for plan in plans]).T)


@dataclass(frozen=True)
class Costs:
    """Microseconds, fitted on an H100 from a cold L2. An area counts in 1,024 outputs of a tile."""

    value_bytes: int
    step_area: float  # a step of k: for each area,
    request_kb: float  # that one block asks for
    l2_kb: float  # that L2 sends, to any block
    memory_mb: float  # from device memory
    merging: float  # not a time: this many more blocks that read the same lines halve each one's load on L2
    straddling: float  # not a time: the extra share of requests where rows start anywhere in a line of 128 bytes
    tile: float  # going on to another
    store_area: float  # of the last tile, which nothing hides
    team: float  # waiting for each other
    splits: float  # adding them up: once,
    splits_area: float  # and for each area that crosses the cluster
    slices: float  # adding them up: once,
    slice: float  # for each,
    slices_mb: float  # and for all their bytes
    step: float = 0  # a step of k: once,
    step_edge: float = 0  # for each row and column of the tile,
    step_mate: float = 0  # and for each other block that a stage goes back to
    least_step: float = 0  # however small the tile
    received_kb: float = 0  # by one block, whoever asked for it
    overhang_row: float = 0  # of a step that TMA fills with zeros, which is slower than reading it
    multicasting: float = 1  # not a time: the power of their number by which it divides the blocks' load on L2
    split_a_mb: float = 0  # of the operand that is split beforehand
    split: float = 0  # for each one, in adding them up
    straddled_kb: float = 0  # for each block that reads the same straddling rows, which L2 serves one after another

    def best(self, plans: Iterable[Plan]) -> Plan:
        listed = list(plans)
        return listed[int(self.of(stacked(listed)).argmin())]

    def of(self, plan: Any) -> np.ndarray:
        area = np.minimum(plan.tile_m, plan.m) * plan.tile_n / 1024
        splits = self.splits + plan.splits * self.split + area * (1 - 1 / plan.splits) * self.splits_area
        slices = self.slices + plan.slices * (self.slice + 4e-6 * plan.m * plan.n * self.slices_mb)
        time = self.main_loop(plan) + plan.waves * self.tile + area * self.store_area
        time += (plan.stack * plan.abreast > 1) * self.team + (plan.splits > 1) * splits + (plan.slices > 1) * slices
        return time + 4e-6 * plan.m * plan.k * self.split_a_mb

    def main_loop(self, plan: Any) -> np.ndarray:
        steps, blocks = plan.waves * plan.steps, plan.blocks
        arithmetic = self.step + plan.tile_m * plan.tile_n / 1024 * self.step_area
        arithmetic += (plan.tile_m + plan.tile_n) * self.step_edge
        handing_back = (plan.stack + plan.abreast - 2) * self.step_mate
        a_kb, a_straddled = self.step_kb(np.minimum(plan.tile_m, plan.m), TILE_K if self.split_a_mb else plan.k)
        b_kb, b_straddled = self.step_kb(plan.tile_n, np.where(plan.transposed, plan.k, plan.n))
        overhang = np.minimum(plan.down * plan.stack * plan.tile_m - plan.m, plan.tile_m) / plan.abreast
        # The tiles in progress form a rectangle, whose columns share b and whose rows share a.
        tiles = blocks / (plan.splits * plan.slices)
        band = np.maximum(BAND_ROWS // plan.tile_m, tiles / ceil_div(plan.n, plan.tile_n))
        height = np.minimum(np.minimum(ceil_div(plan.m, plan.tile_m), band), tiles)
        l2_kb = a_kb * self.l2_share(plan.abreast, tiles / height) + b_kb * self.l2_share(plan.stack, height)
        straddled = a_straddled * tiles / height / plan.abreast + b_straddled * height / plan.stack
        values = (plan.m + plan.n) * plan.k + WRITTEN * plan.m * plan.n
        memory = 1e-6 * self.value_bytes * values * self.memory_mb
        limits = (
            steps * (arithmetic + handing_back),
            steps * (self.least_step + handing_back),
            steps * ((a_kb / plan.abreast + b_kb / plan.stack) * self.request_kb + overhang * self.overhang_row),
            steps * (a_kb + b_kb) * self.received_kb,
            steps * blocks * l2_kb * self.l2_kb,
            steps * straddled * self.straddled_kb,
            memory,
            memory * LEAST_BLOCKS / blocks,
        )
        return np.power(limits, OVERLAP).sum(axis=0) ** (1 / OVERLAP)

    def step_kb(self, lines: np.ndarray, pitch: Any) -> tuple[np.ndarray, np.ndarray]:
        """What a step of that many rows of a, or columns of b, weighs, and how much of it straddles.

        Ragged rows have been padded to 32 bytes.
        """
        offset = pitch * self.value_bytes % 128
        straddles = np.where(offset % 32 == 16, 1, (offset != 0) / 2)
        kb = lines * TILE_K * self.value_bytes / 1024
        return kb * (1 + straddles * self.straddling), kb * straddles

    def l2_share(self, team: np.ndarray, readers: np.ndarray) -> np.ndarray:
        """Plain reads of one line by many blocks are merged on their way to L2. Multicast reads seem not to be."""
        return np.where(team > 1, 1 / team**self.multicasting, 1 / (1 + (readers - 1) / self.merging))
