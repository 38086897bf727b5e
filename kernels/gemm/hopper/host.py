from collections.abc import Callable

from kernel_ladder.variant import ceil_div
from kernels.gemm.repack import RepackingHost
from kernels.gemm.rows import as_rows

TILE_M, THREADS = 128, 384
PATCH = (16, 64)  # what a warp stores at a time
SWIZZLE = 128
SECTOR = 16  # values; every row starts on one of the memory's 32-byte sectors


class Host(RepackingHost):
    def bind_product(self) -> Callable[[], None]:
        a = self.operand("a", "float16", (1, SECTOR))
        b = self.operand("b", "float16", (1, SECTOR), transposed=True)
        c = as_rows(self.output(dtype="float16"))
        m, n, k = self.rows, self.shape.n, self.shape.k
        device, cluster, tile_k = self.device, self.defines["CLUSTER"], self.defines["TILE_K"]
        tile_n = 256 if n > 128 else 128
        a_map = device.tensor_map(a, (TILE_M, tile_k), SWIZZLE)
        b_map = device.tensor_map(b, (tile_n // cluster, tile_k), SWIZZLE)
        # TMA needs rows of whole 16 bytes. For other widths the kernel stores by itself and ignores this map.
        c_map = device.tensor_map(c, PATCH, SWIZZLE) if n % 8 == 0 else a_map

        # The fewest clusters that finish in the fewest rounds: more would only compete for memory and power.
        stacks = ceil_div(m, TILE_M * cluster) * ceil_div(n, tile_n)
        clusters = ceil_div(stacks, ceil_div(stacks, device.multiprocessors // cluster))
        return device.kernel(f"gemm_{tile_n}").bind(
            clusters * cluster, THREADS, a_map, b_map, c_map, c, m, n, k, shared=device.max_shared_bytes
        )
