"""C under gcc's sanitizers: `address` for bad accesses, and `thread` for races. Each is a device of the C back end."""

import ctypes
import os
import re
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kernel_ladder.backends.c import CDevice, c_flags, load_library
from kernel_ladder.backends.cpu import CpuBuffer
from kernel_ladder.backends.device import Device, Role
from kernel_ladder.errors import Unsupported, WrongResult
from kernel_ladder.variant.spec import VariantSpec

ADDRESS, THREAD = "address sanitizer", "thread sanitizer"
UNDEFINED = "undefined behaviour"
OPENMP_ORDER = Path(__file__).with_name("openmp_order.c")
# Calls that order threads in ways that openmp_order.c does not describe.
UNDESCRIBED = re.compile(
    rb"\0(GOMP_\w*(?:task|ordered|doacross|copy|cancel|target|teams)\w*|omp_\w*(?:nest|test)_lock)"
)
# What `malloc` returns is filled with NaNs, so that reading it unset spoils the answer.
ADDRESS_OPTIONS = "detect_leaks=0:malloc_fill_byte=255:max_malloc_fill_size=1048576:allocator_may_return_null=1"
ADDRESS_OPTIONS += ":malloc_context_size=0:quarantine_size_mb=16"  # The defaults slow Python's own start.
FRAME = re.compile(r"^\s+#\d+ (?:0x\S+ in )?.*? (\S+?):(\d+)\b", re.MULTILINE)
RUNTIME_ERROR = re.compile(r"([^/\s]+?):(\d+):\d+: runtime error: (.*)")
ADDRESS_FAULTS = {
    "use-after-poison": "outside the array that it was given",
    "heap-buffer-overflow": "outside the memory that it allocated",
    "stack-buffer-overflow": "past the end of a local array",
    "stack-buffer-underflow": "before the start of a local array",
    "dynamic-stack-buffer-overflow": "outside a local array",
    "global-buffer-overflow": "outside a static array",
    "heap-use-after-free": "in memory that it has freed",
}


@cache
def runtime_library(tool: str) -> str:
    name = f"lib{tool[0]}san.so"
    try:
        path = subprocess.run(["gcc", f"-print-file-name={name}"], capture_output=True, text=True).stdout.strip()
    except OSError:
        path = ""
    if not Path(path).is_absolute():
        raise Unsupported(f"it needs gcc and its {name}, which were not found", "not_installed")
    return path


def sanitizer_environment(tool: str) -> dict[str, str]:
    """Python was not built with the sanitizer, whose library must therefore be loaded first."""
    options = {"ASAN_OPTIONS": ADDRESS_OPTIONS, "TSAN_OPTIONS": "report_thread_leaks=0:halt_on_error=1"}
    options |= {"OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}  # A process with threads must not fork.
    return {"LD_PRELOAD": runtime_library(tool), "CC": "gcc", "CXX": "g++", **options}


def sanitizing_flags(spec: VariantSpec) -> list[str]:
    os.environ.pop("LD_PRELOAD", None)  # A compiler that inherited it would crawl.
    if spec.device == ADDRESS:
        return [*c_flags(spec), "-O1", "-fsanitize=address,undefined"]
    wrapped = re.findall(r"\b(?:GOMP|omp)_\w+", OPENMP_ORDER.read_text())
    order = [str(OPENMP_ORDER), "-fopenmp", f"-Wl,{','.join(f'--wrap={name}' for name in wrapped)}"]
    return [*c_flags(spec), "-O1", "-fsanitize=thread", *order]


class ExactBuffer(CpuBuffer):
    """The first byte past either end is out of bounds."""

    def __init__(self, device: Device, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(device, name, role, shape, dtype)
        self._mark("poison")

    def guards_intact(self) -> bool:
        return True

    def free(self) -> None:
        self._mark("unpoison")

    def _mark(self, how: str) -> None:
        for guard in self._guards:
            mark = ctypes.CDLL(None)[f"__asan_{how}_memory_region"]
            mark(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(guard.size))


class SanitizedDevice(CDevice):
    def build(self) -> None:
        if self.spec.device == ADDRESS:
            self.buffer_class = ExactBuffer
        super().build()

    def flush_cache(self) -> None:
        pass

    def facts(self) -> dict[str, Any]:
        return {}

    @property
    def flags(self) -> list[str]:
        return sanitizing_flags(self.spec)

    def _open(self, built: Path) -> ctypes.CDLL:
        if self.spec.device == THREAD and (call := UNDESCRIBED.search(built.read_bytes())):
            raise Unsupported(f"the race check does not support OpenMP's {call[1].decode()}", "not_installed")
        return load_library(built)


def finding(printed: str, sources: Mapping[str, str]) -> WrongResult | None:
    """The first report that names a line of the variant's."""
    own_files = {re.sub(r"[^\w.-]", "_", Path(name).name): Path(name).name for name in sources}  # as they are built

    def places(text: str) -> list[tuple[str, int]]:
        return [(name, int(line)) for path, line in FRAME.findall(text) if (name := own_files.get(Path(path).name))]

    for report in re.split(r"(?:ERROR: Address|WARNING: Thread)Sanitizer: ", printed)[1:]:
        kind, (access, *others) = report.split()[0], report.split("\n\n")
        if not (own := places(access)) or kind in ("SEGV", "FPE", "ILL", "BUS", "stack-overflow"):
            continue
        file, line = own[0]
        found = re.search(r"(read|write) of size (\d+)", access, re.IGNORECASE)
        does = f"a {found[1].lower()} of {found[2]} bytes" if found else "an access"
        if kind == "data":
            other = next((f" at {name}, line {number}" for name, number in places(others[0])), "")
            kind, said = "race", f"{does} races with another thread's access{other}"
        elif kind in ADDRESS_FAULTS:
            kind, said = "freed" if "free" in kind else "out_of_bounds", f"{does} {ADDRESS_FAULTS[kind]}"
        else:
            kind, said = "bad_access", f"the address sanitizer reports {report.partition(' on ')[0].splitlines()[0]}"
        return WrongResult(f"{file}, line {line}: {said}", "sanitizer").at(kind=kind, file=file, line=line)
    return None


def undefined_behaviour(printed: str) -> list[str]:
    found = RUNTIME_ERROR.search(printed)
    return [f"{UNDEFINED}: {found[1]}, line {found[2]}: {found[3]}"] if found else []


def overflow(printed: str) -> WrongResult | None:
    """For a run that then went wrong. In any other it is only a note."""
    for file, line, said in RUNTIME_ERROR.findall(printed):
        if said.startswith("signed integer overflow"):
            reason = f"{file}, line {line}: {said}, and it goes wrong after that"
            return WrongResult(reason, "sanitizer").at(kind="overflow", file=file, line=int(line))
    return None
