"""Getting ready before a turn, and the quick ways by which inputs reach a variant."""

import socket

import ml_dtypes
import numpy as np
import pytest
from support import SMALL_GEMM, make_case, quick_config, write_gemm_variant

from kernel_ladder.arrays import PART_BYTES, copy_values, layout_of, mapped_arrays, write_arrays
from kernel_ladder.measure.channel import Channel
from kernel_ladder.measure.engine import Engine
from kernel_ladder.measure.sanitizing import Sanitizing
from kernel_ladder.variant.finding import find_variant, read_variant
from kernel_ladder.workload.oracle import Oracle


@pytest.fixture
def made(monkeypatch):
    """The name of each case whose own inputs are made."""
    names, original = [], Oracle._first_inputs

    def noting(oracle):
        names.extend([] if oracle._is_part else [oracle.case.name])
        return original(oracle)

    monkeypatch.setattr(Oracle, "_first_inputs", noting)
    return names


def test_nothing_is_made_for_a_case_over_its_budget(made):
    config = quick_config()
    case = make_case("gemm", "square", m=4096, n=4096, k=4096)
    [record] = Engine(config).measure([find_variant(config, "gemm", "cpu")], [case])
    assert (record.worst.cause, made) == ("over_budget", [])


def test_a_source_that_does_not_compile_is_compiled_once(tmp_path, monkeypatch):
    (tmp_path / "cc").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\nexec cc "$@"')
    (tmp_path / "cc").chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    spec = read_variant(write_gemm_variant(tmp_path / "mine", "not C", 'flags = ["-DITS_OWN"]'))
    [record] = Engine(quick_config()).measure([spec], [make_case("gemm", **SMALL_GEMM)])
    assert (record.worst.fault["file"], record.worst.fault["line"]) == ("kernel.c", 6)
    assert (tmp_path / "calls").read_text().count("-DITS_OWN") == 1


def test_an_array_is_received_into_the_room_that_it_is_given():
    arrays, room = {"x": np.arange(6.0), "y": np.ones(2)}, np.zeros(6)
    near, far = socket.socketpair()
    with near, far:
        Channel(near).send(b"", arrays)
        _, received = Channel(far).receive(room=lambda message, name, shape, dtype: room if name == "x" else None)
    assert received["x"] is room
    assert all(np.array_equal(received[name], array) for name, array in arrays.items())


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(0, 3), (1,), (7, PART_BYTES // 9)])
def test_threads_convert_as_numpy_does(shape, dtype):
    source, target = np.random.default_rng(0).random(shape, np.float32), np.empty(shape, dtype)
    copy_values(target, source)
    assert target.tobytes() == source.astype(dtype).tobytes()


def test_stored_arrays_come_back_as_they_were(tmp_path):
    arrays = {
        "scalar": np.array(3),
        "none": np.empty((0, 3)),
        "line": np.arange(16, dtype=np.float32),
        "turned": np.arange(6.0).reshape(2, 3).T,
        "narrow": np.ones(3, ml_dtypes.bfloat16),
        "swapped": np.arange(3, dtype=">i4"),
    }
    write_arrays(arrays, tmp_path / "stored")
    mapped_arrays(tmp_path / "stored", layout_of(arrays))["line"][:] = 0
    found = mapped_arrays(tmp_path / "stored", layout_of(arrays))
    assert layout_of(found) == layout_of(arrays)
    assert all(np.array_equal(found[name], array) for name, array in arrays.items())


@pytest.mark.parametrize(("workload", "sizes"), [("normalize", {"count": 999}), ("gemm", SMALL_GEMM)])
def test_an_answer_is_not_made_ahead_for_a_check_that_never_looks_at_it(tmp_path, monkeypatch, workload, sizes):
    monkeypatch.setattr("kernel_ladder.workload.input_sets.WORTH_STORING_S", -1)
    for _ in range(2):  # The self-test needs the answers, and the second time it is stored.
        oracle = Oracle(make_case(workload, **sizes), quick_config(cache_dir=str(tmp_path)))
        oracle.prefetch()
    assert bool(oracle._expected) == (workload == "gemm")


def test_findings_that_were_stored_ahead_are_raised_with_no_further_run(tmp_path, monkeypatch):
    spec = read_variant(write_gemm_variant(tmp_path / "mine", "volatile float past = a[rows * k]"))
    config, cases = quick_config(cache_dir=str(tmp_path / "cache")), [make_case("gemm", **SMALL_GEMM)]
    Engine(config).sanitize(spec, cases)
    monkeypatch.setattr(Sanitizing, "run", None)
    [record] = Engine(config).measure([spec], cases)
    assert (record.worst.cause, record.worst.fault["kind"]) == ("sanitizer", "out_of_bounds")
