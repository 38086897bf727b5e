"""Large cases are checked in pieces. Here, a lowered threshold makes small ones large."""

import numpy as np
import pytest
import scipy.special
from judging import F, oracle_of, shown_by, workload

import kernel_ladder as kl
from kernel_ladder.arrays import InParts
from kernel_ladder.workload import large

SIZES = {"r": 1000, "c": 100}


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    for module in ("workload", "workload.input_sets"):
        monkeypatch.setattr(f"kernel_ladder.{module}.LARGE", 50_000)
    monkeypatch.setattr("kernel_ladder.workload.oracle.MOST_SEARCHED", 40_000)
    monkeypatch.setitem(large.PIECE_ELEMENTS, "numpy", 3000)
    monkeypatch.setattr(large, "SAMPLE_ELEMENTS", 20_000)


def test_independent_rows_are_answered_a_few_at_a_time():
    seen = []

    def reference(x, w):
        seen.append(len(x))
        return scipy.special.softmax(x * w, -1)

    oracle = oracle_of(workload(reference, {"x": "rc", "w": "c"}, SIZES, check_shapes=()))
    x, w = oracle.inputs(1).values()
    right = scipy.special.softmax(x * w, -1)
    assert oracle.self_test("fp32") == [] and oracle.check(1, {"output": right}, "fp32") < 1e-5
    assert max(seen) == 200 and np.shares_memory(x, oracle.inputs(0)["x"])
    right[997, 3] = 0.5
    with pytest.raises(kl.WrongResult, match=r"output\[997, 3\] is 0.5.* 1 of 100,000"):
        oracle.check(1, {"output": right}, "fp32")


@pytest.mark.parametrize(
    "reference",
    [lambda x: x / np.abs(x).max(), lambda x: x.cumsum(0), lambda x: x + np.arange(len(x))[:, None], lambda x: x[::-1]],
)
def test_rows_that_depend_on_others_are_answered_as_a_whole(reference):
    oracle = oracle_of(workload(reference, {"x": "rc"}, SIZES))
    assert not isinstance(oracle.expected(0)["output"], InParts)
    assert shown_by(oracle, reference) is None


def test_a_gathers_table_is_neither_widened_nor_copied():
    tables = []

    def inputs(self, rng):
        return {"table": rng.standard_normal((self.r, self.c), F), "ids": rng.integers(self.r, size=5)}

    def reference(table, ids):
        tables.append(table)
        return table[ids]

    oracle = oracle_of(workload(reference, inputs, SIZES))
    assert shown_by(oracle, lambda table, ids: table[ids]) is None
    whole = [table for table in tables if table.shape == (1000, 100)]
    assert [np.shares_memory(table, oracle.inputs(number)["table"]) for number, table in enumerate(whole)] == [True] * 2


def test_a_reference_may_still_write_to_its_large_input():
    def reference(x):
        x[0] += x[-1]
        return x

    oracle = oracle_of(workload(reference, {"x": "rc"}, SIZES, dtype=np.float64))
    assert shown_by(oracle, reference) is None


@pytest.mark.parametrize("is_on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_an_answer_stays_where_pytorch_made_it(monkeypatch, is_on_gpu):
    pytest.importorskip("torch")
    monkeypatch.setattr("kernel_ladder.workload.torch_reference.LARGE", 50_000)
    if not is_on_gpu:
        monkeypatch.setattr("kernel_ladder.workload.torch_reference._is_worth_keeping", lambda value: True)
    made = workload(lambda x: x.softmax(0), {"x": "rc"}, SIZES, reference_backend="torch", check_shapes=(), stress=())
    oracle = oracle_of(made)
    assert isinstance(oracle.expected(0)["output"], InParts)
    for precision in ("fp32", "bf16"):
        assert shown_by(oracle, lambda x: scipy.special.softmax(x, 0), precision) is None
        assert shown_by(oracle, lambda x: scipy.special.softmax(x, 1), precision) == "plain"
