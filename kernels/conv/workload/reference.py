"""The layer's exact answer, and the rule that keeps its sums inside int32."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kernel_ladder import InputError

INT32_MAX = 2**31 - 1


def layer(maps: np.ndarray, filters: np.ndarray, pool: int) -> np.ndarray:
    """Correlation, ReLU and max pool. Rows and columns that fill no pooling window are dropped."""
    sums = _correlate(maps, filters)
    height, width = sums.shape[1] // pool, sums.shape[2] // pool
    windows = sums[:, : height * pool, : width * pool].reshape(-1, height, pool, width, pool)
    return np.maximum(windows.max(axis=2).max(axis=3), 0).astype(np.int32)


def refuse_overflow(maps: np.ndarray, filters: np.ndarray) -> None:
    """Require that the magnitudes of each sum's products add up to an int32, so that any order of addition is safe."""
    # By Cauchy-Schwarz, the lengths of a filter and of a window bound that total. This settles most cases at once.
    squares = np.einsum("chw,chw->hw", maps, maps, dtype=np.float64)
    longest_window = _correlate(squares[None], np.ones((1, 1, *filters.shape[2:]))).max()
    weights = filters.reshape(len(filters), -1)
    longest_filter = np.einsum("fk,fk->f", weights, weights, dtype=np.float64).max()
    if longest_window * longest_filter < float(INT32_MAX) ** 2:
        return
    totals = _correlate(np.abs(maps, dtype=np.float64), np.abs(filters, dtype=np.float64))
    worst = np.unravel_index(totals.argmax(), totals.shape)
    if totals[worst] > INT32_MAX:
        raise InputError(
            f"int32 sums could overflow: the products of filter {worst[0]} at row {worst[1]}, column {worst[2]} "
            f"add up to {totals[worst]:,.0f} in magnitude, and the limit is {INT32_MAX:,}; "
            "use smaller values or fewer channels"
        )


def _correlate(maps: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """(filters, height, width) sums in float64, which holds every integer below 2**53 exactly."""
    channels, height, width = maps.shape
    size = filters.shape[-1]
    padded = np.pad(maps.astype(np.float64), ((0, 0), (size // 2,) * 2, (size // 2,) * 2))
    windows = sliding_window_view(padded, (height, width), axis=(1, 2)).reshape(channels * size * size, -1)
    return (filters.reshape(len(filters), -1).astype(np.float64) @ windows).reshape(-1, height, width)
