"""The worker's side of a measurement: one variant on one device. Each public method but `room_for` is a request."""

import gc
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np

from kernel_ladder.backends import backend_module
from kernel_ladder.backends.base import POISON, Buffer, Device
from kernel_ladder.backends.host_arrays import copy_values, fill_bytes, host_digest
from kernel_ladder.backends.hosts import load_host
from kernel_ladder.errors import VariantError, WrongResult
from kernel_ladder.measure.parcel import unwrap
from kernel_ladder.measure.tampering import HarnessFunctions
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.host import Arrays, Layout, Variant
from kernel_ladder.spec.tuning import tuned


class Executor:
    device: Device
    variant: Variant

    def import_libraries(self, backend: str, config: Config) -> None:
        """The slow part of `open` that touches no device. A library that fails here fails again there."""
        if start := getattr(backend_module(backend), "import_libraries", None):
            with suppress(Exception):
                start(config)

    def open(self, arrays: Arrays, defines: dict[str, Any], config: Config, key: str | None) -> dict[str, Any]:
        spec = unwrap(arrays["spec"])
        self.device = backend_module(spec.backend).open_device(spec, config, key)
        self._tuned_for = lambda shape: tuned(spec, self.device.name, config, shape).with_defines(defines)
        self.device.spec = self._tuned_for(None)
        capability = getattr(self.device, "capability", None)
        return {"name": self.device.name, "kind": self.device.kind, "capability": capability}

    def compile(self) -> None:
        self.device.compile()

    def build(self, ceilings: bool, shape: dict[str, Any] | None = None) -> dict[str, Any]:
        device = self.device
        device.spec = self._tuned_for(shape)
        device.build()
        measured = {"ceilings": device.ceilings()} if ceilings else {}  # First, since no limit may be below one.
        facts = {**device.facts(), "kind": device.kind, "defines": device.spec.defines, **measured}
        self._harness = HarnessFunctions()
        self._host = load_host(device.spec)
        gc.freeze()  # Otherwise each collection in `setup` would walk through every library that was imported.
        return {"name": device.name, "facts": facts}

    def suits(self, shape: dict[str, Any]) -> dict[str, bool]:
        """Whether this build has the defines that were tuned for `shape`."""
        return {"suits": self._tuned_for(shape).defines == self.device.spec.defines}

    def setup(self, shape: dict[str, Any], inputs: Layout, outputs: Layout) -> dict[str, Any]:
        self._inputs: Arrays = {}
        self._constant_buffers: set[str] = set()
        self.variant = self._host(self.device, shape, inputs, outputs)
        gc.collect()  # The last shape's graphs and tensors go before the memory that they point to.
        self.device.release()
        self.variant.setup()
        self.device.synchronize()
        missing = sorted(set(outputs) - set(self.variant.outputs))
        if missing:
            raise VariantError(f"setup() never asked for self.output({missing[0]!r})")
        stages = ("pack_constants", "prepare_constants", "pack", "upload", "prepare", "download", "end_to_end")
        return {
            "stages": [stage for stage in stages if self._overrides(stage)],
            "in_place": self.device.in_place and not (self._overrides("upload") or self._overrides("download")),
            "memory_bytes": sum(buffer.nbytes for buffer in self.device.buffers),
        }

    def load_constants(self, arrays: Arrays) -> dict[str, float]:
        """Do the work that is done once. It comes before `load`, so the other inputs are not there to be read."""
        self._keep(arrays)
        packed: Arrays = {}
        pack_ms = self._wall_ms(lambda: packed.update(self.variant.pack_constants(dict(arrays))))
        self._constant_buffers = set(packed) & set(self.variant.inputs)
        for name in self._constant_buffers:
            self._stage(name, packed[name])
            self.variant.inputs[name].upload()
        return {"ms": pack_ms + self._wall_ms(self.variant.prepare_constants)}

    def room_for(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
        """The host array that `load` would copy such an input to as it is, which can then receive it directly."""
        if self._overrides("pack") or name not in self._changing_buffers():
            return None
        host = self.variant.inputs[name].host
        return host.view() if (host.shape, host.dtype) == (shape, dtype) else None

    def load(self, arrays: Arrays) -> None:
        """Take new values for some or all inputs, as far as the host arrays."""
        self._keep(arrays)
        if not self._overrides("pack"):
            for name in self._changing_buffers():
                if name in arrays or name not in self._inputs:
                    self._stage(name, arrays.get(name), is_timed=False)

    def send_inputs(self, directly: bool = False, prepare: bool = True) -> dict[str, float]:
        """Pack, upload and prepare. `directly` leaves the variant's own upload() out."""
        variant = self.variant
        pack_ms = self._pack()
        upload_ms = self._wall_ms(lambda: Variant.upload(variant) if directly else variant.upload())
        prepare_ms = self._wall_ms(variant.prepare) if prepare and self._overrides("prepare") else 0.0
        return {"pack_ms": pack_ms, "upload_ms": upload_ms, "prepare_ms": prepare_ms}

    def sample(self, hold: bool, prepare: bool = False, repeats: int = 1, fenced: bool = False) -> dict[str, Any]:
        """Time `compute`, or `prepare` and `compute`, from a cold cache and poisoned buffers, and hash the result."""
        begun = perf_counter()
        compute = self.variant.compute
        steps = ([self.variant.prepare, compute] if prepare else [compute]) * repeats

        def in_turn() -> None:
            for step in steps:
                step()

        work = compute if len(steps) == 1 else in_turn
        work = self.device.fenced(work) if fenced else work
        self._poison()
        self.device.flush_cache()
        if not hold:
            self.device.synchronize()
        started = perf_counter()
        device_ms = self.device.time(work, hold)
        stopped = perf_counter()
        digest = self._digest()
        outside_ms = (started - begun + perf_counter() - stopped) * 1e3
        return {"ms": device_ms, "wall_ms": (stopped - started) * 1e3, "outside_ms": outside_ms, "digest": digest}

    def receive_outputs(self) -> dict[str, Any]:
        """Time the variant's download()."""
        if not self.device.in_place:
            self._poison_host()
        return {"ms": self._wall_ms(self.variant.download), "digest": self._host_digest()}

    def overlapped(self) -> dict[str, Any]:
        """Time the variant's own end-to-end pass, with nothing left on the device from an earlier one."""
        self._poison(("output", "scratch") if self.device.in_place else ("input", "output", "scratch"))
        self._poison_host()
        self.device.flush_cache()
        return {"ms": self._pack() + self._wall_ms(self.variant.end_to_end), "digest": self._host_digest()}

    def timeline(self) -> dict[str, Any]:
        return {"spans": self.device.timeline(self.variant.end_to_end)}

    def fetch(self, from_device: bool) -> tuple[dict[str, Any], Arrays]:
        """The outputs on the device, without the variant's download(), or those on the host."""
        if from_device:
            Variant.download(self.variant)
            self.device.synchronize()
        arrays = {name: buffer.host for name, buffer in self.variant.outputs.items()}
        host_digest = self._host_digest()
        is_apart = from_device and not self.device.in_place
        return {"digest": self._digest() if is_apart else host_digest, "host_digest": host_digest}, arrays

    def look_again(self, from_device: bool) -> dict[str, str]:
        self.device.synchronize()
        return {"digest": self._digest() if from_device else self._host_digest(), "doubt": self.variant.doubt()}

    def advance(self, rounds: int) -> None:
        """Feed the outputs back as inputs, and run all but the last of `rounds` more rounds, untimed."""
        for remaining in reversed(range(rounds)):
            outputs = self.variant.outputs.items()
            self.load({name: buffer.host.astype(self._inputs[name].dtype) for name, buffer in outputs})
            if remaining:
                self.send_inputs()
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

    def conditions(self) -> dict[str, Any]:
        return self.device.conditions()

    def compiler_log(self) -> dict[str, str]:
        return {"compiler_log": self.device.compiler_log()}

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
        rows, room = np.atleast_1d(array), buffer.host_rows(0, None)
        has_its_type = array.dtype == buffer.dtype or name in self.variant.converted
        if not has_its_type or rows.shape[1:] != room.shape[1:] or len(rows) > len(room):
            given, wanted = f"{array.dtype} {array.shape}", f"{buffer.dtype} {buffer.shape}"
            raise VariantError(f"the input {name!r} is {given}, but its buffer is {wanted}")
        buffer.rows = len(rows)
        if is_timed:  # and so not to be helped by the harness's threads
            room[: len(rows)] = rows
        else:
            copy_values(room[: len(rows)], rows)

    def _poison(self, roles: tuple[str, ...] = ("output", "scratch")) -> None:
        for buffer in self.device.buffers:
            if buffer.role in roles and not (buffer.role == "input" and buffer.name in self._constant_buffers):
                buffer.fill(POISON)

    def _poison_host(self) -> None:
        for buffer in self.variant.outputs.values():
            fill_bytes(buffer.host, POISON)

    def _digest(self) -> str:
        return "".join(buffer.digest() for buffer in self.variant.outputs.values())

    def _host_digest(self) -> str:
        return "".join(host_digest(buffer.host) for buffer in self.variant.outputs.values())
