"""The host side of pad.cuh."""

from collections.abc import Callable
from typing import Any

from kernel_ladder.variant import Variant, ceil_div, round_up

PIECE_BYTES, THREADS, ADDING_THREADS = 16, 256, 128


class PaddingHost(Variant):
    """A subclass's `bind` appends its kernels to `launches`, after it has set `chosen` to any further defines."""

    def setup(self) -> None:
        # Every matrix of the batch meets the same b, so the batch is one tall matrix.
        self.sizes = self.shape.batch * self.shape.m, self.shape.n, self.shape.k
        self.launches: list[Callable[[], None]] = []
        self.chosen: dict[str, int] = {}
        self.bind()

    def bind(self) -> None:
        raise NotImplementedError

    def operands(self, dtype: str) -> tuple[Any, Any, Any]:
        """a, b and c as matrices."""
        m, n, k = self.sizes
        a, b, c = self.input("a", dtype=dtype), self.input("b", dtype=dtype), self.output(dtype=dtype)
        return a.reshape(m, k), b, c.reshape(m, n)

    def kernel(self, name: str) -> Any:
        return self.device.kernel(name, defines=self.chosen)

    def aligned(self, *matrices: Any) -> list[Any]:
        """One or two matrices with rows of whole 16 bytes: themselves if they have such, else copies."""
        results, arguments, pieces = [], [], 0
        for index, matrix in enumerate(matrices):
            (rows, columns), piece = matrix.shape, PIECE_BYTES // matrix.dtype.itemsize
            if columns % piece:
                pitch = round_up(columns, 2 * piece)  # Each row then starts on one of the memory's 32-byte sectors.
                copy = self.scratch(f"padded operand {index}", (rows, pitch), matrix.dtype)
                arguments.append((matrix, copy, rows, columns, pitch))
                pieces += rows * pitch // piece
            results.append(copy if columns % piece else matrix)
        if arguments:
            second = arguments[1] if len(arguments) > 1 else (*arguments[0][:2], 0, 0, 0)
            pad = self.kernel("pad_rows")
            self.launches.append(pad.bind(ceil_div(pieces, THREADS), THREADS, *arguments[0], *second))
        return results

    def partials(self, splits: int, c: Any) -> Any:
        """Where each split of k leaves its result: in c itself, if there is only one."""
        m, n, _ = self.sizes
        return self.scratch("partials", (splits, round_up(m * n, 4))) if splits > 1 else c

    def add_partials(self, splits: int, partials: Any, c: Any) -> None:
        m, n, _ = self.sizes
        if splits > 1:
            blocks, hopper = ceil_div(m * n, 4 * ADDING_THREADS), self.device.capability >= (9, 0)
            add = self.kernel("add_partials")
            self.launches.append(add.bind(blocks, ADDING_THREADS, partials, c, m * n, splits, dependent=hopper))

    def compute(self) -> None:
        for launch in self.launches:
            launch()
