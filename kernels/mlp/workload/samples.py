"""What the network trains and is tested on: a dataset's images, temperatures, or random points."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Pair = tuple[np.ndarray, np.ndarray]  # float32 x (samples × inputs) and y (samples × outputs)


@dataclass(frozen=True)
class Samples:
    """The arrays are made on demand, so that a case can be checked before it takes any memory."""

    count: int
    inputs: int
    outputs: int
    train: Callable[[int], Pair]  # the first so many
    test: Callable[[], Pair]
    sha256: str | None = None


def celsius_samples(rng: np.random.Generator) -> Samples:
    every = np.arange(1, 11, dtype=np.float32)[:, None]
    chosen = rng.permutation(every)[:5]

    def with_fahrenheit(x: np.ndarray) -> Pair:
        return x, (x.astype(np.float64) * 1.8 + 32).astype(np.float32)

    return Samples(5, 1, 1, lambda count: with_fahrenheit(chosen[:count]), lambda: with_fahrenheit(every))


def random_samples(count: int, inputs: int, outputs: int, rng: Callable[..., np.random.Generator]) -> Samples:
    """Points in [-1, 1], labelled by a random linear map so that there is something to learn."""

    def points(stream: int, rows: int) -> Pair:
        x = rng(4, stream).random((rows, inputs), np.float32) * 2 - 1
        labels = (x @ rng(4, 3).normal(size=(inputs, outputs))).argmax(1)
        return x, _one_hot(labels, outputs)

    return Samples(count, inputs, outputs, lambda rows: points(1, rows), lambda: points(2, 1000))


def image_samples(data: Any, signed: bool) -> Samples:
    def pair(pixels: np.ndarray, labels: np.ndarray) -> Pair:
        x = np.divide(np.asarray(pixels), np.float32(127.5 if signed else 255), dtype=np.float32)
        if signed:
            x -= 1
        return x, _one_hot(labels, data.classes)

    return Samples(
        len(data.train_x),
        data.train_x.shape[1],
        data.classes,
        lambda count: pair(data.train_x[:count], data.train_y[:count]),
        lambda: pair(data.test_x, data.test_y),
        data.sha256,
    )


def _one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    return (np.asarray(labels)[:, None] == np.arange(classes)).astype(np.float32)
