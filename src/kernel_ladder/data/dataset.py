"""The labelled images that workloads read, whichever files they came from."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ARRAYS = ("train_x", "train_y", "test_x", "test_y")


@dataclass(frozen=True, eq=False)
class Dataset:
    train_x: NDArray[np.uint8]  # samples × pixels, each image row by row
    train_y: NDArray[np.int32]  # class indices
    test_x: NDArray[np.uint8]
    test_y: NDArray[np.int32]
    height: int
    width: int
    classes: int
    sha256: str  # of the four arrays


def make_dataset(
    train_x: NDArray[np.uint8],
    train_y: NDArray[np.integer],
    test_x: NDArray[np.uint8],
    test_y: NDArray[np.integer],
) -> Dataset:
    """Build a dataset from (samples, height, width) images and their class indices."""
    _, height, width = train_x.shape
    train_x, test_x = (np.ascontiguousarray(x.reshape(len(x), -1)) for x in (train_x, test_x))
    train_labels, test_labels = train_y.astype(np.int32), test_y.astype(np.int32)
    digest = hashlib.sha256()
    for array in (train_x, train_labels, test_x, test_labels):
        digest.update(repr(array.shape).encode())
        digest.update(array.data)
    classes = int(max(train_labels.max(), test_labels.max(), 1)) + 1  # one-hot needs two at least
    return Dataset(train_x, train_labels, test_x, test_labels, height, width, classes, digest.hexdigest())
