"""The strict check: every weight's change over a run too short for rounding to have grown."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

import kernel_ladder as kl

from .kinks import Kinks
from .network import Network, starting_weights

if TYPE_CHECKING:
    from . import Mlp

# Of a layer's largest change.
TOLERANCES = {"exact": 0.0, "fp64": 2e-5, "fp32": 2e-5, "tf32": 1e-2, "fp16": 1e-2, "bf16": 8e-2}
SHORT_STEPS, ABOUT_SAMPLES = 100, 1800
# Few enough that the last one is a large share of every weight's change.
WHOLE_STEPS = 3
CANDIDATES = 4
STEP_FLOPS = 2e6  # that take a sanitizer as long as one step's barriers do
SANITIZED_FLOPS = 1e8  # the most that the emulator and compute-sanitizer are given
LARGE_LOGIT = 100.0  # Its exponential overflows float32, unless a softmax first subtracts the largest.
WIDE_SCALE = 2.0**40  # far outside fp16's range


def compare_change(outputs: kl.Arrays, start: kl.Arrays, want: kl.Arrays, samples: int, precision: str) -> float:
    kl.require(precision in TOLERANCES, f"there is no tolerance for {precision}")
    errors = []
    for layer in range(len(start) // 2):
        names = f"w{layer}", f"b{layer}"
        change = max(np.abs(want[name] - start[name]).max() for name in names)
        for name in names:
            # Weights are float32 in every precision, and adding each sample's share to one may round it.
            rounding = np.abs(want[name]).max() * 2.0**-23 * np.sqrt(samples)
            scale = max(change, rounding, 1e-30)
            errors.append(kl.compare(name, outputs[name], want[name], TOLERANCES[precision] + rounding / scale, scale))
    return max(errors)


@dataclass(frozen=True)
class ShortRun(kl.Workload):
    """The case's network and batch size for a few steps, which end on a short batch or on a whole one.

    One ReLU that rounds to the other side of zero would change a whole column of weights, so each
    batch takes the samples, among four times as many, that are furthest from flipping one.
    """

    whole: "Mlp"
    ends_short: bool
    most_steps: int = SHORT_STEPS  # before the short batch

    required: ClassVar = True
    stress: ClassVar = ()  # The samples were chosen for these weights, and other values would flip ReLUs.
    input_scale: ClassVar[float] = 1

    def __str__(self) -> str:
        return f"the short run of {self.variant_shape()['samples']} samples"

    def variant_shape(self) -> dict[str, Any]:
        batch = self._batch
        steps = int(np.clip(ABOUT_SAMPLES // batch, 1, self.most_steps))
        samples = steps * batch + (batch + 1) // 3 if self.ends_short else WHOLE_STEPS * batch
        return {**self.whole.variant_shape(), "samples": samples, "batch_size": batch}

    def dense_flops(self) -> float:
        """So that the sanitizers take only the briefest runs: racecheck needs up to a second for each step."""
        shape = self.variant_shape()
        return float(self.flops() + STEP_FLOPS * shape["samples"] / shape["batch_size"])

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        return self._with_samples(self.whole.start(0) if self.ends_short else self._small_weights(rng), 0)

    def fresh_inputs(self, inputs: kl.Arrays, number: int, rng: np.random.Generator) -> kl.Arrays:
        start = self._small_weights(rng)
        if self._has_large_logit(number):
            start[f"b{len(start) // 2 - 1}"][-1] = LARGE_LOGIT
        return self._with_samples(start, number)

    def reference(self, x: np.ndarray, y: np.ndarray, **start: np.ndarray) -> kl.Arrays:
        network = Network(start, self.whole.loss)
        with np.errstate(all="ignore"):
            network.epoch(x, y, self.variant_shape()["batch_size"], self.whole.learning_rate)
        self.whole.require_finite(network.weights)
        return network.weights

    def check(self, outcome: kl.Outcome) -> float:
        start = {name: outcome.inputs[name] for name in outcome.outputs}
        error = compare_change(outcome.outputs, start, outcome.expected, len(outcome.inputs["x"]), outcome.precision)
        # That bias's own rounding would hide the rest.
        return 0.0 if self._has_large_logit(outcome.input_set) else error

    def flops(self) -> float:
        return float(self._sample_flops * self.variant_shape()["samples"])

    def output_layout(self) -> kl.Layout:
        return self.whole.output_layout()

    def data_sha256(self) -> str | None:
        return self.whole.data_sha256()

    @property
    def _batch(self) -> int:
        return int(self.whole.variant_shape()["batch_size"])

    @property
    def _sample_flops(self) -> float:
        return float(self.whole.flops() / self.whole.variant_shape()["samples"])

    def _has_large_logit(self, number: int) -> bool:
        return number > 0 and not self.ends_short and self.whole.loss == "cross_entropy"

    def _small_weights(self, rng: np.random.Generator) -> kl.Arrays:
        """Signed, with biases: `uniform` never clips a ReLU, and `kaiming`'s large first steps hide the last."""
        return {
            name: array / 4 if array.ndim == 2 else rng.normal(0, 0.03, array.shape).astype(np.float32)
            for name, array in starting_weights(self.variant_shape()["layers"], "glorot", rng).items()
        }

    def _with_samples(self, start: kl.Arrays, number: int) -> kl.Arrays:
        return {**self.stored(f"samples {number}", lambda: self._choose_samples(start, number)), **start}

    def _choose_samples(self, start: kl.Arrays, number: int) -> kl.Arrays:
        (x, y), shape = self.whole.train, self.variant_shape()
        network, rng, batches = Network(start, self.whole.loss), self.rng(3, number), []
        for first in range(0, shape["samples"], shape["batch_size"]):
            rows = min(shape["batch_size"], shape["samples"] - first)
            candidates = rng.integers(len(x), size=CANDIDATES * rows + 12)
            with np.errstate(all="ignore"):
                chosen, inputs = Kinks(network.weights).clearest(x[candidates] * np.float32(self.input_scale), rows)
                batches.append((inputs, y[candidates[chosen]]))
                network.step(*batches[-1], self.whole.learning_rate)
        return dict(zip("xy", map(np.concatenate, zip(*batches, strict=True)), strict=True))


class SmallBatches(ShortRun):
    """For the sanitizers, where a few of the case's own batches are too much for them."""

    required: ClassVar = False  # A variant may be built for the case's batch size alone.

    def __str__(self) -> str:
        return f"{super().__str__()}, in batches of {self._batch}"

    @property
    def _batch(self) -> int:
        step_flops = SANITIZED_FLOPS / (self.most_steps + 0.5) - STEP_FLOPS
        return int(np.clip(step_flops // self._sample_flops, 1, super()._batch))


class WideRange(ShortRun):
    """Tiny samples and a huge first matrix, whose products are ordinary. Only fp16 promises no such range."""

    input_scale: ClassVar = 1 / WIDE_SCALE

    def __str__(self) -> str:
        return f"{super().__str__()}, with x divided and w0 multiplied by {WIDE_SCALE:.0e}"

    def applies_to(self, precision: str) -> bool:
        return precision != "fp16"

    def _small_weights(self, rng: np.random.Generator) -> kl.Arrays:
        start = super()._small_weights(rng)
        return {**start, "w0": start["w0"] * np.float32(WIDE_SCALE)}
