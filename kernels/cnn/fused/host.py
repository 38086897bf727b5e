from kernel_ladder.variant import ceil_div

from ..layers import CLASSES, FEATURES, PIXELS
from ..shared_memory.host import Launches
from ..streams.host import Host as Base

WARPS = 4
SHARED = 4 * (WARPS * 32 * 148 + 2 * 2 * 25 * 64)  # sizeof(Shared)
DENSE_IMAGES, DENSE_THREADS = 80, 256
DENSE_SHARED = 4 * 3 * (DENSE_IMAGES * 36 + 32 * 128)  # sizeof(DenseShared)
SLICES, SLICE_THREADS = 8, 256


class Host(Base):
    def allocate(self) -> None:
        self.features = self.scratch("features", (self.shape.count, FEATURES))

    def bind(self, first: int, count: int) -> Launches:
        images, logits = self.images.at(first * PIXELS), self.logits.at(first * CLASSES)
        features = self.features.at(first * FEATURES)
        if count <= self.defines["FEW_IMAGES"] * self.device.multiprocessors:
            # An image's partial sums are as many as its features, and take their place.
            arguments = images, self.conv1, self.conv2, self.fc1, features
            return [
                self.device.kernel("slice_of_image").bind(count * SLICES, SLICE_THREADS, *arguments),
                self.device.kernel("join_slices").bind(count, 32 * CLASSES, features, self.fc2, logits),
            ]
        convolutions, dense_layers = self.device.kernel("convolutions"), self.device.kernel("dense_layers")
        groups, tiles = ceil_div(count, WARPS), ceil_div(count, DENSE_IMAGES)
        return [
            convolutions.bind(groups, 32 * WARPS, images, self.conv1, self.conv2, features, count, shared=SHARED),
            dense_layers.bind(tiles, DENSE_THREADS, features, self.fc1, self.fc2, logits, count, shared=DENSE_SHARED),
        ]
