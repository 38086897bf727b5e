"""cnn: inference with two convolutions and two dense layers. docs/workloads/cnn.md defines it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

import kernel_ladder as kl

from .hdf5 import CLASSES, MODEL_SHAPES, SIDE, read_model, read_test_set
from .network import forward, random_weights, scale_pixels

SHIPPED_MODEL = Path(__file__).resolve().parents[3] / "data" / "models" / "cnn.hdf5"
FLOPS_PER_IMAGE = 2 * (24 * 24 * 25 * 32 + 8 * 8 * 800 * 64 + 1024 * 128 + 128 * 10)
WEIGHT_COUNT = sum(int(np.prod(shape)) for shape in MODEL_SHAPES.values())
# As shares of an image's `scale`: see `reference`.
TOLERANCES = {"exact": 0.0, "fp64": 1e-13, "fp32": 2e-5, "tf32": 5e-3, "fp16": 5e-3, "bf16": 4e-2}
REFERENCE_BATCH = 16  # images at a time, so that their patches stay in cache
CHECK_COUNTS = (1, 7, 37)
# Tuned rungs have one kernel for few images and another for many, so a large case has a large check shape too.
LARGE_CASE, LARGE_CHECK = 100, 401
WIDEST_EXPONENT = 30  # Far outside fp16's range, while every value stays well inside fp32's.
# Up to this many images, fresh ones are cheap enough to be run through the network again.
FEW_IMAGES = 8


class Data(NamedTuple):
    weights: kl.Arrays
    images: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Cnn(kl.Workload):
    model: str | None = None
    input: str | None = None
    dataset: str | None = None
    count: int | None = None

    precision: ClassVar = "fp32"
    unit: ClassVar = "batch"
    constants: ClassVar = tuple(MODEL_SHAPES)
    cases: ClassVar = {"full": {}, "test10": {"count": 10}, "test100": {"count": 100}}
    shapes: ClassVar = {f"count{count}": {"count": count} for count in (1, 10, 100, 1000, 10000)}
    shape_variants: ClassVar = ("fused", "fused_split", "fused_tensor_core", "torch_compiled", "torch_compiled_fp16")

    def __post_init__(self) -> None:
        kl.require(self.count is None or self.count >= 1, "count must be at least 1")
        kl.require(self.input is None or self.dataset is None, "set input or dataset, not both")

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        return {"images": self._data.images, **self._data.weights}

    def reference(self, images: np.ndarray, **weights: np.ndarray) -> kl.Arrays:
        """The logits, and each image's scale: its largest logit, or more where the dense layers' sums cancel."""
        # What a feature vector of length one would make of a logit if the weights had random signs.
        gain = np.sqrt(np.mean(weights["fc1"] ** 2) * np.sum(weights["fc2"] ** 2) / CLASSES)
        logits, scale = np.empty((len(images), CLASSES)), np.empty((len(images), 1))
        for start in range(0, len(logits), REFERENCE_BATCH):
            batch = slice(start, start + REFERENCE_BATCH)
            seen = forward(images[batch], weights)
            logits[batch] = seen.logits
            scale[batch, 0] = np.maximum(np.abs(seen.logits).max(axis=1), gain * np.linalg.norm(seen.features, axis=1))
        return {"output": logits, "scale": scale}

    def fresh_inputs(self, inputs: kl.Arrays, number: int, rng: np.random.Generator) -> kl.Arrays:
        """The images in another order, or for a few images, others."""
        images = inputs["images"]
        if len(images) <= FEW_IMAGES:
            return {**inputs, "images": rng.random(images.shape, np.float32)}
        return {**inputs, "images": np.roll(images, number, axis=0)}

    def fresh_answer(self, answer: kl.Arrays, number: int) -> kl.Arrays | None:
        if self._count <= FEW_IMAGES:
            return None
        return {name: np.roll(array, number, axis=0) for name, array in answer.items()}

    def check(self, outcome: kl.Outcome) -> float:
        kl.require(outcome.precision in TOLERANCES, f"there is no tolerance for {outcome.precision}")
        got, want = outcome.outputs["output"], outcome.expected
        return kl.compare("output", got, want["output"], TOLERANCES[outcome.precision], want["scale"])

    def check_shapes(self) -> list[kl.Workload]:
        own = [LARGE_CHECK + self._count % 40] if self._count > LARGE_CASE else []
        return [*(Noise(count=count) for count in (*CHECK_COUNTS, *own)), WideRange(count=CHECK_COUNTS[-1])]

    def score(self, outputs: kl.Arrays) -> dict[str, float]:
        correct = int(np.count_nonzero(outputs["output"].argmax(axis=1) == self._data.labels))
        return {"accuracy": correct / self._count, "correct": correct, "count": self._count}

    def variant_shape(self) -> dict[str, Any]:
        return {"count": self._count}

    def output_layout(self) -> kl.Layout:
        return {"output": ((self._count, CLASSES), "float32")}

    def flops(self) -> float:
        return float(FLOPS_PER_IMAGE * self._count)

    def bytes_moved(self, precision: str) -> float:
        width = 2 if precision in ("fp16", "bf16") else 4
        return width * (self._count * (SIDE * SIDE + CLASSES) + WEIGHT_COUNT)

    def memory_needed(self) -> float:
        return 5 * self._data.images.nbytes

    def datasets(self) -> list[str | None]:
        return [] if self.input else [self.dataset]

    def files(self) -> list[Path]:
        return [*super().files(), SHIPPED_MODEL]

    def data_sha256(self) -> str:
        arrays = [*self._data.weights.values(), self._data.images]
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    @property
    def _count(self) -> int:
        return len(self._data.images)

    @cached_property
    def _data(self) -> Data:
        weights = read_model(Path(self.model).expanduser() if self.model else SHIPPED_MODEL)
        if self.input:
            return Data(weights, *read_test_set(Path(self.input).expanduser(), self.count))
        data = self.load_dataset(self.dataset)
        if (data.height, data.width) != (SIDE, SIDE):
            name = self.dataset or "the dataset"
            raise kl.Unsupported(f"cnn takes images of {SIDE} × {SIDE}, but {name} has {data.height} × {data.width}")
        return Data(weights, scale_pixels(data.test_x[: self.count]), data.test_y[: self.count])


class Noise(Cnn):
    """Random weights, and images with no blank border or zero to hide a wrong edge."""

    @cached_property
    def _data(self) -> Data:
        count = self.count or 0
        rng = self.rng(1, count)
        images = rng.uniform(-1, 1, (count, SIDE, SIDE)).astype(np.float32)
        return Data(random_weights(MODEL_SHAPES, rng), images, rng.integers(CLASSES, size=count))


class WideRange(Noise):
    """Each image, first filter and layer has a scale of its own. Only fp16 promises no such range."""

    def __str__(self) -> str:
        return f"count={self.count}, with images and weights scaled by up to 2^±{WIDEST_EXPONENT}"

    def applies_to(self, precision: str) -> bool:
        return precision != "fp16"

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        def scales(*shape: int) -> np.ndarray:
            return np.ldexp(np.float32(1), rng.integers(-WIDEST_EXPONENT, WIDEST_EXPONENT + 1, shape, np.int32))

        plain, by_filter, large = super().inputs(rng), scales(MODEL_SHAPES["conv1"][-1]), 2.0**WIDEST_EXPONENT
        return {
            "images": plain["images"] * scales(self._count, 1, 1),
            "conv1": plain["conv1"] * by_filter,
            "conv2": plain["conv2"] / by_filter[:, None],
            "fc1": plain["fc1"] * large,
            "fc2": plain["fc2"] / large,
        }
