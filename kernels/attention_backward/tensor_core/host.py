import math
from collections.abc import Callable
from typing import Any

from kernel_ladder.variant import Variant, ceil_div

from ...attention.sizes import plain_sizes
from ..parts import KeyGradients

THREADS, STRIP_ROWS = 128, 64  # A strip is 16 rows for each of the four warps.
BAND = 8  # heads that are worked on together under a mask
# By the dimension and an element's bytes: the strips and the rows of a step, best first. They fill the registers.
PLANS = {
    ("query_gradients", 64, 2): [(2, 64), (1, 64)],
    ("query_gradients", 128, 2): [(2, 32), (1, 64), (1, 32)],
    ("key_gradients", 64, 2): [(2, 32), (1, 64)],
    ("key_gradients", 128, 2): [(1, 64), (1, 16)],
    ("query_gradients", 64, 4): [(1, 64)],
    ("query_gradients", 128, 4): [(1, 32), (1, 16)],
    ("key_gradients", 64, 4): [(1, 32)],
    ("key_gradients", 128, 4): [(1, 16)],
}


class Host(Variant):
    def setup(self) -> None:
        sizes, dtype = plain_sizes(self.shape), self.defines["TYPE"]
        kv_heads = sizes.heads // sizes.group
        # The heads that share keys go to different blocks until there are enough. Unequal blocks need twice as many.
        wanted = self.device.multiprocessors * (4 if self.shape.causal else 2)
        blocks = kv_heads * ceil_div(sizes.keys, STRIP_ROWS)
        divisors = [count for count in range(1, sizes.group + 1) if sizes.group % count == 0]
        sizes = sizes._replace(splits=next((count for count in divisors if count * blocks >= wanted), sizes.group))

        q, k, v, output, grad_output = (self.input(name, dtype=dtype) for name in (*"qkv", "output", "grad_output"))
        lse, delta = self.input("lse"), self.scratch("delta", (sizes.heads, sizes.queries))
        grad_q, of_keys = self.output("grad_q", dtype), KeyGradients(self, sizes.splits)
        for_queries = q, k, v, output, lse, grad_output, delta, grad_q, bytes(sizes)
        for_keys = q, k, v, lse, grad_output, delta, *of_keys.outputs, of_keys.parts, bytes(sizes)
        self.steps = [
            self.bind("query_gradients", sizes.heads, sizes.queries, 1, for_queries),
            self.bind("key_gradients", kv_heads, sizes.keys, sizes.splits, for_keys),
            *of_keys.bind_sum({}),
        ]

    def bind(self, name: str, heads: int, rows: int, splits: int, arguments: tuple[Any, ...]) -> Callable[[], None]:
        dimension, causal, width = self.shape.dimension, self.shape.causal, self.inputs["q"].dtype.itemsize
        # Two strips halve the loads from shared memory, but a short job needs the blocks more.
        is_long = heads * splits * rows >= 1 << 15 and rows >= (2048 if causal else STRIP_ROWS + 1)
        for strips, step_rows in PLANS[name, dimension, width]:
            shared = 2 * width * dimension * (strips * STRIP_ROWS + 2 * step_rows)
            shared += 16 * step_rows * (name == "key_gradients")
            if shared <= self.device.max_shared_bytes and (strips == 1 or is_long):
                break
        kernel = self.device.kernel(name, {"DIMENSION": dimension, "STRIPS": strips, "STEP_ROWS": step_rows})
        grid = heads * ceil_div(rows, strips * STRIP_ROWS) * splits
        return kernel.bind(grid, THREADS, *arguments, math.gcd(heads, BAND) if causal else 1, shared=shared)

    def compute(self) -> None:
        for step in self.steps:
            step()
