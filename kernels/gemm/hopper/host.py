from collections.abc import Iterator
from functools import cache

from kernel_ladder.variant import round_up

from ..cost import Costs
from ..plan import FOURS, PAIRS, TILE_K, Plan, PlanningHost, plans

PANEL, FEW_K_TILES = 64, 3
FEW_ROWS = 16  # up to which a ragged b is quicker to multiply as it lies than to pad
STORE = (16, PANEL)  # what a warp stores at a time
TILES = [(tile_m, tile_n) for tile_n in (PANEL, 2 * PANEL) for tile_m in range(16, 257, 16)]
# A third warpgroup leaves each fewer registers.
WIDE_TILES = [(tile_m, 3 * PANEL) for tile_m in range(32, 161, 16)]
COSTS = Costs(
    value_bytes=2,
    k_tile_area=0.0176,
    k_tile_column=0.000386,
    request_kb=0.00354,
    l2_kb=0.000123,
    memory_mb=0.282,
    unmerged=0.278,
    straddling=0.242,
    tile=0.453,
    store_area=0.0646,
    multicast=0.22,
    cluster_splits=0.76,
    each_cluster_split=0.0657,
    grid_splits=1.56,
    each_grid_split=0.168,
    partials_mb=0.314,
    least_k_tile=0.0901,
    k_tile_peer=0.00503,
    latency=0.967,
    first_kb=0.0276,
    received_kb=0.00643,
    partial_area=0.0898,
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
        # With a short k the stores are the limit, and more of them in flight are worth a pipeline stage.
        patches = 4 if plan.waves > 1 and plan.k_tiles <= FEW_K_TILES and plan.tile_n < 3 * PANEL else 2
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
        # Where a's rows start within a line, a k-tile ends in the line that the next one needs, so L2 fetches it whole.
        # Fetching two lines gains more if one cluster reads those rows, and can lose if several do.
        promotion = 0 if a.shape[1] % TILE_K == 0 else 256 if plan.across == 1 else 128
        a_map = self.tensor_map(a, (plan.tile_m // plan.cluster_n, TILE_K), promotion)
        b_map = self.tensor_map(b, (TILE_K // plan.cluster_m, PANEL))
        # TMA needs rows of whole 16 bytes. For other widths the kernel stores by itself and ignores this map.
        c_map = self.tensor_map(c, STORE) if plan.n % 8 == 0 else a_map
        threads = 2 * plan.tile_n + (128 if plan.tile_n > PANEL and plan.tile_m > 128 else 32)
        partials = self.partials(plan.grid_splits, c)
        self.launch_gemm(plan, threads, partials, c, a_map, b_map, c_map, c, partials if plan.grid_splits > 1 else None)
