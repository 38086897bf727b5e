import torch

from kernel_ladder.variant import Variant, round_up

# Measured on an H100, in seconds: what a multiply-add loses to ragged rows, and what the copies that pad them cost.
RAGGED_PRODUCT, COPIES, COPIED_VALUE = 1 / 35e12, 6e-6, 2.5e-12


class Host(Variant):
    """Multiplies in `arithmetic`. An operand is copied only to widen it, or to pad its rows to `alignment` values."""

    arithmetic, alignment = "float16", 8
    stored = "float16"  # the type of the operands and of the result

    def setup(self) -> None:
        m, n, k = self.shape.batch * self.shape.m, self.shape.n, self.shape.k
        # cuBLAS's fast kernels need rows of whole 16 bytes.
        width, depth = round_up(n, self.alignment), round_up(k, self.alignment)
        copied = k * n + (m * k if depth != k else 0) + (m * n if width != n else 0)
        if m * n * k * RAGGED_PRODUCT < COPIES + copied * COPIED_VALUE:
            width, depth = n, k
        self.copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.a, self.b = self.operand("a", m, depth), self.operand("b", depth, width)
        self.product = self.c = self.output(dtype=self.stored).tensor.view(m, n)
        if (width, self.arithmetic) != (n, self.stored):
            self.product = self.scratch("product", (m, width), self.arithmetic).tensor

    def operand(self, name: str, rows: int, columns: int) -> torch.Tensor:
        buffer = self.input(name, dtype=self.stored)
        given = buffer.tensor.view(-1, buffer.shape[-1])
        if given.shape == (rows, columns) and buffer.dtype == self.arithmetic:
            return given
        copy = self.prepared(f"repacked {name}", (rows, columns), self.arithmetic).tensor
        self.copies.append((copy[: given.shape[0], : given.shape[1]], given))
        return copy

    def prepare(self) -> None:
        for copy, given in self.copies:
            copy.copy_(given)

    def compute(self) -> None:
        torch.mm(self.a, self.b, out=self.product)
        if self.product is not self.c:
            self.c.copy_(self.product[:, : self.shape.n])
