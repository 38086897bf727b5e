"""BLAS could spread only the products over the cores. Threads over batches spread the copies and the pools too."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import ThreadpoolController

from kernel_ladder.variant import Variant, ceil_div

from ..layers import INPUTS

# Threads with small batches mostly wait for the interpreter's lock, and large ones outgrow the cache.
LEAST_BATCH, MOST_BATCH = 8, 32


def pooled(corners: np.ndarray) -> np.ndarray:
    """ReLU and the average over the first axis, which holds the four corners of each window."""
    total = np.maximum(corners, 0, out=corners).reshape(4, -1).sum(axis=0)
    total *= 0.25
    return total


def first_convolution(images: np.ndarray, weights: np.ndarray) -> np.ndarray:
    # With one channel, a copy by tap moves longer runs than a copy by pixel.
    quarters = np.ascontiguousarray(images.reshape(-1, 14, 2, 14, 2).transpose(2, 4, 0, 1, 3))
    shifted = sliding_window_view(quarters, (12, 12), axis=(3, 4)).transpose(3, 0, 4, 1, 2, 5, 6).reshape(6, 6, -1)
    patches = sliding_window_view(shifted, (5, 5), axis=(0, 1)).transpose(3, 4, 0, 1, 2).reshape(25, -1)
    return pooled(patches.T @ weights.reshape(25, 32)).reshape(-1, 12, 12, 32)


def second_convolution(maps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    windows = sliding_window_view(maps, (5, 5), axis=(1, 2)).reshape(-1, 4, 2, 4, 2, 32, 5, 5)
    patches = windows.transpose(2, 4, 0, 1, 3, 6, 7, 5).reshape(-1, 800)
    return pooled(patches @ weights.reshape(800, 64)).reshape(-1, 1024)


class Host(Variant):
    def setup(self) -> None:
        self.images, self.conv1, self.conv2, self.fc1, self.fc2 = (self.input(name).host for name in INPUTS)
        self.logits = self.output().host
        self.threads = ThreadPoolExecutor(self.device.threads)
        self.batch = min(MOST_BATCH, max(LEAST_BATCH, ceil_div(self.shape.count, self.device.threads)))
        self.blas = ThreadpoolController()

    def compute(self) -> None:
        if self.shape.count <= self.batch:
            self.infer(0)
            return
        with self.blas.limit(limits=1):
            list(self.threads.map(self.infer, range(0, self.shape.count, self.batch)))

    def infer(self, first: int) -> None:
        batch = slice(first, first + self.batch)
        features = second_convolution(first_convolution(self.images[batch], self.conv1), self.conv2)
        np.matmul(np.maximum(features @ self.fc1, 0), self.fc2, out=self.logits[batch])
