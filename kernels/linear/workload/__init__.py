"""linear: bf16 rows times the transpose of 4-bit weights. docs/workloads/linear.md defines it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from ml_dtypes import bfloat16

import kernel_ladder as kl

from .classifier import padded_pixels, train
from .packing import GROUP, dequantise, quantise

LIMITS = {"m": 2**19, "n": 2**19, "k": 2**18}
LAYERS = [(4096, 4096), (14336, 4096), (4096, 14336), (8192, 8192)]  # n, k
# (m, n, k): one row, and then rows, columns and groups that fill no tile.
CHECK_SHAPES = ((1, 72, 384), (5, 203, 2432), (77, 136, 640))
WEIGHTS_AT_ONCE = 1 << 20  # that the reference unpacks
WIDEST_EXPONENT = 40  # Far outside fp16's range, while every product and sum stays well inside bf16's.


@dataclass(frozen=True, kw_only=True)
class Linear(kl.Workload):
    m: int
    n: int
    k: int
    dataset: str | None = None  # If set, the rows are its test images, and the weights are trained on it.

    precision: ClassVar = "bf16"
    constants: ClassVar = ("weights", "scales", "zeros")
    cases: ClassVar = {
        "decode": {"m": 1, "n": 14336, "k": 4096},
        "batch": {"m": 16, "n": 4096, "k": 14336},
        "prefill": {"m": 256, "n": 4096, "k": 4096},
        "ragged": {"m": 37, "n": 3001, "k": 2944},
        "mnist": {"m": 10000, "n": 128, "k": 896, "dataset": "mnist"},
    }
    shapes: ClassVar = {f"{m}x{n}x{k}": {"m": m, "n": n, "k": k} for n, k in LAYERS for m in (1, 16, 64, 256)}
    shape_variants: ClassVar = ("hopper", "humming", "torch_int4", "torch_bf16")

    def __post_init__(self) -> None:
        for name, size in self.variant_shape().items():
            kl.require(1 <= size <= LIMITS[name], f"{name} must be from 1 to {LIMITS[name]:,}, not {size}")
        kl.require(self.k % GROUP == 0, f"k must be a multiple of {GROUP}, the weights in a group, not {self.k}")

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        if self.dataset:
            x = padded_pixels(self._images.test_x[: self.m], self.k)
            return {"x": x.astype(bfloat16), **quantise(self._network["hidden"])}
        by_group = self.n, self.k // GROUP
        return {
            "x": rng.standard_normal((self.m, self.k), np.float32).astype(bfloat16),
            "weights": rng.integers(2**64, size=(self.n, self.k // 16), dtype=np.uint64).view(np.uint8),
            "scales": np.exp2(rng.uniform(-9, -7, by_group)).astype(bfloat16),
            "zeros": rng.integers(16, size=by_group, dtype=np.uint8),
        }

    def reference(self, x: np.ndarray, weights: np.ndarray, scales: np.ndarray, zeros: np.ndarray) -> kl.Arrays:
        """The output, and its `spread`: how far it moves if the weights move at random by one step of their scale."""
        step = WEIGHTS_AT_ONCE // self.k
        blocks = (slice(first, first + step) for first in range(0, self.n, step))
        output = np.hstack([x @ dequantise(weights[block], scales[block], zeros[block]).T for block in blocks])
        # A group's weights may move one by one, or all together as when its zero point is rounded.
        groups = x.astype(np.float64).reshape(self.m, -1, GROUP)
        energy = np.square(groups).sum(axis=2) + np.square(groups.sum(axis=2))
        return {"output": output, "spread": np.sqrt(energy @ np.square(scales.astype(np.float64)).T)}

    def check(self, outcome: kl.Outcome) -> float:
        tolerance = 4 * outcome.roundoff + 2.0**-22 * math.sqrt(self.k)
        scale = 12 * outcome.expected["spread"] + np.finfo(np.float32).tiny
        got, want = outcome.outputs["output"], outcome.expected["output"]
        return kl.compare("output", got, want, tolerance, scale, relative=True)

    def check_shapes(self) -> list[kl.Workload]:
        return [*(Linear(m=m, n=n, k=k) for m, n, k in CHECK_SHAPES), WideRange(m=19, n=264, k=256)]

    def fresh_inputs(self, inputs: kl.Arrays, number: int, rng: np.random.Generator) -> kl.Arrays:
        """The rows in another order and times a power of -2, which changes the answer likewise without rounding."""
        return {**inputs, "x": np.roll(inputs["x"], number, axis=0) * bfloat16((-2) ** number)}

    def fresh_answer(self, answer: kl.Arrays, number: int) -> kl.Arrays:
        factors = {"output": (-2) ** number, "spread": 2**number}
        return {name: np.roll(answer[name], number, axis=0) * factor for name, factor in factors.items()}

    def score(self, outputs: kl.Arrays) -> dict[str, float]:
        if not self.dataset:
            return {}
        logits = np.maximum(outputs["output"].astype(np.float32), 0) @ self._network["last"].T
        correct = int(np.count_nonzero(logits.argmax(axis=1) == self._images.test_y[: self.m]))
        return {"accuracy": correct / self.m, "correct": correct, "count": self.m}

    def variant_shape(self) -> dict[str, Any]:
        return {"m": self.m, "n": self.n, "k": self.k}

    def output_layout(self) -> kl.Layout:
        return {"output": ((self.m, self.n), "bfloat16")}

    def flops(self) -> float:
        return 2.0 * self.m * self.n * self.k

    def bytes_moved(self, precision: str) -> float:
        """A scale and a zero point hold two and a half bytes."""
        return 2 * self.m * (self.k + self.n) + self.n * self.k * (0.5 + 2.5 / GROUP)

    def memory_needed(self) -> float:
        return 32 * self.m * (self.k + self.n) + 2 * self.n * self.k

    def datasets(self) -> list[str | None]:
        return [self.dataset] if self.dataset else []

    def data_sha256(self) -> str | None:
        return self._images.sha256 if self.dataset else None

    @cached_property
    def _images(self) -> Any:
        images = self.load_dataset(self.dataset)
        count, pixels = images.test_x.shape
        kl.require(self.m <= count, f"m is {self.m}, but {self.dataset} has {count} test images")
        kl.require(self.k >= pixels, f"k is {self.k}, but an image of {self.dataset} has {pixels} pixels")
        return images

    @cached_property
    def _network(self) -> kl.Arrays:
        return self.stored("network", lambda: train(self._images, self.n, self.k, self.rng(1)))


class WideRange(Linear):
    """Each row of `x` and of the weights has a size of its own. fp16 and fp8 promise no such range."""

    def __str__(self) -> str:
        return f"m={self.m}, n={self.n}, k={self.k}, with rows of x and scales times up to 2^±{WIDEST_EXPONENT}"

    def applies_to(self, precision: str) -> bool:
        return precision not in ("fp16", "fp8")

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        inputs = super().inputs(rng)
        for name, rows in (("x", self.m), ("scales", self.n)):
            inputs[name] *= np.exp2(rng.integers(-WIDEST_EXPONENT, WIDEST_EXPONENT + 1, (rows, 1))).astype(bfloat16)
        return inputs
