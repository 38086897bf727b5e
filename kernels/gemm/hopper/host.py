from collections.abc import Iterator
from functools import cache

from kernel_ladder.variant import round_up
from kernels.gemm.cost import Costs
from kernels.gemm.plan import FOURS, PAIRS, TILE_K, Plan, PlanningHost, plans

PANEL, SHORT_STEPS = 64, 3
FEW_ROWS = 16  # up to which a ragged b is quicker to multiply as it lies than to pad
STORE = (16, PANEL)  # what a warp stores at a time
TILES = [(tile_m, tile_n) for tile_n in (PANEL, 2 * PANEL) for tile_m in range(16, 257, 16)]
# A third warpgroup leaves each fewer registers.
WIDE_TILES = [(tile_m, 3 * PANEL) for tile_m in range(32, 161, 16)]
COSTS = Costs(
    value_bytes=2,
    step_area=0.0176,
    step_column=0.000386,
    request_kb=0.00354,
    l2_kb=0.000123,
    memory_mb=0.282,
    unmerged=0.278,
    straddling=0.242,
    tile=0.453,
    store_area=0.0646,
    team=0.22,
    splits=0.76,
    split=0.0657,
    slices=1.56,
    slice=0.168,
    slices_mb=0.314,
    least_step=0.0901,
    step_mate=0.00503,
    latency=0.967,
    first_kb=0.0276,
    received_kb=0.00643,
    part_area=0.0898,
    unmerging=0.793,
)


class Host(PlanningHost):
    def plans(self) -> Iterator[Plan]:
        m, n, _ = self.sizes
        tiles = [tile for tile in TILES + WIDE_TILES if tile[0] <= round_up(m, 16) and tile[1] <= round_up(n, PANEL)]
        return plans(self.sizes, tiles, PAIRS + FOURS, cache(self.resident))

    def choose(self) -> Plan:
        return COSTS.best(self.plans())

    def plan_defines(self, plan: Plan) -> dict[str, int]:
        # With a short k the stores are the limit, and more of them in flight are worth a stage of the ring.
        patches = 4 if plan.waves > 1 and plan.steps <= SHORT_STEPS and plan.tile_n < 3 * PANEL else 2
        return {**plan.defines, "PATCHES": patches, "BF16": int(self.dtype == "bfloat16")}

    @property
    def dtype(self) -> str:
        return "bfloat16" if self.device.spec.precision == "bf16" else "float16"

    def bind(self) -> None:
        m, n, _ = self.sizes
        if m <= FEW_ROWS and n % 8 and n >= PANEL:
            self.chosen = {"BF16": int(self.dtype == "bfloat16")}
            self.launch_few_rows(*self.operands(self.dtype))
        else:
            self.bind_tiles()

    def bind_tiles(self) -> None:
        plan = self.choose()
        self.chosen = self.plan_defines(plan)
        a, b, c = self.operands(self.dtype)
        a, b = self.aligned(a, b)
        a_map = self.tensor_map(a, (plan.tile_m // plan.abreast, TILE_K))
        b_map = self.tensor_map(b, (TILE_K // plan.stack, PANEL))
        # TMA needs rows of whole 16 bytes. For other widths the kernel stores by itself and ignores this map.
        c_map = self.tensor_map(c, STORE) if plan.n % 8 == 0 else a_map
        threads = 2 * plan.tile_n + (128 if plan.tile_n > PANEL and plan.tile_m > 128 else 32)
        slices = self.slices(plan.slices, c)
        self.launch_gemm(plan, threads, slices, c, a_map, b_map, c_map, c, slices if plan.slices > 1 else None)
