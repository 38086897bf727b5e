"""Runs a shipped CUDA rung's host side outside the harness, and compiles the kernels that it asks for.

`Device` and `attached` offer what docs/variants.md lists under "host.py". They need no GPU: they only keep a log.
"""

import hashlib
import math
import os
import re
import subprocess
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401 (teaches NumPy the name "bfloat16")
import numpy as np

from kernel_ladder import Arrays, Layout
from kernel_ladder.backends.cuda.nvcc import nvcc, nvcc_version
from kernel_ladder.variant import round_up

REPOSITORY = Path(__file__).resolve().parents[1]
CUBINS = REPOSITORY / "results" / ".cache" / "scripts"
INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)
ALIGNMENT = 1024  # of a buffer, in bytes


@dataclass(frozen=True)
class Card:
    capability: tuple[int, int]
    multiprocessors: int
    max_shared_bytes: int
    cache_bytes: int
    clusters: tuple[int, ...] = ()  # how many clusters of 1, 2, ... blocks run at once, with a block to an SM


T4 = Card((7, 5), 40, 64 << 10, 4 << 20)
A100 = Card((8, 0), 108, 163 << 10, 40 << 20)
H100 = Card((9, 0), 132, 227 << 10, 50 << 20, (132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7))


@dataclass(frozen=True)
class Build:
    """One run of nvcc."""

    kernels: Path  # the folder of the ladders, in which includes are searched
    source: Path
    flags: tuple[str, ...]

    @property
    def cubin(self) -> Path:
        """Where the result is kept, named after all that goes into it."""
        key = repr((nvcc_version(), self.flags, _sources_hash(self.kernels, self.source)))
        return CUBINS / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.cubin"

    def compile(self) -> None:
        if self.cubin.is_file():
            return
        CUBINS.mkdir(parents=True, exist_ok=True)
        unfinished = self.cubin.with_suffix(f".{os.getpid()}")
        includes = [f"-I{folder}" for folder in (self.kernels / "include", self.kernels)]
        command = [*nvcc(), "-cubin", "-O3", "-std=c++17", *includes, *self.flags, "-o", unfinished, self.source]
        subprocess.run(command, check=True)
        unfinished.replace(self.cubin)


def compile_all(builds: Iterable[Build]) -> None:
    distinct = {build.cubin: build for build in builds}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(Build.compile, distinct.values()))


@cache
def _sources_hash(kernels: Path, source: Path) -> str:
    files = [source.resolve()]
    for file in files:
        for name in INCLUDE.findall(file.read_text()):
            places = ((folder / name).resolve() for folder in (file.parent, kernels / "include", kernels))
            header = next((place for place in places if place.is_file()), None)
            if header and header not in files:
                files.append(header)
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


class Rung:
    """A folder with a variant.toml. The folder above its ladder's must be importable as `kernels`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.ladder, self.kernels = folder, folder.parent.name, folder.parents[1]
        self.name = f"{self.ladder}/{folder.name}"
        self.keys = tomllib.loads((folder / "variant.toml").read_text())
        self.defines = self.keys.get("defines", {})

    @property
    def host_class(self) -> Any:
        return import_module(self.keys.get("host", f"kernels.{self.ladder}.{self.folder.name}.host")).Host

    def architecture(self, card: Card) -> str | None:
        """As in "90a", or None if the rung does not run on this card."""
        least, *specific = self.keys.get("capability", "7.5").replace(".", "").split(", ")
        own = "{}{}".format(*card.capability)
        if f"{own}a" in (least, *specific):
            return f"{own}a"
        return own if least.isdigit() and int(least) <= int(own) else None

    def build(self, card: Card, defines: Mapping[str, Any]) -> Build:
        name = self.keys.get("source", "kernel.cu")
        source = self.folder / name if (self.folder / name).is_file() else self.kernels / name
        macros = (
            f"-D{key}={+value if type(value) is bool else value}" for key, value in (self.defines | defines).items()
        )
        flags = f"-arch=sm_{self.architecture(card)}", *sorted(macros), *self.keys.get("flags", ())
        return Build(self.kernels, source, flags)


@dataclass(frozen=True)
class Buffer:
    device: "Device"
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    address: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def rows(self) -> int:
        return self.shape[0]

    def reshape(self, *shape: int) -> "Buffer":
        return replace(self, shape=np.broadcast_to(0, self.shape).reshape(shape).shape)

    def at(self, element: int) -> "Buffer":
        return replace(self, shape=(self.size - element,), address=self.address + element * self.dtype.itemsize)

    def fill(self, byte: int) -> None:
        self.device.fill(self, byte)

    def upload(self, *rows: int) -> None:
        self.device.note("upload", self, *rows)

    def download(self, *rows: int) -> None:
        self.device.note("download", self, *rows)

    def copy_from(self, other: "Buffer", *rows: int) -> None:
        self.device.note("copy", self, other, *rows)


@dataclass(frozen=True)
class Kernel:
    device: "Device"
    build: Build
    name: str

    def __call__(self, grid: Any, block: Any, *arguments: Any, **options: Any) -> None:
        self.bind(grid, block, *arguments, **options)()

    def bind(self, grid: Any, block: Any, *arguments: Any, **options: Any) -> Callable[..., None]:
        return self.device.launcher(self, grid, block, arguments, options)

    def resident_clusters(self, block: Any, cluster: int, shared: int = 0) -> int:
        return self.device.card.clusters[cluster - 1]


class Device:
    """`log` gets a tuple for each launch, copy and fill. Buffers lie one after another from the address `start`."""

    def __init__(self, rung: Rung, card: Card, start: int = ALIGNMENT) -> None:
        self.rung, self.card, self.end = rung, card, start
        self.capability, self.multiprocessors = card.capability, card.multiprocessors
        self.max_shared_bytes, self.cache_bytes = card.max_shared_bytes, card.cache_bytes
        self.spec = SimpleNamespace(precision=rung.keys.get("precision"))
        self.builds: set[Build] = set()
        self.log: list[tuple] = []
        self._buffers: dict[tuple, Buffer] = {}
        self._streams = self._stream = 0

    def allocate(self, role: str, name: str, shape: Iterable[int], dtype: Any) -> Buffer:
        """The same buffer whenever it is asked for again, so that one host can be set up for plan after plan."""
        buffer = Buffer(self, name, tuple(map(int, shape)), np.dtype(dtype), self.end)
        if self._buffers.setdefault(key := (role, name, buffer.shape, buffer.dtype), buffer) is buffer:
            self.end += round_up(buffer.nbytes, ALIGNMENT)
        if role == "prepared":
            self._buffers[key].fill(0)
        return self._buffers[key]

    def note(self, *event: Any) -> None:
        self.log.append((self._stream, *event))

    def kernel(self, name: str, defines: Mapping[str, Any] | None = None) -> Kernel:
        build = self.rung.build(self.card, defines or {})
        self.builds.add(build)
        return Kernel(self, build, name)

    def launcher(self, kernel: Kernel, grid: Any, block: Any, arguments: tuple, options: dict) -> Callable[..., None]:
        return partial(self.note, kernel, grid, block, tuple(sorted(options.items())), *arguments)

    def fill(self, buffer: Buffer, byte: int) -> None:
        self.note("fill", buffer, byte)

    def tensor_map(self, buffer: Buffer, box: tuple[int, ...], swizzle: int = 0, **layout: Any) -> bytes:
        described = buffer.address, buffer.shape, buffer.dtype.name, tuple(box), swizzle, sorted(layout.items())
        return hashlib.shake_128(repr(described).encode()).digest(128)

    def stream(self) -> Any:
        self._streams += 1
        return SimpleNamespace(number=self._streams, wait_for_event=partial(self.note, "wait", self._streams))

    @contextmanager
    def on(self, stream: Any) -> Iterator[None]:
        previous, self._stream = self._stream, stream.number
        yield
        self._stream = previous

    def mark(self) -> int:
        return len(self.log)

    def graph(self, work: Callable[[], None]) -> Callable[[], None]:
        work()
        return partial(self.note, "replay", len(self.log))


class Problem(NamedTuple):
    shape: Mapping[str, Any]
    inputs: Layout
    outputs: Layout
    constants: Arrays


def attached(device: Device, problem: Problem) -> Any:
    """The rung's host on this device, before its `setup`."""
    shape, inputs, outputs, _ = problem

    class Host(device.rung.host_class):
        def __init__(self) -> None:
            self.device, self.shape, self.defines = device, SimpleNamespace(**shape), device.rung.defines
            self.inputs, self.outputs = {}, {}

        def input(self, name: str, shape: Any = None, dtype: Any = None) -> Buffer:
            self.inputs[name] = device.allocate("input", name, shape or inputs[name][0], dtype or inputs[name][1])
            return self.inputs[name]

        def output(self, name: str = "output", dtype: Any = None) -> Buffer:
            self.outputs[name] = device.allocate("output", name, outputs[name][0], dtype or outputs[name][1])
            return self.outputs[name]

        def scratch(self, name: str, shape: Any, dtype: Any = "float32") -> Buffer:
            return device.allocate("scratch", name, shape, dtype)

        def prepared(self, name: str, shape: Any, dtype: Any = "float32") -> Buffer:
            return device.allocate("prepared", name, shape, dtype)

    return Host()
