"""The host's side of tile_product.cl."""

from collections.abc import Mapping
from typing import Any

from kernel_ladder.variant import ceil_div

ACROSS = 16


def tile_count(defines: Mapping[str, Any], m: int, n: int) -> int:
    """The work-groups that cover an m × n result."""
    tile_m, tile_n = defines["THREADS"] // ACROSS * defines["ITEM_ROWS"], ACROSS * defines["ITEM_COLUMNS"]
    return ceil_div(m, tile_m) * ceil_div(n, tile_n)
