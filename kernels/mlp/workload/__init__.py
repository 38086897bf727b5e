"""mlp: training a fully connected network by SGD. One compute is one epoch, from given weights to new ones."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Literal

import numpy as np

import kernel_ladder as kl

from .network import Network, roll_hidden_units, starting_weights
from .samples import Pair, Samples, celsius_samples, image_samples, random_samples
from .short_run import SANITIZED_FLOPS, SHORT_STEPS, ShortRun, SmallBatches, WideRange, compare_change

MAX_CHECKPOINTS = 12
MAX_STEPS = 10**8
TWIN_STEPS = 20_000  # after the epoch that passes this, drift is taken to grow as a random walk
MAX_SHIFT = 6  # fresh inputs are made by rolling a hidden layer that is wider than this
GENERATED = ("celsius", "random")
WIDE = {"layers": (None, 512, None), "loss": "squared_error", "init": "kaiming", "pixels": "signed", "batch_size": 600}
OTHER_NETWORKS = (((64,), 16), ((256,), 128), ((512, 512), 600), ((2048,), 2048))  # hidden layers, batch size


@dataclass(frozen=True)
class Mlp(kl.Workload):
    dataset: str | None = None
    samples: int | None = None
    layers: tuple[int | None, ...] = (None, 128, None)
    loss: Literal["cross_entropy", "squared_error"] = "cross_entropy"
    init: Literal["uniform", "kaiming", "glorot"] = "uniform"
    pixels: Literal["unit", "signed"] = "unit"
    batch_size: int = 64
    learning_rate: float = 0.1
    epochs: int = 3

    precision: ClassVar = "fp32"
    unit: ClassVar = "epoch"
    cases: ClassVar = {
        "sgd": {"batch_size": 1, "learning_rate": 0.01},
        "minibatch": {},
        "wide": WIDE,
        "celsius": {
            "dataset": "celsius",
            "layers": (1, 1),
            "loss": "squared_error",
            "init": "glorot",
            "batch_size": 1,
            "learning_rate": 0.01,
            "epochs": 2000,
        },
    }
    sweeps: ClassVar = {
        "batch_size": {"samples": 4096, "epochs": 1, "learning_rate": 0.01, "batch_size": [1, 4, 16, 64, 256, 1024]}
    }
    sweep_variants: ClassVar = ("cpu_simd", "streams", "fused", "persistent", "persistent_tensor_core")
    shapes: ClassVar = {
        "minibatch": {},
        "wide": WIDE,
        **{
            f"h{'x'.join(map(str, hidden))}_b{batch}": {
                "layers": (None, *hidden, None),
                "init": "glorot",
                "batch_size": batch,
                "epochs": 1,
            }
            for hidden, batch in OTHER_NETWORKS
        },
    }
    shape_variants: ClassVar = ("persistent", "persistent_tensor_core", "jax", "jax_fp16")

    def __post_init__(self) -> None:
        for name in ("samples", "batch_size", "learning_rate", "epochs"):
            value = getattr(self, name)
            kl.require(value is None or 0 < value < math.inf, f"{name} must be above 0, not {value}")
        kl.require(len(self.layers) >= 2, "layers needs at least the input's and the output's size")
        kl.require(all(size is None or size > 0 for size in self.layers), "layer sizes must be above 0")
        kl.require(None not in self.layers[1:-1], "only the first and the last layer can be auto")

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        return {"x": self.train[0], "y": self.train[1], **self.start(0)}

    def fresh_inputs(self, inputs: kl.Arrays, number: int, rng: np.random.Generator) -> kl.Arrays:
        """Other starting weights. The short runs change the samples too."""
        return {**inputs, **self.start(number)}

    def reference(self, x: np.ndarray, y: np.ndarray, **start: np.ndarray) -> kl.Arrays:
        """The weights at each checkpoint, their score, and `drift`: how far off a run from rounded weights is."""
        exact, batch, checkpoints = Network(start, self.loss), self._batch, self.checkpoints()
        twin = Network({name: array.astype(np.float16) for name, array in start.items()}, self.loss, np.float32)
        answer: kl.Arrays = {}
        drift = 0.0
        for epoch in range(1, self.epochs + 1):
            with_twin = (epoch - 1) * len(x) <= TWIN_STEPS * batch
            for network, samples in ((exact, (x, y)), (twin, self.train))[: 1 + with_twin]:
                with np.errstate(all="ignore"):
                    network.epoch(*samples, batch, self.learning_rate)
                self.require_finite(network.weights)
            drift = _drift(twin.weights, exact.weights, start) if with_twin else drift * math.sqrt(epoch / (epoch - 1))
            if epoch in checkpoints:
                found = {**exact.weights, "drift": drift, **exact.score(*self.test)}
                answer |= {after(epoch, name): np.array(value) for name, value in found.items()}
        return answer

    def fresh_answer(self, answer: kl.Arrays, number: int) -> kl.Arrays | None:
        return roll_hidden_units(answer, number) if self._is_rolled(number) else None

    def check(self, outcome: kl.Outcome) -> float:
        outputs, epoch = outcome.outputs, outcome.round
        start = {name: outcome.inputs[name] for name in outputs}
        weights = {name: outcome.expected[after(epoch, name)] for name in outputs}
        drift = float(outcome.expected[after(epoch, "drift")])
        if len(self.layers) == 2 and drift < 1e-3:  # No ReLU, and rounding does not grow.
            return compare_change(outputs, start, weights, epoch * self._count, outcome.precision)

        for name, array in outputs.items():
            kl.compare(name, array, weights[name], 1e38)  # Finds NaN and infinity.
        moved = _drift(outputs, weights, start)
        if moved > 0.1 + 3 * drift:
            raise kl.WrongResult(
                f"after epoch {epoch} its change of the weights is {moved:.0%} off the reference's, "
                f"where rounding explains {drift:.0%}"
            )
        score = self.score(outputs)
        want = {name: float(outcome.expected[after(epoch, name)]) for name in score}
        allowed = {"loss": (0.05 + drift) * want["loss"] + 1e-6}
        # Squared error barely separates the classes, so its accuracy swings with rounding.
        if self.loss == "cross_entropy" and "accuracy" in score:
            allowed["accuracy"] = 0.01 + (0.1 + 2 * drift) / math.sqrt(score["count"]) + 2 / score["count"]
        for name, margin in allowed.items():
            if not abs(score[name] - want[name]) <= margin:
                raise kl.WrongResult(f"after epoch {epoch} its {name} is {score[name]:.4g}, not {want[name]:.4g}")
        return 0.0  # Drift says nothing of the arithmetic; the short runs give the error.

    def check_shapes(self) -> list[kl.Workload]:
        long, brief = (ShortRun(self, ends_short=True, most_steps=steps) for steps in (SHORT_STEPS, 2))
        small = [SmallBatches(self, ends_short=True, most_steps=2)] if brief.dense_flops() > SANITIZED_FLOPS else []
        return [long, ShortRun(self, ends_short=False), WideRange(self, ends_short=False), brief, *small]

    def checkpoints(self) -> list[int]:
        if self.epochs <= MAX_CHECKPOINTS:
            return list(range(1, self.epochs + 1))
        return sorted({int(epoch) for epoch in np.geomspace(1, self.epochs, MAX_CHECKPOINTS).round()})

    def score(self, outputs: kl.Arrays) -> dict[str, float]:
        return Network(outputs, self.loss, np.float32).score(*self.test)

    def variant_shape(self) -> dict[str, Any]:
        sizes = {"samples": self._count, "layers": self._sizes, "batch_size": self._batch}
        return {**sizes, "learning_rate": self.learning_rate, "loss": self.loss}

    def output_layout(self) -> kl.Layout:
        shapes = ({f"w{i}": (ins, outs), f"b{i}": (outs,)} for i, (ins, outs) in enumerate(pairwise(self._sizes)))
        return {name: (shape, "float32") for layer in shapes for name, shape in layer.items()}

    def flops(self) -> float:
        """Forward, backward and update for each layer; nothing is passed back through the first."""
        return 2.0 * self._count * (3 * sum(self._matrices) - self._matrices[0])

    def bytes_moved(self, precision: str) -> float:
        width, weights = 2 if precision in ("fp16", "bf16") else 4, sum(self._matrices) + sum(self._sizes[1:])
        return self._count * width * (self._sizes[0] + self._sizes[-1]) + 8 * weights

    def memory_needed(self) -> float:
        return 16 * self._count * self._sizes[0] + 200 * sum(self._matrices) + 160 * self._batch * sum(self._sizes)

    def datasets(self) -> list[str | None]:
        return [] if self._dataset_name.casefold() in GENERATED else [self.dataset]

    def data_sha256(self) -> str | None:
        return self._source.sha256

    def start(self, number: int) -> kl.Arrays:
        if self._is_rolled(number):
            return roll_hidden_units(self.start(0), number)
        return starting_weights(self._sizes, self.init, self.rng(0, number))

    def require_finite(self, weights: kl.Arrays) -> None:
        kl.require(
            all(np.abs(array).max() < 1e18 for array in weights.values()),
            f"training diverges in the reference itself; lower learning_rate from {self.learning_rate:g}",
        )

    @cached_property
    def train(self) -> Pair:
        return self._source.train(self._count)

    @cached_property
    def test(self) -> Pair:
        return self._source.test()

    @property
    def _dataset_name(self) -> str:
        return self.dataset or self.default_dataset

    @cached_property
    def _source(self) -> Samples:
        if self._dataset_name.casefold() == "celsius":
            return celsius_samples(self.rng(1))
        if self._dataset_name.casefold() == "random":
            if not (self.samples and self.layers[0] and self.layers[-1]):
                raise kl.InputError("random data needs samples and every layer's size")
            return random_samples(self.samples, self.layers[0], self.layers[-1], self.rng)
        return image_samples(self.load_dataset(self.dataset), self.pixels == "signed")

    @cached_property
    def _sizes(self) -> list[int]:
        source = self._source
        kl.require(
            self.layers[0] in (None, source.inputs) and self.layers[-1] in (None, source.outputs),
            f"the data has {source.inputs} inputs and {source.outputs} outputs; layers must have those ends, or auto",
        )
        return [source.inputs, *(size or 0 for size in self.layers[1:-1]), source.outputs]

    @cached_property
    def _count(self) -> int:
        count = self.samples or self._source.count
        kl.require(count <= self._source.count, f"samples is {count}, but the data has {self._source.count}")
        steps = count / min(self.batch_size, count) * self.epochs
        kl.require(steps <= MAX_STEPS, f"the limit is {MAX_STEPS:,} steps in all")
        return count

    @property
    def _batch(self) -> int:
        return min(self.batch_size, self._count)

    @property
    def _matrices(self) -> list[int]:
        return [ins * outs for ins, outs in pairwise(self._sizes)]

    def _is_rolled(self, number: int) -> bool:
        return 0 < number <= MAX_SHIFT and len(self.layers) > 2 and self._sizes[1] > MAX_SHIFT


def after(epoch: int, name: str) -> str:
    """A value's name in the reference's answer."""
    return name if epoch == 1 else f"{name} after {epoch}"


def _drift(got: kl.Arrays, want: kl.Arrays, start: kl.Arrays) -> float:
    """The distance between two runs' weights, against the distance that training moved them."""
    apart = sum(np.square(got[name] - want[name]).sum() for name in start)
    moved = sum(np.square(want[name] - start[name]).sum() for name in start)
    return math.sqrt(apart / max(moved, 1e-300))
