import numpy as np

from kernel_ladder.variant import Variant


class Host(Variant):
    def setup(self) -> None:
        # One tall product is faster than one for each matrix of the batch.
        self.a, self.b = self.input("a").host.reshape(-1, self.shape.k), self.input("b").host
        self.c = self.output().host.reshape(-1, self.shape.n)

    def compute(self) -> None:
        np.matmul(self.a, self.b, out=self.c)
