from collections.abc import Callable
from typing import Any

from kernel_ladder.variant import ceil_div

from ..trainer import Trainer, spans

THREADS = 256
Launch = Callable[[int, int], None]  # takes the batch's first sample and its number of rows


class Host(Trainer):
    """A step is a list of launches. Higher rungs change the list, or how it is run."""

    def setup(self) -> None:
        super().setup()
        batch = self.shape.batch_size
        self.values = [self.scratch(f"values{layer}", (batch, outs)) for layer, outs in enumerate(self.sizes[1:])]
        self.deltas = [self.scratch(f"deltas{layer}", (batch, outs)) for layer, outs in enumerate(self.sizes[1:])]
        self.bind_epoch()

    def bind_epoch(self) -> None:
        self.train = self.trainer(self.x, self.y)

    def compute(self) -> None:
        self.copy_start()
        self.train(self.shape.samples)

    def trainer(self, x: Any, y: Any) -> Callable[[int], None]:
        launches = self.step(x, y)

        def train(samples: int) -> None:
            for first, rows in spans(samples, self.shape.batch_size):
                for launch in launches:
                    launch(first, rows)

        return train

    def layer_input(self, x: Any, layer: int) -> tuple[Any, int]:
        """What a layer reads, and the floats to skip there for each sample before the batch."""
        return (self.values[layer - 1], 0) if layer else (x, self.sizes[0])

    def step(self, x: Any, y: Any) -> list[Launch]:
        def launch(name: str, threads: int, *arguments: Any) -> Launch:
            return self.device.kernel(name).bind(ceil_div(threads, THREADS), THREADS, *arguments)

        batch, rate, top = self.shape.batch_size, self.shape.learning_rate, self.depth - 1
        forward, backward, update = list[Launch](), list[Launch](), list[Launch]()
        for layer, (matrix, bias) in enumerate(zip(self.matrices, self.biases, strict=True)):
            (ins, outs), source, deltas = matrix.shape, self.layer_input(x, layer), self.deltas[layer]
            forward.append(
                launch("forward", batch * outs, *source, matrix, bias, self.values[layer], ins, outs, int(layer < top))
            )
            if layer:
                below = self.values[layer - 1], self.deltas[layer - 1]
                backward.insert(0, launch("backward", batch * ins, deltas, matrix, *below, ins, outs))
            update.append(launch("update_matrix", ins * outs, *source, deltas, matrix, ins, outs, rate))
            update.append(launch("update_bias", outs, deltas, bias, outs, rate))
        outs = self.sizes[-1]
        loss = launch("loss_gradient", batch * outs, self.values[top], y, self.deltas[top], outs, self.softmax)
        return [*forward, loss, *backward, *update]
