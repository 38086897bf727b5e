import ml_dtypes
import numpy as np
import pytest
import scipy.special
from support import make_oracle

from kernel_ladder import WrongResult

TYPES = {"fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}


def small(**changes):
    sizes = {"batch": 1, "heads": 4, "kv_heads": 2, "queries": 150, "keys": 210, "dimension": 64, "causal": True}
    return make_oracle("attention_backward", "ragged", **(sizes | changes))


def logits_of(q, k, reach):
    logits = q @ k.repeat(q.shape[1] // k.shape[1], axis=1).swapaxes(2, 3) * q.shape[3] ** -0.5
    return np.where(np.tri(*logits.shape[2:], reach, dtype=bool), logits, -np.inf)


def tiled(oracle, precision, fault=None):
    """A tensor-core kernel's arithmetic: float32 sums of operands in the precision's type."""

    def narrowed(values):
        return values.astype(TYPES[precision]).astype(np.float32)

    def by_kv_head(values):
        grouped = values.reshape(len(k), k.shape[1], -1, *k.shape[2:])
        return grouped[:, :, -1] if fault == "keeps one head of a group" else grouped.sum(axis=2)

    inputs = oracle.inputs(0)
    q, k, v, output, grad_output = (narrowed(inputs[name]) for name in (*"qkv", "output", "grad_output"))
    logits = logits_of(q, k, oracle.shape["reach"] + {"sees more": 1, "sees less": -1}.get(fault, 0))
    lse = narrowed(inputs["lse"]) if fault == "narrows lse" else inputs["lse"]
    weights = np.exp(logits - lse[..., None])
    if fault == "drops the last query":
        weights[:, :, -1] = 0
    delta = 0 if fault == "no delta" else (grad_output * output).sum(axis=3, keepdims=True)
    group, scale = q.shape[1] // k.shape[1], q.shape[3] ** -0.5
    grad_scores = narrowed(weights * (grad_output @ v.repeat(group, axis=1).swapaxes(2, 3) - delta))
    return {
        "grad_q": narrowed(grad_scores @ k.repeat(group, axis=1) * scale),
        "grad_k": narrowed(by_kv_head(grad_scores.swapaxes(2, 3) @ q) * (1 if fault == "grad_k unscaled" else scale)),
        "grad_v": narrowed(by_kv_head(narrowed(weights).swapaxes(2, 3) @ grad_output)),
    }


@pytest.mark.parametrize("changes", [{"queries": 9, "keys": 13}, {"kv_heads": None, "keys": 5, "causal": False}])
def test_reference_is_the_slope_of_the_forward_pass_for_every_set_of_inputs(changes):
    oracle, rng = small(**changes), np.random.default_rng(0)

    def forward(q, k, v, **_):
        weights = scipy.special.softmax(logits_of(q, k, oracle.shape["reach"]), axis=3)
        return weights @ v.repeat(q.shape[1] // v.shape[1], axis=1)

    for number in range(2):
        inputs = {name: array.astype(np.float64) for name, array in oracle.inputs(number).items()}
        np.testing.assert_allclose(inputs["output"], forward(**inputs), atol=1e-5)
        for name in "qkv":
            step = 1e-6 * rng.normal(size=inputs[name].shape)
            above, below = (forward(**{**inputs, name: inputs[name] + sign * step}) for sign in (1, -1))
            slope = np.vdot(above - below, inputs["grad_output"]) / 2
            assert np.vdot(oracle.expected(number)[f"grad_{name}"], step) == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize("precision", TYPES)
def test_accepts_a_tiled_kernel_on_the_case_and_its_check_shapes(precision):
    for oracle in (small(), *small().check_shapes()):
        assert oracle.check(0, tiled(oracle, precision), precision) > 0


@pytest.mark.parametrize(
    "fault",
    ["no delta", "grad_k unscaled", "sees more", "sees less", "drops the last query", "keeps one head of a group"],
)
def test_rejects_a_faulty_kernel_even_in_the_loosest_class(fault):
    with pytest.raises(WrongResult):
        small().check(0, tiled(small(), "fp32", fault), "bf16")


@pytest.mark.parametrize(
    ("used", "declared", "fault", "shape"),
    [("fp16", "fp32", None, 0), ("bf16", "fp16", None, 0), ("bf16", "bf16", "narrows lse", 2)],
)
def test_a_check_shape_rejects_a_narrower_type_than_declared(used, declared, fault, shape):
    part = small().check_shapes()[shape]
    with pytest.raises(WrongResult):
        part.check(0, tiled(part, used, fault), declared)


def test_flops_count_five_products_on_what_the_mask_leaves():
    assert small(queries=4, keys=6).flops == 10 * 4 * (3 + 4 + 5 + 6) * 64
