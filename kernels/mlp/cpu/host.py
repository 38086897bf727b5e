import numpy as np

from ..trainer import Trainer


class Host(Trainer):
    def setup(self) -> None:
        super().setup()
        shape = self.shape
        # One row a layer, in the order of `Layer` in layer.h.
        layers = self.prepared("layers", (self.depth, 6), np.int64)
        for layer, (matrix, bias) in enumerate(zip(self.matrices, self.biases, strict=True)):
            values = self.scratch(f"values{layer}", (shape.batch_size, bias.size))
            deltas = self.scratch(f"deltas{layer}", (shape.batch_size, bias.size))
            layers.host[layer] = *matrix.shape, *(one.host.ctypes.data for one in (matrix, bias, values, deltas))
        self.train_epoch = self.device.kernel("train_epoch").bind(
            layers, self.depth, self.x, self.y, shape.samples, shape.batch_size, shape.learning_rate, self.softmax
        )

    def compute(self) -> None:
        for start, trained in zip(self.start, self.trained, strict=True):
            trained.host[...] = start.host
        self.train_epoch()
