"""Stand-ins for NVIDIA's driver, so that cards and drivers that we do not have can be opened. No kernel runs."""

import ctypes
import os
import sys
import zlib
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from kernel_ladder.backends.cuda import cards as nvml


@dataclass
class Card:
    name: str = "Tesla T4"
    capability: tuple = (7, 5)
    driver: int = 13000
    multiprocessors: int = 40
    clock_khz: int = 1_590_000
    memory_clock_khz: int = 5_001_000
    bus_bits: int = 256
    cache_bytes: int = 4 << 20
    shared_bytes: int = 64 << 10
    true_gb_s: float = 280.0
    free_bytes: int = 1 << 30
    queued: list = field(default_factory=list)  # the names of the kernels that were launched


def plug_in_nvml(monkeypatch, *cards):
    """NVML lists these cards. One that is an exception raises it when it is opened, and likewise a name."""

    def given(value):
        if isinstance(value, Exception):
            raise value
        return value

    usable = next(card for card in cards if isinstance(card, Card))
    answers = {
        "nvmlInit": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "555.42",
        "nvmlSystemGetCudaDriverVersion": lambda: usable.driver,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": lambda index: given(cards[index]),
        "nvmlDeviceGetHandleByPciBusId": lambda address: usable,
        "nvmlDeviceGetName": lambda card: given(card.name),
        "nvmlDeviceGetUUID": lambda card: f"GPU-{[id(one) for one in cards].index(id(card))}-stand-in",
        "nvmlDeviceGetMemoryInfo": lambda card: SimpleNamespace(total=card.free_bytes),
        "nvmlDeviceGetCudaComputeCapability": lambda card: card.capability,
        "nvmlDeviceGetComputeRunningProcesses": lambda card: [1, 2],
    }
    for name in ("ClockInfo", "MaxClockInfo", "CurrentClocksThrottleReasons"):
        answers[f"nvmlDeviceGet{name}"] = lambda *_: given(pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED))
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    uncached = getattr(nvml.inventory, "__wrapped__", nvml.inventory)
    for module in [module for name, module in sys.modules.items() if name.startswith("kernel_ladder.backends")]:
        if hasattr(module, "inventory"):
            monkeypatch.setattr(module, "inventory", uncached)


def plug_in(monkeypatch, card):
    """NVML and the driver's API both show this card. Its memory is the host's."""
    bindings = pytest.importorskip("cuda.bindings.driver")
    plug_in_nvml(monkeypatch, card)
    driver = _Driver(card, bindings.CUresult)
    for name in dir(bindings):
        if name.startswith("cu") and name[2].isupper() and name != "cuGetErrorString":
            monkeypatch.setattr(bindings, name, driver.call(name))
    monkeypatch.setattr(bindings, "cuGetErrorString", lambda status: (0, status.name.lower().encode()))
    monkeypatch.setattr(bindings, "CUDA_VERSION", 12080)
    return driver


def plug_in_everywhere(folder, count):
    """The variables under which every process sees `count` cards, and a CuPy that does nothing.

    Opening card N adds a line to `folder`/N, and NVML lists the processes that did so and still live.
    """
    (folder / "sitecustomize.py").write_text(
        f"import stand_in_driver\nstand_in_driver._plug_in_this_process({str(folder)!r}, {count})"
    )
    (folder / "cupy.py").write_text(
        "from types import SimpleNamespace\n__version__ = '0'\n"
        "def get_default_memory_pool(): return SimpleNamespace(free_all_blocks=lambda: None)"
    )
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), str(Path(__file__).parent)])}


def _plug_in_this_process(folder, count):
    def log():
        return Path(folder, os.environ["CUDA_VISIBLE_DEVICES"])

    def open_context(gpu):
        with log().open("a") as file:
            print(os.getpid(), file=file)

    patches, cards = pytest.MonkeyPatch(), [Card(cache_bytes=4096, free_bytes=16 << 30) for _ in range(count)]
    plug_in(patches, cards[0]).cuDevicePrimaryCtxRetain = open_context
    plug_in_nvml(patches, *cards)
    pynvml.nvmlDeviceGetComputeRunningProcesses = lambda card: [
        pid for pid in set(log().read_text().split()) if Path("/proc", pid).exists()
    ]


class _Driver:
    def __init__(self, card, results):
        self.card, self.results = card, results
        self.memory, self.events, self.now_ms, self.numbers = {}, {}, 0.0, count(1)

    def call(self, name):
        def called(*arguments):
            value = getattr(self, name, lambda *_: None)(*arguments)
            return (value, 0) if isinstance(value, self.results) else (self.results.CUDA_SUCCESS, value)

        return called

    def cuDriverGetVersion(self):
        return self.card.driver

    def cuDeviceGetName(self, length, gpu):
        return self.card.name.encode().ljust(length, b"\0")

    def cuDeviceGetPCIBusId(self, length, gpu):
        return b"0000:00:04.0\0"

    def cuDeviceGetAttribute(self, attribute, gpu):
        card = self.card
        return {
            "COMPUTE_CAPABILITY_MAJOR": card.capability[0],
            "COMPUTE_CAPABILITY_MINOR": card.capability[1],
            "MULTIPROCESSOR_COUNT": card.multiprocessors,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": card.shared_bytes,
            "MAX_THREADS_PER_BLOCK": 1024,
            "CLOCK_RATE": card.clock_khz,
            "MEMORY_CLOCK_RATE": card.memory_clock_khz,
            "GLOBAL_MEMORY_BUS_WIDTH": card.bus_bits,
            "L2_CACHE_SIZE": card.cache_bytes,
        }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuMemGetInfo(self, *_):
        return self.card.free_bytes

    cuDeviceTotalMem = cuMemGetInfo

    def cuMemAlloc(self, nbytes):
        too_large = nbytes > self.card.free_bytes
        return self.results.CUDA_ERROR_OUT_OF_MEMORY if too_large else self.cuMemHostAlloc(nbytes, 0)

    def cuMemHostAlloc(self, nbytes, flags):
        memory = ctypes.create_string_buffer(nbytes)
        self.memory[ctypes.addressof(memory)] = memory
        return ctypes.addressof(memory)

    def cuMemHostGetDevicePointer(self, address, flags):
        return address

    def cuMemsetD8Async(self, address, byte, nbytes, stream):
        ctypes.memset(address, byte, nbytes)

    def cuMemcpyHtoD(self, target, source, nbytes, stream=None):
        ctypes.memmove(target, source, nbytes)
        self.now_ms += nbytes / 10e6

    cuMemcpyDtoH = cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = cuMemcpyDtoDAsync = cuMemcpyHtoD

    def cuModuleGetFunction(self, module, name):
        return name.decode()

    def cuLaunchKernel(self, name, *launch):
        self.card.queued.append(name)
        if name == "harness_digest":
            address, nbytes, total = launch[-2][0]
            ctypes.c_uint64.from_address(total).value = zlib.crc32(ctypes.string_at(address, nbytes))
        read = 16 * launch[-2][0][1] if name == "harness_flush" else 0
        self.now_ms += read / self.card.true_gb_s / 1e6 or 10.0

    def cuEventCreate(self, flags):
        return next(self.numbers)

    def cuEventRecord(self, event, stream):
        self.events[event] = self.now_ms

    def cuEventElapsedTime(self, start, stop):
        return self.events[stop] - self.events[start]
