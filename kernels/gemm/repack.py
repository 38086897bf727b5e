"""The host side of repack.cuh."""

from collections.abc import Callable
from typing import Any

from kernel_ladder.variant import Variant, ceil_div, round_up

SQUARE, BLOCK = 32, (32, 8)


class RepackingHost(Variant):
    """A subclass's `bind_product` asks for each operand in the form that its kernel reads."""

    def setup(self) -> None:
        self.rows = self.shape.batch * self.shape.m
        self.repackings: list[Callable[[], None]] = []
        self.product = self.bind_product()

    def bind_product(self) -> Callable[[], None]:
        raise NotImplementedError

    def operand(self, name: str, dtype: str, multiples: tuple[int, int], transposed: bool = False) -> Any:
        """The input `name` as a matrix whose sizes are padded with zeros to `multiples`, copied only if it must be."""
        halves = dtype == "float16" and self.device.spec.precision == "fp16"  # Such a variant gets them at no cost.
        given = self.input(name, dtype=dtype if halves else None)
        given = given.reshape(-1, given.shape[-1])
        rows, columns = given.shape
        sizes = (columns, rows) if transposed else (rows, columns)
        shape = tuple(map(round_up, sizes, multiples))
        if not transposed and shape == sizes and dtype == given.dtype:
            return given
        repacked = self.prepared(f"repacked {name}", shape, dtype)
        kernel = self.device.kernel(f"{'transpose' if transposed else 'copy'}_{'halves' if halves else dtype}")
        blocks = ceil_div(rows, SQUARE) * ceil_div(columns, SQUARE)
        self.repackings.append(kernel.bind(blocks, BLOCK, given, repacked, rows, columns, shape[1]))
        return repacked

    def prepare(self) -> None:
        for repack in self.repackings:
            repack()

    def compute(self) -> None:
        self.product()
