"""gemm: the row-major product of `a` (batch, m, k) with one matrix `b` (k, n)."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np

from kernel_ladder.spec.config import Config
from kernel_ladder.spec.elementwise import compare
from kernel_ladder.spec.host import Arrays
from kernel_ladder.workloads.problem import Problem

MAX_SIZE = 2**30  # Kernels count rows and columns in `int`, and round them up to whole tiles.
ROUNDOFF = 2.0**-24  # of float32
# Operands with 11 significant bits and an output rounded to fp16, at the worst of 10^8 elements.
NARROW_ERROR = 5e-3
PROBE_SHAPES = ((2, 67, 35, 21), (1, 3, 264, 72))


class Workload(Problem):
    @dataclass(frozen=True)
    class Parameters:
        batch: int
        m: int
        n: int
        k: int

    def __init__(self, parameters: Parameters, config: Config) -> None:
        super().__init__(parameters, config)
        self.shape = asdict(parameters)
        for name, size in self.shape.items():
            self.require(size >= 1, f"{name} must be at least 1, not {size}")
        rows, n, k = parameters.batch * parameters.m, parameters.n, parameters.k
        self.require(max(rows, n, k) <= MAX_SIZE, f"batch × m, n and k must each be at most {MAX_SIZE:,}")
        self._elements = rows * k + k * n + rows * n
        self.require_memory(20 * self._elements)
        self.outputs = {"output": ((parameters.batch, parameters.m, n), "float32")}
        self.flops = 2.0 * rows * n * k

    def inputs(self, draw: int) -> Arrays:
        a, b = self._operands
        return {"a": a, "b": b * self._column_factors(draw) if draw else b}

    def solve(self, draw: int) -> Arrays:
        if draw:
            return {"output": self.reference(0)["output"] * self._column_factors(draw)}
        a, b = (operand.astype(np.float64) for operand in self._operands)
        return {"output": (a.reshape(-1, len(b)) @ b).reshape(self.outputs["output"][0])}

    def check(self, draw: int, outputs: Arrays, precision: str, round_: int = 1) -> float:
        # Later draws follow from the first in one pass, which is quicker than storing them.
        want = (self.solve(draw) if draw else self.reference(0))["output"]
        typical = math.sqrt(self.parameters.k) / 3 / 2**draw  # the standard deviation of an output
        return compare("output", outputs["output"], want, self.tolerance(precision), typical)

    def tolerance(self, precision: str) -> float:
        """The largest honest error, as a share of a typical output."""
        k = self.parameters.k
        if precision in ("tf32", "fp16"):
            # Tensor cores round their sums toward zero, so that error grows with k and not with its root.
            return NARROW_ERROR + ROUNDOFF * k / 4
        # The roundings of a running sum are a random walk, and the worst of many walks grows with the log of
        # their number. Sums in any other order err less.
        elements = math.prod(self.outputs["output"][0])
        return ROUNDOFF * (math.sqrt(k) + 2) * (4 + math.log(elements) / 3)

    def least_bytes(self, precision: str) -> float:
        return (2 if precision == "fp16" else 4) * self._elements

    def probes(self) -> list[Problem]:
        return [Workload(self.Parameters(*sizes), self.config) for sizes in PROBE_SHAPES]

    @cached_property
    def _operands(self) -> tuple[np.ndarray, np.ndarray]:
        """Uniform in [-1, 1). Zeros and small integers would draw less power and so run faster."""
        batch, m, n, k = self.shape.values()
        a, b = self.rng(0).random((batch, m, k), np.float32), self.rng(1).random((k, n), np.float32)
        for operand in (a, b):
            operand *= 2
            operand -= 1
        return a, b

    def _column_factors(self, draw: int) -> np.ndarray:
        """Signed powers of two, which scale the columns of `b` and of the answer without rounding."""
        return self.rng(2, draw).choice(np.array([-1, 1], np.float32), self.parameters.n) / 2**draw
