"""The reference network: its starting weights, forward pass and SGD step, in the type of its weights."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from threadpoolctl import ThreadpoolController

from kernel_ladder import Arrays

THREADED_WORK = 10**8
_thread_pools = cache(ThreadpoolController)  # Finding them takes longer than a small epoch.


def starting_weights(layers: Sequence[int], init: str, rng: np.random.Generator) -> Arrays:
    weights = {}
    for layer, (ins, outs) in enumerate(pairwise(layers)):
        if init == "uniform":
            matrix = rng.uniform(0, 0.01, (ins, outs))
        elif init == "kaiming":
            matrix = rng.normal(0, np.sqrt(2 / ins), (ins, outs))
        else:
            matrix = rng.uniform(-1, 1, (ins, outs)) * np.sqrt(6 / (ins + outs))
        weights[f"w{layer}"], weights[f"b{layer}"] = matrix.astype(np.float32), np.zeros(outs, np.float32)
    return weights


def roll_hidden_units(weights: Arrays, shift: int) -> Arrays:
    """The same network with its first hidden layer in another order, which training preserves."""
    axes = {"w0": 1, "b0": 0, "w1": 0}
    return {name: np.roll(array, shift, axes[name]) if name in axes else array for name, array in weights.items()}


class Network:
    def __init__(self, weights: Arrays, loss: str, dtype: type = np.float64) -> None:
        self.weights: Arrays = {name: array.astype(dtype) for name, array in weights.items()}
        self._layers = [(self.weights[f"w{i}"], self.weights[f"b{i}"]) for i in range(len(weights) // 2)]
        self._softmax = loss == "cross_entropy"

    def outputs(self, x: np.ndarray) -> np.ndarray:
        for matrix, bias in self._layers[:-1]:
            x = np.maximum(x @ matrix + bias, 0)
        return x @ self._layers[-1][0] + self._layers[-1][1]

    def score(self, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
        out = self.outputs(x).astype(np.float64)
        if self._softmax:
            shifted = out - out.max(1, keepdims=True)
            loss = -(y * (shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))).sum(1).mean()
        else:
            loss = np.square(out - y).mean()
        if y.shape[1] == 1:
            return {"loss": float(loss)}
        correct = int((out.argmax(1) == y.argmax(1)).sum())
        return {"loss": float(loss), "accuracy": correct / len(y), "correct": correct, "count": len(y)}

    def step(self, x: np.ndarray, y: np.ndarray, rate: float) -> None:
        # Inputs that are zero in a single sample neither reach nor change their weights.
        live = np.flatnonzero(x) if len(x) == 1 else slice(None)
        first = self._layers[0][0][live]
        layers = [(first, self._layers[0][1]), *self._layers[1:]]
        inputs = [x[:, live].astype(first.dtype)]
        for matrix, bias in layers[:-1]:
            inputs.append(np.maximum(inputs[-1] @ matrix + bias, 0))
        out = inputs[-1] @ layers[-1][0] + layers[-1][1]
        if self._softmax:
            out = np.exp(out - out.max(1, keepdims=True))
            delta = (out / out.sum(1, keepdims=True) - y) * (rate / len(x))
        else:
            delta = (out - y) * (2 * rate / y.size)
        for (matrix, bias), below in zip(reversed(layers), reversed(inputs), strict=True):
            passed_down = delta if matrix is first else (delta @ matrix.T) * (below > 0)
            matrix -= np.dot(below.T, delta)
            bias -= delta.sum(0)
            delta = passed_down
        self._layers[0][0][live] = first

    def epoch(self, x: np.ndarray, y: np.ndarray, batch_size: int, rate: float) -> None:
        # Threads gain little on a small product, and lose much when other jobs hold the cores.
        with _thread_pools().limit(limits=1 if batch_size * self._layers[0][0].size < THREADED_WORK else None):
            for start in range(0, len(x), batch_size):
                self.step(x[start : start + batch_size], y[start : start + batch_size], rate)
