"""gemm: the row-major product of `a` (batch, m, k) with one matrix `b` (k, n)."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

import kernel_ladder as kl

MAX_SIZE = 2**30  # Kernels count rows and columns in `int`, and round them up to whole tiles.
ROUNDOFF = 2.0**-24  # of float32
# Rounded operands and a rounded output, at the worst of 10^8 elements. bf16 has 3 bits fewer, and fp8 has 7.
NARROW_ERRORS = {"tf32": 5e-3, "fp16": 5e-3, "bf16": 4e-2, "fp8": 0.35}
# (batch, m, n, k): under, over and on the usual tile sizes.
CHECK_SHAPES = ((2, 67, 35, 21), (1, 3, 264, 72), (1, 128, 256, 128))
TILE = 128
# Far outside fp16's range, while every product and sum stays well inside fp32's.
WIDEST_EXPONENT = 40

SQUARES = [(size, size, size) for size in (512, 1024, 2048, 4096)]
FEW_ROWS = [(1, 4096, 4096), (16, 4096, 4096), (64, 14336, 4096), (256, 4096, 4096)]
LONG_K = [(512, 512, 16384), (784, 128, 60000)]
LAYERS = [(8192, 3072, 768), (4096, 768, 3072), (60000, 128, 784)]
SHORT_OR_RAGGED = [(4096, 4096, 128), (1551, 1283, 771), (2000, 1000, 3000)]


@dataclass(frozen=True, kw_only=True)
class Gemm(kl.Workload):
    batch: int = 1
    m: int
    n: int
    k: int

    precision: ClassVar = "fp32"
    cases: ClassVar = {
        "square": {"m": 4096, "n": 4096, "k": 4096},
        "layer": {"m": 60000, "n": 128, "k": 784},
        "batched": {"batch": 64, "m": 256, "n": 256, "k": 512},
        "ragged": {"batch": 3, "m": 517, "n": 1283, "k": 771},
        "inner_product": {"m": 1, "n": 1, "k": 1048576},
    }
    sweeps: ClassVar = {"size": {axis: [64, 128, 256, 512, 1024, 2048] for axis in "mnk"}}
    sweep_variants: ClassVar = ("cpu_simd", "naive", "register_tiled", "tensor_core", "hopper", "hopper_fp32", "torch")
    shapes: ClassVar = {
        f"{m}x{n}x{k}": {"m": m, "n": n, "k": k} for m, n, k in SQUARES + FEW_ROWS + LONG_K + LAYERS + SHORT_OR_RAGGED
    }
    shape_variants: ClassVar = ("hopper", "hopper_bf16", "hopper_fp32", "torch", "jax", "torch_fp16", "torch_bf16")

    def __post_init__(self) -> None:
        for name, size in self.variant_shape().items():
            kl.require(size >= 1, f"{name} must be at least 1, not {size}")
        kl.require(max(self.rows, self.n, self.k) <= MAX_SIZE, f"batch × m, n and k must each be at most {MAX_SIZE:,}")

    @property
    def rows(self) -> int:
        return self.batch * self.m

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        """Uniform in [-1, 1). Zeros and small integers would draw less power and so run faster."""
        a, b = rng.random((self.batch, self.m, self.k), np.float32), rng.random((self.k, self.n), np.float32)
        for operand in (a, b):
            operand *= 2
            operand -= 1
        return {"a": a, "b": b}

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a.reshape(-1, self.k) @ b).reshape(self.batch, self.m, self.n)

    def fresh_inputs(self, inputs: kl.Arrays, number: int, rng: np.random.Generator) -> kl.Arrays:
        by_row, by_column = self._factors(number)
        return {"a": inputs["a"] * by_row, "b": inputs["b"] * by_column}

    def fresh_answer(self, answer: kl.Arrays, number: int) -> kl.Arrays:
        by_row, by_column = self._factors(number)
        scaled = answer["output"] * by_row
        scaled *= by_column
        return {"output": scaled}

    def check(self, outcome: kl.Outcome) -> float:
        typical = math.sqrt(self.k) / 3 / 2**outcome.input_set  # the standard deviation of an output
        got, want = outcome.outputs["output"], outcome.expected["output"]
        return kl.compare("output", got, want, self.allowed_error(outcome.precision), typical)

    def allowed_error(self, precision: str) -> float:
        """The largest honest error, as a share of a typical output."""
        if precision in NARROW_ERRORS:
            # Tensor cores round their sums toward zero, so that error grows with k and not with its root.
            return NARROW_ERRORS[precision] + ROUNDOFF * self.k / 4
        # The roundings of a running sum are a random walk, and the worst of many walks grows with the log of
        # their number. Sums in any other order err less.
        roundoff = 2.0**-52 if precision == "fp64" else ROUNDOFF  # In fp64 the reference errs as much.
        return roundoff * (math.sqrt(self.k) + 2) * (4 + math.log(self.rows * self.n) / 3)

    def check_shapes(self) -> list[kl.Workload]:
        m, n, k = (min(size, TILE + size % TILE) for size in (self.rows, self.n, self.k))
        shapes = dict.fromkeys([*CHECK_SHAPES, (1, m, n, k)])
        plain = [Gemm(batch=batch, m=m, n=n, k=k) for batch, m, n, k in shapes]
        return [*(shape for shape in plain if shape != self), WideRange(m=128, n=256, k=128)]

    def output_layout(self) -> kl.Layout:
        return {"output": ((self.batch, self.m, self.n), "float32")}

    def flops(self) -> float:
        return 2.0 * self.rows * self.n * self.k

    def bytes_moved(self, precision: str) -> float:
        return {"fp16": 2, "bf16": 2, "fp8": 1}.get(precision, 4) * self._elements

    def memory_needed(self) -> float:
        return 20 * self._elements

    @property
    def _elements(self) -> int:
        return self.rows * self.k + self.k * self.n + self.rows * self.n

    def _factors(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Signs and a power of two, which scale rows of `a`, columns of `b` and the answer without rounding."""
        rng, signs = self.rng(2, number), np.array([-1, 1], np.float32)
        return rng.choice(signs, (self.batch, self.m, 1)), rng.choice(signs, self.n) / 2**number


class WideRange(Gemm):
    """Each row of `a` and column of `b` has a scale of its own. fp16 and fp8 promise no such range."""

    def __str__(self) -> str:
        return f"m={self.m}, n={self.n}, k={self.k}, with rows and columns scaled by up to 2^±{WIDEST_EXPONENT}"

    def applies_to(self, precision: str) -> bool:
        return precision not in ("fp16", "fp8")

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        plain, (by_row, by_column) = super().inputs(rng), self._scales()
        return {"a": plain["a"] * by_row, "b": plain["b"] * by_column}

    def check(self, outcome: kl.Outcome) -> float:
        by_row, by_column = self._scales()
        typical = by_row.astype(np.float64) * by_column * math.sqrt(self.k) / 3 / 2**outcome.input_set
        got, want = outcome.outputs["output"], outcome.expected["output"]
        return kl.compare("output", got, want, self.allowed_error(outcome.precision), typical)

    def _scales(self) -> tuple[np.ndarray, ...]:
        rng, shapes = self.rng(3), ((self.batch, self.m, 1), (self.n,))
        exponents = (rng.integers(-WIDEST_EXPONENT, WIDEST_EXPONENT + 1, shape) for shape in shapes)
        return tuple((2.0**exponent).astype(np.float32) for exponent in exponents)
