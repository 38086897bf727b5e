"""The sizes of an attention problem, which the forward and the backward workloads share."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
from threadpoolctl import threadpool_limits

import kernel_ladder as kl

LARGEST = 1 << 24

Index = tuple[Any, ...]

FIELDS = ("batch", "heads", "kv_heads", "queries", "keys", "dimension", "causal")
POINTS = {
    "gpt2": (8, 12, None, 1024, 1024, 64, True),
    "long": (4, 16, None, 4096, 4096, 128, False),
    "long_causal": (4, 16, None, 4096, 4096, 128, True),
    "ragged": (3, 5, None, 777, 1301, 64, False),
    "decode": (2, 16, None, 1, 8192, 128, False),
    "prefill_128": (64, 16, None, 128, 128, 64, True),
    "prefill_2k": (2, 32, 8, 2048, 2048, 128, True),
    "prefill_16k": (1, 8, 2, 16384, 16384, 128, True),
    "encoder_197": (32, 12, None, 197, 197, 64, False),
    "encoder_512": (16, 16, None, 512, 512, 64, False),
    "cross_77": (4, 10, None, 4096, 77, 64, False),
    "decode_2k": (8, 12, None, 2, 2048, 64, True),
    "decode_4k": (16, 32, 8, 1, 4096, 128, False),
    "decode_8k": (1, 32, 8, 1, 8192, 128, False),
    "decode_32k": (1, 32, 4, 4, 32768, 128, True),
}


def points(*names: str) -> dict[str, dict[str, Any]]:
    """As cases. A field at its default is left out, so that a config's `defaults` can set it."""
    cases = {name: dict(zip(FIELDS, POINTS[name], strict=True)) for name in names}
    return {
        name: {field: value for field, value in case.items() if value != getattr(Problem, field)}
        for name, case in cases.items()
    }


@dataclass(frozen=True)
class Problem(kl.Workload):
    batch: int = 4
    heads: int = 16
    queries: int = 4096
    keys: int = 4096
    dimension: int = 128
    causal: bool = False  # Query i sees the keys up to i + keys - queries, so the last query sees them all.
    kv_heads: int | None = None  # Neighbouring heads share one head of k and v. By default each has its own.

    precision: ClassVar = "fp32"

    def __post_init__(self) -> None:
        for name in ("batch", "heads", "queries", "keys"):
            size = getattr(self, name)
            kl.require(1 <= size <= LARGEST, f"{name} must be from 1 to {LARGEST:,}, not {size}")
        kl.require(
            self.kv_heads is None or (self.kv_heads >= 1 and self.heads % self.kv_heads == 0),
            f"kv_heads must divide the {self.heads} heads into equal groups, which {self.kv_heads} does not",
        )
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

    @property
    def group(self) -> int:
        """The heads that share one head of k and v."""
        return self.heads // (self.kv_heads or self.heads)

    @property
    def q_shape(self) -> tuple[int, ...]:
        return self.batch, self.heads, self.queries, self.dimension

    @property
    def k_shape(self) -> tuple[int, ...]:
        return self.batch, self.heads // self.group, self.keys, self.dimension

    @property
    def product_flops(self) -> float:
        """Of one product, such as q·kᵀ, for the pairs that the mask leaves."""
        hidden = self.queries * (self.queries - 1) // 2 if self.causal else 0
        return 2.0 * self.batch * self.heads * (self.queries * self.keys - hidden) * self.dimension

    def bytes_of_q_and_k(self, precision: str) -> float:
        return (math.prod(self.q_shape) + math.prod(self.k_shape)) * (2.0 if precision in ("fp16", "bf16") else 4.0)

    def variant_shape(self) -> dict[str, Any]:
        return {**asdict(self), "kv_heads": self.k_shape[1], "reach": self.reach}

    def memory_needed(self) -> float:
        """Two sets of every array in float32, and two in float64."""
        return 6 * (self.bytes_moved("fp32") or 0)

    def fresh_inputs(self, inputs: kl.Arrays, number: int, rng: np.random.Generator) -> kl.Arrays:
        """Turning the groups of heads and the columns of every input turns the answer likewise."""
        return self.fresh_answer(inputs, number)

    def fresh_answer(self, answer: kl.Arrays, number: int) -> kl.Arrays:
        def turned(array: np.ndarray) -> np.ndarray:
            heads = number * array.shape[1] // self.k_shape[1]
            return np.roll(array, (heads, number * (array.ndim == 4)), axis=(1, -1))

        return {name: turned(array) for name, array in answer.items()}


def for_each_head(shape: tuple[int, ...], work: Callable[[Index], None]) -> None:
    """A thread for each head shares out the exponentials too, which the BLAS's own threads would not."""
    with threadpool_limits(1), ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        list(pool.map(work, np.ndindex(shape[:2])))
