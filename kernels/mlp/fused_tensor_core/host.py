import numpy as np

from kernel_ladder.variant import ceil_div
from kernels.mlp.fused.host import Cluster

BLOCKS, THREADS, BATCH, INPUTS = 8, 256, 64, 784  # as in kernel.cu


class Host(Cluster):
    def setup(self) -> None:
        self.setup_for(range(16, BATCH + 1))
        samples, batch = self.shape.samples, self.shape.batch_size
        tiles = self.prepared("tiles", (ceil_div(samples, batch), BATCH * INPUTS), np.float16)
        self.narrow = self.device.kernel("narrow_inputs").bind(
            tiles.shape[0], THREADS, self.x, tiles, self.sizes[0], samples, batch
        )
        self.train_epoch = self.device.kernel("train_epoch").bind(
            BLOCKS, THREADS, tiles, self.y, *self.network, batch, shared=self.device.max_shared_bytes
        )

    def prepare(self) -> None:
        self.narrow()

    def compute(self) -> None:
        self.train_epoch()
