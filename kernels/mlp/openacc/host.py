import numpy as np

from kernel_ladder.backends.base import Pointer
from kernels.mlp.trainer import Trainer

LANES = 32


class Host(Trainer):
    def setup(self) -> None:
        super().setup()
        shape = self.shape
        # One row a layer, in the order of `Layer` in kernel.c. It stays on the host, and holds device addresses.
        self.layers = np.empty((self.depth, 6), np.int64)
        for layer, (matrix, bias) in enumerate(zip(self.matrices, self.biases, strict=True)):
            work = (self.scratch(f"{name}{layer}", (shape.batch_size, bias.size)) for name in ("values", "deltas"))
            self.layers[layer] = *matrix.shape, *(buffer.address for buffer in (matrix, bias, *work))
        lists = self.scratch("lists", (min(shape.samples, self.defines["CHUNK"]), self.sizes[0] + 1), np.int32)
        parts = self.scratch("parts", (max(LANES * self.defines["WORKERS"], *self.sizes[1:]),))
        self.train_epoch = self.device.kernel("train_epoch").bind(
            *(Pointer(self.layers.ctypes.data, self.layers.dtype), self.depth, self.x, self.y, lists, parts),
            *(shape.samples, shape.batch_size, shape.learning_rate, self.softmax),
        )

    def compute(self) -> None:
        self.copy_start()
        self.train_epoch()
