import numpy as np

from ..trainer import Trainer

LANES = 32


class Host(Trainer):
    def setup(self) -> None:
        super().setup()
        shape, set_layer = self.shape, self.device.kernel("set_layer")
        for layer, (matrix, bias) in enumerate(zip(self.matrices, self.biases, strict=True)):
            work = (self.scratch(f"{name}{layer}", (shape.batch_size, bias.size)) for name in ("values", "deltas"))
            set_layer(layer, *matrix.shape, matrix, bias, *work)
        lists = self.scratch("lists", (min(shape.samples, self.defines["CHUNK"]), self.sizes[0] + 1), np.int32)
        parts = self.scratch("parts", (max(LANES * self.defines["WORKERS"], *self.sizes[1:]),))
        self.train_epoch = self.device.kernel("train_epoch").bind(
            self.depth, self.x, self.y, lists, parts, shape.samples, shape.batch_size, shape.learning_rate, self.softmax
        )

    def compute(self) -> None:
        self.copy_start()
        self.train_epoch()
