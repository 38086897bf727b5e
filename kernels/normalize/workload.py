"""normalize: training pixels p to clamp(2p / 255 - 1, -1, 1), as float32."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

import kernel_ladder as kl

# Four roundings of the precision, for outputs in [-1, 1], but only one of bf16: neighbouring greys are 2^-7 apart.
TOLERANCES = {"exact": 2.0**-22, "fp64": 2.0**-51, "fp32": 2.0**-22, "tf32": 2.0**-9, "fp16": 2.0**-9, "bf16": 2.0**-8}
# Under, on and over whole vectors and blocks.
CHECK_COUNTS = (3, 4095, 4096, 4099)
PART = 1 << 15


@dataclass(frozen=True)
class Normalize(kl.Workload):
    dataset: str | None = None
    dtype: Literal["uint8", "float32"] = "uint8"
    count: int | None = None  # of pixels, from the first on

    precision: ClassVar = "fp32"
    cases: ClassVar = {"uint8": {}, "float32": {"dtype": "float32"}}

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        return {"pixels": self._pixels.astype(self.dtype, copy=False)}

    def fresh_inputs(self, inputs: kl.Arrays, number: int, rng: np.random.Generator) -> kl.Arrays:
        # Flipping bits changes every pixel, those of a blank background too.
        return {"pixels": (self._pixels ^ np.uint8(85 * number % 256)).astype(self.dtype, copy=False)}

    def reference(self, pixels: np.ndarray) -> np.ndarray:
        values = np.multiply(pixels, 2 / 255, dtype=np.float64)
        values -= 1
        return values.clip(-1, 1, out=values)

    def check(self, outcome: kl.Outcome) -> float:
        """A part at a time, since making room for the whole answer in float64 takes longer than working it out."""
        kl.require(outcome.precision in TOLERANCES, f"there is no tolerance for {outcome.precision}")
        got, pixels, allowed = outcome.outputs["output"], outcome.inputs["pixels"], TOLERANCES[outcome.precision]
        parts = (slice(start, start + PART) for start in range(0, len(pixels), PART))
        try:
            return max(kl.compare("output", got[part], self.reference(pixels[part]), allowed) for part in parts)
        except kl.WrongResult:  # Again as a whole, for the right index and count.
            return kl.compare("output", got, outcome.expected["output"], allowed)

    def check_shapes(self) -> list[kl.Workload]:
        return [Noise(None, self.dtype, count) for count in CHECK_COUNTS]

    def variant_shape(self) -> dict[str, Any]:
        return {"count": len(self._pixels), "dtype": self.dtype}

    def output_layout(self) -> kl.Layout:
        return {"output": ((len(self._pixels),), "float32")}

    def flops(self) -> float:
        return 2.0 * len(self._pixels)

    def bytes_moved(self, precision: str) -> float:
        width = 2 if precision in ("fp16", "bf16") else 4
        return len(self._pixels) * (min(np.dtype(self.dtype).itemsize, width) + width)

    def memory_needed(self) -> float:
        return 32 * len(self._pixels)

    def datasets(self) -> list[str | None]:
        return [self.dataset]

    def data_sha256(self) -> str | None:
        return str(self._data.sha256)

    @cached_property
    def _data(self) -> Any:
        return self.load_dataset(self.dataset)

    @cached_property
    def _pixels(self) -> np.ndarray:
        pixels = self._data.train_x.reshape(-1)
        kl.require(
            self.count is None or 1 <= self.count <= len(pixels),
            f"count must be from 1 to the {len(pixels):,} training pixels, not {self.count}",
        )
        return np.asarray(pixels[: self.count])


class Noise(Normalize):
    """Random pixels. Unlike a dataset's, the float32 ones have fractions and need the clamp."""

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        if self.dtype == "uint8":
            return {"pixels": rng.integers(256, size=self.count, dtype=np.uint8)}
        return {"pixels": rng.uniform(-50, 305, self.count).astype(np.float32)}

    def fresh_inputs(self, inputs: kl.Arrays, number: int, rng: np.random.Generator) -> kl.Arrays:
        return self.inputs(rng)

    def data_sha256(self) -> None:
        return None

    @cached_property
    def _pixels(self) -> np.ndarray:
        return np.zeros(self.count or 0, np.uint8)
