import numpy as np
import pytest
from support import make_oracle

from kernel_ladder.errors import InputError, WrongResult

SHAPES = [(2, 67, 35, 21), (1, 40, 40, 1), (1, 24, 24, 4096), (1, 1, 1, 2**20)]


def gemm(batch, m, n, k):
    return make_oracle("gemm", "ragged", batch=batch, m=m, n=n, k=k)


def check(oracle, output, precision="fp32", number=0):
    return oracle.check(number, {"output": output}, precision)


def running_sum(a, b, dtype=np.float32):
    """The least accurate honest order: one term after another."""
    return np.cumsum(a[..., None] * b, axis=-2, dtype=dtype)[..., -1, :]


def to_fp16(values):
    return values.astype(np.float16).astype(np.float32)


def to_tf32(values):
    return (values.view(np.uint32) & 0xFFFFE000).view(np.float32)


def test_reference_is_the_product_for_every_input_set():
    oracle = gemm(2, 3, 5, 4)
    answers = [oracle.expected(number)["output"] for number in range(4)]
    for number, answer in enumerate(answers):
        inputs = oracle.inputs(number)
        assert [array.dtype for array in inputs.values()] == [np.float32, np.float32]
        np.testing.assert_allclose(answer, np.einsum("bmk,kn->bmn", *inputs.values(), dtype=np.float64), atol=1e-14)
    assert oracle.flops == 2 * 2 * 3 * 5 * 4


@pytest.mark.parametrize("shape", SHAPES)
def test_accepts_running_sums_and_rejects_another_input_set(shape):
    oracle = gemm(*shape)
    for number in range(4):
        output = running_sum(*oracle.inputs(number).values())
        assert 0 < check(oracle, output, number=number) < oracle.workload.allowed_error("fp32")
        with pytest.raises(WrongResult):
            check(oracle, output, number=(number + 1) % 4)


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
@pytest.mark.parametrize("shape", SHAPES)
def test_rejects_zeros_and_one_wrong_edge_element(shape, precision):
    oracle = gemm(*shape)
    right = oracle.expected(0)["output"].astype(np.float32)
    with pytest.raises(WrongResult, match="all zeros"):
        check(oracle, np.zeros_like(right), precision)
    for error in (np.nan, np.sqrt(shape[-1]) / 3 * (1e-3 if precision == "fp32" else 3e-2)):
        output = right.copy()
        output[-1, -1, -1] += error
        with pytest.raises(WrongResult, match=" 1 of "):
            check(oracle, output, precision)


@pytest.mark.parametrize(("narrow", "precision"), [(to_fp16, "fp16"), (to_tf32, "tf32")])
@pytest.mark.parametrize("shape", SHAPES)
def test_narrow_operands_pass_only_as_what_they_are(shape, narrow, precision):
    oracle = gemm(*shape)

    def product(of):
        a, b = map(narrow, of.inputs(0).values())
        return (a @ b).astype(np.float16 if precision == "fp16" else np.float32)

    assert check(oracle, product(oracle), precision) > 0
    # In one sum of a million terms, narrowing can err as little as fp32 may; the check shapes tell them apart.
    for judge in oracle.check_shapes()[:2] if shape[1:3] == (1, 1) else [oracle]:
        with pytest.raises(WrongResult, match="lower precision"):
            check(judge, product(judge))


def test_fp16_sums_do_not_pass_as_fp16():
    oracle = gemm(1, 24, 24, 4096)
    with pytest.raises(WrongResult):
        check(oracle, running_sum(*oracle.inputs(0).values(), np.float16), "fp16")


def test_rejects_a_dropped_last_term():
    oracle = gemm(1, 24, 24, 4096)
    a, b = oracle.inputs(0).values()
    with pytest.raises(WrongResult):
        check(oracle, a[..., :-1] @ b[:-1], "fp16")


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ((0, 1, 1, 1), "batch must be at least 1"),
        ((1, 4, 4, -4), "k must be at least 1"),
        ((2**16, 2**16, 1, 1), "batch × m"),
        ((1, 10**7, 10**7, 1), "GB"),
    ],
)
def test_refuses_impossible_sizes(shape, cause):
    with pytest.raises(InputError, match=cause):
        gemm(*shape)
