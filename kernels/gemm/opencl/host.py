from collections.abc import Callable
from typing import Any

from kernels.gemm.naive.host import Host as Base
from kernels.include.tile_product import tile_count

MOST_DOT_PRODUCTS = 256


class Host(Base):
    def bind_rows(self, a: Any, c: Any, rows: int) -> Callable[[], None]:
        n, k = self.shape.n, self.shape.k
        name, groups = "gemm", tile_count(self.defines, rows, n)
        if rows * n <= MOST_DOT_PRODUCTS:
            name, groups = "dot_products", rows * n
        return self.device.kernel(name).bind(groups, self.defines["THREADS"], a, self.b, c, rows, n, k)
