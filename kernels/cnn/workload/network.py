"""The network in NumPy, in the type of its arguments. The reference and the training share it."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kernel_ladder import Arrays

TAPS = 5


class Activations(NamedTuple):
    patches1: np.ndarray  # (n, 24, 24, 25)
    maps1: np.ndarray  # (n, 24, 24, 32), after ReLU
    patches2: np.ndarray  # (n, 8, 8, 800)
    maps2: np.ndarray  # (n, 8, 8, 64), after ReLU
    features: np.ndarray  # (n, 1024)
    hidden: np.ndarray  # (n, 128), after ReLU
    logits: np.ndarray  # (n, 10)


def scale_pixels(pixels: np.ndarray) -> np.ndarray:
    """Rows of 784 bytes as the images of a test file. Dividing by 255 instead would round differently."""
    return (pixels * np.float32(1 / 255)).reshape(-1, 28, 28)


def patches(maps: np.ndarray) -> np.ndarray:
    """(n, h, w, c) → (n, h - 4, w - 4, 25 c): each output pixel's inputs in a filter's order."""
    windows = sliding_window_view(maps, (TAPS, TAPS), axis=(1, 2)).transpose(0, 1, 2, 4, 5, 3)
    return windows.reshape(*windows.shape[:3], -1)


def rectified_product(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    product = rows.reshape(-1, rows.shape[-1]) @ weights.reshape(rows.shape[-1], -1)
    return np.maximum(product, 0, out=product).reshape(*rows.shape[:-1], -1)


def average_pool(maps: np.ndarray) -> np.ndarray:
    rows = maps[:, 0::2] + maps[:, 1::2]
    return (rows[:, :, 0::2] + rows[:, :, 1::2]) * 0.25


def forward(images: np.ndarray, weights: Arrays) -> Activations:
    patches1 = patches(images[..., None])
    maps1 = rectified_product(patches1, weights["conv1"])
    patches2 = patches(average_pool(maps1))
    maps2 = rectified_product(patches2, weights["conv2"])
    features = average_pool(maps2).reshape(len(images), -1)
    hidden = rectified_product(features, weights["fc1"])
    return Activations(patches1, maps1, patches2, maps2, features, hidden, hidden @ weights["fc2"])


def random_weights(shapes: dict[str, tuple[int, ...]], rng: np.random.Generator) -> Arrays:
    """Kaiming normal, which keeps the size of activations from layer to layer."""
    return {
        name: rng.normal(0, np.sqrt(2 / np.prod(shape[:-1])), shape).astype(np.float32)
        for name, shape in shapes.items()
    }
