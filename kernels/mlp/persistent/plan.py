"""The plan of a step for kernel.cu: where each matrix lies, and which blocks do which product with what tile.

Sizes of matrices, products and tiles are in 8×8 cores. The tuples are the structs of the same names in plan.cuh.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product
from typing import Any, NamedTuple

from kernel_ladder.variant import ceil_div, round_up

LINE = 128  # bytes in a plane of a core
WARPS = 8
MAX_LAYERS, MAX_OUTPUTS = 8, 128


@dataclass(frozen=True)
class Costs:
    """The cost model, in cycles of an H100. survey.py says how to fit it again."""

    phase: float = 2200  # for the barrier and the first load
    # To start and end a tile, by the kind of its job:
    forward: float = 250
    output: float = 1000
    merged: float = 2200
    backward: float = 400
    update: float = 500
    split_k: float = 300
    k_tile: float = 120
    wgmma_k_tile: float = 30  # which need not wait for its last MMAs
    load: float = 2.6  # for a block to move a line of an operand,
    store: float = 4.0  # or of the result
    passed: float = 6.0  # for a line of logits, which many blocks read at once


COSTS = Costs()


class Matrix(NamedTuple):
    start: int  # in lines
    pitch: int


class Layer(NamedTuple):
    ins: int
    outs: int
    inputs: Matrix
    weights: Matrix
    masters: Matrix


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps_m: int
    warps_n: int
    warps_k: int


class Job(NamedTuple):
    kind: str
    layer: int
    a: Matrix
    b: Matrix
    result: Matrix
    first_row: int
    m: int
    n: int
    k: int
    tile: Tile = Tile(0, 0, 0, 0, 0, 0)
    across: int = 0
    tiles: int = 0
    first_block: int = 0
    blocks: int = 0
    early: str = "NEITHER"
    starts_phase: int = 0
    ends_phase: int = 0


@dataclass(frozen=True)
class Machine:
    blocks: int
    planes: int  # 1 for fp16, 3 for split fp32, and 2 for plain fp32
    hopper: bool
    shared_bytes: int
    tf32: bool = True
    costs: Costs = COSTS

    @classmethod
    def choices(cls, capability: tuple[int, int], blocks: int, shared_bytes: int, fp16: bool) -> list["Machine"]:
        """A GPU with each way in which it can hold the operands."""
        hopper = capability == (9, 0)
        planes = (1,) if fp16 else (2, 3) if hopper else (2,)
        return [cls(blocks, count, hopper, shared_bytes, capability >= (8, 0)) for count in planes]

    @property
    def stage_lines(self) -> int:
        if self.shared_bytes < 200 * 1024:
            return 128 if self.shared_bytes > 64 * 1024 else 96
        return 256 if self.planes == 2 else 192

    @property
    def part_lines(self) -> int:
        return 256 if self.shared_bytes > 128 * 1024 else 128

    def uses_wgmma(self, tile: Tile) -> bool:
        return self.hopper and self.planes != 2 and tile.warps_m >= 4 and tile.rows == 2 * tile.warps_m

    def tiles(self, k: int) -> Iterator[Tile]:
        """Every tile that fits registers and shared memory, with stages as deep as they can be and all alike."""
        for warps_m, warps_n, tall, wide in product((1, 2, 4, 8), (1, 2, 4, 8), (2, 4, 8), range(1, 33)):
            warps_k, rows, columns = WARPS // (warps_m * warps_n), warps_m * tall, warps_n * wide
            if not warps_k or (warps_k > 1 and 2 * warps_k * rows * columns > self.part_lines):
                continue
            tile = Tile(rows, columns, 0, warps_m, warps_n, warps_k)
            accumulators = 2 * tall * wide * (2 if self.planes > 1 and self.tf32 else 1)
            operands = 2 * (tall + wide) * self.planes
            fits_mma = (wide % 2 == 0 or self.planes == 2) and accumulators + operands <= 150
            fits = accumulators <= 128 if self.uses_wgmma(tile) else fits_mma
            deepest = self.stage_lines // ((rows + columns) * self.planes * 2 * warps_k) * 2 * warps_k
            if fits and deepest:
                yield tile._replace(depth=round_up(ceil_div(k, ceil_div(k, deepest)), 2 * warps_k))

    def mma_cycles(self, tile: Tile) -> float:
        """For a block to multiply 16 values of k: the arithmetic, or the traffic in shared memory if that is longer."""
        tall, wide, warps = tile.rows // tile.warps_m, tile.columns // tile.warps_n, WARPS // tile.warps_k
        if self.planes == 2 and not self.tf32:
            return warps * (8 * tall * wide + 16 * (tall + wide))
        mmas, written = 6 if self.planes > 1 else 1, 1.5 * (tile.rows + tile.columns) * self.planes
        if self.uses_wgmma(tile):
            return max(warps * mmas * 1.05 * wide, warps * mmas * (4 + wide / 2) + written)
        read = (8 if self.planes == 2 else 2 * self.planes) * (tall + wide)
        return max(warps * mmas * 0.9 * tall * wide, warps * read + written)

    def tile_cycles(self, job: Job, tile: Tile) -> float:
        rows, columns = min(tile.rows, job.m - job.first_row), min(tile.columns, job.n)
        costs, k_tiles = self.costs, ceil_div(job.k, tile.depth)
        loads = (rows + columns) * job.k * self.planes * costs.load
        each_k_tile = costs.wgmma_k_tile if self.uses_wgmma(tile) else costs.k_tile
        mmas = k_tiles * (tile.depth / 2 * self.mma_cycles(tile) + each_k_tile)
        more_lines = {"MERGED": self.planes, "BACKWARD": 1, "UPDATE": 4 if self.planes != 2 else 2}
        lines = self.planes + more_lines.get(job.kind, 0)
        # Past an edge some warps idle, and the rest are no quicker.
        stores = tile.rows * tile.columns * lines * costs.store
        split_k = costs.split_k + 4 * tile.warps_k * tile.rows * tile.columns if tile.warps_k > 1 else 0
        overlapped = max(loads, mmas) + min(loads, mmas) / min(k_tiles, 8)
        passed = 4 * rows * ceil_div(job.n, tile.columns) * costs.passed if job.kind == "MERGED" else 0
        return getattr(costs, job.kind.lower()) + overlapped + split_k + stores + passed

    def cycles(self, phases: Sequence[list[Job]]) -> float:
        longest = (
            max(ceil_div(job.tiles, job.blocks) * self.tile_cycles(job, job.tile) for job in jobs) for jobs in phases
        )
        return self.costs.phase * len(phases) + sum(longest)

    def spare_lines(self, job: Job) -> int:
        """Shared memory beside the stages: the partial sums of split-K, and what merge_output() keeps."""
        rows, columns, _, _, _, warps_k = job.tile
        parts = 2 * warps_k * rows * columns if warps_k > 1 else 0
        if job.kind != "MERGED":
            return parts
        return max(parts, 8 * WARPS) + (rows * columns + 2 * rows + 2 * columns) * self.planes


def cores(count: int) -> int:
    return round_up(count, 16) // 8


class Plan:
    def __init__(self, sizes: Sequence[int], batch: int, softmax: int, machine: Machine) -> None:
        self.batch, self.softmax, self.machine = batch, softmax, machine
        self.lines = 0  # of the workspace
        self.layers, self.deltas = list[Layer](), list[Matrix]()
        for ins, outs in pairwise(sizes):
            inputs = self._place(cores(batch) * (1 if self.layers else 2), cores(ins + 1))
            weights = self._place(inputs.pitch, cores(outs))
            masters = weights if machine.planes == 2 else self._place(inputs.pitch, cores(outs), planes=2)
            self.layers.append(Layer(ins, outs, inputs, weights, masters))
            self.deltas.append(self._place(cores(batch), cores(outs)))
        phases = list(self._phases())
        self.cycles = machine.cycles(phases)
        self.jobs = [job for phase in phases for job in self._in_order(phase)]
        self.blocks = max(job.first_block + job.blocks for job in self.jobs)
        self.passed_lines = sum(4 * job.m * job.across for job in self.jobs if job.kind == "MERGED")
        self.passed_start = self._place(self.passed_lines, 1, planes=1).start
        self.spare_lines = max(map(machine.spare_lines, self.jobs))
        static = 256 + cores(sizes[-1]) * (512 + 2 * machine.planes * LINE) + 512  # barriers, logits and their deltas
        self.stages = min(8, ((machine.shared_bytes - static) // LINE - self.spare_lines) // machine.stage_lines)
        self.shared_bytes = (self.stages * machine.stage_lines + self.spare_lines) * LINE

    def defines(self) -> dict[str, int | str]:
        """One for each field in plan.cuh."""
        fields = {
            "last_deltas": self.deltas[max(0, len(self.deltas) - 2)],
            "top_deltas": self.deltas[-1],
            "passed_start": self.passed_start,
            "passed_lines": self.passed_lines,
            "blocks": self.blocks,
            "batch": self.batch,
            "softmax": self.softmax,
            "stages": self.stages,
            "stage_lines": self.machine.stage_lines,
            "spare_lines": self.spare_lines,
        }
        sizes = {"SPLIT": int(self.machine.planes == 3), "LAYERS": len(self.layers), "JOBS": len(self.jobs)}
        return {**sizes, **_flat("PLAN", fields), **_listed("LAYER", self.layers), **_listed("JOB", self.jobs)}

    def operands(self) -> Iterator[tuple[Matrix, tuple[int, int], tuple[int, int]]]:
        """Each job's a and b, with the rows and columns of it that the job may read, and those in a stage."""
        live = ceil_div(self.batch, 8)  # The padding after these rows of samples need not be read.
        for job in self.jobs:
            rows, columns, depth = job.tile[:3]
            samples = live if job.layer else 2 * cores(self.batch)
            if job.kind == "UPDATE":
                yield from ((job.a, (samples, job.m), (depth, rows)), (job.b, (live, job.n), (depth, columns)))
            elif job.kind == "BACKWARD":
                yield from ((job.a, (samples, job.k), (rows, depth)), (job.b, (job.n, job.k), (columns, depth)))
            else:
                yield from ((job.a, (samples, job.k), (rows, depth)), (job.b, (job.k, job.n), (depth, columns)))

    def _place(self, rows: int, pitch: int, planes: int = 0) -> Matrix:
        start = self.lines
        self.lines += rows * pitch * (planes or self.machine.planes)
        return Matrix(start, pitch)

    def _phases(self) -> Iterator[list[Job]]:
        top = len(self.layers) - 1
        forward = [self._share([self._job("FORWARD", layer)]) for layer in range(top)]
        separate = [*forward[-1:], [self._share_output(self._job("OUTPUT", top))]]
        ending = min([separate, *([[job]] for job in self._merged_jobs(top))], key=self.machine.cycles)
        yield from forward[:-1] + ending
        updates = [self._job("UPDATE", layer) for layer in range(top + 1)]
        if ending is not separate:
            updates[top] = updates[top]._replace(early="NEITHER")
        for layer in range(top - 1, 0, -1):
            yield self._share([self._job("BACKWARD", layer), updates[layer + 1]])
        yield self._share(updates[:2])

    def _merged_jobs(self, top: int) -> Iterator[Job]:
        """Each way to do the last two layers in one phase. The tiles wait for each other, so each needs a block."""
        machine = self.machine
        if top and self.layers[top].outs <= 16:
            for job in self._tilings(self._job("FORWARD", top - 1)._replace(kind="MERGED")):
                fits = machine.spare_lines(job) <= machine.part_lines * (2 if machine.hopper else 1)
                if fits and job.tiles <= machine.blocks and job.tile.rows <= 2 * WARPS and job.tile.columns % 2 == 0:
                    yield job._replace(blocks=job.tiles)

    def _tilings(self, job: Job) -> Iterator[Job]:
        for tile in self.machine.tiles(job.k):
            across = ceil_div(job.n, tile.columns)
            yield job._replace(tile=tile, across=across, tiles=ceil_div(job.m - job.first_row, tile.rows) * across)

    def _job(self, kind: str, index: int) -> Job:
        layer, deltas, rows = self.layers[index], self.deltas[index], cores(self.batch)
        if kind == "UPDATE":
            return Job(
                kind, index, layer.inputs, deltas, layer.weights, 0, layer.inputs.pitch, deltas.pitch, rows, early="A"
            )
        if kind == "BACKWARD":
            below = self.deltas[index - 1]
            return Job(kind, index, deltas, layer.weights, below, 0, rows, below.pitch, deltas.pitch, early="B")
        result = deltas if kind == "OUTPUT" else self.layers[index + 1].inputs
        early = "B" if index else "A" if kind == "FORWARD" else "NEITHER"
        return Job(
            kind, index, layer.inputs, layer.weights, result, 0, rows, deltas.pitch, layer.inputs.pitch, early=early
        )

    def _share_output(self, job: Job) -> Job:
        machine = self.machine
        whole_rows = (tile for tile in machine.tiles(job.k) if tile.rows == 2 and tile.columns >= job.n)
        tile = min(whole_rows, key=lambda tile: machine.tile_cycles(job, tile))
        k_tiles = ceil_div(job.k, tile.depth)
        parts = max(1, min(k_tiles if job.layer else 1, machine.blocks // (job.m // 2)))
        parts = ceil_div(k_tiles, ceil_div(k_tiles, parts))
        tiles = job.m // 2 * parts
        return job._replace(tile=tile, across=parts, tiles=tiles, blocks=min(tiles, machine.blocks))

    def _share(self, jobs: list[Job]) -> list[Job]:
        """The jobs of one phase, with the tiles and blocks that end it soonest."""
        machine = self.machine

        @cache
        def tilings(job: Job) -> list[tuple[float, Job]]:
            return sorted((machine.tile_cycles(job, each.tile), each) for each in self._tilings(job))

        def fewest_blocks(job: Job, limit: int) -> Job:
            options = (
                (ceil_div(each.tiles, int(limit // cycles)), each) for cycles, each in tilings(job) if cycles <= limit
            )
            blocks, best = min(options, key=lambda option: option[0], default=(machine.blocks + 1, job))
            return best._replace(blocks=blocks)

        def within(limit: int) -> list[Job]:
            options = [[[fewest_blocks(part, limit) for part in cut] for cut in _cuts(job)] for job in jobs]
            return [part for cuts in options for part in min(cuts, key=_blocks)]

        return within(bisect_left(range(2**40), True, key=lambda limit: _blocks(within(limit)) <= machine.blocks))

    @staticmethod
    def _in_order(phase: list[Job]) -> Iterator[Job]:
        for i, job in enumerate(phase):
            yield job._replace(
                first_block=_blocks(phase[:i]), starts_phase=int(i == 0), ends_phase=int(i + 1 == len(phase))
            )


def _blocks(jobs: list[Job]) -> int:
    return sum(job.blocks for job in jobs)


def _cuts(job: Job) -> Iterator[list[Job]]:
    """The job whole, or an update with its last rows apart: a bias may cost a whole row of large tiles."""
    yield [job]
    if job.kind == "UPDATE" and job.m > 2:
        yield [job._replace(m=job.m - 2), job._replace(first_row=job.m - 2)]


def _flat(prefix: str, fields: Mapping[str, Any]) -> dict[str, int | str]:
    """A define for each field, and for each field of a nested struct, as in JOB_TILE_ROWS."""
    defines: dict[str, int | str] = {}
    for field, value in fields.items():
        name = f"{prefix}_{field.upper()}"
        defines |= _flat(name, value._asdict()) if isinstance(value, Matrix | Tile) else {name: value}
    return defines


def _listed(prefix: str, structs: Sequence[Layer | Job]) -> dict[str, str]:
    """For each field, the list of its values. nvcc would split a define at a bare comma."""
    each = [_flat(prefix, struct._asdict()) for struct in structs]
    return {name: r"\,".join(str(one[name]) for one in each) for name in each[0]}
