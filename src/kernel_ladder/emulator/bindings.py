"""The C runtime's functions and structures, as ctypes sees them. See runtime/state.h."""

import ctypes
from ctypes import c_bool, c_char_p, c_double, c_int64, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

WINDOWS, FIRST_WINDOW, MAX_FINDINGS = 1 << 17, 4, 64
SET = 1  # the state of a byte that has been written


def _fields(*groups: tuple[str, Any]) -> list[tuple[str, Any]]:
    return [(name, kind) for names, kind in groups for name in names.split()]


class RawFinding(ctypes.Structure):
    _fields_ = _fields(
        ("kind access other_access space", c_char_p),
        ("line block thread other_line other_block other_thread buffer offset size length count", c_int64),
    )


class RawOperation(ctypes.Structure):
    _fields_ = _fields(
        ("device concurrent", c_void_p),
        ("concurrent_count first_block", c_uint64),
        ("kernel variables", c_void_p),
        ("parameters", c_char_p),
        ("counts", c_void_p),
        ("parameter_bytes", c_uint64),
        ("grid block", c_uint64 * 3),
        ("dynamic_shared grid_barrier resident_blocks gives_up", c_uint64),
        ("seconds", c_double),
        ("started_blocks finding_count", c_uint64),
        ("ending", RawFinding),
        ("findings", RawFinding * MAX_FINDINGS),
    )


SIGNATURES: dict[str, list[Any]] = {  # the result, then the parameters
    "new_device": [c_void_p],
    "free_device": [None, c_void_p],
    "add_region": [c_uint64, c_void_p, c_uint32, c_void_p, c_void_p, c_uint64, c_bool],
    "free_region": [None, c_void_p, c_uint32],
    "window_at": [c_uint32, c_void_p, c_uint64],
    "run_kernel": [None, ctypes.POINTER(RawOperation)],
    "check_transfer": [None, ctypes.POINTER(RawOperation), c_uint32, c_uint64, c_uint64, c_bool, c_bool],
}


def load_runtime(library: Path) -> ctypes.CDLL:
    runtime = ctypes.CDLL(str(library.absolute()))
    for name, (result, *parameters) in SIGNATURES.items():
        getattr(runtime, name).restype, getattr(runtime, name).argtypes = result, parameters
    return runtime
