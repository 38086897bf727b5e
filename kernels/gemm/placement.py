"""Which tiles go to the SMs of one GPC.

Reads of one line from one GPC are merged on their way to L2, but the GPU deals neighbouring clusters to different GPCs.
Undoing that deal saves up to a third of the time where L2 is the limit. A wrong guess here costs only that gain.
"""

from collections.abc import Callable

import numpy as np

GPC_BLOCKS = 16  # in most of them
MOST_CLUSTERS = 144  # as in schedule.cuh


def gpc_sizes(resident: Callable[[int], int]) -> list[int]:
    """Their SMs, from how many clusters of each size the GPU holds. Sizes are even, and at most 18."""
    sizes = [18] * (resident(9) - resident(10))
    for size in range(16, 0, -2):
        sizes += [size] * (resident(size) - sum(larger // size for larger in sizes))
    return sizes


def first_tiles(count: int, cluster: int, sizes: list[int]) -> np.ndarray:
    """For each of `count` clusters, the cluster tile that it starts with, so that those of a GPC are consecutive.

    An idle H100 gives a cluster to each GPC that has room, from the smallest up, and goes round again.
    """
    smallest_first = list(enumerate(sizes))[::-1]
    gpcs = [
        # Odd ones out go last, so that the others start at multiples of GPC_BLOCKS.
        gpc + len(sizes) * (size < GPC_BLOCKS or turn >= GPC_BLOCKS // cluster)
        for turn in range(max(sizes))
        for gpc, size in smallest_first
        if turn < size // cluster
    ]
    return np.resize(gpcs, count).argsort(kind="stable").argsort()
