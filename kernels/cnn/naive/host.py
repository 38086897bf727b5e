from kernel_ladder.variant import Variant, ceil_div
from kernels.cnn.layers import CLASSES, FEATURES, HIDDEN, INPUTS, POOLED

THREADS = 256


class Host(Variant):
    def setup(self) -> None:
        count = self.shape.count
        images, conv1, conv2, fc1, fc2 = map(self.input, INPUTS)
        pooled = self.scratch("pooled", (count, POOLED))
        features = self.scratch("features", (count, FEATURES))
        hidden = self.scratch("hidden", (count, HIDDEN))
        layers = [
            ("first_convolution", POOLED, images, conv1, pooled),
            ("second_convolution", FEATURES, pooled, conv2, features),
            ("hidden_layer", HIDDEN, features, fc1, hidden),
            ("output_layer", CLASSES, hidden, fc2, self.output()),
        ]
        self.launches = [
            self.device.kernel(name).bind(ceil_div(count * values, THREADS), THREADS, *buffers, count)
            for name, values, *buffers in layers
        ]

    def compute(self) -> None:
        for launch in self.launches:
            launch()
