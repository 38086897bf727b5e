"""Deals channels into fours, so that no tap of any filter has more than two non-zero weights in a four."""

import random

import numpy as np

EMPTY = -1
PATIENCE = 200  # exchanges for one channel, before it gets a new k-tile


def deal_fours(present: np.ndarray, tile_k: int) -> list[int]:
    """`present` (channels, weights) marks non-zeros. Gives the channel in each place, or EMPTY, for whole k-tiles."""
    # A channel is one long integer, with a bit for each of its weights.
    bits = [int.from_bytes(row.tobytes()) for row in np.packbits(present, axis=1)]
    fours: list[list[int]] = []
    crowded: list[int] = []  # for each four, the weights that are non-zero in two of its channels
    rng = random.Random(0)

    def twice(channels: list[int]) -> int:
        once = both = 0
        for channel in channels:
            both |= once & bits[channel]
            once |= bits[channel]
        return both

    def add_k_tile() -> None:
        fours.extend([] for _ in range(tile_k // 4))
        crowded.extend([0] * (tile_k // 4))

    def put(channel: int, four: int) -> None:
        fours[four].append(channel)
        crowded[four] = twice(fours[four])

    def settle(channel: int) -> bool:
        for four, members in enumerate(fours):
            if len(members) < 4 and not crowded[four] & bits[channel]:
                put(channel, four)
                return True
        return False

    def exchange(channel: int) -> int:
        """Take the place of some other channel, and return that one."""
        start = rng.randrange(4 * len(fours))
        for place in range(start, start + 4 * len(fours)):
            four, index = place // 4 % len(fours), place % 4
            members = fours[four]
            if index < len(members) and not twice(members[:index] + members[index + 1 :]) & bits[channel]:
                displaced = members.pop(index)
                put(channel, four)
                return displaced
        return channel

    while 4 * len(fours) < len(bits):
        add_k_tile()
    for channel in sorted(range(len(bits)), key=lambda channel: -bits[channel].bit_count()):
        homeless, tries = channel, 0
        while not settle(homeless):
            homeless, tries = exchange(homeless), tries + 1
            if tries == PATIENCE:
                add_k_tile()
    return [channel for members in fours for channel in members + [EMPTY] * (4 - len(members))]
