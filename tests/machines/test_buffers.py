"""Every array type, and the guards around it, on each device's buffers."""

import ctypes
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from stand_in_driver import Card, plug_in
from support import quick_config

from kernel_ladder.arrays import as_bytes
from kernel_ladder.backends import cpu, libraries
from kernel_ladder.backends.cuda.gpu import MAX_SPANS, tidy_timeline
from kernel_ladder.backends.device import POISON
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.variant.spec import VariantSpec

FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"]
TYPES = ["float64", "float32", "bfloat16", "float8_e4m3fn", "int64", "uint8", "bool"]
SHAPES = [(), (3, 5)]
SPEC = VariantSpec("", "any", Path(), "numpy", "fp32", pinned=True)


def cpu_buffer(dtype, role="output"):
    return cpu.CpuDevice(SPEC, quick_config()).allocate("x", role, (7,), dtype)


def beyond(buffer, element):
    memory = (ctypes.c_uint8 * buffer.dtype.itemsize).from_address(buffer.at(element).address)
    return np.frombuffer(memory, buffer.dtype)


def round_trip(device, shape, dtype):
    buffer = device.allocate("x", "input", shape, dtype)
    values = np.asarray(np.random.default_rng(0).integers(1, 9, shape)).astype(dtype)
    buffer.host[...] = values
    buffer.upload()
    device.synchronize()
    as_bytes(buffer.host).fill(0)
    buffer.download()
    device.synchronize()
    assert buffer.host.shape == shape
    assert buffer.host.tobytes() == values.tobytes()
    assert buffer.guards_intact()
    return buffer, values


@pytest.mark.parametrize("role", ["input", "output"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_read_past_either_end_gives_nan(dtype, role):
    buffer = cpu_buffer(dtype, role)
    with np.errstate(invalid="ignore"):
        assert all(np.isnan(beyond(buffer, element)[0]) for element in (-2, -1, 7, 8))


def test_the_guards_of_raw_bytes_are_nan_too():
    guard = cpu_buffer("uint8").guard(64)
    with np.errstate(invalid="ignore"):
        assert all(np.isnan(guard.view(dtype)).all() for dtype in (np.float32, np.float16, ml_dtypes.bfloat16))


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("write", ["zero", "nan", "poison", "add", "copy"])
def test_any_write_past_the_end_is_seen(dtype, write):
    buffer, given = cpu_buffer(dtype), cpu_buffer(dtype, "input")
    place = beyond(buffer, 7)
    assert buffer.guards_intact()
    with np.errstate(invalid="ignore"):
        poison = np.full(place.nbytes, POISON, np.uint8).view(dtype)
        place[:] = {"zero": 0, "nan": np.nan, "poison": poison, "add": place + 1, "copy": beyond(given, 7)}[write]
    assert not buffer.guards_intact()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", TYPES)
def test_a_gpu_buffer_holds_any_type(monkeypatch, shape, dtype):
    plug_in(monkeypatch, Card())
    from kernel_ladder.backends.cuda.gpu import GpuDevice

    round_trip(GpuDevice(SPEC, quick_config()), shape, dtype)


def test_a_reshaped_buffer_copies_by_its_own_rows(monkeypatch):
    plug_in(monkeypatch, Card())
    from kernel_ladder.backends.cuda.gpu import GpuDevice

    buffer = GpuDevice(SPEC, quick_config()).allocate("x", "input", (2, 3, 4), "int8")
    buffer.host[...] = 5
    buffer.reshape(-1, 4).upload(2, 4)
    buffer.download()
    assert buffer.host[..., 0].tolist() == [[-1, -1, 5], [5, -1, -1]]


@pytest.mark.parametrize(
    ("view", "complaint"),
    [
        ({"shape": (5, 64)}, "past the buffer's end"),
        ({"start": 8}, "past the buffer's end"),
        ({"strides": (36, 1)}, "multiples of 16 bytes"),
        ({"strides": (1, 64)}, "the last stride must be 1"),
    ],
)
def test_a_tensor_map_that_does_not_fit_its_buffer_is_refused(monkeypatch, view, complaint):
    plug_in(monkeypatch, Card())
    from kernel_ladder.backends.cuda.gpu import GpuDevice

    device = GpuDevice(SPEC, quick_config())
    with pytest.raises(VariantError, match=complaint):
        device.tensor_map(device.allocate("x", "input", (4, 64), "bfloat16"), (2, 8), **view)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["torch", "cupy", "jax"])
def test_a_library_sees_any_type(backend):
    try:
        device = libraries.open_device(replace(SPEC, backend=backend), quick_config())
        device.build()
    except Unsupported as error:
        pytest.skip(str(error))
    for shape in SHAPES:
        for dtype in set(TYPES) - ({"float8_e4m3fn"} if backend == "cupy" else set()):
            buffer, values = round_trip(device, shape, dtype)
            seen = buffer.tensor.double() if backend == "torch" else buffer.array.astype("float32")
            assert seen.tolist() == values.astype("float64").tolist()
            before = buffer.digest()
            buffer.fill(POISON)
            assert buffer.digest() != before
    device.release()


def span(stream, kind, start_ms, end_ms, name="x"):
    return {"stream": stream, "kind": kind, "name": name, "start_ms": start_ms, "end_ms": end_ms}


def test_copies_that_wait_for_the_bus_start_when_it_is_free():
    spans = [span(1, "upload", 0, 1), span(2, "upload", 0.1, 2), span(1, "download", 1.5, 2.5)]
    assert [(one["start_ms"], one["end_ms"]) for one in tidy_timeline(spans)] == [(0, 1), (1, 2), (1.5, 2.5)]


def test_a_long_timeline_joins_neighbours_and_keeps_its_end():
    spans = [span(0, "kernel", step, step + 1, "ab"[step % 2]) for step in range(2 * MAX_SPANS)]
    last = span(0, "download", 2 * MAX_SPANS, 2 * MAX_SPANS + 1)
    assert tidy_timeline([*spans, last]) == [span(0, "kernel", 0, 2 * MAX_SPANS, "a, b"), last]
