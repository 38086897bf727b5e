from collections.abc import Iterator
from functools import cache
from typing import Any

from kernel_ladder.variant import round_up
from kernels.gemm.cost import Costs
from kernels.gemm.plan import TILE_K, Plan, PlanningHost, plans

PANEL, SHORT_STEPS, NARROW = 64, 3, 2048
FEW_ROWS = 16  # up to which a ragged b is quicker to multiply as it lies than to pad
STORE = (16, PANEL)  # what a warp stores at a time
TILES = [(tile_m, tile_n) for tile_n in (PANEL, 2 * PANEL) for tile_m in range(16, 257, 16)]
# A third warpgroup leaves each fewer registers. It is for a narrow c that a pair of other tiles would overhang.
WIDE_TILES = [(tile_m, 3 * PANEL) for tile_m in (128, 144, 160)]
COSTS = Costs(
    value_bytes=2,
    step=0.000426,
    step_area=0.0187,
    step_edge=1.34e-06,
    request_kb=0.00142,
    l2_kb=0.000156,
    memory_mb=0.304,
    merging=32.1,
    straddling=0.395,
    tile=0.333,
    store_area=0.0747,
    team=0.393,
    splits=0.325,
    splits_area=0.0551,
    slices=1.52,
    slice=0.085,
    slices_mb=0.456,
    four_step=0.0229,
    split=0.159,
    straddled_kb=0.000593,
)


class Host(PlanningHost):
    def plans(self) -> Iterator[Plan]:
        m, n, _ = self.sizes
        offered = TILES + WIDE_TILES if round_up(n, 3 * PANEL) < round_up(n, 4 * PANEL) <= NARROW else TILES
        tiles = [tile for tile in offered if tile[0] <= round_up(m, 16) and tile[1] <= round_up(n, PANEL)]
        # Wide tiles that multicast only a run up to a quarter slower than the cost model expects.
        every = plans(self.sizes, tiles, cache(self.resident))
        return (plan for plan in every if plan.tile_n < 3 * PANEL or plan.abreast <= plan.stack)

    def choose(self) -> Plan:
        return min(self.plans(), key=COSTS.of)

    def bind(self) -> None:
        m, n, _ = self.sizes
        bf16 = self.device.spec.precision == "bf16"
        self.chosen = {"BF16": int(bf16)}
        operands = self.operands("bfloat16" if bf16 else "float16")
        if m <= FEW_ROWS and n % 8 and n >= PANEL:
            self.launch_few_rows(*operands)
        else:
            self.bind_tiles(*operands)

    def bind_tiles(self, a: Any, b: Any, c: Any) -> None:
        plan = self.choose()
        # With a short k the stores are the limit, and more of them in flight are worth a stage of the ring.
        patches = 4 if plan.waves > 1 and plan.steps <= SHORT_STEPS and plan.tile_n < 3 * PANEL else 2
        self.chosen |= {**plan.defines, "PATCHES": patches}
        a, b = self.aligned(a, b)
        a_map = self.tensor_map(a, (plan.tile_m // plan.abreast, TILE_K))
        b_map = self.tensor_map(b, (TILE_K // plan.stack, PANEL))
        # TMA needs rows of whole 16 bytes. For other widths the kernel stores by itself and ignores this map.
        c_map = self.tensor_map(c, STORE) if plan.n % 8 == 0 else a_map
        threads = 2 * plan.tile_n + (128 if plan.tile_n > PANEL and plan.tile_m > 128 else 32)
        slices = self.slices(plan.slices, c)
        self.launch_gemm(plan, threads, slices, c, a_map, b_map, c_map, c, slices if plan.slices > 1 else None)
