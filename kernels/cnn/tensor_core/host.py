import numpy as np

from kernel_ladder.variant import ceil_div, round_up

from ..layers import CLASSES, FEATURES, HIDDEN, PIXELS, POOLED
from ..shared_memory.host import Launches
from ..streams.host import Host as Base

THREADS = 128
TILE = 16
CONVOLUTION_IMAGES = 2  # in a block of second_convolution


class Host(Base):
    def allocate(self) -> None:
        self.pooled = self.scratch("pooled", (self.shape.count, POOLED), np.float16)
        self.features = self.scratch("features", (self.shape.count, FEATURES), np.float16)
        self.matrices, self.narrowing = [], []
        for weights in (self.conv1, self.conv2, self.fc1, self.fc2):
            columns = weights.shape[-1]
            rows = weights.size // columns
            padded = round_up(rows, TILE), round_up(columns, TILE)
            matrix = self.prepared(f"{weights.name}_half", padded, np.float16)
            narrow, blocks = self.device.kernel("narrow"), ceil_div(weights.size, THREADS)
            self.narrowing.append(narrow.bind(blocks, THREADS, weights, matrix, rows, columns, padded[1]))
            self.matrices.append(matrix)

    def prepare_constants(self) -> None:
        for launch in self.narrowing:
            launch()

    def bind(self, first: int, count: int) -> Launches:
        kernel = self.device.kernel
        conv1, conv2, fc1, fc2 = self.matrices
        images, logits = self.images.at(first * PIXELS), self.logits.at(first * CLASSES)
        pooled, features = self.pooled.at(first * POOLED), self.features.at(first * FEATURES)
        pairs, tiles = ceil_div(count, CONVOLUTION_IMAGES), ceil_div(count, TILE)
        return [
            kernel("first_convolution").bind(count, THREADS, images, conv1, pooled),
            kernel("second_convolution").bind(pairs, THREADS, pooled, conv2, features, count),
            kernel("dense_layers").bind(tiles, HIDDEN // TILE * 32, features, fc1, fc2, logits, count),
        ]
