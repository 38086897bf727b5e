"""Runs CUDA on the CPU, from the compiler's PTX, and checks every access. See docs/emulator.md."""

from kernel_ladder.emulator.builds import (
    PROGRAM_FLAGS,
    RUNTIME_FOLDER,
    RUNTIME_SOURCE,
    compile_command,
    cudart_source,
    kept_flags,
    refusal_in,
)
from kernel_ladder.emulator.cudart import embedded_ptx
from kernel_ladder.emulator.device import MAX_SHARED, Allocation, Emulator, Kernel, Module
from kernel_ladder.emulator.errors import COOPERATIVE_LAUNCH_TOO_LARGE, CudaError, KernelStopped, Refusal
from kernel_ladder.emulator.findings import Actor, Counts, Finding
from kernel_ladder.emulator.program import Program
from kernel_ladder.emulator.ptx import Line
from kernel_ladder.emulator.streams import Event, Graph, Stream
from kernel_ladder.emulator.translate import translate

__all__ = [
    "COOPERATIVE_LAUNCH_TOO_LARGE",
    "MAX_SHARED",
    "PROGRAM_FLAGS",
    "RUNTIME_FOLDER",
    "RUNTIME_SOURCE",
    "Actor",
    "Allocation",
    "Counts",
    "CudaError",
    "Emulator",
    "Event",
    "Finding",
    "Graph",
    "Kernel",
    "KernelStopped",
    "Line",
    "Module",
    "Program",
    "Refusal",
    "Stream",
    "compile_command",
    "cudart_source",
    "embedded_ptx",
    "kept_flags",
    "refusal_in",
    "translate",
]
