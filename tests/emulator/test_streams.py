"""Streams, events, graphs, copies and allocations, through the Python interface."""

import struct

import numpy as np
import pytest

from kernel_ladder.emulator import CudaError


@pytest.fixture
def increment(device, kernels):
    kernel = kernels("features.cu")["increment"]
    return lambda source, target, stream=None: device.launch(
        kernel, 1, 32, struct.pack("2P", source.address, target.address), stream=stream
    )


@pytest.fixture
def buffers(upload):
    return [upload(name, np.zeros(32, "i4")) for name in "abcde"]


def kinds(device):
    return [finding.kind for finding in device.findings]


@pytest.mark.parametrize("order", ["nothing", "event", "early event", "host", "device", "default stream"])
def test_two_streams_race_unless_something_orders_them(device, increment, buffers, order):
    a, b, c, d, e = buffers
    first, second = device.stream(), device.stream()
    early = device.record(first)
    increment(a, b, first)
    {
        "nothing": lambda: None,
        "event": lambda: device.wait(second, device.record(first)),
        "early event": lambda: device.wait(second, early),
        "host": lambda: device.synchronize(first),
        "device": device.synchronize,
        "default stream": lambda: increment(d, e),
    }[order]()
    increment(b, c, second)
    assert kinds(device) == (["race"] if order in ("nothing", "early event") else [])


@pytest.mark.parametrize("blocking", [True, False])
def test_only_a_blocking_stream_is_ordered_with_a_copy_on_the_default_one(device, increment, buffers, blocking):
    increment(*buffers[:2], device.stream(blocking))
    device.copy(np.empty(32, "i4"), buffers[1].address, 128, host_waits=True)
    assert kinds(device) == ["race"] * (not blocking)
    for finding in device.findings:
        assert finding.file.endswith("features.cu")
        assert str(finding).startswith(
            "a copy to the host in the default stream reads byte 0 of 'b', "
            "which thread 0 of block 0 of increment in stream 1 writes at features.cu, line"
        )


def test_every_stream_that_reads_must_be_waited_for(device, increment, buffers):
    source, *targets = buffers
    for forgotten in range(len(targets)):
        streams = [device.stream(blocking=False) for _ in targets]
        for stream, target in zip(streams, targets, strict=True):
            increment(source, target, stream)
        for stream in streams[:forgotten] + streams[forgotten + 1 :]:
            device.wait(None, device.record(stream))
        device.fill(source.address, 0, 128)
        assert [finding.other.stream for finding in device.findings] == [streams[forgotten].number]
        device.synchronize()
        device.clear()


@pytest.mark.parametrize("start", [128, 124])
def test_a_fill_races_only_where_it_overlaps(device, increment, upload, buffers, start):
    wide = upload("wide", np.zeros(64, "i4"))
    device.fill(wide.address + start, 0, 128, device.stream())
    increment(wide, buffers[0], device.stream())
    assert [finding.offset for finding in device.findings] == [124] * (start == 124)


@pytest.mark.parametrize("joins", [True, False])
def test_a_graph_runs_only_when_replayed_and_keeps_its_branches_apart(device, increment, buffers, joins):
    a, b, c, *_ = buffers
    main, side = device.stream(), device.stream()
    device.begin_capture(main)
    device.wait(side, device.record(main))
    increment(a, b, side)
    if joins:
        device.wait(main, device.record(side))
    increment(b, a, main)
    device.wait(main, device.record(side))
    graph = device.end_capture(main)
    assert not a.bytes.any()
    for _ in range(3):
        device.replay(graph)
    increment(a, c)
    assert c.bytes.view("i4").tolist() == [7] * 32
    assert set(kinds(device)) == (set() if joins else {"race"})


def test_unset_bytes_stay_unset_through_a_copy(device, increment, buffers):
    a, b, *_ = buffers
    device.copy(a.address + 64, device.allocate("fresh", 64).address, 64)
    assert a.is_set().tolist() == [True] * 64 + [False] * 64
    increment(a, b)
    assert [(finding.kind, finding.buffer, finding.offset) for finding in device.findings] == [("unset", "a", 64)]


def test_freed_memory_is_named(device, increment, buffers):
    device.free(buffers[0])
    increment(*buffers[:2])
    assert [(finding.kind, finding.buffer) for finding in device.findings] == [("freed", "a")]


def test_a_copy_past_the_end_is_rejected(device, buffers):
    with pytest.raises(CudaError, match="129 bytes at byte 0 of 'a', which has 128"):
        device.copy(buffers[0].address, np.zeros(129, "u1"), 129)


def test_kernels_reach_mapped_memory(device, increment):
    memory = np.arange(32, dtype="i4")
    increment(*[device.map("pinned", memory)] * 2)
    assert (memory.tolist(), device.findings) == (list(range(1, 33)), [])
