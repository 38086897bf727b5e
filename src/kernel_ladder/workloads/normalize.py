"""normalize: training pixels p to clamp(2p / 255 - 1, -1, 1), as float32."""

from dataclasses import dataclass, replace

import numpy as np

from kernel_ladder.data import load_dataset
from kernel_ladder.errors import choose
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.elementwise import compare, largest_error
from kernel_ladder.spec.host import Arrays
from kernel_ladder.workloads.problem import Problem

DTYPES = ("uint8", "float32")
# Four roundings of the precision, for outputs in [-1, 1]. Neighbouring greys are 2^-7 apart.
TOLERANCES = {"exact": 2.0**-22, "fp32": 2.0**-22, "tf32": 2.0**-9, "fp16": 2.0**-9}
PROBE_COUNTS = (3, 4099)


def normalized(pixels: np.ndarray) -> np.ndarray:
    values = pixels.astype(np.float64)
    values *= 2 / 255
    values -= 1
    return values.clip(-1, 1, out=values)


class Workload(Problem):
    @dataclass(frozen=True)
    class Parameters:
        dataset: str | None
        dtype: str
        count: int | None  # of pixels, from the first on

    solved_draws = ()

    def __init__(self, parameters: Parameters, config: Config) -> None:
        super().__init__(parameters, config)
        self._dtype = np.dtype(choose("dtype", parameters.dtype, DTYPES))
        self._pixels = self._read_pixels()
        count = len(self._pixels)
        self.require_memory(20 * count)
        self.shape = {"count": count, "dtype": self._dtype.name}
        self.outputs = {"output": ((count,), "float32")}
        self.flops = 2.0 * count
        self._draws: dict[int, np.ndarray] = {}

    def inputs(self, draw: int) -> Arrays:
        if draw not in self._draws:
            self._draws[draw] = self._drawn(draw)
        return {"pixels": self._draws[draw]}

    def solve(self, draw: int) -> Arrays:
        return {"output": normalized(self.inputs(draw)["pixels"])}

    def check(self, draw: int, outputs: Arrays, precision: str, round_: int = 1) -> float:
        got, pixels, tolerance = outputs["output"], self.inputs(draw)["pixels"], TOLERANCES[precision]
        # Piece by piece, the answer stays in cache. The whole of it is only needed to describe a wrong result.
        error = largest_error(len(pixels), lambda part: normalized(pixels[part]) - got[part])
        return error if error <= tolerance else compare("output", got, self.solve(draw)["output"], tolerance)

    def least_bytes(self, precision: str) -> float:
        return len(self._pixels) * (self._dtype.itemsize + (2 if precision == "fp16" else 4))

    def probes(self) -> list[Problem]:
        return [Probe(replace(self.parameters, count=count), self.config) for count in PROBE_COUNTS]

    def _read_pixels(self) -> np.ndarray:
        dataset = load_dataset(self.parameters.dataset or self.config["dataset"], self.config)
        self.data_sha256 = dataset.sha256
        pixels, count = dataset.train_x.reshape(-1), self.parameters.count
        self.require(
            count is None or 1 <= count <= len(pixels),
            f"count must be from 1 to the {len(pixels):,} training pixels, not {count}",
        )
        return pixels[:count]

    def _drawn(self, draw: int) -> np.ndarray:
        # Flipping bits changes every pixel, those of a blank background too.
        flipped = self._pixels ^ np.uint8(85 * draw % 256) if draw else self._pixels
        return flipped.astype(self._dtype, copy=False)


class Probe(Workload):
    """Random pixels. Unlike a dataset's, the float32 ones have fractions and need the clamp."""

    def _read_pixels(self) -> np.ndarray:
        return self.rng(0).integers(256, size=self.parameters.count, dtype=np.uint8)

    def _drawn(self, draw: int) -> np.ndarray:
        if self._dtype == np.uint8:
            return super()._drawn(draw)
        return self.rng(1, draw).uniform(-50, 305, len(self._pixels)).astype(np.float32)
