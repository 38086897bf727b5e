import numpy as np

from kernel_ladder.variant import ceil_div
from kernels.gemm.narrow import NarrowingHost
from kernels.gemm.rows import as_rows

TILE_M, TILE_K, THREADS = 128, 64, 288
PATCH = (16, 64)  # what a warp stores at a time
SWIZZLE = 128


class Host(NarrowingHost):
    def setup(self) -> None:
        self.setup_operands(k_step=16)  # Rows then start on a 32-byte sector.
        device, n, cluster = self.device, self.shape.n, self.defines["CLUSTER"]
        tile_n = 256 if n > 128 else 128
        c = self.output(dtype=np.float16)
        a_map = device.tensor_map(self.a, (TILE_M, TILE_K), SWIZZLE)
        b_map = device.tensor_map(self.b, (tile_n // cluster, TILE_K), SWIZZLE)
        # TMA needs rows of whole 16 bytes. For other widths the kernel stores from registers and ignores this map.
        c_map = device.tensor_map(as_rows(c), PATCH, SWIZZLE) if n % 8 == 0 else a_map

        # The fewest clusters that finish in the fewest rounds: more would only compete for memory and power.
        stacks = ceil_div(self.rows, TILE_M * cluster) * ceil_div(n, tile_n)
        clusters = ceil_div(stacks, ceil_div(stacks, device.multiprocessors // cluster))
        self.product = device.kernel(f"gemm_{tile_n}").bind(
            clusters * cluster,
            THREADS,
            a_map,
            b_map,
            c_map,
            c,
            self.rows,
            n,
            self.pitch,
            shared=device.max_shared_bytes,
        )

    def compute(self) -> None:
        self.product()
