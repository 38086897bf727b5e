"""The layer as one int8 product through cuBLAS, with each value split into bytes.

cuBLAS takes signed bytes only. A pixel is 256 · high + low + 128, and what those 128s add to a sum is one term for its
filter. A weight is 256 · high + low, with no such term; from 32,640 on that needs a second high byte, which only
layers with such a weight pay for. int32 arithmetic may wrap on the way.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from kernel_ladder.variant import Variant, round_up

DEPTH_STEP = 16  # bytes that one element of the unfolding copy moves
ROW_STEP = 16  # cuBLAS wants more than 16 rows, in multiples of 8


def split(maps: torch.Tensor, padding: tuple[int, ...]) -> torch.Tensor:
    """(channels, height, width) -> (2, height, width, channels) and its padding, high bytes first."""
    padded = functional.pad(maps.permute(1, 2, 0), padding)
    return torch.stack([padded >> 8, (padded & 255) - 128]).to(torch.int8).contiguous()


def finish(result: torch.Tensor, parts: torch.Tensor, filter_terms: torch.Tensor, pool: int) -> None:
    """parts (the weights' bytes from the low one, filters, the pixels' bytes, height, width) -> the pooled result."""
    by_pixel_byte = parts[0]
    for high in parts[1:]:
        by_pixel_byte = torch.add(by_pixel_byte, high, alpha=256)
    sums = torch.add(by_pixel_byte[:, 1], by_pixel_byte[:, 0], alpha=256) + filter_terms
    result.copy_(sums.unfold(1, pool, pool).unfold(2, pool, pool).amax((3, 4)).relu())


class Host(Variant):
    def setup(self) -> None:
        shape, size = self.shape, self.shape.filter_size
        self.maps, self.filters = self.input("input").tensor, self.input("filters").tensor
        self.result = self.output().tensor
        self.depth = round_up(shape.channels, DEPTH_STEP)
        self.rows, self.width = round_up(shape.filter_count, ROW_STEP), round_up(shape.width, ROW_STEP // 4)
        self.filter_bytes = self.prepared("filter_bytes", (3, self.rows, size, size, self.depth), "int8").tensor
        self.filter_terms = self.prepared("filter_terms", (shape.filter_count, 1, 1), "int32").tensor
        self.split, self.finish = self.compiled(split), self.compiled(finish)
        self.record(planes=2)

    def compiled(self, step: Callable[..., Any]) -> Callable[..., Any]:
        return step

    def record(self, planes: int) -> None:
        self.planes = planes
        self.replay = self.device.graph(self._layer)

    def prepare_constants(self) -> None:
        weights = self.filters.permute(0, 2, 3, 1).int()
        high = (weights + 128) >> 8
        planes = torch.stack([weights - 256 * high, high.clamp(max=127), (high - 127).relu()])
        self.filter_bytes[:, : self.shape.filter_count, ..., : self.shape.channels] = planes
        self.filter_terms.copy_(128 * weights.sum((1, 2, 3)).view(-1, 1, 1))
        if (needed := 3 if planes[2].any() else 2) != self.planes:
            self.record(needed)

    def compute(self) -> None:
        self.replay()

    def _layer(self) -> None:
        shape, size, border = self.shape, self.shape.filter_size, self.shape.filter_size // 2
        padding = 0, self.depth - shape.channels, border, border + self.width - shape.width, border, border
        map_bytes = self.split(self.maps, padding)
        windows = map_bytes.view(torch.complex128).unfold(1, size, 1).unfold(2, size, 1).permute(0, 1, 2, 4, 5, 3)
        columns = windows.contiguous().view(2 * shape.height * self.width, -1).view(torch.int8)
        parts = torch._int_mm(self.filter_bytes[: self.planes].view(self.planes * self.rows, -1), columns.t())
        parts = parts.view(self.planes, self.rows, 2, shape.height, self.width)
        self.finish(self.result, parts[:, : shape.filter_count, ..., : shape.width], self.filter_terms, shape.pool)
