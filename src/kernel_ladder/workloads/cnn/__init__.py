"""cnn: inference with two convolutions and two dense layers. docs/workloads/cnn.md defines it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernel_ladder.data import load_dataset
from kernel_ladder.data.formats.hdf5 import CLASSES, MODEL_SHAPES, SIDE, read_model, read_test_set
from kernel_ladder.errors import Unsupported
from kernel_ladder.files import content_key, file_sha256
from kernel_ladder.paths import ROOT
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.elementwise import compare
from kernel_ladder.spec.host import Arrays
from kernel_ladder.workloads.cnn.network import forward, random_weights, scale_pixels
from kernel_ladder.workloads.problem import Problem

SHIPPED_MODEL = ROOT / "data" / "models" / "cnn.hdf5"
FLOPS_PER_IMAGE = 2 * (24 * 24 * 25 * 32 + 8 * 8 * 800 * 64 + 1024 * 128 + 128 * 10)
WEIGHT_COUNT = sum(int(np.prod(shape)) for shape in MODEL_SHAPES.values())
# As shares of an image's `scale`: see `solve`.
TOLERANCES = {"exact": 0.0, "fp32": 2e-5, "tf32": 5e-3, "fp16": 5e-3}
REFERENCE_BATCH = 16  # images at a time, so that their patches stay in cache
PROBE_COUNTS = (1, 7, 37)


class Workload(Problem):
    @dataclass(frozen=True)
    class Parameters:
        model: str | None
        input: str | None
        dataset: str | None
        count: int | None

    def __init__(self, parameters: Parameters, config: Config) -> None:
        super().__init__(parameters, config)
        self.require(parameters.count is None or parameters.count >= 1, "count must be at least 1")
        self.require(parameters.input is None or parameters.dataset is None, "set input or dataset, not both")
        self._weights, self._images, self._labels = self._load()
        count = len(self._images)
        self.require_memory(3 * self._images.nbytes)
        self.shape = {"count": count}
        self.outputs = {"output": ((count, CLASSES), "float32")}
        self.flops = float(FLOPS_PER_IMAGE * count)

    def inputs(self, draw: int) -> Arrays:
        """A later draw rotates the images and the classes, and so the rows and columns of the answer."""
        if draw == 0:
            return {"images": self._images, **self._weights}
        rotated = {"images": np.roll(self._images, draw, axis=0), "fc2": np.roll(self._weights["fc2"], draw, axis=1)}
        return {**self._weights, **rotated}

    def solve(self, draw: int) -> Arrays:
        """The logits, and each image's scale: its largest logit, or more where the dense layers' sums cancel."""
        weights = {name: array.astype(np.float64) for name, array in self._weights.items()}
        # What a feature vector of length one would make of a logit if the weights had random signs.
        gain = np.sqrt(np.mean(weights["fc1"] ** 2) * np.sum(weights["fc2"] ** 2) / CLASSES)
        logits, scale = np.empty((len(self._images), CLASSES)), np.empty((len(self._images), 1))
        for start in range(0, len(logits), REFERENCE_BATCH):
            batch = slice(start, start + REFERENCE_BATCH)
            seen = forward(self._images[batch].astype(np.float64), weights)
            logits[batch] = seen.logits
            scale[batch, 0] = np.maximum(np.abs(seen.logits).max(axis=1), gain * np.linalg.norm(seen.features, axis=1))
        return {"output": logits, "scale": scale}

    def reference(self, draw: int) -> Arrays:
        first = super().reference(0)
        return {"output": np.roll(first["output"], draw, axis=(0, 1)), "scale": np.roll(first["scale"], draw, axis=0)}

    def check(self, draw: int, outputs: Arrays, precision: str, round_: int = 1) -> float:
        want = self.reference(draw)
        return compare("output", outputs["output"], want["output"], TOLERANCES[precision], want["scale"])

    def least_bytes(self, precision: str) -> float:
        count = len(self._images)
        return (2 if precision == "fp16" else 4) * (count * (SIDE * SIDE + CLASSES) + WEIGHT_COUNT)

    def probes(self) -> list[Problem]:
        return [Noise(self.Parameters(None, None, None, count), self.config) for count in PROBE_COUNTS]

    def score(self, outputs: Arrays) -> dict[str, float]:
        correct = int(np.count_nonzero(outputs["output"].argmax(axis=1) == self._labels))
        return {"accuracy": correct / len(self._labels), "correct": correct, "count": len(self._labels)}

    @classmethod
    def source_files(cls) -> list[Path]:
        return [*super().source_files(), SHIPPED_MODEL]

    def _load(self) -> tuple[Arrays, np.ndarray, np.ndarray]:
        parameters = self.parameters
        model = Path(parameters.model).expanduser() if parameters.model else SHIPPED_MODEL
        weights = read_model(model)
        if parameters.input:
            path = Path(parameters.input).expanduser()
            images, labels = read_test_set(path, parameters.count)
            source = file_sha256(path)
        else:
            name = parameters.dataset or self.config["dataset"]
            data = load_dataset(name, self.config)
            if (data.height, data.width) != (SIDE, SIDE):
                raise Unsupported(f"cnn takes images of {SIDE} × {SIDE}, but {name} has {data.height} × {data.width}")
            images, labels = scale_pixels(data.test_x[: parameters.count]), data.test_y[: parameters.count]
            source = data.sha256
        self.data_sha256 = content_key(file_sha256(model), source)
        return weights, images, labels


class Noise(Workload):
    """Random weights, and images with no blank border or zero to hide a wrong edge."""

    def probes(self) -> list[Problem]:
        return []

    def _load(self) -> tuple[Arrays, np.ndarray, np.ndarray]:
        count = self.parameters.count
        rng = self.rng(count)
        images = rng.uniform(-1, 1, (count, SIDE, SIDE)).astype(np.float32)
        return random_weights(MODEL_SHAPES, rng), images, rng.integers(CLASSES, size=count)
