"""The strict check: every weight's change over a run too short for rounding to have grown."""

from typing import TYPE_CHECKING

import numpy as np

from kernel_ladder.spec.elementwise import compare
from kernel_ladder.spec.host import Arrays
from kernel_ladder.workloads.mlp.network import Network, starting_weights
from kernel_ladder.workloads.problem import Problem

if TYPE_CHECKING:
    from kernel_ladder.workloads.mlp import Workload

# Of a layer's largest change.
TOLERANCES = {"exact": 0.0, "fp32": 2e-5, "tf32": 1e-2, "fp16": 1e-2}
MAX_STEPS, ABOUT_SAMPLES = 100, 1800
CANDIDATES = 4


def compare_change(outputs: Arrays, start: Arrays, want: Arrays, samples: int, precision: str) -> float:
    errors = []
    for layer in range(len(start) // 2):
        names = f"w{layer}", f"b{layer}"
        change = max(np.abs(want[name] - start[name]).max() for name in names)
        for name in names:
            # Weights are float32 in every precision, and adding each sample's share to one may round it.
            rounding = np.abs(want[name]).max() * 2.0**-23 * np.sqrt(samples)
            scale = max(change, rounding, 1e-30)
            errors.append(compare(name, outputs[name], want[name], TOLERANCES[precision] + rounding / scale, scale))
    return max(errors)


class ShortRun(Problem):
    """The case's network and batch size for a few steps and a short last batch.

    One ReLU that rounds to the other side of zero would change a whole column of weights, so each
    batch takes the samples, among four times as many, that are furthest from flipping one.
    """

    required = True
    solved_draws = (0, 1)

    def __init__(self, whole: "Workload") -> None:
        super().__init__(whole.parameters, whole.config)
        self._whole = whole
        batch = whole.shape["batch_size"]
        count = int(np.clip(ABOUT_SAMPLES // batch, 1, MAX_STEPS)) * batch + (batch + 1) // 3
        self.shape = {**whole.shape, "samples": count}
        self.outputs, self.data_sha256 = whole.outputs, whole.data_sha256
        self.flops = whole.flops / whole.shape["samples"] * count

    @property
    def is_slow_to_solve(self) -> bool:
        return self._whole.is_slow_to_solve

    def describe(self) -> str:
        return f"the short run of {self.shape['samples']} samples"

    def inputs(self, draw: int) -> Arrays:
        x, y = self._whole.train
        order = self.reference(draw)["order"]
        return {"x": x[order], "y": y[order], **self._start(draw)}

    def solve(self, draw: int) -> Arrays:
        x, y = self._whole.train
        network, rng, order = Network(self._start(draw), self.shape["loss"]), self.rng(3, draw), []
        for first in range(0, self.shape["samples"], self.shape["batch_size"]):
            rows = min(self.shape["batch_size"], self.shape["samples"] - first)
            candidates = rng.integers(len(x), size=CANDIDATES * rows + 12)
            with np.errstate(all="ignore"):
                chosen = candidates[np.argsort(-network.kink_distance(x[candidates]), kind="stable")[:rows]]
                network.step(x[chosen], y[chosen], self.shape["learning_rate"])
            order.append(chosen)
        self._whole.require_finite(network.weights)
        return {**network.weights, "order": np.concatenate(order)}

    def check(self, draw: int, outputs: Arrays, precision: str, round_: int = 1) -> float:
        return compare_change(outputs, self._start(draw), self.reference(draw), self.shape["samples"], precision)

    def least_bytes(self, precision: str) -> float:
        return 0.0

    def _start(self, draw: int) -> Arrays:
        """The case's own weights, then small signed ones with biases.

        `uniform` never clips a ReLU, and `kaiming` makes the first steps so large that they hide the last.
        """
        if draw == 0:
            return self._whole.start(0)
        rng = self.rng(2, draw)
        return {
            name: array / 4 if array.ndim == 2 else rng.normal(0, 0.03, array.shape).astype(np.float32)
            for name, array in starting_weights(self.shape["layers"], "glorot", rng).items()
        }
