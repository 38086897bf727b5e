"""Training the shipped model: Adam on softmax cross-entropy, with a rate that falls to zero."""

import numpy as np

from kernel_ladder.variant import Arrays, ceil_div

from .hdf5 import MODEL_SHAPES
from .network import TAPS, forward, random_weights, scale_pixels

EPOCHS = 2
BATCH = 32
RATE = 2e-3
MOMENTUM, SQUARE_MOMENTUM = 0.9, 0.999


def train(pixels: np.ndarray, labels: np.ndarray, seed: int, epochs: int = EPOCHS) -> Arrays:
    rng = np.random.default_rng(seed)
    weights = random_weights(MODEL_SHAPES, rng)
    means = {name: np.zeros_like(array) for name, array in weights.items()}
    squares = {name: np.zeros_like(array) for name, array in weights.items()}
    per_epoch = ceil_div(len(labels), BATCH)
    batches = [batch for _ in range(epochs) for batch in np.array_split(rng.permutation(len(labels)), per_epoch)]
    for step, batch in enumerate(batches, 1):
        rate = RATE * (1 - (step - 1) / len(batches)) * (1 - SQUARE_MOMENTUM**step) ** 0.5 / (1 - MOMENTUM**step)
        for name, gradient in gradients(scale_pixels(pixels[batch]), labels[batch], weights).items():
            means[name] += (1 - MOMENTUM) * (gradient - means[name])
            squares[name] += (1 - SQUARE_MOMENTUM) * (gradient * gradient - squares[name])
            weights[name] -= rate * means[name] / (np.sqrt(squares[name]) + 1e-8)
    return weights


def gradients(images: np.ndarray, labels: np.ndarray, weights: Arrays) -> Arrays:
    """Of the batch's mean cross-entropy."""
    count, seen = len(images), forward(images, weights)
    d_logits = np.exp(seen.logits - seen.logits.max(axis=1, keepdims=True))
    d_logits /= d_logits.sum(axis=1, keepdims=True)
    d_logits[np.arange(count), labels] -= 1
    d_logits /= count
    d_hidden = d_logits @ weights["fc2"].T * (seen.hidden > 0)
    d_maps2 = _unpool(d_hidden @ weights["fc1"].T, seen.maps2)
    d_pooled = np.zeros((count, 12, 12, 32), d_maps2.dtype)
    for row, column in np.ndindex(TAPS, TAPS):
        d_window = d_maps2 @ weights["conv2"][row, column].T
        d_pooled[:, row : row + 8, column : column + 8] += d_window.reshape(count, 8, 8, 32)
    d_maps1 = _unpool(d_pooled, seen.maps1)
    layers = {
        "conv1": (seen.patches1, d_maps1),
        "conv2": (seen.patches2, d_maps2),
        "fc1": (seen.features, d_hidden),
        "fc2": (seen.hidden, d_logits),
    }
    return {
        name: (inputs.reshape(len(d_outputs), -1).T @ d_outputs).reshape(MODEL_SHAPES[name])
        for name, (inputs, d_outputs) in layers.items()
    }


def _unpool(d_pooled: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Back through the pool and the ReLU that made `maps`, as one row a pixel."""
    count, side, _, channels = maps.shape
    active = maps.reshape(count, side // 2, 2, side // 2, 2, channels) > 0
    return (active * (0.25 * d_pooled.reshape(count, side // 2, 1, side // 2, 1, channels))).reshape(-1, channels)
