"""NumPy has no fast integer product, but float64 holds these sums exactly and reaches BLAS."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kernel_ladder.variant import Variant


class Host(Variant):
    def setup(self) -> None:
        shape, size = self.shape, self.shape.filter_size
        self.maps, self.filters, self.result = self.input("input").host, self.input("filters").host, self.output().host
        self.padded = np.zeros((shape.channels, shape.height + size - 1, shape.width + size - 1))
        self.weights = np.empty(self.filters.shape)
        # Only the pixels that fall in a pooling window are computed.
        height, width = (side * shape.pool for side in self.result.shape[1:])
        self.windows = sliding_window_view(self.padded, (height, width), axis=(1, 2))[:, :size, :size]
        self.columns = np.empty(self.windows.shape)
        self.sums = np.empty((shape.filter_count, height, width))

    def prepare_constants(self) -> None:
        self.weights[:] = self.filters

    def prepare(self) -> None:
        shape, border = self.shape, self.shape.filter_size // 2
        self.padded[:, border : border + shape.height, border : border + shape.width] = self.maps

    def compute(self) -> None:
        count, pool = self.shape.filter_count, self.shape.pool
        self.columns[:] = self.windows
        weights = self.weights.reshape(count, -1)
        np.matmul(weights, self.columns.reshape(weights.shape[1], -1), out=self.sums.reshape(count, -1))
        self.result.fill(0)
        for y, x in np.ndindex(pool, pool):
            np.maximum(self.result, self.sums[:, y::pool, x::pool], out=self.result, casting="unsafe")
