"""Back ends: each compiles, holds memory, launches and keeps the clock for one kind of device.

A back end is a module with the first two of these functions, and the others where they apply:

    fingerprint(config) -> dict      what a result depends on here; cheap, and starts no device
    open_device(spec, config, key)   a `Device`, or raises `Unsupported`; called only in a worker
    device_keys(config) -> list      the keys of the devices to run on, if it can offer several
    import_libraries(config)         its slow imports, for a worker that is waiting for the GPU; starts no device
"""

from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from kernel_ladder.spec.backend_table import BACKENDS


def backend_module(name: str) -> ModuleType:
    return import_module(f"{__name__}.{BACKENDS[name].module}")


def device_keys(name: str, config: Mapping[str, Any]) -> list[str | None]:
    """The devices that a back end runs on; one that offers no choice has the single key None."""
    module = backend_module(name)
    return module.device_keys(config) if hasattr(module, "device_keys") else [None]
