"""Fit the constants of a Hopper rung's cost model to plans that gemm_plans.py timed. Needs no GPU.

    python benchmarks/fit_gemm_costs.py hopper|hopper_fp32 plans.jsonl [MORE.jsonl ...]

Prints them for that rung's host.py. Judge them on shapes of another seed.
"""

import json
import sys
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from kernel_ladder.paths import ROOT

sys.path.append(str(ROOT))
from kernels.gemm.cost import Costs, stacked
from kernels.gemm.plan import Plan

LAUNCH_US = 2.3  # that every plan takes, and the model leaves out
SOFTNESS = 0.015  # Plans whose costs are this close share the choice, which makes its loss smooth.
MEAN_WEIGHT = 0.1  # of the mean loss against the squared one, which stands for the worst shapes


class Timings:
    """Every plan of every shape in one row. A shape's plans start at `firsts`."""

    def __init__(self, shapes: list[dict]) -> None:
        self.plans = stacked([Plan(*fields) for shape in shapes for fields, _ in shape["plans"]])
        self.logs = np.log([time for shape in shapes for _, time in shape["plans"]])
        self.peers = np.array([shape["peer"] for shape in shapes])
        self.counts = np.array([len(shape["plans"]) for shape in shapes])
        self.firsts = np.cumsum(self.counts) - self.counts

    def spread(self, reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Each plan gets what `reduction` makes of its shape's values."""
        return np.repeat(reduction.reduceat(values, self.firsts), self.counts)

    def loss(self, costs: Costs) -> float:
        """The error in the plans' times relative to each other, and what the choice loses to the best plan."""
        predicted = np.log(costs.of(self.plans) + LAUNCH_US)
        errors = predicted - self.logs
        shared = self.spread(np.add, errors) / np.repeat(self.counts, self.counts)
        chosen = np.exp((self.spread(np.minimum, predicted) - predicted) / SOFTNESS)
        lost = self.logs - self.spread(np.minimum, self.logs)
        choice = (chosen / self.spread(np.add, chosen) * lost * (MEAN_WEIGHT + lost)).sum() / len(self.counts)
        return float(np.mean((errors - shared) ** 2) + 0.1 * np.mean(shared**2) + choice)

    def speedups(self, costs: Costs) -> np.ndarray:
        """Of each shape's chosen plan over cuBLAS."""
        chosen = [part.argmin() for part in np.split(costs.of(self.plans), self.firsts[1:])]
        return self.peers / np.exp(self.logs[self.firsts + chosen])


def fit(timings: Timings, start: Costs) -> Costs:
    known = {name: value for name, value in asdict(start).items() if value and name != "value_bytes"}

    def costs(logs: np.ndarray) -> Costs:
        return replace(start, **dict(zip(known, np.exp(logs), strict=True)))

    found = minimize(lambda logs: 1e3 * timings.loss(costs(logs)), np.log(list(known.values())), tol=1e-2)
    return costs(found.x)


def main(rung: str, *files: str) -> None:
    before = import_module(f"kernels.gemm.{rung}.host").COSTS
    timings = Timings([json.loads(line) for file in files for line in Path(file).read_text().splitlines()])
    fitted = fit(timings, before)
    print(*(f"    {name}={value:.3g}," for name, value in asdict(fitted).items() if value), sep="\n")
    for name, costs in (("before", before), ("after", fitted)):
        speedups = timings.speedups(costs)
        print(f"{name}: geometric mean {np.exp(np.log(speedups).mean()):.3f}× cuBLAS, worst {speedups.min():.3f}×")


if __name__ == "__main__":
    main(*sys.argv[1:])
