import torch

from kernel_ladder.variant import Variant, round_up


class Host(Variant):
    """Operands become `arithmetic` in preparation, padded to the aligned rows that cuBLAS's fast kernels need."""

    arithmetic, result, alignment = "float16", "float16", 8

    def setup(self) -> None:
        m, n, k = self.shape.batch * self.shape.m, self.shape.n, self.shape.k
        self.given_a, self.given_b = self.input("a").tensor.view(m, k), self.input("b").tensor
        # A single column is left as it is, for cuBLAS's matrix-vector kernels.
        width, depth = round_up(n, self.alignment) if n > 1 else 1, round_up(k, self.alignment)
        self.a = self.prepared("repacked a", (m, depth), self.arithmetic).tensor
        self.b = self.prepared("repacked b", (depth, width), self.arithmetic).tensor
        self.product = self.c = self.output(dtype=self.result).tensor.view(m, n)
        if (width, self.arithmetic) != (n, self.result):
            self.product = self.scratch("product", (m, width), self.arithmetic).tensor

    def prepare(self) -> None:
        self.a[:, : self.shape.k] = self.given_a
        self.b[: self.shape.k, : self.shape.n] = self.given_b

    def compute(self) -> None:
        torch.mm(self.a, self.b, out=self.product)
        if self.product is not self.c:
            self.c.copy_(self.product[:, : self.shape.n])
