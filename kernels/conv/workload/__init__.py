"""conv: one integer convolution layer, dense or sparse, with ReLU and max pooling. It must be exact."""

import hashlib
import math
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import kernel_ladder as kl

from .files import read_filters, read_input
from .generate import entry_count, random_slices
from .reference import layer, refuse_overflow

Shapes = dict[str, tuple[int, ...]]
GENERATED_SIZE, GENERATED_FILTER_SIZE = 32, 3
MAX_FILTER_SIZE = 15
MAX_SIDE = 4096
# Keeps every index inside int32, also in a padded copy.
MAX_ELEMENTS = 1 << 27
# (channels, height, width), (filters, size), pool
CHECK_SHAPES = (((3, 7, 10), (5, 3), 2), ((5, 11, 8), (3, 5), 3), ((35, 18, 19), (9, 3), 2), ((2, 5, 67), (3, 3), 2))
SPARSE = {"input_density": 0.2, "filter_density": 0.1111}


@dataclass(frozen=True)
class Conv(kl.Workload):
    input: str | None = None
    filters: str | None = None
    pool: int = 2
    size: int | None = None
    filter_size: int | None = None
    channels: int = 512
    filter_count: int = 512
    input_density: float = 1.0
    filter_density: float = 1.0

    precision: ClassVar = "exact"
    constants: ClassVar = ("filters",)
    cases: ClassVar = {"dense": {}, "sparse": SPARSE}
    sweeps: ClassVar = {
        "density": {"channels": 256, "filter_count": 256, "filter_density": [0.005, 0.02, 0.05, 0.1111, 0.3, 1.0]}
    }
    sweep_variants: ClassVar = (
        "shared_memory",
        "tensor_core",
        "sparse_csr",
        "sparse_packed",
        "hopper",
        "hopper_sparse",
    )
    shapes: ClassVar = {
        "dense": {},
        "sparse": SPARSE,
        "side27_pool3": {"channels": 192, "filter_count": 256, "size": 27, "pool": 3},
        "side56_5x5": {"channels": 64, "filter_count": 128, "filter_size": 5, "size": 56},
    }
    shape_variants: ClassVar = ("hopper", "hopper_sparse", "torch_int8", "torch_compiled_int8")

    def __post_init__(self) -> None:
        for name in ("pool", "size", "filter_size", "channels", "filter_count"):
            value = getattr(self, name)
            kl.require(value is None or value >= 1, f"{name} must be at least 1, not {value}")
        for name in ("input", "filters"):
            kl.require(
                0 <= self._density(name) <= 1,
                f"{name.rstrip('s')}_density must be from 0 to 1, not {self._density(name)}",
            )

    def inputs(self, rng: np.random.Generator) -> kl.Arrays:
        arrays = {
            name: self._given[name] if name in self._given else random_slices(rng, shape, self._density(name))
            for name, shape in self._shapes.items()
        }
        refuse_overflow(arrays["input"], arrays["filters"])
        return arrays

    def fresh_inputs(self, inputs: kl.Arrays, number: int, rng: np.random.Generator) -> kl.Arrays:
        """Each value keeps its place and gets no larger, so no sum can overflow and no sparse buffer can."""
        maps = inputs["input"]
        return {**inputs, "input": np.where(rng.random(maps.shape) < 0.5, maps, -np.maximum(maps, -32767))}

    def reference(self, input: np.ndarray, filters: np.ndarray) -> np.ndarray:
        return layer(input, filters, self.pool)

    def check_shapes(self) -> list[kl.Workload]:
        """The fixed ones, and one with the case's own filter size and pool, and the remainders of its sizes."""
        (channels, height, width), (count, _, size, _) = self._shapes.values()
        small = [min(length, step + length % step) for length, step in ((channels, 32), (height, 16), (width, 16))]
        sides = [max(side, self.pool) for side in small[1:]]
        own = (max(2, small[0]), *sides), (min(count, 32 + count % 32), size), self.pool
        return [
            Extremes(pool=pool, channels=shape[0], size=shape[1], width=shape[2], filter_count=count, filter_size=size)
            for shape, (count, size), pool in dict.fromkeys([*CHECK_SHAPES, own])
        ]

    def variant_shape(self) -> dict[str, Any]:
        (channels, height, width), (filter_count, _, filter_size, _) = self._shapes.values()
        if self._given:
            self.inputs(self.rng(0))  # A file that could overflow is bad input even where no variant would run.
        sizes = {"channels": channels, "height": height, "width": width}
        return {**sizes, "filter_count": filter_count, "filter_size": filter_size, "pool": self.pool}

    def output_layout(self) -> kl.Layout:
        (_, height, width), filters = self._shapes.values()
        return {"output": ((filters[0], height // self.pool, width // self.pool), "int32")}

    def flops(self) -> float:
        return 2.0 * self._entries("filters") * math.prod(self._shapes["input"][1:])

    def dense_flops(self) -> float:
        return 2.0 * math.prod(self._shapes["filters"]) * math.prod(self._shapes["input"][1:])

    def bytes_moved(self, precision: str) -> float:
        outputs = math.prod(self.output_layout()["output"][0])
        return 2.0 * (self._entries("input") + self._entries("filters")) + 4.0 * outputs

    def memory_needed(self) -> float:
        maps, filters = self._shapes.values()
        return (8 * filters[3] ** 2 + 24) * math.prod(maps) + 24 * (math.prod(filters) + filters[0] * maps[1] * maps[2])

    def data_sha256(self) -> str | None:
        content = b"".join(array.tobytes() for array in self._given.values())
        return hashlib.sha256(content).hexdigest() if self._given else None

    @cached_property
    def _given(self) -> kl.Arrays:
        readers = (("input", read_input, self.size), ("filters", read_filters, self.filter_size))
        return {
            name: read(Path(os.path.expanduser(getattr(self, name))), size)  # noqa: PTH111 (raises on "~draft")
            for name, read, size in readers
            if getattr(self, name) is not None
        }

    @cached_property
    def _shapes(self) -> Shapes:
        """An array that is not given is generated, with the other one's channels."""
        given = {name: array.shape for name, array in self._given.items()}
        size, filter_size = self.size or GENERATED_SIZE, self.filter_size or GENERATED_FILTER_SIZE
        maps = given.get("input", (given["filters"][1] if "filters" in given else self.channels, size, size))
        shapes = {
            "input": maps,
            "filters": given.get("filters", (self.filter_count, maps[0], filter_size, filter_size)),
        }
        self._refuse_bad_shapes(shapes)
        return shapes

    def _density(self, name: str) -> float:
        return self.input_density if name == "input" else self.filter_density

    def _entries(self, name: str) -> int:
        if name in self._given:
            return int(np.count_nonzero(self._given[name]))
        return entry_count(self._shapes[name], self._density(name))

    def _refuse_bad_shapes(self, shapes: Shapes) -> None:
        (channels, height, width), filters = shapes["input"], shapes["filters"]
        size, pool = filters[3], self.pool
        kl.require(filters[1] == channels, f"the input has {channels} channels, but each filter has {filters[1]}")
        kl.require(
            filters[2] == size and size % 2 == 1 and size <= MAX_FILTER_SIZE,
            f"filters must be square, of an odd size up to {MAX_FILTER_SIZE}, not {filters[2]}×{size}",
        )
        kl.require(max(height, width) <= MAX_SIDE, f"the maps are {height}×{width}; the limit is {MAX_SIDE} a side")
        kl.require(pool <= min(height, width), f"pool={pool} is larger than the {height}×{width} maps")
        counts = {
            "padded input": channels * (height + size - 1) * (width + size - 1),
            "filters": math.prod(filters),
            "sums": filters[0] * height * width,
        }
        for what, count in counts.items():
            kl.require(count <= MAX_ELEMENTS, f"the {what} would hold {count:,} values; the limit is {MAX_ELEMENTS:,}")


@dataclass(frozen=True)
class Extremes(Conv):
    """Maps that need not be square, with empty and crowded slices, and values from both ends of int16."""

    width: int = 0

    @cached_property
    def _given(self) -> kl.Arrays:
        height, size = self.size or GENERATED_SIZE, self.filter_size or GENERATED_FILTER_SIZE
        rng = self.rng(2, self.channels, height, self.width)
        maps = random_slices(rng, (self.channels, height, self.width), 0.7)
        filters = random_slices(rng, (self.filter_count, self.channels, size, size), 1.0)
        filters *= rng.random(filters.shape) < 1.4 * rng.random((*filters.shape[:2], 1, 1)) - 0.3
        if size > 5:  # So many products of full size could overflow.
            filters //= size
        maps[0, 0, 0], maps[0, -1, -1] = 32767, -32768
        filters[0, 1, 0, 0], filters[-1, -1, -1, -1] = -32768, 32767
        return {"input": maps, "filters": filters}
