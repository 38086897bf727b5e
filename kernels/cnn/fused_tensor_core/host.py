import numpy as np

from kernel_ladder.variant import ceil_div, round_up
from kernels.cnn.layers import CLASSES, FEATURES, PIXELS
from kernels.cnn.shared_memory.host import Launches
from kernels.cnn.streams.host import Host as Base

# These follow layout.cuh and kernel.cu.
THREADS = 256
GROUP, BLOCK_IMAGES = 4, 80
PACKED_HALVES = 32 * 64 + 800 * 64 + 1024 * 128 + 128 * 16
SHARED = 2 * (32 * 64 + 800 * 64) + 2 * (GROUP * 12 * 12 * 32 * 2 + 28 * 68 * 4)


class Host(Base):
    def allocate(self) -> None:
        self.features = self.scratch("features", (self.shape.count, FEATURES), np.float16)
        self.packed = self.prepared("packed", (PACKED_HALVES,), np.float16)
        weights = self.conv1, self.conv2, self.fc1, self.fc2
        self.repack = self.device.kernel("repack").bind(self.fc1.size // THREADS, THREADS, *weights, self.packed)

    def prepare(self) -> None:
        self.repack()

    def bind(self, first: int, count: int) -> Launches:
        # Whole waves of blocks with equal shares, each of whole groups.
        blocks = round_up(ceil_div(count, BLOCK_IMAGES), self.device.multiprocessors)
        share = round_up(ceil_div(count, blocks), GROUP)
        images, logits = self.images.at(first * PIXELS), self.logits.at(first * CLASSES)
        buffers = images, self.packed, self.features.at(first * FEATURES), logits
        return [
            self.device.kernel("infer").bind(ceil_div(count, share), THREADS, *buffers, count, share, shared=SHARED)
        ]
