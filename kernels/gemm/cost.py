"""The cost model by which the Hopper rungs choose a plan. It ranks plans; it is too coarse to predict a time."""

from dataclasses import dataclass

from kernel_ladder.variant import ceil_div
from kernels.gemm.plan import BAND_ROWS, TILE_K, Plan

OVERLAP = 4  # The limits on the main loop are joined by this norm: the largest rules, and a close second still tells.
LEAST_BLOCKS = 50  # that keep device memory busy
WRITTEN = 0.7  # the share of c that reaches device memory in time to matter


@dataclass(frozen=True)
class Costs:
    """Microseconds, fitted on an H100 from a cold L2. An area counts in 1,024 outputs of a tile."""

    value_bytes: int
    step: float  # a step of k: once,
    step_area: float  # for each area,
    step_edge: float  # and for each row and column of the tile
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
    split_a_mb: float = 0  # of the operand that is split beforehand
    four_step: float = 0  # more for each step, in a team of four
    split: float = 0  # for each one, in adding them up
    straddled_kb: float = 0  # for each block that reads the same straddling rows, which L2 serves one after another

    def of(self, plan: Plan) -> float:
        area = min(plan.tile_m, plan.m) * plan.tile_n / 1024
        time = self.main_loop(plan) + plan.waves * self.tile + area * self.store_area
        if plan.stack * plan.abreast > 1:
            time += self.team
        if plan.splits > 1:
            time += self.splits + plan.splits * self.split + area * (1 - 1 / plan.splits) * self.splits_area
        if plan.slices > 1:
            time += self.slices + plan.slices * (self.slice + 4e-6 * plan.m * plan.n * self.slices_mb)
        return time + 4e-6 * plan.m * plan.k * self.split_a_mb

    def main_loop(self, plan: Plan) -> float:
        steps = plan.waves * plan.steps
        arithmetic = self.step + plan.tile_m * plan.tile_n / 1024 * self.step_area
        arithmetic += (plan.tile_m + plan.tile_n) * self.step_edge + (plan.stack * plan.abreast == 4) * self.four_step
        a_kb, a_straddled = self.step_kb(min(plan.tile_m, plan.m), TILE_K if self.split_a_mb else plan.k)
        b_kb, b_straddled = self.step_kb(plan.tile_n, plan.k if plan.transposed else plan.n)
        # The tiles in progress form a rectangle, whose columns share b and whose rows share a.
        tiles = plan.blocks / (plan.splits * plan.slices)
        band = max(BAND_ROWS // plan.tile_m, tiles / ceil_div(plan.n, plan.tile_n))
        height = min(ceil_div(plan.m, plan.tile_m), band, tiles)
        l2_kb = a_kb * self.l2_share(plan.abreast, tiles / height) + b_kb * self.l2_share(plan.stack, height)
        straddled = a_straddled * tiles / height / plan.abreast + b_straddled * height / plan.stack
        values = (plan.m + plan.n) * plan.k + WRITTEN * plan.m * plan.n
        memory = 1e-6 * self.value_bytes * values * self.memory_mb
        limits = (
            steps * arithmetic,
            steps * (a_kb / plan.abreast + b_kb / plan.stack) * self.request_kb,
            steps * plan.blocks * l2_kb * self.l2_kb,
            steps * straddled * self.straddled_kb,
            memory,
            memory * LEAST_BLOCKS / plan.blocks,
        )
        return float(sum(limit**OVERLAP for limit in limits) ** (1 / OVERLAP))

    def step_kb(self, lines: int, pitch: int) -> tuple[float, float]:
        """What a step of that many rows of a, or columns of b, weighs, and how much of it straddles.

        Ragged rows have been padded to 32 bytes.
        """
        offset = pitch * self.value_bytes % 128
        straddles = 0 if offset == 0 else 1 if offset % 32 == 16 else 0.5
        kb = lines * TILE_K * self.value_bytes / 1024
        return kb * (1 + straddles * self.straddling), kb * straddles

    def l2_share(self, team: int, readers: float) -> float:
        """Plain reads of one line by many blocks are merged on their way to L2. Multicast reads seem not to be."""
        return 1 / team if team > 1 else 1 / (1 + (readers - 1) / self.merging)
