"""The worker's side of a measurement: one variant on one device.

Each request is a method of `Executor`, and the parent checks its answer against the type that the method returns.
"""

import gc
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from inspect import isfunction
from time import perf_counter
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from annotated_types import Interval

from kernel_ladder.arrays import Arrays, Layout, Strides, copy_values, fill_bytes, host_digest, strided_view
from kernel_ladder.backends import BACKENDS, backend_module
from kernel_ladder.backends.device import POISON, Buffer, Device, DeviceKind
from kernel_ladder.config import DeviceConfig
from kernel_ladder.errors import VariantError, WrongResult, is_machines_fault
from kernel_ladder.measure.channel import unpickled_variant
from kernel_ladder.variant import Variant
from kernel_ladder.variant.solve import load_host

WATCHED = ("kernel_ladder.backends", "kernel_ladder.measure", "kernel_ladder.variant")


Milliseconds = Annotated[float, Interval(ge=0, lt=1e12)]


class Opened(NamedTuple):
    name: str
    kind: DeviceKind


class SetUp(NamedTuple):
    stages: list[str]  # those that the variant has its own method for
    in_place: bool
    memory_bytes: int


class Sent(NamedTuple):
    pack_ms: Milliseconds
    upload_ms: Milliseconds
    prepare_ms: Milliseconds


class Timed(NamedTuple):
    ms: Milliseconds
    digest: str  # of the outputs
    wall_ms: Milliseconds = 0  # by the worker's own clock, where `ms` is by the device's
    outside_ms: Milliseconds = 0  # that the request took before and after the work
    host_ms: Milliseconds = 0  # until the call returned, on a device that queues its work


class Digests(NamedTuple):
    asked: str  # of the outputs on the device, or on the host
    host: str


class Conditions(NamedTuple):
    clock_mhz: int | None = None
    throttled: list[str] | None = None
    other_processes: int | None = None
    pace_ms: Milliseconds | None = None


class Executor:
    device: Device
    variant: Variant

    def prefetch(self, pickled: bytes, config: DeviceConfig, wakes_device: bool) -> None:
        """The slow parts of `open` and `build` that need no device. Other faults than a build's show again there."""
        spec = unpickled_variant(pickled)
        backend = backend_module(spec.backend)
        with ThreadPoolExecutor(1) as beside:
            if wakes_device and hasattr(backend, "wake"):
                beside.submit(backend.wake)
            try:
                if hasattr(backend, "prefetch"):
                    backend.prefetch(spec, config)
            except Exception as error:
                is_final = isinstance(error, VariantError) and not spec.tune  # Its tuned defines may compile.
                if is_final and BACKENDS[spec.backend].gpu == "never":
                    backend.open_device(spec, config)  # which says so if the compiler lacks what it needs
                if is_final or is_machines_fault(error):
                    raise

    def open(self, pickled: bytes, config: DeviceConfig) -> Opened:
        spec = unpickled_variant(pickled)
        self.device = backend_module(spec.backend).open_device(spec, config)
        return Opened(self.device.name, self.device.kind)

    def build(self, defines: dict[str, Any]) -> dict[str, Any]:
        """Compile and load the variant. Returns the device's facts."""
        device = self.device
        device.spec = device.spec.with_defines(defines)
        device.build()
        facts = {**device.facts(), "defines": device.spec.defines}
        self._harness = HarnessFunctions()
        self._host = load_host(device.spec)
        gc.freeze()  # Otherwise each collection in `setup` would walk through every library that was imported.
        return facts

    def calibrate(self) -> dict[Literal["clock_overhead_ms", "timer_floor_ms"], Milliseconds]:
        return self.device.calibrate()  # type: ignore[return-value]

    def ceilings(self) -> dict[str, Any]:
        """The device's facts again, with its measured rates. Those come first, since no limit may be below one."""
        return {"ceilings": self.device.ceilings(), **self.device.facts()}

    def setup(self, shape: dict[str, Any], inputs: Layout, outputs: Layout, strides: Strides) -> SetUp:
        self._inputs: Arrays = {}
        self._constant_buffers: set[str] = set()
        self.variant = self._host(self.device, shape, inputs, outputs)
        self.variant.strides = strides if self.device.library.mutable else {}  # JAX's arrays have none.
        gc.collect()  # The last shape's graphs and tensors go before the memory that they point to.
        self.device.release()
        self.variant.setup()
        self.device.synchronize()
        missing = sorted(set(outputs) - set(self.variant.outputs))
        if missing:
            raise VariantError(f"setup() never asked for self.output({missing[0]!r})")
        if self.variant.updated and self._overrides("end_to_end"):
            raise VariantError("a variant that works in place cannot have its own end_to_end()")
        stages = ("pack_constants", "prepare_constants", "pack", "upload", "prepare", "download", "end_to_end")
        in_place = self.device.in_place and not (self._overrides("upload") or self._overrides("download"))
        memory_bytes = sum(buffer.nbytes for buffer in self.device.buffers)
        return SetUp([stage for stage in stages if self._overrides(stage)], in_place, memory_bytes)

    def load_constants(self, arrays: Arrays) -> Milliseconds:
        """Do the work that is done once. It comes before `load`, so the other inputs are not there to be read."""
        self._keep(arrays)
        packed: Arrays = {}
        pack_ms = self._wall_ms(lambda: packed.update(self.variant.pack_constants(dict(arrays))))
        self._constant_buffers = set(packed) & set(self.variant.inputs)
        for name in self._constant_buffers:
            self._stage(name, packed[name])
            self.variant.inputs[name].upload()
        return pack_ms + self._wall_ms(self.variant.prepare_constants)

    def room_for(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
        """The host array that `load` would copy such an input to as it is, which can then receive it directly."""
        if self._overrides("pack") or name not in self._changing_buffers():
            return None
        buffer = self.variant.inputs[name]
        return buffer.host.view() if (buffer.shape, buffer.dtype, buffer.strided) == (shape, dtype, None) else None

    def load(self, arrays: Arrays) -> None:
        """Take new values for some or all inputs, as far as the host arrays."""
        self._keep(arrays)
        if not self._overrides("pack"):
            for name in self._changing_buffers():
                if name in arrays or name not in self._inputs:
                    self._stage(name, arrays.get(name), is_timed=False)

    def send_inputs(self, directly: bool = False, prepare: bool = True) -> Sent:
        """Pack, upload and prepare. `directly` leaves the variant's own upload() out."""
        variant = self.variant
        pack_ms = self._pack()
        upload_ms = self._wall_ms(lambda: Variant.upload(variant) if directly else variant.upload())
        prepare_ms = self._wall_ms(variant.prepare) if prepare and self._overrides("prepare") else 0.0
        return Sent(pack_ms, upload_ms, prepare_ms)

    def sample(
        self, hold: bool, prepare: bool = False, repeats: int = 1, fenced: bool = False, cold: bool = True
    ) -> Timed:
        """Time `compute`, or `prepare` and `compute`, from a cold cache and poisoned buffers, and hash the result."""
        begun = perf_counter()
        compute = self.variant.compute
        once, host_ms = [self.variant.prepare, compute] if prepare else [compute], 0.0
        # Only a burst restores inputs on the clock, and its time is never reported.
        steps = ([self._restore, *once] * repeats)[1:] if self.variant.updated else once * repeats

        def all_steps() -> None:
            nonlocal host_ms
            called = perf_counter()
            for step in steps:
                step()
            host_ms = (perf_counter() - called) * 1e3

        work = compute if len(steps) == 1 and self.device.kind != "gpu" else all_steps
        work = self.device.fenced(work) if fenced else work
        self._poison()
        self._restore()
        if cold:
            self.device.flush_cache()
        if not hold:
            self.device.synchronize()
        started = perf_counter()
        device_ms = self.device.time(work, hold)
        stopped = perf_counter()
        digest = self._digest()
        outside_ms = (started - begun + perf_counter() - stopped) * 1e3
        return Timed(device_ms, digest, (stopped - started) * 1e3, outside_ms, host_ms)

    def receive_outputs(self) -> Timed:
        """Time the variant's download()."""
        if not self.device.in_place:
            self._poison_host()
        return Timed(self._wall_ms(self.variant.download), self._host_digest())

    def overlapped(self) -> Timed:
        """Time the variant's own end-to-end pass, with nothing left on the device from an earlier one."""
        self._poison(("output", "scratch") if self.device.in_place else ("input", "output", "scratch"))
        self._poison_host()
        self.device.flush_cache()
        return Timed(self._pack() + self._wall_ms(self.variant.end_to_end), self._host_digest())

    def timeline(self) -> list[dict[str, Any]]:
        return [dict(span) for span in self.device.timeline(self.variant.end_to_end)]

    def fetch(self, from_device: bool) -> Digests:
        """Its answer brings `outputs`: from the device, without the variant's download(), or from the host."""
        if from_device:
            Variant.download(self.variant)
            self.device.synchronize()
        on_host = self._host_digest()
        return Digests(self._digest() if from_device and not self.device.in_place else on_host, on_host)

    def outputs(self) -> Arrays:
        return {name: _values(buffer) for name, buffer in self.variant.outputs.items()}

    def look_again(self, from_device: bool) -> tuple[str, str]:
        """The outputs' digest, and why a wrong result would say nothing of the kernel, if there is such a reason."""
        self.device.synchronize()
        return self._digest() if from_device else self._host_digest(), self.variant.doubt()

    def advance(self, rounds: int) -> None:
        """Feed the outputs back as inputs, and run all but the last of `rounds` more rounds, untimed."""
        for remaining in reversed(range(rounds)):
            self.load({name: array.astype(self._inputs[name].dtype) for name, array in self.outputs().items()})
            if remaining:
                self.send_inputs()
                self._restore()
                self.variant.compute()
                self.variant.download()
                self.device.synchronize()

    def hash_inputs(self) -> None:
        """Remember the inputs as they are on the device."""
        self._input_digests = {name: buffer.digest() for name, buffer in self.variant.inputs.items()}

    def inspect(self, inputs: bool) -> None:
        """Refuse a write outside a buffer, and with `inputs`, any change to them since `hash_inputs`."""
        self._harness.require_unchanged(self.device)
        for buffer in self.device.buffers:
            if not buffer.guards_intact():
                raise WrongResult(f"wrote past an end of the buffer {buffer.name!r}")
        for name, digest in self._input_digests.items() if inputs else ():
            if self.variant.inputs[name].digest() != digest:
                raise WrongResult(f"overwrote its input {name!r}")

    def conditions(self) -> Conditions:
        return Conditions(**self.device.conditions())

    def compiler_log(self) -> str:
        return self.device.compiler_log()

    def limit_launches(self, seconds: float, gives_up: bool = False) -> None:
        self.device.limit_launches(seconds, gives_up)

    def line_counts(self) -> list[dict[str, str | int]]:
        return self.device.line_counts()

    def start_profiler(self) -> None:
        self.device.start_profiler()

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self.variant, method), "__func__", None) is not getattr(Variant, method)

    def _wall_ms(self, work: Callable[[], None]) -> float:
        return Device.time(self.device, work)

    def _keep(self, arrays: Arrays) -> None:
        for array in arrays.values():
            array.flags.writeable = False
        self._inputs.update(arrays)

    def _changing_buffers(self) -> list[str]:
        return [name for name in self.variant.inputs if name not in self._constant_buffers]

    def _pack(self) -> float:
        """An input that `pack` hands back as it came costs nothing, as it would with no `pack`."""
        if not self._overrides("pack"):
            return 0.0
        unchanged = []

        def pack_and_stage() -> None:
            packed = self.variant.pack(dict(self._inputs))
            for name in self._changing_buffers():
                if name in packed and packed[name] is self._inputs.get(name):
                    unchanged.append(name)
                else:
                    self._stage(name, packed.get(name))

        pack_ms = self._wall_ms(pack_and_stage)
        for name in unchanged:
            self._stage(name, self._inputs[name])
        return pack_ms

    def _stage(self, name: str, array: np.ndarray | None, is_timed: bool = True) -> None:
        buffer: Buffer = self.variant.inputs[name]
        if array is None:
            raise VariantError(f"no array fills the input buffer {name!r}; pack() must return one")
        rows, room = np.atleast_1d(array), np.atleast_1d(_values(buffer))
        has_its_type = array.dtype == buffer.dtype or name in self.variant.converted
        if not has_its_type or rows.shape[1:] != room.shape[1:] or len(rows) > len(room):
            given, wanted = f"{array.dtype} {array.shape}", f"{buffer.dtype} {buffer.shape}"
            raise VariantError(f"the input {name!r} is {given}, but its buffer is {wanted}")
        if buffer.strided:
            fill_bytes(buffer.host, POISON)  # for the gaps
        else:
            buffer.rows = len(rows)
        if is_timed or buffer.strided:  # Timed work is not to be helped by the harness's threads.
            room[: len(rows)] = rows
        else:
            copy_values(room[: len(rows)], rows)

    def _restore(self) -> None:
        for name, buffer in self.variant.updated.items():
            buffer.copy_from(self.variant.inputs[name])

    def _poison(self, roles: tuple[str, ...] = ("output", "scratch")) -> None:
        for buffer in self.device.buffers:
            if buffer.role in roles and not (buffer.role == "input" and buffer.name in self._constant_buffers):
                buffer.poison()

    def _poison_host(self) -> None:
        for buffer in self.variant.outputs.values():
            fill_bytes(buffer.host, POISON)

    def _digest(self) -> str:
        return "".join(buffer.digest() for buffer in self.variant.outputs.values())

    def _host_digest(self) -> str:
        return "".join(host_digest(buffer.host) for buffer in self.variant.outputs.values())


class HarnessFunctions:
    """The functions of the harness's modules and classes, as they are before the host side is imported."""

    def __init__(self) -> None:
        modules = [module for name, module in list(sys.modules.items()) if name.startswith(WATCHED)]
        named = [(module, name, value) for module in modules for name, value in vars(module).items()]
        self._functions: list[tuple[Any, str, Any]] = [entry for entry in named if callable(entry[2])]
        for kind in {value for _, _, value in named if isinstance(value, type) and _is_ours(value)}:
            methods = ((kind, name, getattr(kind, name, None)) for name in dir(kind))
            self._functions += [entry for entry in methods if isfunction(entry[2])]

    def require_unchanged(self, device: Device) -> None:
        changed = [
            f"{owner.__name__}.{name}"
            for owner, name, function in self._functions
            if getattr(owner, name, None) is not function
        ]
        for part in (device, *vars(device).values(), *device.buffers):
            if _is_ours(kind := type(part)):
                hiding = (name for name in getattr(part, "__dict__", ()) if isfunction(getattr(kind, name, None)))
                changed += [f"{kind.__name__}.{name}" for name in hiding]
        if changed:
            raise WrongResult(f"it replaced {changed[0]}, which is part of the harness, so its time cannot be trusted")


def _values(buffer: Buffer) -> np.ndarray:
    return strided_view(buffer.host, *buffer.strided) if buffer.strided else buffer.host


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith(WATCHED)
