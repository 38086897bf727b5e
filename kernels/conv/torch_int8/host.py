"""The layer as one int8 product through cuBLAS, with each value split into two bytes.

cuBLAS takes signed bytes only, so a value is 256 · high + low + 128. What those 128s add to a sum is one term for
its filter and one for its window, and both are worked out during preparation. int32 arithmetic may wrap on the way.
"""

from collections.abc import Callable

import torch
from torch.nn import functional

from kernel_ladder.variant import Variant, round_up

DEPTH_STEP = 16  # bytes that one element of the unfolding copy moves
ROW_STEP = 16  # cuBLAS wants more than 16 rows, in multiples of 8


def split(values: torch.Tensor) -> torch.Tensor:
    return torch.stack([values >> 8, (values & 255) - 128]).to(torch.int8)


def finish(parts: torch.Tensor, filter_terms: torch.Tensor, window_terms: torch.Tensor, pool: int) -> torch.Tensor:
    """parts (2, filters, 2, height, width), high bytes first -> the pooled output."""
    by_pixel_byte = torch.add(parts[1], parts[0], alpha=256)
    sums = torch.add(by_pixel_byte[:, 1], by_pixel_byte[:, 0], alpha=256) + window_terms + filter_terms
    return sums.unfold(1, pool, pool).unfold(2, pool, pool).amax((3, 4)).relu()


class Host(Variant):
    def setup(self) -> None:
        shape, size = self.shape, self.shape.filter_size
        self.maps, self.filters = self.input("input").tensor, self.input("filters").tensor
        self.result = self.output()
        self.depth = round_up(shape.channels, DEPTH_STEP)
        self.rows, self.width = round_up(shape.filter_count, ROW_STEP), round_up(shape.width, ROW_STEP // 4)

        def zeros(dtype: torch.dtype, *sizes: int) -> torch.Tensor:
            return torch.zeros(sizes, dtype=dtype, device="cuda")

        self.map_bytes = zeros(torch.int8, 2, shape.height + size - 1, self.width + size - 1, self.depth)
        self.filter_bytes = zeros(torch.int8, 2, self.rows, size, size, self.depth)
        self.filter_terms = zeros(torch.int32, shape.filter_count, 1, 1)
        self.window_terms = zeros(torch.int32, shape.height, shape.width)
        self.finish = self.choose_finish()
        self.replay = self.device.graph(self._layer)

    def choose_finish(self) -> Callable[..., torch.Tensor]:
        return finish

    def prepare(self) -> None:
        shape, size = self.shape, self.shape.filter_size
        border, extra = size // 2, self.depth - shape.channels
        padding = 0, extra, border, border + self.width - shape.width, border, border
        maps = functional.pad(self.maps.permute(1, 2, 0), padding)
        filters = functional.pad(self.filters.permute(0, 2, 3, 1), (0, extra))
        self.map_bytes.copy_(split(maps))
        self.filter_bytes[:, : shape.filter_count] = split(filters)
        # w · x = (w - 128)(x - 128) + 128 (w - 128) + 128 x
        self.filter_terms.copy_(128 * (filters.sum((1, 2, 3)) - 128 * filters[0].numel()).view(-1, 1, 1))
        self.window_terms.copy_(128 * maps.sum(2).unfold(0, size, 1).unfold(1, size, 1).sum((2, 3))[:, : shape.width])

    def compute(self) -> None:
        self.replay()

    def _layer(self) -> None:
        shape, size = self.shape, self.shape.filter_size
        windows = self.map_bytes.view(torch.complex128).unfold(1, size, 1).unfold(2, size, 1).permute(0, 1, 2, 4, 5, 3)
        columns = windows.contiguous().view(2 * shape.height * self.width, -1).view(torch.int8)
        parts = torch._int_mm(self.filter_bytes.view(2 * self.rows, -1), columns.t())
        parts = parts.view(2, self.rows, 2, shape.height, self.width)[:, : shape.filter_count, ..., : shape.width]
        self.result.adopt(self.finish(parts, self.filter_terms, self.window_terms, shape.pool).contiguous())
