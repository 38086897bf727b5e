"""The emulator as a device, behind the interface that a host side has to a GPU."""

import math
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from kernel_ladder import emulator
from kernel_ladder.arrays import as_bytes, host_digest
from kernel_ladder.backends.build import Built, build_variant, compiler_message, tool_version
from kernel_ladder.backends.c import Function, c_compiler
from kernel_ladder.backends.cpu import cpu_name
from kernel_ladder.backends.cuda import EMULATED_CAPABILITY, emulator_lacks
from kernel_ladder.backends.cuda.cards import first_capability
from kernel_ladder.backends.cuda.entries import kernel_signatures
from kernel_ladder.backends.cuda.kernel import CheckedKernel, Launch, argument_bytes
from kernel_ladder.backends.cuda.nvcc import (
    NVCC_FLAGS,
    SHARED_KIB,
    Target,
    asked_capability,
    compile_variant,
    dotted,
    find_kernel,
    has_solve,
    instantiation,
    nvcc,
    nvcc_capabilities,
    nvcc_version,
    require_nvcc,
)
from kernel_ladder.backends.device import POISON, Buffer, Device, Role
from kernel_ladder.backends.dwarf import DEBUG_FLAG, library_signatures
from kernel_ladder.backends.signature import Extent, Parameter, Signature
from kernel_ladder.config import DeviceConfig
from kernel_ladder.errors import Cause, NoResult, Unsupported, VariantError, error_for
from kernel_ladder.files import scratch_folder
from kernel_ladder.store import Store
from kernel_ladder.variant.spec import VariantSpec

SHADOW_BYTES = 14  # of the host's, for each that a kernel touches
BYTES_PER_S = 3e7  # at most, of a buffer that is written and then read
STOPPED_CAUSES: dict[str, Cause] = {"time_limit": "time_limit", "assertion": "crash", "trap": "crash"}


def refused(feature: object) -> Unsupported:
    said = feature if isinstance(feature, emulator.Refusal) else emulator.Refusal(str(feature))
    return Unsupported(f"{said}; it needs a GPU", "no_gpu")


def compile_for_emulator(spec: VariantSpec, target: Target, config: DeviceConfig, instance: str = "") -> Built:
    """A build whose PTX can be read. ptxas runs too, so that it fails where a build for a GPU would."""
    flags = [*NVCC_FLAGS, *target._replace(ptx=True).gencode(), "--no-compress"]
    spec = replace(spec, flags=emulator.kept_flags(spec.flags))
    options: dict[str, Any] = {"epilogue": instantiation(instance), "read": kernel_signatures}
    try:
        if not has_solve(spec):
            return build_variant(spec, nvcc(), [*flags, "-fatbin", "--keep"], ".fatbin", config, **options)
        flags += [*emulator.PROGRAM_FLAGS, "-Xcompiler", DEBUG_FLAG]
        options = {"linked_c": emulator.cudart_source(), "read": library_signatures}
        return build_variant(spec, nvcc(), flags, ".so", config, **options)
    except VariantError as error:
        if refusal := emulator.refusal_in(str(error)):
            raise refusal from None
        with suppress(NoResult):  # The source is not at fault if it builds for a later card.
            if target.capability == EMULATED_CAPABILITY:
                compile_variant(replace(spec, capability="9.0a"), (9, 0), config, instance)
                said = "; ".join(re.findall(r"\berror *: (.*)", str(error))[:2])
                raise emulator.Refusal(f"what only a later card has ({said})") from None
        raise


def emulated_target(spec: VariantSpec, config: DeviceConfig) -> Target:
    """Beside a GPU it is that card's, so that the code which is checked is the code which is timed."""
    require_nvcc()
    card = first_capability() if config.emulate is not True else None
    wanted = asked_capability(config.build_capability) or card or EMULATED_CAPABILITY
    target = Target(*max((known for known in nvcc_capabilities() if known <= wanted), default=EMULATED_CAPABILITY))
    if emulator_lacks(spec) or target.architecture(spec).endswith("a"):
        raise refused(f"capability {spec.specific or spec.capability}")
    return target


def host_library(config: DeviceConfig, ptx: str | None = None) -> Path:
    """The build of a module's translation to C, or with no `ptx`, of the emulator's runtime."""
    store, compiler = Store(config.cache("builds")), c_compiler()
    if not tool_version(*compiler):
        raise Unsupported("the emulator needs a C compiler; install gcc or clang, or set CC", "not_installed")

    def write(built: Path) -> None:
        with scratch_folder() as folder:
            source = folder / "module.c" if ptx else emulator.RUNTIME_SOURCE
            if ptx:
                source.write_text(emulator.translate(ptx))
            done = subprocess.run(emulator.compile_command(source, built, compiler), capture_output=True, text=True)
        if done.returncode:
            raise Unsupported(f"the emulator's own C {compiler_message(done.stderr)}", "broken_compiler")

    asked = "emulator", ptx, compiler, tool_version(*compiler), cpu_name()
    with store.making(asked):
        return (store.get(asked) or store.put(asked, {}, write=write, suffix=".so")).file


def prefetch(spec: VariantSpec, config: DeviceConfig) -> Path:
    """Make every build that does not depend on the shape. Returns the runtime's."""
    target = emulated_target(spec, config)
    with ThreadPoolExecutor(1) as beside:
        runtime = beside.submit(host_library, config)
        with as_our_errors():
            built = compile_for_emulator(spec, target, config) if spec.source and not spec.jit else None
            for ptx in emulator.embedded_ptx(built.path.read_bytes()) if built else ():
                host_library(config, ptx)
    return runtime.result()


@contextmanager
def as_our_errors(gpu: emulator.Emulator | None = None) -> Iterator[None]:
    """A finding comes first, since whatever followed it may be its effect."""
    error: NoResult | None = None
    try:
        yield
    except emulator.Refusal as refusal:
        error = refused(refusal)
    except emulator.CudaError as rejected:
        is_cards = rejected.code == emulator.COOPERATIVE_LAUNCH_TOO_LARGE
        error = refused(f"so large a launch ({rejected})") if is_cards else VariantError(str(rejected))
    except emulator.KernelStopped:
        pass
    if gpu and (findings := gpu.findings):
        first = findings[0]
        error = error_for(STOPPED_CAUSES.get(first.kind, "sanitizer"), str(first))
        error.at(kind=first.kind, **({"file": Path(first.file).name, "line": first.line} if first.line else {}))
    if error:
        raise error from None


class EmulatedBuffer(Buffer):
    """It has no guards: the emulator knows where it ends."""

    def __init__(
        self, device: "EmulatedDevice", name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype
    ) -> None:
        super().__init__(device, name, role, shape, dtype)
        if device.gpu.gives_up and self.nbytes > BYTES_PER_S * device.gpu.time_limit:
            raise VariantError(f"{name!r} is too large to emulate within the time limit", "time_limit")
        if role in ("input", "output"):
            self.host = np.empty(shape, dtype)
        self._memory = device.gpu.allocate(name, self.nbytes)
        self.address = self._memory.address

    def upload(self, start: int = 0, stop: int | None = None) -> None:
        first, _, _ = slice(start, None).indices(len(self.host_rows(0, None)))
        self.copy_from_host(self.host_rows(start, self.rows if stop is None else stop), first)

    def copy_from_host(self, rows: np.ndarray, start: int = 0) -> None:
        self._copy(self.address + start * self.row_bytes, as_bytes(rows), rows.nbytes)

    def download(self, start: int = 0, stop: int | None = None) -> None:
        first, _, _ = slice(start, None).indices(len(self.host_rows(0, None)))
        rows = self.host_rows(start, stop)
        self._copy(as_bytes(rows), self.address + first * self.row_bytes, rows.nbytes)

    def copy_from(self, source: Buffer, start: int = 0, stop: int | None = None) -> None:
        first, end = start * source.row_bytes, source.nbytes if stop is None else stop * source.row_bytes
        self._copy(self.address, source.address + first, end - first)

    def fill(self, byte: int) -> None:
        if self.nbytes:
            self.device.gpu.fill(self.address, byte, self.nbytes, self.device.emulated_stream)

    def poison(self) -> None:
        self.fill(POISON)
        self._memory.mark(is_set=False)

    def digest(self) -> str:
        return host_digest(self._memory.bytes)

    def guards_intact(self) -> bool:
        return True

    def free(self) -> None:
        self.device.gpu.free(self._memory)

    def _copy(self, target: int | np.ndarray, source: int | np.ndarray, size: int) -> None:
        with as_our_errors(self.device.gpu):
            if size:
                self.device.gpu.copy(target, source, size, self.device.emulated_stream)


class EmulatedKernel(CheckedKernel):
    def __init__(self, device: "EmulatedDevice", kernel: emulator.Kernel, signature: Signature) -> None:
        super().__init__(device, signature, kernel.static_shared, kernel.max_threads)
        self._kernel, kernel.max_dynamic_shared = kernel, emulator.MAX_SHARED

    def resident_clusters(self, block: Extent, cluster: Extent, shared: int = 0) -> int:
        raise refused("clusters")

    def _bound(self, launch: Launch, arguments: Sequence[Any], late: list[Parameter]) -> Callable[..., None]:
        if launch.cluster or launch.dependent:
            raise refused("clusters" if launch.cluster else "dependent launches")
        device, grid, block = self._device, launch.grid, launch.block

        def run(*scalars: Any) -> None:
            self.signature.check(values := (*arguments, *scalars))
            with as_our_errors(device.gpu):
                packed = self._kernel.pack(list(map(argument_bytes, self.signature.parameters, values)))
                stream = device.emulated_stream
                device.gpu.launch(self._kernel, grid, block, packed, launch.shared, stream, launch.cooperative)

        return run

    def _module_handle(self) -> Any:
        raise refused("the driver's handles")


class EmulatedFunction(Function):
    """A function that launches kernels itself."""

    def __init__(self, gpu: emulator.Emulator, program: emulator.Program, signature: Signature) -> None:
        super().__init__(program.library, signature)
        self._gpu, self._program = gpu, program

    def bind(self, *arguments: Any) -> Callable[[], None]:
        call = super().bind(*arguments)

        def run() -> None:
            with as_our_errors(self._gpu):
                self._program.call(call)

        return run


class EmulatedStream:
    """What a host side uses of PyCUDA's."""

    def __init__(self, gpu: emulator.Emulator) -> None:
        self.own = gpu.stream()
        self.wait_for_event, self.synchronize = partial(gpu.wait, self.own), partial(gpu.synchronize, self.own)


class EmulatedDevice(Device):
    name, kind, buffer_class = "CUDA emulator", "emulator", EmulatedBuffer
    multiprocessors, cache_bytes = 20, 4 << 20  # as on a small card, since many kernels launch blocks for each SM

    def __init__(self, spec: VariantSpec, config: DeviceConfig) -> None:
        super().__init__(spec, config)
        self.target = emulated_target(spec, config)
        self.capability = self.target.capability
        self.max_shared_bytes = min(emulator.MAX_SHARED, 1024 * SHARED_KIB.get(self.capability, 48))
        self.emulated_stream: emulator.Stream | None = None
        self._loaded: dict[Path, Any] = {}
        self._logs: dict[Path, str] = {}

    def build(self) -> None:
        self.gpu = emulator.Emulator(prefetch(self.spec, self.config), math.inf, self.multiprocessors)

    def kernel(self, name: str, defines: Mapping[str, Any] | None = None) -> Any:
        spec = self.spec.with_defines(defines or {})
        module_for = partial(host_library, self.config)
        with as_our_errors():
            built, signature = find_kernel(spec, self.target, self.config, name, compile_for_emulator)
            self._logs[built.path] = built.log
            if built.path not in self._loaded:
                self._loaded[built.path] = (
                    emulator.Program(self.gpu, built.path, module_for)
                    if has_solve(spec)
                    else self.gpu.load(module_for(*emulator.embedded_ptx(built.path.read_bytes())))
                )
        if has_solve(spec):
            return EmulatedFunction(self.gpu, self._loaded[built.path], signature)
        return EmulatedKernel(self, self._loaded[built.path].kernels[signature.symbol], signature)

    def stream(self) -> EmulatedStream:
        return EmulatedStream(self.gpu)

    @contextmanager
    def on(self, stream: EmulatedStream | None) -> Iterator[None]:
        previous, self.emulated_stream = self.emulated_stream, stream.own if stream else None
        try:
            yield
        finally:
            self.emulated_stream = previous

    def mark(self) -> emulator.Event:
        return self.gpu.record(self.emulated_stream)

    def graph(self, work: Callable[[], None]) -> Callable[[], None]:
        stream = self.stream()
        self.gpu.begin_capture(stream.own)
        with self.on(stream):
            work()
        graph = self.gpu.end_capture(stream.own)

        def replay() -> None:
            with as_our_errors(self.gpu):
                self.gpu.replay(graph, self.emulated_stream)

        return replay

    def tensor_map(self, *arguments: Any, **options: Any) -> bytes:
        raise refused("TMA")

    def use_pycuda(self) -> Any:
        raise refused("calls to PyCUDA itself")

    def limit_launches(self, seconds: float, gives_up: bool) -> None:
        self.gpu.time_limit, self.gpu.gives_up = seconds, gives_up

    def line_counts(self) -> list[dict[str, Any]]:
        counts = self.gpu.counts.items()
        return [
            {"kernel": name, "file": Path(at.file).name, "line": at.line, **own._asdict()} for (name, at), own in counts
        ]

    def compiler_log(self) -> str:
        return "".join(self._logs.values())

    def facts(self) -> dict[str, Any]:
        return {"capability": dotted(self.capability), "compiler": nvcc_version()}

    def free_bytes(self) -> int:
        return int(psutil.virtual_memory().available) // SHADOW_BYTES

    def synchronize(self) -> None:
        with as_our_errors(self.gpu):
            self.gpu.synchronize()

    def time(self, work: Callable[[], None], hold: bool = False) -> float:
        self.synchronize()
        self.gpu.clear()  # so that the counts are always of the last sample
        return super().time(work)

    def flush_cache(self) -> None:
        pass
