"""Getting ready before a turn, and the quick ways by which inputs reach a variant."""

import socket

import ml_dtypes
import numpy as np
import pytest
from support import SMALL_GEMM, make_case, quick_config, write_gemm_variant

from kernel_ladder.backends.host_arrays import PART_BYTES, copy_values
from kernel_ladder.measure import head_start
from kernel_ladder.measure.channel import receive, send
from kernel_ladder.measure.head_start import HeadStart
from kernel_ladder.measure.runner import run_variant
from kernel_ladder.measure.task import Task
from kernel_ladder.spec.variants import find_variant, read_variant


@pytest.fixture
def made(monkeypatch):
    """The name of each case whose own inputs are made."""
    names, original = [], Task._first_inputs

    def noting(task):
        names.extend([] if task._is_part else [task.case.name])
        return original(task)

    monkeypatch.setattr(Task, "_first_inputs", noting)
    return names


def test_a_run_finds_its_inputs_ready(tmp_path, made):
    write_gemm_variant(tmp_path)
    spec, config = read_variant(tmp_path, "gemm"), quick_config()
    cases = [make_case("gemm", name, **SMALL_GEMM) for name in ("square", "ragged")]
    with HeadStart(spec, config) as early:
        early.get_ready(cases, config, threads=2)
        assert sorted(made) == ["ragged", "square"]
        record = run_variant(spec, cases, config, early.options)
    assert [result.status for result in record.results] == ["ok", "ok"]
    assert len(made) == 2


def test_nothing_is_made_for_a_case_over_its_budget_or_without_memory_to_spare(made, monkeypatch):
    config = quick_config()
    with HeadStart(find_variant(config, "gemm", "cpu"), config) as early:
        early.get_ready([make_case("gemm", "square", m=4096, n=4096, k=4096)], config, threads=1)
        monkeypatch.setattr(head_start, "MEMORY_SHARE", 0)
        early.get_ready([make_case("gemm", "ragged", **SMALL_GEMM)], config, threads=1)
    assert made == []


def test_an_array_is_received_into_the_room_that_it_is_given():
    arrays, room = {"x": np.arange(6.0), "y": np.ones(2)}, np.zeros(6)
    near, far = socket.socketpair()
    with near, far:
        send(near, {}, arrays)
        _, received = receive(far, room=lambda message, name, shape, dtype: room if name == "x" else None)
    assert received["x"] is room
    assert all(np.array_equal(received[name], array) for name, array in arrays.items())


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(0, 3), (1,), (7, PART_BYTES // 9)])
def test_threads_convert_as_numpy_does(shape, dtype):
    source, target = np.random.default_rng(0).random(shape, np.float32), np.empty(shape, dtype)
    copy_values(target, source)
    assert target.tobytes() == source.astype(dtype).tobytes()
