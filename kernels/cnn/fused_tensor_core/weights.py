"""The bytes of `Weights` in layout.cuh."""

import numpy as np

from kernel_ladder.variant import Arrays

from ..layers import CLASSES, FEATURES, HIDDEN, WEIGHTS

TOP = 15  # Split operands stay below this power of two, which is near the top of fp16's range.
EXPONENTS = 32


def packed_bytes(parts: int) -> int:
    return 2 * parts * (32 * 64 + 800 * 64 + FEATURES * HIDDEN) + 4 * (CLASSES * HIDDEN + EXPONENTS)


def pack_weights(constants: Arrays, parts: int) -> np.ndarray:
    conv1, conv2, fc1, fc2 = (constants[name].astype(np.float64) for name in WEIGHTS)
    layers = [conv1.reshape(25, 1, 32), conv2.reshape(25, 32, 64), fc1.reshape(16, 64, HIDDEN), fc2[None]]
    exponents = np.zeros(EXPONENTS, np.int32)
    if parts == 2:
        exponents[:CLASSES] = rescale(layers)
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
        np.stack(split(fragments(fc1), parts), axis=1),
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
