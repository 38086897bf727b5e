"""Weights at four bits. Weight j of row i is (its nibble − zeros[i, j // GROUP]) × scales[i, j // GROUP]."""

import numpy as np
from ml_dtypes import bfloat16

GROUP = 128


def quantise(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Each weight as the nearest of 16 even steps, which span its group's range and hold zero."""
    groups = matrix.reshape(len(matrix), -1, GROUP)
    low, high = groups.min(axis=2, initial=0), groups.max(axis=2, initial=0)
    scales = np.where(high > low, (high - low) / 15, 1).astype(bfloat16)
    step = scales.astype(np.float32)
    zeros = np.rint(-low / step).clip(0, 15)
    nibbles = (np.rint(groups / step[..., None]) + zeros[..., None]).clip(0, 15).astype(np.uint8).reshape(matrix.shape)
    return {"weights": nibbles[:, 0::2] | nibbles[:, 1::2] << 4, "scales": scales, "zeros": zeros.astype(np.uint8)}


def dequantise(weights: np.ndarray, scales: np.ndarray, zeros: np.ndarray) -> np.ndarray:
    """The matrix, in the type of `scales`. The low nibble of a byte comes first."""
    nibbles = np.stack([weights & 15, weights >> 4], axis=-1).reshape(*zeros.shape, GROUP)
    matrix = (nibbles - zeros[..., None]).view(np.int8).astype(scales.dtype)
    matrix *= scales[..., None]
    return matrix.reshape(len(weights), -1)
