from collections.abc import Callable
from typing import Any

from kernel_ladder.variant import Variant, ceil_div

GROUP, STRIP, STRIP_BYTES = 128, 16, 1072
PADDING = 15  # strips: a tile that hangs over the last column reads on, and stores none of it


class Host(Variant):
    def setup(self) -> None:
        x, *packed = map(self.input, ("x", "weights", "scales", "zeros"))
        across, groups = ceil_div(self.shape.n, STRIP), self.shape.k // GROUP
        strips = self.prepared("strips", (groups * across + PADDING, STRIP_BYTES), "uint8")
        self.arrange = self.device.kernel("arrange").bind((across, groups), 32, *packed, strips, self.shape.n)
        self.multiply = self.bind_product(x, strips, self.output())

    def bind_product(self, x: Any, strips: Any, y: Any) -> Callable[[], None]:
        m, n, k = self.shape.m, self.shape.n, self.shape.k
        # A block's strips and tiles of 8 rows, and how many such warps an SM has registers for.
        size, resident_warps = (1, 36) if m <= 8 else (2, 16)
        grid, groups = (ceil_div(n, STRIP * size), ceil_div(m, 8 * size)), k // GROUP
        # As many warps as let all blocks run at once. Where they cannot, short blocks leave the least idle at the end.
        room = resident_warps // ceil_div(grid[0] * grid[1], self.device.multiprocessors)
        rounds = ceil_div(groups, min(room, 32) if room > 1 else 4)
        warps = ceil_div(groups, rounds)
        kernel = self.device.kernel("linear_mma", defines={"WARPS": warps, "STRIPS": size, "TILES": size})
        return kernel.bind(grid, 32 * warps, x, strips, y, m, n, k)

    def prepare_constants(self) -> None:
        self.arrange()

    def compute(self) -> None:
        self.multiply()
