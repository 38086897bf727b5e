from collections.abc import Callable
from typing import Any

from ..tensor_core.host import Host as TensorCore
from .plan import MOST_SPLITS, choose

FEW_ROWS, SHARED_BYTES = 8, 227 * 1024


class Host(TensorCore):
    def bind_product(self, x: Any, strips: Any, y: Any) -> Callable[[], None]:
        m, n, k = self.shape.m, self.shape.n, self.shape.k
        if m <= FEW_ROWS:
            return super().bind_product(x, strips, y)
        # A block has an SM to itself, so any build tells how many clusters fit.
        probe, sizes = self.device.kernel("linear_wgmma"), range(1, MOST_SPLITS + 1)
        plan = choose(m, n, k, {size: probe.resident_clusters(128, size, SHARED_BYTES) for size in sizes})
        kernel = self.device.kernel("linear_wgmma", defines={"TILE_M": plan.tile_m, "PANELS": plan.panels})
        threads = 128 * (1 + plan.panels * plan.slices)
        arguments = strips, y, m, n, k, plan.splits, self.device.tensor_map(x, (plan.tile_m, 64), swizzle=128)
        cluster = plan.splits if plan.splits > 1 else None
        return kernel.bind(plan.grid, threads, *arguments, shared=SHARED_BYTES, cluster=cluster)
