"""Seeded feature maps and filters with a given share of non-zeros."""

import math

import numpy as np

MAX_MAGNITUDE = 999
# A slice's count this close to a whole number is that number, so that 0.1111 of nine is one.
WHOLE_ENOUGH = 0.01


def entry_count(shape: tuple[int, ...], density: float) -> int:
    """How many non-zeros `random_slices` gives."""
    slices, each = math.prod(shape[:-2]), density * shape[-2] * shape[-1]
    is_whole = round(each) > 0 and abs(each - round(each)) <= WHOLE_ENOUGH
    return slices * round(each) if is_whole else round(slices * each)


def random_slices(rng: np.random.Generator, shape: tuple[int, ...], density: float) -> np.ndarray:
    """An int16 array whose non-zeros are shared out among its 2-D slices as evenly as possible."""
    slices, area = math.prod(shape[:-2]), shape[-2] * shape[-1]
    total = entry_count(shape, density)
    values = rng.integers(-MAX_MAGNITUDE, MAX_MAGNITUDE, total, np.int16)
    values += values >= 0
    if total == slices * area:
        return values.reshape(shape)
    counts = np.full(slices, total // slices)
    counts[rng.choice(slices, total % slices, replace=False)] += 1
    if counts.max() <= 1:  # the usual filters, for which shuffling every slice would take most of the time
        places = np.flatnonzero(counts) * area + rng.integers(0, area, total)
    else:
        places = np.flatnonzero(rng.permuted(np.arange(area) < counts[:, None], axis=1))
    array = np.zeros(slices * area, np.int16)
    array[places] = values
    return array.reshape(shape)
