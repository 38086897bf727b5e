import numpy as np

from kernel_ladder.variant import Variant


class Host(Variant):
    def setup(self) -> None:
        self.x, self.result = self.input("x").host, self.output().host
        self.packed = [self.input(name).host for name in ("weights", "scales", "zeros")]
        self.matrix = self.prepared("matrix", (self.shape.n, self.shape.k)).host

    def prepare_constants(self) -> None:
        weights, scales, zeros = self.packed
        self.matrix[:, 0::2], self.matrix[:, 1::2] = weights & 15, weights >> 4
        groups = self.matrix.reshape(*scales.shape, -1)
        groups -= zeros[..., None]
        groups *= scales.astype(np.float32)[..., None]

    def compute(self) -> None:
        self.result[:] = self.x.astype(np.float32) @ self.matrix.T
