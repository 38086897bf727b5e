import numpy as np
import pytest

from kernel_ladder.errors import WrongResult
from kernel_ladder.workload.compare import compare

TASK = 1 << 21  # elements that one thread takes

WANT = np.random.default_rng(0).uniform(1, 2, (6, 6))


def changed(index, value):
    got = WANT.astype(np.float32)
    got[index] = value
    return got


@pytest.mark.parametrize(
    ("got", "message"),
    [
        (changed(-1, 9), r"output\[5, 0\] is 9, expected .*6 of 36.*last row only"),
        (changed((..., slice(4, None)), 9), "last 2 columns only"),
        (changed((2, 3), np.inf), r"output\[2, 3\] is inf.*NaN or infinity"),
        (changed((2, slice(3)), [9, 9, np.nan]), "3 of 36 elements are wrong: 1 NaN or infinity"),
        (changed(0, np.uint32(0xFFFFFFFF).view(np.float32)), "never written"),
        (changed(..., 0), "all zeros"),
        (WANT.T.astype(np.float32), "transposed"),
        (WANT.astype(np.float16), "lower precision"),
    ],
)
def test_a_wrong_result_is_described(got, message):
    with pytest.raises(WrongResult, match=message):
        compare("output", got, WANT, 1e-6)


@pytest.mark.parametrize("index", [0, TASK, -1])
def test_one_nan_anywhere_in_a_large_result_fails(index):
    want = np.ones(2 * TASK + 5, np.float32)
    got = want.copy()
    assert compare("output", got, want, 0) == 0
    got[index] = np.nan
    with pytest.raises(WrongResult, match="1 of"):
        compare("output", got, want, 1e30)


def test_the_error_scales_with_the_data():
    assert compare("output", 1e6 * WANT + 1, 1e6 * WANT, 1e-5, scale=1e6) == pytest.approx(1e-6)
