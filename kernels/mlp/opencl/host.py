from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from kernel_ladder.variant import ceil_div

from ..naive.host import Host as Base
from ..naive.host import Launch

ACROSS = 16  # as in tile_product.cl


class Host(Base):
    def bind_epoch(self) -> None:
        self.threads = self.defines["THREADS"]
        self.widest = max(self.threads, *self.sizes[1:])
        fits = 4 * (self.sizes[0] + self.widest + self.threads) <= self.device.local_bytes // 2
        self.singly = self.bind_singly() if self.shape.batch_size == 1 and fits else []
        if not self.singly:
            super().bind_epoch()

    def compute(self) -> None:
        if not self.singly:
            super().compute()
        for launch in self.singly:
            launch()

    def step(self, x: Any, y: Any) -> list[Launch]:
        tile_m, tile_n = self.threads // ACROSS * self.defines["ITEM_ROWS"], ACROSS * self.defines["ITEM_COLUMNS"]

        def tiled(name: str, m: int, n: int, *arguments: Any) -> Launch:
            return self.device.kernel(name).bind(ceil_div(m, tile_m) * ceil_div(n, tile_n), self.threads, *arguments)

        batch, rate, top = self.shape.batch_size, self.shape.learning_rate, self.depth - 1
        loss = self.device.kernel("loss_gradient").bind(
            ceil_div(self.deltas[top].size, self.threads),
            self.threads,
            *(self.values[top], y, self.deltas[top], self.sizes[-1], self.softmax),
        )
        launches = [loss]
        for layer in reversed(range(self.depth)):
            matrix, bias, values, deltas = (of[layer] for of in (self.matrices, self.biases, self.values, self.deltas))
            (ins, outs), source = matrix.shape, self.layer_input(x, layer)
            launches.insert(
                0, tiled("forward", batch, outs, *source, matrix, bias, values, ins, outs, int(layer < top))
            )
            if layer:
                below = self.values[layer - 1], self.deltas[layer - 1]
                launches.append(tiled("backward", batch, ins, deltas, matrix, *below, ins, outs))
            launches.append(tiled("update", ins, outs, *source, deltas, matrix, bias, ins, outs, rate))
        return launches

    def bind_singly(self) -> list[Callable[[], None]]:
        device, shape = self.device, self.shape
        *offsets, total = accumulate((buffer.size for buffer in self.start), initial=0)
        weights = self.scratch("weights", (total,))
        values, deltas = (self.scratch(name, (sum(self.sizes[1:]),)) for name in ("values", "deltas"))
        sizes = self.prepared("sizes", (self.depth + 1,), np.int32)
        sizes.copy_from_host(np.array(self.sizes, np.int32))

        def copy(count: int, *ends: Any) -> Callable[[], None]:
            return device.kernel("copy").bind(ceil_div(count, self.threads), self.threads, *ends, count)

        train = device.kernel("train_singly").bind(
            *(1, self.threads, sizes, self.depth, self.x, self.y, weights, values, deltas),
            *(device.local(self.sizes[0], np.int32), device.local(self.widest, np.float32)),
            *(shape.samples, shape.learning_rate, self.softmax),
        )
        return [
            *(copy(start.size, start, 0, weights, at) for start, at in zip(self.start, offsets, strict=True)),
            train,
            *(copy(trained.size, weights, at, trained, 0) for trained, at in zip(self.trained, offsets, strict=True)),
        ]
