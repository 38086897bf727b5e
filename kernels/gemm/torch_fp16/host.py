import numpy as np
import torch

from kernel_ladder.variant import Variant, round_up


class Host(Variant):
    def setup(self) -> None:
        rows, n, k = self.shape.batch * self.shape.m, self.shape.n, self.shape.k
        self.wide_a, self.wide_b = self.input("a").tensor.view(rows, k), self.input("b").tensor
        # cuBLAS's fast kernels need aligned rows.
        pitch = round_up(k, 16)
        self.a = self.prepared("narrow a", (rows, pitch), np.float16).tensor
        if self.defines["TRANSPOSED"]:
            self.b = self.prepared("narrow b", (n, pitch), np.float16).tensor.T
        else:
            self.b = self.prepared("narrow b", (pitch, n), np.float16).tensor
        self.c = self.output(dtype=np.float16).tensor.view(rows, n)

    def prepare(self) -> None:
        self.a[:, : self.shape.k] = self.wide_a
        self.b[: self.shape.k] = self.wide_b

    def compute(self) -> None:
        torch.mm(self.a, self.b, out=self.c)
