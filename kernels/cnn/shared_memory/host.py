from collections.abc import Callable

from kernel_ladder.variant import Variant, ceil_div

from ..layers import CLASSES, FEATURES, INPUTS, PIXELS, POOLED

Launches = list[Callable[[], None]]
THREADS = 256
DENSE_IMAGES = 8  # in a block of dense_layers


class Host(Variant):
    def setup(self) -> None:
        self.take_inputs()
        self.logits = self.output()
        self.allocate()
        self.launches = self.bind(0, self.shape.count)

    def take_inputs(self) -> None:
        self.images, self.conv1, self.conv2, self.fc1, self.fc2 = map(self.input, INPUTS)

    def allocate(self) -> None:
        self.pooled = self.scratch("pooled", (self.shape.count, POOLED))
        self.features = self.scratch("features", (self.shape.count, FEATURES))

    def bind(self, first: int, count: int) -> Launches:
        """The launches that take `count` images, from `first` on, to their logits."""
        kernel = self.device.kernel
        images, logits = self.images.at(first * PIXELS), self.logits.at(first * CLASSES)
        pooled, features = self.pooled.at(first * POOLED), self.features.at(first * FEATURES)
        blocks = ceil_div(count, DENSE_IMAGES)
        return [
            kernel("first_convolution").bind(count, THREADS, images, self.conv1, pooled),
            kernel("second_convolution").bind(count, THREADS, pooled, self.conv2, features),
            kernel("dense_layers").bind(blocks, THREADS, features, self.fc1, self.fc2, logits, count),
        ]

    def compute(self) -> None:
        for launch in self.launches:
            launch()
