import struct
from collections.abc import Iterator
from functools import cache

from kernel_ladder.variant import ceil_div, round_up

from ..cost import Costs
from ..plan import PAIRS, TILE_K, Plan, PlanningHost, plans

BOX, SCALES = 32, 128
STRIP, STRIP_THREADS, LEAST_DEPTH = 32, 512, 512  # as in one_row.cuh
FEW_ROWS, FEW_RAGGED_ROWS = 8, 32  # up to which few_rows.cuh is quicker, with rows of b that TMA can take and without
SPLITTING_THREADS = 128
MANY_ROWS = 1536  # from which splitting b beforehand repays writing it and reading it back
TILES = [(tile_m, tile_n) for tile_n in (64, 128) for tile_m in range(16, 129, 16)]
COSTS = Costs(
    value_bytes=4,
    k_tile_area=0.0679,
    k_tile_column=0.00196,
    request_kb=0.00216,
    l2_kb=0.000198,
    memory_mb=0.294,
    unmerged=0.474,
    straddling=0.171,
    tile=0.96,
    store_area=0.291,
    multicast=0.662,
    cluster_splits=0.766,
    each_cluster_split=0.0957,
    grid_splits=2.13,
    each_grid_split=0.279,
    partials_mb=0.0339,
    k_tile=0.376,
    split_a_mb=0.236,
    scattered_area=0.444,
)


class Host(PlanningHost):
    def plans(self) -> Iterator[Plan]:
        m, n, k = self.sizes
        resident = cache(self.resident)
        # Where both operands are split beforehand, transposing would only make the stores slower.
        for transposed in (False,) if min(m, n) >= MANY_ROWS else (False, True):
            rows, columns = (n, m) if transposed else (m, n)
            tiles = [tile for tile in TILES if tile[0] <= round_up(rows, 16) and tile[1] <= round_up(columns, 64)]
            yield from plans((rows, columns, k), tiles, PAIRS, resident, transposed)

    def choose(self) -> Plan:
        return COSTS.best(self.plans())

    def plan_defines(self, plan: Plan) -> dict[str, int]:
        split_b = plan.m >= MANY_ROWS and not plan.transposed
        return {**plan.defines, "TRANSPOSED": int(plan.transposed), "SPLIT_B": int(split_b)}

    def bind(self) -> None:
        m, n, _ = self.sizes
        if m == 1:
            self.bind_one_row()
        elif m <= (FEW_RAGGED_ROWS if n % 4 else FEW_ROWS) and n >= 2 * BOX:
            self.launch_few_rows(*self.operands("float32"))
        else:
            self.bind_tiles()

    def bind_one_row(self) -> None:
        _, n, k = self.sizes
        a, b, c = self.operands("float32")
        strips = ceil_div(n, STRIP)
        # Adding up partials costs a second launch, so k is split only if most of the GPU would idle.
        depth = round_up(ceil_div(k, max(self.device.multiprocessors // strips, 1)), LEAST_DEPTH)
        splits = ceil_div(k, depth)
        partials = self.partials(splits, c)
        self.launches.append(self.kernel("one_row").bind((strips, splits), STRIP_THREADS, a, b, partials, n, k, depth))
        self.add_partials(splits, partials, c)

    def bind_tiles(self) -> None:
        plan = self.choose()
        self.chosen = self.plan_defines(plan)
        a, b, c = self.operands("float32")
        if plan.transposed:
            a, b = b, a
        if not self.chosen["SPLIT_B"]:
            b_box = (plan.tile_n if plan.transposed else TILE_K) // plan.cluster_m, BOX
            b_map = self.tensor_map(self.aligned(b)[0], b_box)

        rows, k_tiles = round_up(plan.m, 16), ceil_div(plan.k, TILE_K)
        columns = round_up(plan.n, 64) * self.chosen["SPLIT_B"]
        lines = struct.pack("2i", rows, rows + columns)
        halves = self.scratch("halves", (2 * k_tiles * (rows + columns), TILE_K), "float16")
        scales = self.scratch("scales", (k_tiles, rows + columns))
        blocks = ceil_div(4 * k_tiles * (rows + columns), SPLITTING_THREADS)
        arguments = a, b, halves, scales, plan.m, plan.n, plan.k, lines
        self.launches.append(self.kernel("split_ahead").bind(blocks, SPLITTING_THREADS, *arguments))

        if self.chosen["SPLIT_B"]:
            b_map = self.tensor_map(halves, (plan.tile_n // plan.cluster_m, TILE_K))
        halves_map = self.tensor_map(halves, (plan.tile_m // plan.cluster_n, TILE_K))
        scales_map = self.device.tensor_map(scales, (1, SCALES))
        threads = 2 * plan.tile_n + (128 if plan.tile_n == 128 and plan.tile_m > 64 else 32)
        partials = self.partials(plan.grid_splits, c)
        self.launch_gemm(plan, threads, partials, c, halves_map, b_map, scales_map, lines, a, b, partials)
