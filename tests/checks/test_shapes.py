"""Derived check shapes: wide in one size at a time, and only where the workload means them."""

import numpy as np
import pytest
from judging import F, oracle_of, shown_by, workload

import kernel_ladder as kl


def shapes(made):
    return [tuple(part.shape.values()) for part in oracle_of(made).check_shapes()]


def test_each_size_passes_a_blocks_limit_by_one():
    made = workload(lambda x: x.sum(-1), {"x": "rc"}, {"r": 64, "c": 1024})
    assert {(7, 4097), (1025, 9), (7, 1024)} <= set(shapes(made))
    assert shown_by(oracle_of(made), lambda x: x[:, :1024].sum(-1)) == "plain"


def test_numbers_that_set_no_shape_are_left_alone():
    found = shapes(workload(lambda x: 2 * x, {"x": "n"}, {"n": 100_000, "step": 1000}))
    assert {step for _, step in found} == {1000} and {3, 4097} <= {n for n, _ in found}


def test_a_filter_never_gets_longer_than_its_signal():
    found = shapes(workload(lambda x, w: np.convolve(x, w, "valid"), {"x": "n", "w": "k"}, {"n": 5000, "k": 31}))
    assert all(k <= n for n, k in found) and max(n for n, _ in found) == 8193


def test_sizes_keep_the_factors_that_the_reference_needs():
    found = shapes(workload(lambda x: x.reshape(-1, 24).sum(-1), {"x": "n"}, {"n": 24_000}))
    assert (24,) in found and (4104,) in found


def test_sizes_that_must_be_equal_change_together():
    found = shapes(workload(lambda a, b: a + b, {"a": "m", "b": "n"}, {"m": 4096, "n": 4096}))
    assert (3, 3) in found and (127, 127) in found


def test_a_costly_reference_gets_no_wide_shape_that_it_cannot_afford():
    found = shapes(workload(lambda x: (x[:, None, None] * x[:, None] * x).sum((1, 2)), {"x": "n"}, {"n": 40}))
    assert max(found) == (257,)


def test_a_transforms_length_stays_a_power_of_two():
    found = shapes(workload(lambda x: np.fft.fft(x), {"x": "bn"}, {"b": 16, "n": 1024}))
    assert all(n & (n - 1) == 0 for _, n in found) and {3, 1025} <= {batch for batch, _ in found}


@pytest.mark.parametrize("sizes", [{"r": 1, "c": 300}, {"r": 40, "c": 300}])
def test_a_slip_that_fixes_a_size_is_refused_with_its_line(sizes):
    with pytest.raises(kl.InputError, match=r"no check shape can change c from 300: test_shapes.py, line \d+"):
        shapes(workload(lambda x: x * np.arange(300, dtype=F), {"x": "rc"}, sizes))


def test_a_size_may_be_fixed_on_purpose():
    def reference(x):
        kl.require(x.shape[1] == 300, "c must be 300")
        return 2 * x

    assert {c for _, c in shapes(workload(reference, {"x": "rc"}))} == {300}
