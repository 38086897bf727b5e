import numpy as np

from kernel_ladder.variant import Variant

PIECE = 1 << 16  # pixels


class Host(Variant):
    def setup(self) -> None:
        pixels, values = self.input("pixels").host, self.output().host
        self.pieces = [(pixels[i : i + PIECE], values[i : i + PIECE]) for i in range(0, len(pixels), PIECE)]

    def compute(self) -> None:
        for pixels, values in self.pieces:
            np.multiply(pixels, np.float32(2 / 255), out=values)
            values -= 1
            values.clip(-1, 1, out=values)
