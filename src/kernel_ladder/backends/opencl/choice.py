"""Which OpenCL devices there are, what each is called in a record, and which ones `opencl_devices` picks."""

import json
import sys
from typing import Any

import pyopencl as cl

from kernel_ladder.backends.cpu import cpu_name
from kernel_ladder.backends.device import DeviceKind
from kernel_ladder.errors import LadderError, Unsupported

DEFAULT_ORDER = ("gpu", "cpu", "emulator")


def find_nvidia_gpu(name: str) -> tuple[str | None, dict[str, Any] | None]:
    """The PCI address and the limits of the first GPU with this name, if CUDA lists one. It opens no context."""
    try:
        from kernel_ladder.backends.cuda.driver import Card

        card = next(card for card in Card.all() if card.name == name)
    except (ImportError, RuntimeError, LadderError, StopIteration):
        return None, None
    return card.pci_bus_id, card.limits()


def all_devices() -> list[Any]:
    """One of each model under each runtime: the loader lists a runtime once for every file that names it."""
    found: dict[tuple[str, str], Any] = {}
    for platform in _or_none(cl.get_platforms):
        for device in _or_none(platform.get_devices):
            found.setdefault((platform.name, hardware_name(device)), device)
    return list(found.values())


def kind_of(device: Any) -> DeviceKind:
    if "Emulation" in device.platform.name or "Oclgrind" in device.platform.name:
        return "emulator"
    if is_fpga(device):
        return "fpga"
    return "cpu" if device.type & cl.device_type.CPU else "gpu"


def is_fpga(device: Any) -> bool:
    return "FPGA" in device.platform.name


def hardware_name(device: Any) -> str:
    """The name that the other back ends give the same hardware, since peers are matched by it."""
    return cpu_name() if kind_of(device) == "cpu" else device.name.strip()


def pick(wanted: list[str], devices: list[Any]) -> dict[str, Any]:
    """Devices by their names in the record. A word that matches none maps to None, and becomes a skip."""
    if not wanted:
        # A GPU that shares the host's memory is the small one of a machine that has two.
        best = min(devices, key=lambda device: (DEFAULT_ORDER.index(kind_of(device)), device.host_unified_memory))
        return {hardware_name(best): best}
    picked: dict[str, Any] = {}
    for word in wanted:
        matching = [device for device in devices if _matches(word.casefold(), device)]
        if not matching:
            picked[word] = None
        for device in matching:
            if device not in picked.values():
                name = hardware_name(device)
                picked[f"{name} ({device.platform.name})" if name in picked else name] = device
    return picked


def usable_devices() -> list[Any]:
    devices = [device for device in all_devices() if not is_fpga(device)]
    if not devices:
        raise Unsupported(
            "no OpenCL device was found; install your GPU's OpenCL driver, "
            "or for the CPU run: pip install 'pyopencl[pocl]'",
            "not_installed",
        )
    return devices


def find_device(wanted: list[str], key: str | None) -> tuple[str, Any]:
    devices = usable_devices()
    picked = pick(wanted, devices)
    name = next(iter(picked)) if key is None else key
    if picked.get(name) is None:
        known = "; ".join(f"{hardware_name(one)} ({kind_of(one)}, {one.platform.name})" for one in devices)
        raise Unsupported(f"opencl_devices: no device matches {name!r}; this machine has: {known}", "not_installed")
    return name, picked[name]


def _matches(word: str, device: Any) -> bool:
    if word in ("all", "cpu", "gpu"):
        return word in ("all", kind_of(device))
    return any(word in text.casefold() for text in (hardware_name(device), device.platform.name, device.version))


def _or_none(listing: Any) -> list[Any]:
    try:
        return list(listing())
    except cl.Error:  # OpenCL reports an empty list as an error.
        return []


if __name__ == "__main__":
    print(json.dumps(list(pick(sys.argv[1:], usable_devices()))))
