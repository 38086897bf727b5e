from typing import NamedTuple

from kernel_ladder.variant import Variant, ceil_div

from ...attention.schedule import WARP_ROWS, make_schedule, tile_map
from ...attention.sizes import Sizes, busiest, fitted_tile, plain_sizes
from ..parts import KeyGradients

TILE_KEYS = 128
# In steps of one tile of queries, as measured on an H100: starting and ending a job; a further launch; writing and
# adding a job's part of grad_k and grad_v; and zeroing and rounding a tile of grad_q.
JOB_COST, LAUNCH_COST, PART_COST, PASS_COST = 1.0, 1.0, 2.0, 1.3
# Blocks with a head each share nothing in L2, so each further tile of keys makes their steps slower by this share.
REREAD_COST = 0.25


class Plan(NamedTuple):
    tile_queries: int
    splits: int  # jobs that share the steps of one tile of keys
    whole_heads: bool  # whether one block takes all of a head's keys; see grad_q.cuh


class Host(Variant):
    def setup(self) -> None:
        device, sizes, dimension = self.device, plain_sizes(self.shape), self.shape.dimension
        tile_queries, splits, whole_heads = self.choose_plan(sizes)
        sizes, kv_heads = sizes._replace(splits=splits), sizes.heads // sizes.group
        tiles = sizes.heads * ceil_div(sizes.queries, tile_queries)
        jobs_a_head = splits if whole_heads else splits * ceil_div(sizes.keys, TILE_KEYS)
        # Each of a head's jobs reads q and grad_output again, and adds to the floats of grad_q.
        blocks, *order = make_schedule(self, kv_heads, jobs_a_head, 8 * sizes.group * sizes.queries * dimension)

        dtype = self.defines["TYPE"]
        q, k, v, output, grad_output = (self.input(name, dtype=dtype) for name in (*"qkv", "output", "grad_output"))
        grad_q, of_keys = self.output("grad_q", dtype), KeyGradients(self, splits)
        statistics = self.scratch("statistics", (tiles, 2, tile_queries))
        carried = blocks * tiles // kv_heads if whole_heads else tiles
        has_sums = not whole_heads or sizes.keys > TILE_KEYS
        sums = self.scratch("sums", (carried, tile_queries * dimension)) if has_sums else None
        maps = [
            tile_map(device, q, sizes.heads, tile_queries),
            *(tile_map(device, buffer, kv_heads, TILE_KEYS) for buffer in (k, v)),
            tile_map(device, grad_output, sizes.heads, tile_queries),
            *(tile_map(device, buffer, kv_heads, WARP_ROWS) for buffer in of_keys.outputs),
        ]

        defines = {"DIMENSION": dimension, "TILE_QUERIES": tile_queries, "WHOLE_HEADS": int(whole_heads)}
        start, gradients, finish = (
            device.kernel(name, defines) for name in ("start_tiles", "gradients", "finish_tiles")
        )
        arguments = *maps, statistics, sums, grad_q, of_keys.parts, bytes(sizes), *order
        self.steps = [
            start.bind(tiles, 128, output, self.input("lse"), grad_output, statistics, sums, sizes.queries),
            gradients.bind(blocks, 384, *arguments, shared=device.max_shared_bytes, dependent=True),
        ]
        if not whole_heads:
            self.steps.append(finish.bind(tiles, 256, sums, grad_q, sizes.queries, dependent=True))
        self.steps += of_keys.bind_sum(defines, dependent=True)

    def choose_plan(self, sizes: Sizes) -> Plan:
        blocks, kv_heads = self.device.multiprocessors, sizes.heads // sizes.group
        tile_queries = fitted_tile(sizes.queries, 8192 // self.shape.dimension)
        tiles = ceil_div(sizes.queries, tile_queries)
        first_keys = range(0, sizes.keys, TILE_KEYS)
        steps = [sizes.group * (tiles - max(0, key - sizes.reach) // tile_queries) for key in first_keys]

        def cost(plan: Plan) -> float:
            is_split = plan.splits > 1
            step_cost = 1 + REREAD_COST * (len(steps) - 1) * plan.whole_heads
            jobs = [ceil_div(count, plan.splits) * step_cost + JOB_COST + PART_COST * is_split for count in steps]
            end = busiest([sum(jobs)] if plan.whole_heads else jobs, kv_heads * plan.splits, blocks)
            passes = 0 if plan.whole_heads else LAUNCH_COST + PASS_COST * sizes.heads * tiles / blocks
            return end + passes + LAUNCH_COST * is_split

        counts = range(1, min(steps[0], ceil_div(4 * blocks, kv_heads)) + 1)
        plans = [Plan(tile_queries, splits, False) for splits in counts]
        # A block that has all of a head's keys must meet the same queries with each tile of them.
        plans += [Plan(tile_queries, splits, True) for splits in counts if splits == 1 or len(set(steps)) == 1]
        return min(plans, key=cost)

    def compute(self) -> None:
        for step in self.steps:
            step()
