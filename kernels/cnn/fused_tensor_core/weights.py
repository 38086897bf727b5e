"""The bytes of `Weights` in layout.cuh, and for `fused_split` then those of `PlainWeights` in repair.cuh."""

import math

import numpy as np

from kernel_ladder.variant import Arrays

from ..layers import CLASSES, FEATURES, HIDDEN, WEIGHTS

TOP = 15  # Split operands stay below this power of two, which is near the top of fp16's range.
PADDED_CLASSES = 16
ROUNDING, FLOOR = 2.0**-22, 2.0**-25  # A split value is off by up to this share of itself, or by this much if more.
TRUSTED_BITS = 16  # An image's largest logit must be so far above the most that FLOOR can have cost any of them.
# Each layer as (position, input, output).
LAYER_SHAPES = {"conv1": (25, 1, 32), "conv2": (25, 32, 64), "fc1": (16, 64, HIDDEN), "fc2": (1, HIDDEN, CLASSES)}
PLAIN_WEIGHTS = sum(map(math.prod, LAYER_SHAPES.values()))


def packed_bytes(parts: int) -> int:
    halves = parts * (32 * 64 + 800 * 64 + FEATURES * HIDDEN)
    return 2 * halves + 4 * (CLASSES * HIDDEN + 2 * PADDED_CLASSES + PLAIN_WEIGHTS * (parts == 2))


def pack_weights(constants: Arrays, parts: int) -> np.ndarray:
    layers = [constants[name].astype(np.float64).reshape(shape) for name, shape in LAYER_SHAPES.items()]
    exponents, trusted = np.zeros(PADDED_CLASSES, np.int32), np.zeros(PADDED_CLASSES, np.float32)
    if parts == 2:
        exponents[:CLASSES] = rescale(layers)
        trusted[:CLASSES] = least_trusted(layers, exponents[:CLASSES])
    else:
        # Each pool's 1/4 goes into the weights before it, which ReLU allows because 1/4 is positive.
        layers[0] /= 4
        layers[1] /= 4
    conv1, conv2, fc1, fc2 = layers

    conv2 = conv2.reshape(5, 5, 2, 16, 64).transpose(0, 2, 1, 3, 4)  # (dy, 16 channels, dx, channel, filter)
    # A thread of the second convolution has 8 features: (y, one of two filters), at its own x and lower filter.
    fc1 = fc1.reshape(4, 4, 4, 2, 8, HIDDEN).transpose(2, 4, 1, 0, 3, 5)
    arrays = (
        np.stack(split(side_by_side(conv1.reshape(5, 5, 32)), parts)),
        np.stack(split(fragments(conv2), parts)[::-1]),
        fc2[0].T.astype(np.float32),
        exponents,
        trusted,
        np.stack(split(fragments(fc1), parts), axis=1),
        *(constants[name] for name in WEIGHTS if parts == 2),
    )
    return np.concatenate([array.ravel().view(np.uint8) for array in arrays])


def rescale(layers: list[np.ndarray]) -> np.ndarray:
    """Scale each (position, input, output) array in place by powers of two, and give those that the logits gain.

    The magnitudes of an output's weights then add up to just under 2¹⁵, whatever their size was, so no sum can leave
    fp16's range once it is divided by that. What one layer's output gains, the next layer's weights give back.
    """
    gained = np.ones(1)
    for number, weights in enumerate(layers):
        weights /= gained[:, None]
        totals = np.abs(weights).sum(axis=(0, 1))
        exponents = TOP - np.frexp(totals)[1]
        np.ldexp(weights, exponents, out=weights)
        pooled = number < 2  # The kernel's pools divide by 2¹⁵.
        # An output with no weights is always zero, and must not crowd out the others in the next layer.
        gained = np.where(totals > 0, np.ldexp(1.0, exponents - TOP * pooled), np.inf)
    return exponents


def least_trusted(layers: list[np.ndarray], exponents: np.ndarray) -> np.ndarray:
    """For rescaled layers, the logit of each class from which an image needs no repair."""
    lost = np.full(1, FLOOR)  # at most, by a value of each channel
    for number, weights in enumerate(layers):
        lost = (lost[:, None] * np.abs(weights)).sum(axis=(0, 1))
        if number < 3:  # The last layer's weights stay in fp32. The others meet values of up to 2¹⁵.
            high, low = split(weights, 2)
            lost += 2**TOP * np.maximum(np.abs(weights - high - low) - ROUNDING * np.abs(weights), 0).sum(axis=(0, 1))
        if number < 2:
            lost = lost / 2**TOP + FLOOR
    least = np.ldexp(np.ldexp(lost, -exponents).max(), exponents + TRUSTED_BITS)
    return np.minimum(least, np.finfo(np.float32).max)


def split(values: np.ndarray, parts: int) -> list[np.ndarray]:
    high = values.astype(np.float16)
    return [high, (values - high).astype(np.float16)][:parts]


def side_by_side(conv1: np.ndarray) -> np.ndarray:
    """(k / 8, left or right pixel and filter, k % 8). A 5 × 6 patch runs as the first convolution loads it."""
    patch = np.zeros((5, 8, 2, 32))
    patch[:, 0:5, 0] = patch[:, 1:6, 1] = conv1
    upper_rows = patch[:4, :6].reshape(4, 3, 2, 64).transpose(1, 0, 2, 3).reshape(3, 8, 64)
    return np.concatenate([upper_rows, patch[4].reshape(1, 8, 64)]).transpose(0, 2, 1)


def fragments(weights: np.ndarray) -> np.ndarray:
    """(…k, outputs) -> (k / 16, outputs / 16, lane, 8): each thread's halves of the `a` of mma_m16n8k16."""
    tiles = weights.reshape(-1, 2, 4, 2, weights.shape[-1] // 16, 2, 8)
    return tiles.transpose(0, 4, 6, 2, 1, 5, 3)
