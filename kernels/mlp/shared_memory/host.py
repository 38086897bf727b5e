from typing import Any

from kernel_ladder.variant import ceil_div

from ..naive.host import Host as Naive
from ..naive.host import Launch

TILE, THREADS = 32, 256  # as in kernel.cu


class Host(Naive):
    def step(self, x: Any, y: Any) -> list[Launch]:
        def tiled(name: str, rows: int, columns: int, *arguments: Any) -> Launch:
            return self.device.kernel(name).bind((ceil_div(rows, TILE), ceil_div(columns, TILE)), THREADS, *arguments)

        batch, rate, top = self.shape.batch_size, self.shape.learning_rate, self.depth - 1
        forward, backward, update = list[Launch](), list[Launch](), list[Launch]()
        for layer, (matrix, bias) in enumerate(zip(self.matrices, self.biases, strict=True)):
            (ins, outs), source, deltas = matrix.shape, self.layer_input(x, layer), self.deltas[layer]
            deltas_below = self.deltas[layer - 1] if layer else None
            if layer == top:
                arguments = *source, matrix, bias, y, deltas, deltas_below, ins, outs, self.softmax
                forward.append(self.device.kernel("output_layer").bind(batch, THREADS, *arguments))
            else:
                forward.append(tiled("forward", batch, outs, *source, matrix, bias, self.values[layer], ins, outs))
            if 0 < layer < top:
                backward.insert(0, tiled("backward", batch, ins, deltas, matrix, source[0], deltas_below, ins, outs))
            update.append(tiled("update", ins + 1, outs, *source, deltas, matrix, bias, ins, outs, rate))
        return [*forward, *backward, *update]
