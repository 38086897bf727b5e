"""How the wgmma kernel shares out a product: of all tiles and splits of k, the one that should end first."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

from kernel_ladder.variant import ceil_div

GROUP, PANEL, MOST_SPLITS = 128, 64, 8
# By a block's panels: the most rows that its registers, and three stages of shared memory, can hold.
MOST_ROWS = {1: 128, 2: 256, 3: 192, 4: 96}


@dataclass(frozen=True)
class Plan:
    m: int
    n: int
    k: int
    tile_m: int
    panels: int
    splits: int

    @property
    def slices(self) -> int:
        return 2 if self.panels == 1 else 1

    @property
    def grid(self) -> tuple[int, int, int]:
        return self.splits, ceil_div(self.m, self.tile_m), ceil_div(self.n, PANEL * self.panels)

    def nanoseconds(self, resident_clusters: int) -> float:
        """Fitted on an H100. It leaves out reading the weights, which every plan does once."""
        rows, parts = self.tile_m, self.splits * self.slices
        one_group = max(2.37 * rows, 105 + 1.43 * rows)  # of a panel: the MMAs alone, or with the unpacking
        main_loop = ceil_div(self.k // GROUP, self.splits) * self.panels * one_group
        adding_up = 430 * (self.splits > 1) + 3.8 * rows * (parts - 1)
        start_and_store = 2000 + 4.4 * rows * self.panels
        waves = ceil_div(self.grid[1] * self.grid[2], resident_clusters)
        return waves * (main_loop + adding_up + start_and_store)


def plans(m: int, n: int, k: int) -> Iterator[Plan]:
    counts = {ceil_div(m, most) for most in range(16, 257, 8)}
    heights = sorted({8 * ceil_div(m, 8 * count) for count in counts})
    for tile_m, panels, splits in product(heights, MOST_ROWS, range(1, MOST_SPLITS + 1)):
        plan = Plan(m, n, k, tile_m, panels, splits)
        if tile_m <= MOST_ROWS[panels] and plan.slices * splits <= k // GROUP:
            yield plan


def choose(m: int, n: int, k: int, resident_clusters: Mapping[int, int]) -> Plan:
    """`resident_clusters` is how many of each size the GPU runs at once."""
    possible = (plan for plan in plans(m, n, k) if resident_clusters[plan.splits])
    return min(possible, key=lambda plan: plan.nanoseconds(resident_clusters[plan.splits]))
