from typing import NamedTuple

from kernel_ladder.variant import Variant, ceil_div

from ..results import Results
from ..schedule import WARP_ROWS, make_schedule, tile_map
from ..sizes import Sizes, busiest, choose_splits, fitted_tile, stacked_sizes

# The time of a step of 128 keys, by the number of warpgroups, as measured on an H100. More of them hide more of each
# other's softmax, which at dimension 64 outlasts the MMAs of two. Fewer make more jobs, and waste less at the edges.
STEP_COSTS = {2: 1.0, 1: 0.7, 3: 1.35}
JOB_COST, MERGE_COST = 0.5, 3.0  # in steps


class Plan(NamedTuple):
    warpgroups: int  # that compute, with 64 queries each
    tile_keys: int
    splits: int = 1  # of the keys


class Host(Variant):
    def setup(self) -> None:
        device, sizes, dimension = self.device, stacked_sizes(self.shape), self.shape.dimension
        warpgroups, tile_keys, splits = self.choose_plan(sizes)
        sizes, tile_queries = sizes._replace(splits=splits), 64 * warpgroups
        jobs_a_head = ceil_div(sizes.rows, tile_queries) * splits
        blocks, *order = make_schedule(self, sizes.heads, jobs_a_head, 4 * sizes.keys * dimension // sizes.group)

        q, k, v = (self.input(name, dtype=self.defines["TYPE"]) for name in "qkv")
        results = Results(self, sizes)
        maps = [
            tile_map(device, q, sizes.heads, tile_queries),
            *(tile_map(device, buffer, sizes.heads // sizes.group, tile_keys) for buffer in (k, v)),
            tile_map(device, results.output, sizes.heads, WARP_ROWS),
        ]
        defines = {"DIMENSION": dimension, "WARPGROUPS": warpgroups, "TILE_KEYS": tile_keys}
        arguments = *maps, *results.pointers, bytes(sizes), *order
        kernel = device.kernel("attention", defines)
        attend = kernel.bind(blocks, 128 * (warpgroups + 1), *arguments, shared=device.max_shared_bytes)
        self.steps = [attend, *results.bind_merge(defines, dependent=True)]

    def choose_plan(self, sizes: Sizes) -> Plan:
        blocks = self.device.multiprocessors
        if sizes.rows <= 64:  # Memory is the limit, and short steps start and end sooner.
            plans = [Plan(1, 64)]
        else:
            counts = [count for count in STEP_COSTS if count < 3 or self.shape.dimension == 64]
            # A third warpgroup leaves registers for fewer keys.
            plans = [Plan(count, fitted_tile(sizes.keys, 112 if count == 3 else 128)) for count in counts]

        def steps(plan: Plan) -> list[int]:
            """Of each tile of a head."""
            height = 64 * plan.warpgroups
            ends = range(height, sizes.rows + height, height)
            return [ceil_div(min(sizes.keys, end + sizes.reach), plan.tile_keys) for end in ends]

        def cost(plan: Plan) -> float:
            jobs = [count * plan.tile_keys / 128 / plan.splits + JOB_COST for count in steps(plan)]
            end = busiest(jobs, sizes.heads * plan.splits, blocks) * STEP_COSTS[plan.warpgroups]
            return end + MERGE_COST * (plan.splits > 1)

        def with_splits(plan: Plan) -> Plan:
            counts, per_step = steps(plan), 128 / plan.tile_keys
            # The parts of a full tile of queries take far longer to store and to merge than those of a few.
            start_cost = (2 if sizes.rows <= 64 else 4) * per_step
            splits = choose_splits(sizes.heads * len(counts), min(counts), blocks, start_cost, MERGE_COST * per_step)
            return plan._replace(splits=splits)

        return min(map(with_splits, plans), key=cost)

    def compute(self) -> None:
        for step in self.steps:
            step()
