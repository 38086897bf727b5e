"""A small image classifier, whose first layer is the weights of a case with a dataset."""

from typing import Any

import numpy as np

BATCH, LEARNING_RATE = 100, 0.4


def padded_pixels(images: np.ndarray, width: int) -> np.ndarray:
    """From 0 to 1, with zeros after them up to `width`."""
    return np.pad(np.asarray(images, np.float32) / 255, ((0, 0), (0, width - images.shape[1])))


def train(data: Any, units: int, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """One epoch of SGD on the cross-entropy of relu(x · hiddenᵀ) · lastᵀ."""
    pixels = data.train_x.shape[1]
    hidden = rng.standard_normal((units, width), np.float32) * pixels**-0.5
    hidden[:, pixels:] = 0
    last = rng.standard_normal((data.classes, units), np.float32) * units**-0.5
    order = rng.permutation(len(data.train_x))
    for batch in np.split(order, range(BATCH, len(order), BATCH)):
        x = padded_pixels(data.train_x[batch], width)
        features = np.maximum(x @ hidden.T, 0)
        logits = features @ last.T
        error = np.exp(logits - logits.max(axis=1, keepdims=True))
        error /= error.sum(axis=1, keepdims=True)
        error[np.arange(len(batch)), data.train_y[batch]] -= 1
        error *= LEARNING_RATE / BATCH
        hidden -= (error @ last * (features > 0)).T @ x
        last -= error.T @ features
    return {"hidden": hidden, "last": last}
