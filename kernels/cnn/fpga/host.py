from kernel_ladder.variant import Variant

from ..layers import INPUTS


class Host(Variant):
    def setup(self) -> None:
        images, conv1, conv2, fc1, fc2 = map(self.input, INPUTS)
        layers = {
            "first_convolution": (images, conv1),
            "second_convolution": (conv2,),
            "hidden_layer": (fc1,),
            "output_layer": (fc2, self.output()),
        }
        # A queue each: in one queue, the first kernel would wait for ever on a full channel.
        self.stages = [
            (self.device.stream(), self.device.kernel(name).bind(1, 1, *buffers, self.shape.count))
            for name, buffers in layers.items()
        ]

    def compute(self) -> None:
        self.device.synchronize()  # Those queues would not wait for copies and fills on the first one.
        for queue, launch in self.stages:
            with self.device.on(queue):
                launch()
