"""The worker's side of a measurement: one variant on one device. Each public method is a request."""

import gc
import importlib
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any

import numpy as np

from kernel_ladder.backends import backend_module
from kernel_ladder.backends.base import POISON, Device
from kernel_ladder.backends.cpu import CpuDevice
from kernel_ladder.backends.host_arrays import fill_bytes, host_digest
from kernel_ladder.errors import VariantError, WrongResult
from kernel_ladder.measure.tampering import HarnessFunctions
from kernel_ladder.paths import KERNELS
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.host import Arrays, Layout, Variant
from kernel_ladder.spec.tuning import tuned
from kernel_ladder.spec.variants import VariantSpec, read_variant


def load_host(spec: VariantSpec) -> type[Variant]:
    """Import the variant's host side, which may import shipped ones as `kernels.<workload>...`."""
    package = sys.modules.setdefault("kernels", ModuleType("kernels"))
    package.__path__ = [str(KERNELS)]
    sys.path.append(str(spec.folder))
    found = importlib.util.spec_from_file_location("variant_host", spec.host_file)
    assert found is not None and found.loader is not None
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    # Bytecode would litter the user's folder, and can outlive an edit that keeps the file's size and second.
    setting, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        found.loader.exec_module(module)
    finally:
        sys.dont_write_bytecode = setting
    host = getattr(module, "Host", None)
    if not (isinstance(host, type) and issubclass(host, Variant)):
        raise VariantError(f"{spec.host_file.name} must define `class Host(Variant)`")
    return host


class Executor:
    device: Device
    variant: Variant

    def open(
        self, folder: str, workload: str, defines: dict[str, Any], config: Config, key: str | None
    ) -> dict[str, Any]:
        spec = read_variant(Path(folder), workload)
        self.device = backend_module(spec.backend).open_device(spec, config, key)
        spec = tuned(spec, self.device.name, config)
        self.device.spec = replace(spec, defines={**spec.defines, **defines})
        capability = getattr(self.device, "capability", None)
        return {"name": self.device.name, "kind": self.device.kind, "capability": capability}

    def compile(self) -> None:
        self.device.compile()

    def build(self, ceilings: bool) -> dict[str, Any]:
        device = self.device
        device.build()
        facts = {**device.facts(), "kind": device.kind, "defines": device.spec.defines}
        if ceilings:
            facts["ceilings"] = device.ceilings()
        self._harness = HarnessFunctions()
        self._host = load_host(device.spec)
        gc.freeze()  # Otherwise each collection in `setup` would walk through every library that was imported.
        return {"name": device.name, "facts": facts}

    def setup(self, shape: dict[str, Any], inputs: Layout, outputs: Layout) -> dict[str, Any]:
        self._inputs: Arrays = {}
        self.variant = self._host(self.device, shape, inputs, outputs)
        gc.collect()  # The last problem's graphs and tensors go before the memory that they point to.
        self.device.release()
        self.variant.setup()
        self.device.synchronize()
        missing = sorted(set(outputs) - set(self.variant.outputs))
        if missing:
            raise VariantError(f"setup() never asked for self.output({missing[0]!r})")
        return {
            "prepares": self._overrides("pack") or self._overrides("prepare"),
            "downloads": self._overrides("download"),
            "overlaps": self._overrides("end_to_end"),
            "in_place": self._in_place and not (self._overrides("upload") or self._overrides("download")),
        }

    def load(self, arrays: Arrays) -> None:
        """Take new values for some or all inputs, as far as the host arrays."""
        for array in arrays.values():
            array.flags.writeable = False
        self._inputs.update(arrays)
        if not self._overrides("pack"):
            self._stage({name: self._inputs[name] for name in arrays})

    def send_inputs(self, directly: bool = False) -> dict[str, float]:
        """Pack, upload and prepare. `directly` leaves the variant's own upload() out."""
        variant = self.variant
        preparation_ms = self._pack()
        upload_ms = self._wall_ms(lambda: Variant.upload(variant) if directly else variant.upload())
        if self._overrides("prepare"):
            preparation_ms += self._wall_ms(variant.prepare)
        return {"upload_ms": upload_ms, "preparation_ms": preparation_ms}

    def sample(self, hold: bool, repeats: int = 1) -> dict[str, Any]:
        """Time `compute` from a cold cache and poisoned buffers, and hash its result at once."""
        begun = perf_counter()
        compute = self.variant.compute

        def repeated() -> None:
            for _ in range(repeats):
                compute()

        self._poison()
        self.device.flush_cache()
        if not hold:
            self.device.synchronize()
        started = perf_counter()
        device_ms = self.device.time(compute if repeats == 1 else repeated, hold)
        stopped = perf_counter()
        digest = self._digest()
        outside_ms = (started - begun + perf_counter() - stopped) * 1e3
        return {
            "ms": device_ms,
            "wall_ms": (stopped - started) * 1e3,
            "outside_ms": outside_ms,
            "digest": digest,
        }

    def receive_outputs(self) -> dict[str, Any]:
        """Time the variant's download()."""
        if not self._in_place:
            self._poison_host()
        return {"ms": self._wall_ms(self.variant.download), "digest": self._host_digest()}

    def overlapped(self) -> dict[str, Any]:
        """Time the variant's own end-to-end pass, with nothing left on the device from an earlier one."""
        self._poison(("output", "scratch") if self._in_place else ("input", "output", "scratch"))
        self._poison_host()
        self.device.flush_cache()
        return {"ms": self._pack() + self._wall_ms(self.variant.end_to_end), "digest": self._host_digest()}

    def fetch(self, from_device: bool) -> tuple[dict[str, Any], Arrays]:
        """The outputs on the device, without the variant's download(), or those on the host."""
        if from_device:
            Variant.download(self.variant)
            self.device.synchronize()
        arrays = {name: buffer.host for name, buffer in self.variant.outputs.items()}
        return {
            "digest": self._digest() if from_device else self._host_digest(),
            "host_digest": self._host_digest(),
        }, arrays

    def look_again(self, from_device: bool) -> dict[str, str]:
        self.device.synchronize()
        return {"digest": self._digest() if from_device else self._host_digest()}

    def advance(self, rounds: int) -> None:
        """Feed the outputs back as inputs, and run all but the last of `rounds` more rounds, untimed."""
        for remaining in reversed(range(rounds)):
            self.load({name: buffer.host.copy() for name, buffer in self.variant.outputs.items()})
            if remaining:
                self.send_inputs()
                self.variant.compute()
                self.variant.download()
                self.device.synchronize()

    def seal(self) -> None:
        """Remember the inputs as they are on the device."""
        self._sealed = {name: buffer.digest() for name, buffer in self.variant.inputs.items()}

    def inspect(self, inputs: bool) -> None:
        """Refuse a write outside a buffer, and with `inputs`, any change to them since `seal`."""
        self._harness.require_unchanged(self.device)
        for buffer in self.device.buffers:
            if not buffer.guards_intact():
                raise WrongResult(f"wrote past an end of the buffer {buffer.name!r}")
        for name, digest in self._sealed.items() if inputs else ():
            if self.variant.inputs[name].digest() != digest:
                raise WrongResult(f"overwrote its input {name!r}")

    def inspect_preparation(self) -> None:
        """Refuse outputs that are all plain copies of what `pack` or `prepare` made. Call it after a whole pass."""
        roles = ("prepared", "input") if self._overrides("pack") else ("prepared",)
        made = [buffer for buffer in self.device.buffers if buffer.role in roles]
        originals = []
        for output in self.variant.outputs.values():
            matches = [one.name for one in made if one.nbytes == output.nbytes and one.digest() == output.digest()]
            if not matches:
                return
            # A constant output, or one that equals an input, may match a buffer honestly.
            is_input = any(np.array_equal(output.host.ravel(), given.ravel()) for given in self._inputs.values())
            if not is_input and output.host.min() != output.host.max():
                originals += matches
        if originals:
            raise WrongResult(
                f"its buffer {originals[0]!r} already holds the answer before compute(): "
                "pack() and prepare() may rearrange inputs, but not do the work"
            )

    def conditions(self) -> dict[str, Any]:
        return self.device.conditions()

    @property
    def _in_place(self) -> bool:
        """Whether the host's arrays are the device's."""
        return isinstance(self.device, CpuDevice)

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self.variant, method), "__func__", None) is not getattr(Variant, method)

    def _wall_ms(self, work: Callable[[], None]) -> float:
        return Device.time(self.device, work)

    def _pack(self) -> float:
        if not self._overrides("pack"):
            return 0.0
        return self._wall_ms(lambda: self._stage(self.variant.pack(dict(self._inputs)), whole=True))

    def _stage(self, arrays: Arrays, whole: bool = False) -> None:
        for name, buffer in self.variant.inputs.items():
            if name not in arrays:
                if whole or name not in self._inputs:
                    raise VariantError(f"no array fills the input buffer {name!r}; pack() must return one")
                continue
            array = arrays[name]
            if array.dtype != buffer.dtype or array.shape[1:] != buffer.shape[1:] or len(array) > buffer.shape[0]:
                given, wanted = f"{array.dtype} {array.shape}", f"{buffer.dtype} {buffer.shape}"
                raise VariantError(f"the input {name!r} is {given}, but its buffer is {wanted}")
            buffer.rows = len(array)
            buffer.host[: len(array)] = array

    def _poison(self, roles: tuple[str, ...] = ("output", "scratch")) -> None:
        for buffer in self.device.buffers:
            if buffer.role in roles:
                buffer.fill(POISON)

    def _poison_host(self) -> None:
        for buffer in self.variant.outputs.values():
            fill_bytes(buffer.host, POISON)

    def _digest(self) -> str:
        return "".join(buffer.digest() for buffer in self.variant.outputs.values())

    def _host_digest(self) -> str:
        return "".join(host_digest(buffer.host) for buffer in self.variant.outputs.values())
