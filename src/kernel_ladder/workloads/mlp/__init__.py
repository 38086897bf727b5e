"""mlp: training a fully connected network by SGD. One compute is one epoch, from given weights to new ones."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from kernel_ladder.errors import InputError, WrongResult
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.elementwise import compare
from kernel_ladder.spec.host import Arrays
from kernel_ladder.workloads.mlp import samples
from kernel_ladder.workloads.mlp.network import Network, roll_hidden_units, starting_weights
from kernel_ladder.workloads.mlp.short_run import ShortRun, compare_change
from kernel_ladder.workloads.problem import Problem

MAX_CHECKPOINTS = 12
MAX_STEPS = 10**8
SLOW_STEPS = 2000  # take a while in NumPy, however small the network
TWIN_STEPS = 20_000  # after the epoch that passes this, drift is taken to grow as a random walk
MAX_SHIFT = 3  # draws are made by rolling a hidden layer that is wider than this


class Workload(Problem):
    @dataclass(frozen=True)
    class Parameters:
        dataset: str | None
        samples: int | None
        layers: tuple[int | None, ...]
        loss: Literal["cross_entropy", "squared_error"]
        init: Literal["uniform", "kaiming", "glorot"]
        pixels: Literal["unit", "signed"]
        batch_size: int
        learning_rate: float
        epochs: int

    iterated = True

    def __init__(self, parameters: Parameters, config: Config) -> None:
        super().__init__(parameters, config)
        for name in ("samples", "batch_size", "learning_rate", "epochs"):
            value = getattr(parameters, name)
            self.require(value is None or 0 < value < math.inf, f"{name} must be above 0, not {value}")
        self.require(len(parameters.layers) >= 2, "layers needs at least the input's and the output's size")
        self.require(all(size is None or size > 0 for size in parameters.layers), "layer sizes must be above 0")
        self.require(None not in parameters.layers[1:-1], "only the first and the last layer can be auto")
        source = self._source = self._find_samples()
        layers = [source.inputs, *(size or 0 for size in parameters.layers[1:-1]), source.outputs]
        self.require(
            parameters.layers[0] in (None, source.inputs) and parameters.layers[-1] in (None, source.outputs),
            f"the data has {source.inputs} inputs and {source.outputs} outputs; layers must have those ends, or auto",
        )
        count = parameters.samples or source.count
        self.require(count <= source.count, f"samples is {count}, but the data has {source.count}")
        batch = min(parameters.batch_size, count)
        self.require(count / batch * parameters.epochs <= MAX_STEPS, f"the limit is {MAX_STEPS:,} steps in all")
        sizes = [ins * outs for ins, outs in pairwise(layers)]
        self.require_memory(8 * count * layers[0] + 200 * sum(sizes) + 160 * batch * sum(layers))

        self.shape = {
            "samples": count,
            "layers": layers,
            "batch_size": batch,
            "learning_rate": parameters.learning_rate,
            "loss": parameters.loss,
        }
        self.outputs = {name: (array.shape, "float32") for name, array in self.start(0).items()}
        # Forward, backward and update for each layer; nothing is passed back through the first.
        self.flops = 2.0 * count * (3 * sum(sizes) - sizes[0])
        self.data_sha256 = source.sha256
        epochs = parameters.epochs
        spread = np.geomspace(1, epochs, MAX_CHECKPOINTS).round() if epochs > MAX_CHECKPOINTS else range(1, epochs + 1)
        self.checkpoints = tuple(sorted({int(epoch) for epoch in spread}))
        self.solved_draws = (0,) if self._is_rolled(1) else (0, 1)
        self._scored: tuple[Arrays, dict[str, float]] | None = None

    @cached_property
    def train(self) -> samples.Pair:
        return self._source.train(self.shape["samples"])

    @cached_property
    def test(self) -> samples.Pair:
        return self._source.test()

    @property
    def is_slow_to_solve(self) -> bool:
        steps = self.shape["samples"] / self.shape["batch_size"] * self.parameters.epochs
        return super().is_slow_to_solve or steps >= SLOW_STEPS

    def start(self, draw: int) -> Arrays:
        if self._is_rolled(draw):
            return roll_hidden_units(self.start(0), draw)
        return starting_weights(self.shape["layers"], self.parameters.init, self.rng(0, draw))

    def inputs(self, draw: int) -> Arrays:
        return {"x": self.train[0], "y": self.train[1], **self.start(draw)}

    def probes(self) -> list[Problem]:
        return [ShortRun(self)]

    def solve(self, draw: int) -> Arrays:
        """The weights at each checkpoint, and `drift`: how far off a run from slightly rounded weights is."""
        (x, y), start, loss = self.train, self.start(draw), self.shape["loss"]
        exact = Network(start, loss)
        twin = Network({name: array.astype(np.float16) for name, array in start.items()}, loss, np.float32)
        answer: Arrays = {}
        drift = 0.0
        for epoch in range(1, (self.checkpoints[-1] if draw == 0 else 1) + 1):
            with_twin = (epoch - 1) * len(x) <= TWIN_STEPS * self.shape["batch_size"]
            for network in (exact, twin) if with_twin else (exact,):
                with np.errstate(all="ignore"):
                    network.epoch(x, y, self.shape["batch_size"], self.shape["learning_rate"])
                self.require_finite(network.weights)
            drift = _drift(twin.weights, exact.weights, start) if with_twin else drift * math.sqrt(epoch / (epoch - 1))
            if epoch in self.checkpoints:
                found = {"drift": drift, **exact.score(*self.test)}
                answer |= {f"{epoch}.{name}": np.array(value) for name, value in {**exact.weights, **found}.items()}
        return answer

    def check(self, draw: int, outputs: Arrays, precision: str, round_: int = 1) -> float:
        stored = self.reference(0 if self._is_rolled(draw) else draw)
        want = {key.partition(".")[2]: value for key, value in stored.items() if key.startswith(f"{round_}.")}
        weights = {name: want[name] for name in outputs}
        if self._is_rolled(draw):
            weights = roll_hidden_units(weights, draw)
        if len(self.shape["layers"]) == 2 and want["drift"] < 1e-3:  # No ReLU, and rounding does not grow.
            return compare_change(outputs, self.start(draw), weights, round_ * self.shape["samples"], precision)

        for name, array in outputs.items():
            compare(name, array, weights[name], 1e38)  # Finds NaN and infinity.
        drift, score = float(want["drift"]), self.score(outputs)
        moved = _drift(outputs, weights, self.start(draw))
        if moved > 0.1 + 3 * drift:
            raise WrongResult(
                f"after epoch {round_} its change of the weights is {moved:.0%} off the reference's, "
                f"where rounding explains {drift:.0%}"
            )
        allowed = {"loss": (0.05 + drift) * float(want["loss"]) + 1e-6}
        # Squared error barely separates the classes, so its accuracy swings with rounding.
        if self.shape["loss"] == "cross_entropy" and "accuracy" in score:
            allowed["accuracy"] = 0.01 + (0.1 + 2 * drift) / math.sqrt(score["count"]) + 2 / score["count"]
        for name, margin in allowed.items():
            if not abs(score[name] - want[name]) <= margin:
                raise WrongResult(f"after epoch {round_} its {name} is {score[name]:.4g}, not {want[name]:.4g}")
        return 0.0  # Drift says nothing of the arithmetic; the short run gives the error.

    def score(self, outputs: Arrays) -> dict[str, float]:
        if self._scored is None or self._scored[0] is not outputs:
            self._scored = outputs, Network(outputs, self.shape["loss"], np.float32).score(*self.test)
        return self._scored[1]

    def least_bytes(self, precision: str) -> float:
        layers = self.shape["layers"]
        weights = sum(math.prod(shape) for shape, _ in self.outputs.values())
        return self.shape["samples"] * ((2 if precision == "fp16" else 4) * layers[0] + 4 * layers[-1]) + 8 * weights

    def require_finite(self, weights: Arrays) -> None:
        self.require(
            all(np.abs(array).max() < 1e18 for array in weights.values()),
            f"training diverges in the reference itself; lower learning_rate from {self.shape['learning_rate']:g}",
        )

    def _is_rolled(self, draw: int) -> bool:
        layers = self.shape["layers"]
        return 0 < draw <= MAX_SHIFT and len(layers) > 2 and layers[1] > MAX_SHIFT

    def _find_samples(self) -> samples.Samples:
        given = self.parameters
        name = given.dataset or self.config["dataset"]
        if name.casefold() == "celsius":
            return samples.celsius_samples(self.rng(1))
        if name.casefold() == "random":
            if not (given.samples and given.layers[0] and given.layers[-1]):
                raise InputError("mlp: random data needs samples and every layer's size")
            return samples.random_samples(given.samples, given.layers[0], given.layers[-1], self.config["seed"])
        return samples.image_samples(name, given.pixels == "signed", self.config)


def _drift(got: Arrays, want: Arrays, start: Arrays) -> float:
    """The distance between two runs' weights, against the distance that training moved them."""
    apart = sum(np.square(got[name] - want[name]).sum() for name in start)
    moved = sum(np.square(want[name] - start[name]).sum() for name in start)
    return math.sqrt(apart / max(moved, 1e-300))
