"""Back ends: each compiles, holds memory, launches and keeps the clock for one kind of device.

A back end is a line in `BACKENDS`, and a module with the first two of these functions and the others where they apply:

    fingerprint(backend, config) -> dict   what a result depends on here; cheap, and starts no device
    open_device(spec, config)              a `Device`, or raises `Unsupported`; called only in a worker
    prefetch(spec, config)                 its slow imports and builds, ahead of `open_device`; starts no device
    wake()                                 the slow part of `open_device`, on a thread beside `prefetch`
    device_keys(config) -> list            the devices to run on, if it can offer several
    device_variables(spec) -> dict         the variables that the spec's worker needs from its start
"""

from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Literal, NamedTuple

from kernel_ladder.backends.extras import package_versions
from kernel_ladder.config import Config, DeviceConfig
from kernel_ladder.errors import Unsupported
from kernel_ladder.files import content_key

if TYPE_CHECKING:
    from kernel_ladder.variant.spec import VariantSpec

EMULATOR = "emulator"  # as a spec's `device`: that of CUDA, or Triton's interpreter


class Backend(NamedTuple):
    module: str
    gpu: Literal["never", "if any", "needed"]
    source: str | None = None  # the usual name of the kernel file
    library: str = "numpy"  # whose arrays a host side gets


BACKENDS = {
    "c": Backend("c", "never", "kernel.c"),
    "cuda": Backend("cuda", "needed", "kernel.cu"),
    "opencl": Backend("opencl", "if any", "kernel.cl"),
    "openacc": Backend("openacc", "if any", "kernel.c"),
    "fpga": Backend("fpga", "never", "kernel.cl"),
    "numpy": Backend("libraries", "never"),
    "torch": Backend("libraries", "needed", library="torch"),
    "torch_cpu": Backend("libraries", "never", library="torch"),
    "jax": Backend("libraries", "needed", library="jax"),
    "jax_cpu": Backend("libraries", "never", library="jax"),
    "cupy": Backend("libraries", "needed", library="cupy"),
}
PYTHON_BACKENDS = tuple(name for name, backend in BACKENDS.items() if backend.source is None)
# For a variant that is one file, by its suffix. The first is the default.
FILE_BACKENDS = {
    ".c": ("c", "openacc"),
    ".cpp": ("c",),
    ".cc": ("c",),
    ".cxx": ("c",),
    ".cu": ("cuda",),
    ".py": PYTHON_BACKENDS,
}


def backend_module(name: str) -> ModuleType:
    return import_module(f"{__name__}.{BACKENDS[name].module}")


def machine_key(name: str, config: DeviceConfig) -> str:
    """What this machine offers a back end."""
    found = backend_module(name).fingerprint(name, config)
    return content_key(found, package_versions("numpy", "ml-dtypes"), config.guard_bytes)


def device_keys(name: str, config: DeviceConfig) -> list[str | None]:
    """The devices that the config picks. A back end that offers no choice has the single key None."""
    module = backend_module(name)
    return module.device_keys(config) if hasattr(module, "device_keys") else [None]


def on_each_device(spec: "VariantSpec", config: Config) -> list["VariantSpec"]:
    return [spec] if spec.device else [replace(spec, device=key) for key in devices_for(spec, config)]


def devices_for(spec: "VariantSpec", config: Config) -> list[str | None]:
    from kernel_ladder.backends.cuda import emulator_lacks
    from kernel_ladder.backends.cuda.cards import inventory

    stands_in = config.emulate == "auto" and not (config.require_gpu or inventory()["gpus"] or emulator_lacks(spec))
    if (stands_in or config.emulate is True) and is_emulable(spec):
        return [EMULATOR]
    return device_keys(spec.backend, config)


def can_run(spec: "VariantSpec", config: Config) -> bool:
    """False where it has neither the GPU that it needs nor the emulator."""
    return not missing_gpu(on_each_device(spec, config)[0])


def is_emulable(spec: "VariantSpec") -> bool:
    """Whether it has CUDA or Triton kernels of its own."""
    from kernel_ladder.variant.spec import imports_package

    return bool(spec.source) if spec.backend == "cuda" else spec.backend == "torch" and imports_package(spec, "triton")


def device_variables(spec: "VariantSpec") -> dict[str, str]:
    """What its worker must have from its very start."""
    module = backend_module(spec.backend)
    return module.device_variables(spec) if hasattr(module, "device_variables") else {}


def takes_cpu_too(spec: "VariantSpec") -> bool:
    """A `solve` over PyTorch or JAX runs on the CPU where there is no GPU."""
    is_portable = BACKENDS[spec.backend].library in ("torch", "jax") and bool(spec.script or spec.function)
    return BACKENDS[spec.backend].gpu != "needed" or is_portable


def is_on_gpu(spec: "VariantSpec") -> bool:
    """Whether it is one for an NVIDIA GPU that will not take the CPU here."""
    from kernel_ladder.backends.cuda.cards import inventory

    is_for_gpu = BACKENDS[spec.backend].gpu == "needed" and spec.device != EMULATOR
    return is_for_gpu and (bool(inventory()["gpus"]) or not takes_cpu_too(spec))


def warm_imports(spec: "VariantSpec") -> list[str]:
    """The modules that its workers can share, each with its `warm_up()` done, if it has one.

    JAX reads its settings as it is imported, so each worker imports its own.
    """
    backend = BACKENDS[spec.backend]
    names = [backend_module(spec.backend).__name__]
    names += [f"{__name__}.build"] * bool(backend.source) + ["torch"] * (backend.library == "torch")
    if spec.device == EMULATOR:
        names += [f"{__name__}.{'cuda.emulated' if spec.backend == 'cuda' else 'triton_interpreter'}"]
    if is_on_gpu(spec) and not missing_gpu(spec):
        own = {"cuda": [f"{__name__}.cuda.pycuda_device"], "torch": ["torch._inductor.compile_fx", "triton"]}
        names += [f"{__name__}.cuda.gpu", *own.get(spec.backend, ())]
    return names if is_on_gpu(spec) or spec.device else [*names, f"{__name__}.cpu"]


def missing_gpu(spec: "VariantSpec") -> Unsupported | None:
    """Why it cannot run here, where no worker is needed to find that out."""
    from kernel_ladder.backends.cuda import emulator_lacks, require_gpu

    try:
        if is_on_gpu(spec):
            require_gpu(spec.backend)
    except Unsupported as absence:
        return absence.reworded(f"{absence} ({lack})") if (lack := emulator_lacks(spec)) else absence
    return None
