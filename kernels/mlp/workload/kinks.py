"""Samples that keep every ReLU away from its kink, where rounding could flip it and change a column of weights."""

import numpy as np

import kernel_ladder as kl

MARGIN = 3e-3  # of a sum's terms: about ten times what fp16 operands round it by
NUDGES = 6


class Kinks:
    """The hidden layers of a network as it stands. float32 is enough for this, and twice as quick."""

    def __init__(self, weights: kl.Arrays) -> None:
        arrays = [array.astype(np.float32) for array in weights.values()][:-2]
        self._matrices, self._biases = arrays[::2], arrays[1::2]
        self._squares = [np.square(matrix) for matrix in self._matrices]

    def clearest(self, candidates: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Which candidates are clearest, and their inputs: nudged if need be, as among thousands of units."""
        distances = _distances(self._sums(candidates), len(candidates))
        chosen = np.argsort(-distances, kind="stable")[:count]
        best, distances = candidates[chosen], distances[chosen]
        rows = np.flatnonzero(distances < MARGIN)
        x = best[rows]
        sums = self._sums(x)
        for _ in range(NUDGES):
            if not len(rows):
                break
            x = self._nudged(x, sums)
            sums = self._sums(x)
            now = _distances(sums, len(x))
            better, near = now > distances[rows], now < MARGIN
            best[rows[better]], distances[rows[better]] = x[better], now[better]
            rows, x, sums = rows[near], x[near], [(z[near], size[near]) for z, size in sums]
        return chosen, best

    def _sums(self, x: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each layer's sums, and the size of their terms."""
        sums = []
        for matrix, squares, bias in zip(self._matrices, self._squares, self._biases, strict=True):
            z = x @ matrix + bias
            sums.append((z, np.sqrt(np.square(x) @ squares + np.square(bias)) + 1e-15))
            x = np.maximum(z, 0)
        return sums

    def _nudged(self, x: np.ndarray, sums: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """One step of steepest descent, which pushes the sums inside the margin out of it. Zero inputs stay zero."""
        pushes = [np.where(abs(z) < MARGIN * size, np.copysign(1.5 * MARGIN, z) - z / size, 0) for z, size in sums]
        layers = list(zip(self._matrices, sums, pushes, strict=True))
        direction = np.zeros_like(pushes[-1])
        for matrix, (z, size), push in reversed(layers):
            direction = (direction * (z > 0) + push / size) @ matrix.T
        change = direction = direction * (x != 0)
        along = squared = np.zeros(len(x), np.float32)
        for matrix, (z, size), push in layers:
            change = change @ matrix
            moved = change / size * (push != 0)
            along, squared = along + (moved * push).sum(1), squared + np.square(moved).sum(1)
            change *= z > 0
        return np.asarray(x + direction * (along / squared)[:, None], np.float32)


def _distances(sums: list[tuple[np.ndarray, np.ndarray]], count: int) -> np.ndarray:
    """For each sample, how near any ReLU is to flipping."""
    return np.asarray(np.min([np.full(count, np.inf), *((abs(z) / size).min(1) for z, size in sums)], axis=0))
