import numpy as np
import pytest
from kernel_ladder.shipped.linear.workload import Linear
from kernel_ladder.shipped.linear.workload.packing import dequantise, quantise
from ml_dtypes import bfloat16
from support import QUICK, make_oracle

import kernel_ladder as kl

LONG = Linear(m=4, n=256, k=14336)


def answer(workload, inputs):
    return workload.reference(
        **{name: array.astype(float) if array.dtype == bfloat16 else array for name, array in inputs.items()}
    )


def judge(inputs, output):
    return LONG.check(kl.Outcome({"output": output}, inputs, "bf16", 0, 1, lambda: answer(LONG, inputs)))


def product(inputs, fault=None):
    """A kernel's arithmetic: weights rounded to bf16, float32 sums, and a bf16 result."""
    x, weights, scales, zeros = (array.copy() for array in inputs.values())
    if fault == "nibbles swapped in one word":
        weights[:, :4] = weights[:, :4] << 4 | weights[:, :4] >> 4
    elif fault == "one zero point off by one":
        zeros[:, 7] ^= 1
    elif fault == "the last group has its neighbour's scale":
        scales[:, -1] = scales[:, -2]
    elif fault == "the last 16 values are dropped":
        x[:, -16:] = 0
    matrix = dequantise(weights, scales.astype(np.float32), zeros)
    if fault == "rounded offsets":  # as in PyTorch's int4 product
        offsets = ((8.0 - zeros) * scales.astype(np.float32)).astype(bfloat16).astype(np.float32)
        matrix = dequantise(weights, scales.astype(np.float32), np.full_like(zeros, 8)) + offsets.repeat(128, axis=1)
    x, matrix = x.astype(np.float32), matrix.astype(bfloat16).astype(np.float32)
    if fault == "sums in bf16":
        return sum((x[:, i : i + 16] @ matrix[:, i : i + 16].T).astype(bfloat16) for i in range(0, LONG.k, 16))
    return (x @ matrix.T).astype(bfloat16)


def test_the_packing_is_as_documented():
    weights = np.full((1, 128), 0x55, np.uint8)
    weights[0, 0], weights[0, 64] = 0xF2, 0x09
    x = np.zeros((4, 256))
    x[range(4), [0, 1, 128, 129]] = 1
    found = Linear(m=4, n=1, k=256).reference(x, weights, np.array([[0.5, 3.0]]), np.array([[5, 7]], np.uint8))
    assert found["output"].ravel().tolist() == [(2 - 5) * 0.5, (15 - 5) * 0.5, (9 - 7) * 3, (0 - 7) * 3]


def test_a_quantised_weight_is_within_about_half_a_step_and_zero_stays_zero():
    matrix = np.random.default_rng(0).standard_normal((4, 384), np.float32)
    matrix[0], matrix[1], matrix[2, 200:] = np.abs(matrix[0]), 0, 0
    packed = quantise(matrix)
    steps = packed["scales"].astype(np.float32)
    restored = dequantise(packed["weights"], steps, packed["zeros"])
    assert (np.abs(restored - matrix) <= 0.56 * steps.repeat(128, axis=1)).all()
    assert not restored[matrix == 0].any()


@pytest.mark.parametrize("arithmetic", [None, "rounded offsets"])
@pytest.mark.parametrize("shift", [0, 1000])
def test_honest_arithmetic_passes_with_room_to_spare(arithmetic, shift):
    inputs = LONG.inputs(np.random.default_rng(1))
    inputs["x"] += bfloat16(shift)
    assert judge(inputs, product(inputs, arithmetic)) < 2**-7


@pytest.mark.parametrize(
    "fault",
    [
        "nibbles swapped in one word",
        "the last group has its neighbour's scale",
        "the last 16 values are dropped",
        "one zero point off by one",
        "sums in bf16",
    ],
)
def test_a_small_fault_shows_even_in_a_long_sum(fault):
    inputs = LONG.inputs(np.random.default_rng(1))
    with pytest.raises(kl.WrongResult):
        judge(inputs, product(inputs, fault))


def test_the_fresh_answer_is_that_of_the_fresh_inputs():
    workload, rng = Linear(m=5, n=9, k=256), np.random.default_rng(2)
    inputs = workload.inputs(rng)
    derived = workload.fresh_answer(answer(workload, inputs), 3)
    for name, array in answer(workload, workload.fresh_inputs(inputs, 3, rng)).items():
        np.testing.assert_allclose(derived[name], array, rtol=1e-12)


def test_the_quantised_layer_still_tells_digits_apart():
    oracle = make_oracle("linear", "mnist", m=1000)
    assert not oracle.inputs(0)["x"][:, 784:].any()
    assert oracle.score(oracle.expected(0))["accuracy"] > 0.92


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"k": 200}, "k must be a multiple of 128"),
        ({"m": 0}, "m must be from 1 to 524,288"),
        ({"n": 2**19 + 1}, "n must be from 1 to 524,288"),
        ({"dataset": "mnist", "k": 768}, "an image of mnist has 784 pixels"),
        ({"dataset": "mnist", "m": 10001}, "mnist has 10000 test images"),
    ],
)
def test_a_bad_size_is_refused_with_its_cause(fields, cause):
    with pytest.raises(kl.InputError, match=cause):
        kl.check(Linear(**{"m": 1, "n": 8, "k": 896} | fields), "cpu", config=QUICK)
