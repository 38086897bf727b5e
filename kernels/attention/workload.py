"""The forward pass of attention: softmax(q·kᵀ / √dimension)·v for every head."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any, ClassVar

import ml_dtypes
import numpy as np
from threadpoolctl import threadpool_limits

import kernel_ladder as kl

LARGEST = 1 << 24
STEEP_LOGIT = 128  # exp() overflows float32 at 89
MOST_SCORES = 1 << 30  # that a reference should compute; past that, queries repeat
SCORES_AT_ONCE = 1 << 20  # for each of the reference's threads
LENGTHS = [256, 1024, 4096, 16384, 65536]


@dataclass(frozen=True)
class Attention(kl.Workload):
    batch: int = 4
    heads: int = 16
    queries: int = 4096
    keys: int = 4096
    dimension: int = 128
    causal: bool = False  # Query i sees the keys up to i + keys - queries, so the last query sees them all.

    cases: ClassVar = {
        "gpt2": {"batch": 8, "heads": 12, "queries": 1024, "keys": 1024, "dimension": 64, "causal": True},
        "long": {},
        "long_causal": {"causal": True},
        "ragged": {"batch": 3, "heads": 5, "queries": 777, "keys": 1301, "dimension": 64},
        "decode": {"batch": 2, "queries": 1, "keys": 8192},
    }
    sweeps: ClassVar = {"length": {"batch": 1, "heads": 12, "queries": LENGTHS, "keys": LENGTHS, "dimension": 64}}
    precision: ClassVar = "fp32"
    sweep_variants: ClassVar = ("naive", "shared_memory", "tensor_core", "hopper", "torch_cudnn")

    def __post_init__(self) -> None:
        for name in ("batch", "heads", "queries", "keys"):
            size = getattr(self, name)
            kl.require(1 <= size <= LARGEST, f"{name} must be from 1 to {LARGEST:,}, not {size}")
        kl.require(self.dimension in (64, 128), f"dimension must be 64 or 128, not {self.dimension}")
        kl.require(
            self.reach >= 0,
            f"a causal mask aligns the last query with the last key, so with {self.queries} queries and "
            f"{self.keys} keys the first query would see none",
        )

    @property
    def reach(self) -> int:
        """Query i sees the keys up to i + reach, as far as there are any."""
        return self.keys - self.queries if self.causal else self.keys

    def variant_shape(self) -> dict[str, Any]:
        return {**asdict(self), "reach": self.reach}

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        normal, uniform = _exact(rng.standard_normal(4096)), _exact(rng.uniform(-1, 1, 4096))
        q, k, v = (
            values[rng.integers(len(values), size=self._shape(rows), dtype=np.uint16)]
            for values, rows in ((2 * normal, self.queries), (normal, self.keys), (uniform, self.keys))
        )
        # Column 0 of k is a ramp. It takes an eighth of the queries' logits from -STEEP_LOGIT up to STEEP_LOGIT along
        # the keys, so that the maximum keeps moving and the last keys seen count most, and another eighth's down.
        k[..., 0] = _exact(np.linspace(8, -8, self.keys)[::-1])
        slopes, order = q.reshape(-1, self.dimension)[:, 0], rng.permutation(q.size // self.dimension)
        slopes[order[::8]] = steep = round(STEEP_LOGIT / 8 * math.sqrt(self.dimension))
        slopes[order[1::8]] = -steep
        if self._period < self.queries:
            q = q.take(np.arange(self.queries) % self._period, axis=2)
        return {"q": q, "k": k, "v": v}

    def output_layout(self) -> kl.Layout:
        return {"output": (self._shape(self.queries), "float32")}

    def reference(self, q: np.ndarray, k: np.ndarray, v: np.ndarray) -> kl.Arrays:
        """The output, and the sizes on which its rounding errors depend."""
        output, logit_bound, value_bound = np.empty_like(q), np.empty_like(q[..., :1]), np.empty_like(v[..., :1, :1])

        def attend(head: tuple[int, int]) -> None:
            scaled = q[head] / math.sqrt(self.dimension)
            logit_bound[head] = np.linalg.norm(scaled, axis=1, keepdims=True) * np.linalg.norm(k[head], axis=1).max()
            value_bound[head] = np.abs(v[head]).max()
            if np.array_equal(scaled[self._period :], scaled[: -self._period]):
                scaled = scaled[: self._period]
            output[head] = np.resize(self._attend(scaled, k[head], v[head]), output[head].shape)

        # A thread for each head shares out the exponentials too, which the BLAS's own threads would not.
        with threadpool_limits(1), ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
            list(pool.map(attend, product(range(self.batch), range(self.heads))))
        return {"output": output, "logit_bound": logit_bound, "value_bound": value_bound}

    def check(self, outcome: kl.Outcome) -> float:
        expected = outcome.expected
        # Rounding the weights and the output to the declared type, then float32's sums over keys and within a logit.
        summing = self.keys / 4 + 2 * math.sqrt(self.dimension) * expected["logit_bound"]
        allowed = 4 * outcome.roundoff + 2.0**-24 * summing
        scale = expected["value_bound"] * allowed / allowed.min()
        return kl.compare("output", outcome.outputs["output"], expected["output"], allowed.min(), scale)

    def check_shapes(self) -> list["Attention"]:
        """In the case's own dimension: part tiles, masks that start within a tile, and few queries on many keys."""
        shapes = [(2, 3, 131, 131, True), (1, 2, 200, 389, True), (1, 3, 150, 65, False), (2, 4, 3, 1153, self.causal)]
        return [
            replace(self, batch=batch, heads=heads, queries=queries, keys=keys, causal=causal)
            for batch, heads, queries, keys, causal in shapes
        ]

    def fresh_inputs(self, inputs: kl.Arrays, number: int, rng: np.random.Generator) -> kl.Arrays:
        """Turning the heads and columns of all three inputs turns the answer likewise."""
        return {name: np.roll(array, number, axis=(1, 3)) for name, array in inputs.items()}

    def fresh_answer(self, answer: kl.Arrays, number: int) -> kl.Arrays:
        return {name: np.roll(array, number, axis=(1, 3)) for name, array in answer.items()}

    def flops(self) -> float:
        """Both products, for the pairs that the mask leaves."""
        hidden = self.queries * (self.queries - 1) // 2 if self.causal else 0
        return 4.0 * self.batch * self.heads * (self.queries * self.keys - hidden) * self.dimension

    def bytes_moved(self, precision: str) -> float:
        values = 2 * self.batch * self.heads * (self.queries + self.keys) * self.dimension
        return values * (2.0 if precision in ("fp16", "bf16") else 4.0)

    def memory_needed(self) -> float:
        """Two sets of every array in float32, and two in float64."""
        return 6 * self.bytes_moved("fp32")

    def dense_flops(self) -> float:
        return 4.0 * self.batch * self.heads * self.queries * self.keys * self.dimension

    def _attend(self, scaled: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
        """One head, a few queries at a time."""
        output, step = np.empty_like(scaled), max(16, SCORES_AT_ONCE // self.keys)
        for start in range(0, len(scaled), step):
            rows = scaled[start : start + step]
            logits = rows @ k[: start + len(rows) + self.reach].T
            if self.causal:
                logits[:, -len(rows) :][np.triu_indices(len(rows), 1)] = -np.inf
            logits -= logits.max(axis=1, keepdims=True)
            weights = np.exp(logits, out=logits)
            output[start : start + step] = weights @ v[: weights.shape[1]] / weights.sum(axis=1, keepdims=True)
        return output

    @property
    def _period(self) -> int:
        """After how many queries they repeat, and with no mask their outputs too. No tile divides an odd number."""
        return self.queries if self.causal else MOST_SCORES // (self.batch * self.heads * self.keys) | 1

    def _shape(self, rows: int) -> tuple[int, ...]:
        return self.batch, self.heads, rows, self.dimension


def _exact(values: np.ndarray) -> np.ndarray:
    """Rounded to what both fp16 and bf16 can hold, so that narrowing an input costs no accuracy."""
    return values.astype(ml_dtypes.bfloat16).astype(np.float32).astype(np.float16).astype(np.float32)
