import numpy as np

from kernel_ladder.variant import Arrays, ceil_div, round_up

from ..layers import CLASSES, FEATURES, PIXELS
from ..shared_memory.host import Launches
from ..streams.host import Host as Base
from .weights import pack_weights, packed_bytes

# These follow many.cuh and few.cuh.
THREADS = 256
GROUP, BLOCK_IMAGES, CLUSTER = 4, 80, 8
FEATURE_STAGES_BYTES = 4 * 4 * BLOCK_IMAGES * 128
CONVOLUTION_BYTES = 2 * 32 * 64 + 2 * (GROUP * 12 * 12 * 32 * 2 + 28 * 68 * 4)  # for each part
IMAGE_BYTES, BARRIER_BYTES = 4 * BLOCK_IMAGES, 64  # the first for each part


class Host(Base):
    def take_inputs(self) -> None:
        self.parts = self.defines["PARTS"]
        self.images = self.input("images", dtype=np.float32 if self.parts == 2 else np.float16)
        self.weights = self.input("weights", (packed_bytes(self.parts),), np.uint8)

    def allocate(self) -> None:
        self.features = self.scratch("features", (self.shape.count, self.parts * FEATURES), np.float16)

    def pack_constants(self, constants: Arrays) -> Arrays:
        return {"weights": pack_weights(constants, self.parts)}

    def bind(self, first: int, count: int) -> Launches:
        kernel, sms = self.device.kernel, self.device.multiprocessors
        images, logits = self.images.at(first * PIXELS), self.logits.at(first * CLASSES)
        if count <= self.defines["FEW_IMAGES"] * sms:
            return [kernel("infer_few").bind(round_up(count, CLUSTER), THREADS, images, self.weights, logits, count)]
        # Whole waves of blocks with equal shares, each of whole groups.
        blocks = round_up(ceil_div(count, BLOCK_IMAGES), sms)
        share = round_up(ceil_div(count, blocks), GROUP)
        arguments = images, self.weights, self.features.at(first * self.parts * FEATURES), logits, count, share
        shared = max(FEATURE_STAGES_BYTES, self.parts * CONVOLUTION_BYTES) + self.parts * IMAGE_BYTES + BARRIER_BYTES
        return [kernel("infer_many").bind(ceil_div(count, share), THREADS, *arguments, shared=shared)]
