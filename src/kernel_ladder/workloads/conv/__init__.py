"""conv: one integer convolution layer, dense or sparse, with ReLU and max pooling. It must be exact."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernel_ladder.data.formats.conv_files import read_filters, read_input
from kernel_ladder.data.locations import user_path
from kernel_ladder.files import content_key, file_sha256
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.elementwise import compare
from kernel_ladder.spec.host import Arrays
from kernel_ladder.workloads.conv.generate import entry_count, random_slices
from kernel_ladder.workloads.conv.reference import layer, refuse_overflow
from kernel_ladder.workloads.problem import Problem

GENERATED_SIZE, GENERATED_FILTER_SIZE = 32, 3
MAX_FILTER_SIZE = 15
MAX_SIDE = 4096
# Keeps every index inside int32, also in a padded copy.
MAX_ELEMENTS = 1 << 27
# With this many filters, rolling them gives every draw another answer.
ROLLABLE_FILTERS = 4
# (channels, height, width), (filters, size), pool
PROBES = (((3, 7, 10), (5, 3), 2), ((5, 11, 8), (3, 5), 3), ((35, 18, 19), (9, 3), 2))


class Workload(Problem):
    @dataclass(frozen=True)
    class Parameters:
        input: str | None
        filters: str | None
        pool: int
        size: int | None
        filter_size: int | None
        channels: int
        filter_count: int
        input_density: float
        filter_density: float

    def __init__(self, parameters: Parameters, config: Config, given: Arrays | None = None) -> None:
        """`given` holds `input` and `filters` arrays that take the place of files."""
        super().__init__(parameters, config)
        for name in ("pool", "size", "filter_size", "channels", "filter_count"):
            value = getattr(parameters, name)
            self.require(value is None or value >= 1, f"{name} must be at least 1, not {value}")
        for name in ("input_density", "filter_density"):
            value = getattr(parameters, name)
            self.require(0 <= value <= 1, f"{name} must be from 0 to 1, not {value}")
        self._given = given or self._read_files()
        self._shapes = self._find_shapes()
        (channels, height, width), (filter_count, _, filter_size, _) = self._shapes["input"], self._shapes["filters"]
        pool = parameters.pool
        self.shape = {
            "channels": channels,
            "height": height,
            "width": width,
            "filter_count": filter_count,
            "filter_size": filter_size,
            "pool": pool,
        }
        self._check_shapes()
        self.outputs = {"output": ((filter_count, height // pool, width // pool), "int32")}
        self._entries = {
            name: int(np.count_nonzero(self._given[name]))
            if name in self._given
            else entry_count(shape, self._density(name))
            for name, shape in self._shapes.items()
        }
        if self._given:
            self.inputs(0)  # A file that could overflow is bad input even where no variant would run.
        self.flops = 2.0 * self._entries["filters"] * height * width

    @property
    def dense_flops(self) -> float:
        return 2.0 * math.prod(self._shapes["filters"]) * self.shape["height"] * self.shape["width"]

    def least_bytes(self, precision: str) -> float:
        return 2.0 * sum(self._entries.values()) + 4.0 * math.prod(self.outputs["output"][0])

    def inputs(self, draw: int) -> Arrays:
        maps, filters = self._case["input"], self._case["filters"]
        if draw == 0:
            return {"input": maps, "filters": filters}
        if len(filters) < ROLLABLE_FILTERS:
            return {"input": maps // (draw + 1), "filters": filters}
        # Channels move alike in both arrays, which changes no sum.
        return {"input": np.roll(maps, draw, 0), "filters": np.roll(filters, (draw, draw), (0, 1))}

    def solve(self, draw: int) -> Arrays:
        inputs = self.inputs(draw)
        return {"output": layer(inputs["input"], inputs["filters"], self.parameters.pool)}

    def reference(self, draw: int) -> Arrays:
        if draw == 0 or self.shape["filter_count"] < ROLLABLE_FILTERS:
            return super().reference(draw)
        return {"output": np.roll(super().reference(0)["output"], draw, 0)}

    def check(self, draw: int, outputs: Arrays, precision: str, round_: int = 1) -> float:
        return compare("output", outputs["output"], self.reference(draw)["output"], tolerance=0)

    def probes(self) -> list[Problem]:
        """Awkward shapes, with empty and crowded slices, and values from both ends of int16."""
        found: list[Problem] = []
        for number, (shape, (filter_count, size), pool) in enumerate(PROBES):
            rng = self.rng(2, number)
            maps = random_slices(rng, shape, 0.7)
            filters = random_slices(rng, (filter_count, shape[0], size, size), 1.0)
            filters *= rng.random(filters.shape) < 1.4 * rng.random((*filters.shape[:2], 1, 1)) - 0.3
            maps[0, 0, 0], maps[0, -1, -1] = 32767, -32768
            filters[0, 1, 0, 0], filters[-1, -1, -1, -1] = -32768, 32767
            found.append(
                Workload(replace(self.parameters, pool=pool), self.config, {"input": maps, "filters": filters})
            )
        return found

    @cached_property
    def _case(self) -> Arrays:
        arrays = {
            name: self._given[name]
            if name in self._given
            else random_slices(self.rng(stream), shape, self._density(name))
            for stream, (name, shape) in enumerate(self._shapes.items())
        }
        refuse_overflow(arrays["input"], arrays["filters"])
        return arrays

    def _read_files(self) -> Arrays:
        arrays, hashes = {}, []
        for name, read, size in (
            ("input", read_input, self.parameters.size),
            ("filters", read_filters, self.parameters.filter_size),
        ):
            if (given := getattr(self.parameters, name)) is not None:
                arrays[name] = read(user_path(given), size)
                hashes.append(file_sha256(user_path(given)))
        self.data_sha256 = content_key(hashes) if hashes else None
        return arrays

    def _density(self, name: str) -> float:
        return self.parameters.input_density if name == "input" else self.parameters.filter_density

    def _find_shapes(self) -> dict[str, tuple[int, ...]]:
        """An array that is not given is generated, with the other one's channels."""
        parameters = self.parameters
        shapes = {name: array.shape for name, array in self._given.items()}
        size, filter_size = parameters.size or GENERATED_SIZE, parameters.filter_size or GENERATED_FILTER_SIZE
        maps = shapes.get("input", (shapes["filters"][1] if "filters" in shapes else parameters.channels, size, size))
        filters = shapes.get("filters", (parameters.filter_count, maps[0], filter_size, filter_size))
        return {"input": maps, "filters": filters}

    def _check_shapes(self) -> None:
        (channels, height, width), filters = self._shapes["input"], self._shapes["filters"]
        size, pool = filters[3], self.parameters.pool
        self.require(filters[1] == channels, f"the input has {channels} channels, but each filter has {filters[1]}")
        self.require(
            filters[2] == size and size % 2 == 1 and size <= MAX_FILTER_SIZE,
            f"filters must be square, of an odd size up to {MAX_FILTER_SIZE}, not {filters[2]}×{size}",
        )
        self.require(max(height, width) <= MAX_SIDE, f"the maps are {height}×{width}; the limit is {MAX_SIDE} a side")
        self.require(pool <= min(height, width), f"pool={pool} is larger than the {height}×{width} maps")
        counts = {
            "padded input": channels * (height + size - 1) * (width + size - 1),
            "filters": math.prod(filters),
            "sums": filters[0] * height * width,
        }
        for what, count in counts.items():
            self.require(
                count <= MAX_ELEMENTS, f"the {what} would hold {count:,} values; the limit is {MAX_ELEMENTS:,}"
            )
        self.require_memory(8 * channels * size * size * height * width + 24 * sum(counts.values()))
