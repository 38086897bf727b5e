"""kernel-ladder devices"""

import json
from typing import Annotated, Any

import typer

from kernel_ladder.backends import device_keys
from kernel_ladder.backends.missing import find_missing
from kernel_ladder.cli import options
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.measure.isolation import machine_to_itself
from kernel_ladder.measure.worker import Worker
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import list_variants

# A back end that shows each kind of device at its best.
SURVEYED = {"numpy": "CPU", "cuda": "CUDA", "opencl": "OpenCL"}
FACTS = {
    "capability": ("compute capability", "{}"),
    "built_for": ("kernels built for", "{}"),
    "multiprocessors": ("multiprocessors", "{}"),
    "threads": ("threads", "{}"),
    "memory_bytes": ("memory", "{:,} bytes"),
    "max_clock_mhz": ("highest clock", "{:.0f} MHz"),
    "max_threads_per_block": ("threads in a block", "up to {}"),
    "max_shared_bytes": ("shared memory", "up to {:,} bytes a block"),
    "driver": ("driver", "{}"),
    "runtime": ("runtime", "{}"),
    "compiler": ("compiler", "{}"),
    "timer_floor_ms": ("timer's floor", "{:.2g} ms"),
}


def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    changes: options.ConfigChanges = None,
    configfile: options.ConfigFile = None,
) -> None:
    """List this machine's devices, with their limits and measured ceilings, and say what is missing."""
    config = options.command_config(changes, configfile)
    found = survey(config)
    if as_json:
        print(json.dumps(found, indent=1))
        return
    for device in found:
        print(f"{SURVEYED[device['backend']]}: {device.get('name') or device['reason']}")
        for label, text in _lines(device):
            print(f"  {label:<20}{text}")
    missing = find_missing(config)
    print("\nMissing here:" if missing else "\nNothing is missing here.")
    for lack in missing:
        print(f"  {lack.needed_by}: {lack.remedy}")


def survey(config: Config) -> list[dict[str, Any]]:
    specs = list_variants(config)
    found = []
    with machine_to_itself(config):
        for backend in SURVEYED:
            spec = next(spec for spec in specs if spec.backend == backend)
            for key in device_keys(backend, config):
                try:
                    with Worker(spec, config) as worker:
                        worker.open(key)
                        built = worker.ask("build", ceilings=True)
                except (Unsupported, VariantError) as error:
                    found.append({"backend": backend, "reason": str(error)})
                else:
                    facts = {name: value for name, value in built["facts"].items() if name not in ("defines", "flags")}
                    found.append({"backend": backend, "name": built["name"], **facts})
    return found


def _lines(device: dict[str, Any]) -> list[tuple[str, str]]:
    lines = [(label, form.format(device[key])) for key, (label, form) in FACTS.items() if device.get(key) is not None]
    if limits := device.get("limits"):
        rates = [f"{rate / 1e3:,.1f} TFLOP/s {precision}" for precision, rate in limits["gflops"].items()]
        lines.append(("physical limits", ", ".join([f"{limits['gb_s']:,.0f} GB/s", *rates])))
    for name, rate in device.get("ceilings", {}).items():
        what, _, unit = name.partition("_")
        lines.append((f"measured {what}", f"{rate:,.1f} {'GB/s' if unit == 'gb_s' else 'GFLOP/s'}"))
    return lines
