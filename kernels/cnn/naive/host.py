from kernel_ladder.variant import Variant, ceil_div

THREADS = 256


class Host(Variant):
    def setup(self) -> None:
        count = self.shape.count
        images, conv1, conv2, fc1, fc2 = map(self.input, ("images", "conv1", "conv2", "fc1", "fc2"))
        pooled = self.scratch("pooled", (count, 12, 12, 32))
        features = self.scratch("features", (count, 4, 4, 64))
        hidden = self.scratch("hidden", (count, 128))
        layers = [
            ("first_convolution", images, conv1, pooled),
            ("second_convolution", pooled, conv2, features),
            ("hidden_layer", features, fc1, hidden),
            ("output_layer", hidden, fc2, self.output()),
        ]
        self.launches = [
            self.device.kernel(name).bind(ceil_div(result.size, THREADS), THREADS, source, weights, result, count)
            for name, source, weights, result in layers
        ]

    def compute(self) -> None:
        for launch in self.launches:
            launch()
