"""Host code that launches its own kernels, on the stand-in for the CUDA runtime."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

from kernel_ladder import emulator
from kernel_ladder.errors import VariantError

SOURCE = Path(__file__).with_name("program.cu")


@pytest.fixture
def program(builds, device):
    return emulator.Program(device, builds.program(SOURCE), builds.module)


def pointer(allocation):
    return ctypes.c_void_p(allocation.address)


@pytest.mark.parametrize("waits", [True, False])
def test_symbols_streams_and_events(program, device, upload, waits):
    values = upload("values", np.arange(100, dtype="i4"))
    assert program.call(program.library.through_streams, pointer(values), 100, waits) == 1
    assert values.bytes.view("i4").tolist() == list(range(1, 200, 2))
    assert {(one.kind, one.buffer) for one in device.findings} == (set() if waits else {("race", "cudaMalloc #1")})


def test_cubs_scan_is_right_and_not_accused(program, device, upload):
    numbers = np.random.default_rng(0).integers(0, 1000, 20_000, "i4")
    values = upload("values", numbers)
    program.call(program.library.scan, pointer(values), numbers.size)
    assert np.array_equal(values.bytes.view("i4"), numbers.cumsum())
    assert list(map(str, device.findings)) == []


def test_an_error_is_the_programs_to_see_and_is_raised_if_it_does_not_look(program):
    program.library.too_many_threads.restype = ctypes.c_char_p
    assert program.call(program.library.too_many_threads, True) == b"cudaErrorInvalidValue"
    with pytest.raises(emulator.CudaError, match="scale: 2048 threads in a block is past its limit of 1024"):
        program.call(program.library.too_many_threads, False)


def test_a_host_pointer_in_a_kernel(program, device):
    program.call(program.library.host_pointer)
    assert [finding.kind for finding in device.findings] == ["invalid_address"]


def test_a_stopped_kernel_raises_before_the_program_can_exit(program, device, upload):
    device.time_limit = 0.05
    with pytest.raises(emulator.KernelStopped, match="in spin, thread 0 of block 0 was still running"):
        program.call(program.library.exits_on_error, pointer(upload("flag", np.zeros(1, "i4"))))


def test_each_program_has_its_own_static_variables(builds):
    for _ in range(2):
        program = emulator.Program(emulator.Emulator(builds.runtime()), builds.program(SOURCE), builds.module)
        assert program.call(program.library.clear_lazily_allocated) == 0


def test_the_device_has_capability_8(program):
    assert program.call(program.library.capability) == 80


def test_modules_can_be_built_before_the_program_is_loaded(builds, device):
    built = builds.program(SOURCE)
    modules = {ptx: builds.module(ptx) for ptx in emulator.embedded_ptx(built.read_bytes())}
    program = emulator.Program(device, built, modules.__getitem__)
    assert program.call(program.library.capability) == 80


def test_calls_of_libraries_are_refused_by_name(builds, device, tmp_path):
    source = tmp_path / "library.cu"
    source.write_text('extern "C" int cublasSgemm_v2();\nvoid solve() { cublasSgemm_v2(); cudaFreeArray(0); }')
    with pytest.raises(emulator.Refusal, match=r"does not support cublasSgemm, cudaFreeArray$"):
        emulator.Program(device, builds.program(source, ["-lcublas"]), builds.module)


@pytest.mark.parametrize(("header", "error"), [("cudnn_absent.h", emulator.Refusal), ("mine.h", VariantError)])
def test_a_librarys_missing_header_is_a_refusal(builds, tmp_path, header, error):
    (tmp_path / "a.cu").write_text(f"#include <{header}>")
    with pytest.raises(error, match=header):
        builds.program(tmp_path / "a.cu")
