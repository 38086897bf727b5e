"""Noticing that a host side has replaced one of the harness's functions, such as the clock or the cache flush."""

import sys
from inspect import isfunction
from typing import Any

from kernel_ladder.backends.base import Device
from kernel_ladder.errors import WrongResult

WATCHED = ("kernel_ladder.backends", "kernel_ladder.measure", "kernel_ladder.spec.host")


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


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith(WATCHED)
