import math

from kernel_ladder.variant import ceil_div

from ..layers import CLASSES, FEATURES, HIDDEN, INPUTS
from ..naive.host import Host as Base

ACROSS = 16  # as in tile_product.cl


class Host(Base):
    def setup(self) -> None:
        count, threads = self.shape.count, self.defines["THREADS"]
        tile_m, tile_n = threads // ACROSS * self.defines["ITEM_ROWS"], ACROSS * self.defines["ITEM_COLUMNS"]
        images, conv1, conv2, fc1, fc2 = map(self.input, INPUTS)
        features = self.scratch("features", (count, FEATURES))
        hidden = self.scratch("hidden", (count, HIDDEN))
        self.launches = [self.device.kernel("convolutions").bind(count, threads, images, conv1, conv2, features)]
        for *buffers, inputs, outputs, least in (
            (features, fc1, hidden, FEATURES, HIDDEN, 0.0),
            (hidden, fc2, self.output(), HIDDEN, CLASSES, -math.inf),
        ):
            tiles = ceil_div(count, tile_m) * ceil_div(outputs, tile_n)
            self.launches.append(
                self.device.kernel("dense").bind(tiles, threads, *buffers, count, inputs, outputs, least)
            )
