import ml_dtypes
import numpy as np
import pytest
import scipy.special
from support import make_case, make_oracle

from kernel_ladder import InputError, WrongResult

TYPES = {"fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
# The listed cases, with fewer heads or queries. `decode` keeps its 32 queries and its length.
CASES = {
    "gpt2": {"batch": 1, "heads": 1},
    "long": {"batch": 1, "heads": 1, "queries": 64},
    "long_causal": {"batch": 1, "heads": 1, "queries": 64},
    "ragged": {"batch": 1, "heads": 1},
    "decode": {"dimension": 64, "keys": 2048},
}
TILE = 64


@pytest.fixture(scope="module", params=CASES)
def oracle(request):
    return make_oracle("attention", request.param, **CASES[request.param])


def flash(oracle, precision, fault=None):
    """A tiled kernel's arithmetic: float32 sums, with the weights and the output rounded to the precision's type."""
    q, k, v = (narrowed(array, precision) for array in oracle.inputs(0).values())
    keys = k.shape[2]
    last_seen = np.arange(q.shape[2])[:, None] + oracle.shape["reach"] + {"sees more": 1, "sees less": -1}.get(fault, 0)
    maximum, total, sums = np.float32(-1e30), 0, 0
    with np.errstate(all="ignore"):
        for first in range(0, keys, TILE)[: -1 if fault == "drops the last tile" else None]:
            logits = q @ k[:, :, first : first + TILE].swapaxes(2, 3) * np.float32(q.shape[3] ** -0.5)
            logits = np.where(np.arange(keys)[first : first + TILE] <= last_seen, logits, -np.inf)
            highest = np.maximum(maximum, logits.max(axis=3, keepdims=True))
            if fault == "no maximum":
                highest = np.float32(0)
            elif fault == "first tile's maximum" and first:
                highest = maximum
            shrink, weights, maximum = np.exp(maximum - highest), np.exp(logits - highest), highest
            if fault == "rescales in base 2":
                shrink **= np.float32(np.log(2))
            total = total * (1 if fault == "total not rescaled" else shrink) + weights.sum(axis=3, keepdims=True)
            sums = sums * (1 if fault == "sums not rescaled" else shrink)
            if fault != "skips a tile of values" or first != 4 * TILE:
                sums = sums + narrowed(weights, precision) @ v[:, :, first : first + TILE]
        return narrowed(sums / total, precision)


def narrowed(values, precision):
    return values.astype(TYPES[precision]).astype(np.float32)


def check(oracle, output, precision):
    return oracle.check(0, {"output": output}, precision)


def logits_of(q, k, causal):
    k = k.repeat(q.shape[1] // k.shape[1], axis=1)
    logits = np.einsum("bhqd,bhkd->bhqk", q, k, dtype=np.float64) / np.sqrt(q.shape[3])
    queries, keys = logits.shape[2:]
    return np.where(np.tri(queries, keys, keys - queries, dtype=bool) | (not causal), logits, -np.inf)


def definition(q, k, v, causal):
    return scipy.special.softmax(logits_of(q, k, causal), axis=3) @ v.repeat(q.shape[1] // v.shape[1], axis=1)


@pytest.mark.parametrize(
    ("kv_heads", "queries", "keys", "causal"),
    [(None, 5, 3, False), (3, 7, 7, True), (1, 3, 9, True), (2, 30, 20000, True)],
)
def test_reference_is_the_definition_for_every_set_of_inputs(kv_heads, queries, keys, causal):
    sizes = {"batch": 1, "heads": 6, "kv_heads": kv_heads, "queries": queries, "keys": keys}
    oracle = make_oracle("attention", "ragged", **sizes, causal=causal, return_lse=True)
    for number in range(3):
        q, k, v = oracle.inputs(number).values()
        assert k.shape[1] == oracle.shape["kv_heads"] == (kv_heads or 6)
        np.testing.assert_allclose(oracle.expected(number)["output"], definition(q, k, v, causal), atol=1e-12)
        lse = scipy.special.logsumexp(logits_of(q, k, causal), axis=3)
        np.testing.assert_allclose(oracle.expected(number)["lse"], lse, atol=1e-12)


def test_a_kernel_that_knows_no_shared_keys_meets_none_unless_the_case_has_them():
    for kv_heads in (None, 4):
        shapes = [part.shape for part in make_oracle("attention", "long", kv_heads=kv_heads).check_shapes()]
        assert any(shape["kv_heads"] < shape["heads"] for shape in shapes) == bool(kv_heads)


def test_rejects_heads_that_take_their_shared_keys_in_turn():
    oracle = make_oracle("attention", "ragged", batch=1, heads=4, kv_heads=2, queries=9, keys=40)
    q, k, v = oracle.inputs(0).values()
    assert check(oracle, definition(q, k, v, causal=False), "bf16") < 1e-9
    with pytest.raises(WrongResult):
        check(oracle, definition(q, np.tile(k, (1, 2, 1, 1)), np.tile(v, (1, 2, 1, 1)), causal=False), "bf16")


def test_rejects_an_lse_in_base_2():
    oracle = make_oracle("attention", "ragged", batch=1, heads=1, queries=9, keys=40, return_lse=True)
    right = {name: oracle.expected(0)[name] for name in ("output", "lse")}
    assert oracle.check(0, right, "bf16") == 0
    with pytest.raises(WrongResult, match="lse"):
        oracle.check(0, {**right, "lse": right["lse"] / np.log(2)}, "bf16")


def test_past_its_budget_the_reference_repeats_only_queries_that_repeat(monkeypatch):
    workload = make_case("attention", "ragged", batch=1, heads=2, queries=50, keys=30).instance()
    monkeypatch.setitem(type(workload).inputs.__globals__, "MOST_SCORES", 2 * 30 * 7)
    q, k, v = (array.astype(np.float64) for array in workload.inputs(workload.rng(0)).values())
    assert len(np.unique(q[0, 0], axis=0)) == 7
    for queries in (q, np.random.default_rng(0).normal(size=q.shape)):
        expected = definition(queries, k, v, causal=False)
        np.testing.assert_allclose(workload.reference(queries, k, v)["output"], expected, atol=1e-12)


def test_fp32_rejects_a_kernel_that_only_narrows_its_inputs(oracle):
    q, k, v = (narrowed(array, "fp16") for array in oracle.inputs(0).values())
    with pytest.raises(WrongResult):
        check(oracle, definition(q, k, v, oracle.shape["causal"]), "fp32")


def test_fp32_rejects_halves_that_share_one_scale():
    """22 bits of the largest value are not 22 bits of a column that is far smaller."""
    wide = make_oracle("attention", "long").check_shapes()[-1]
    q, k, v = wide.inputs(0).values()
    assert check(wide, flash(wide, "fp32"), "fp32") > 0
    step = np.abs(v).max() * 2.0**-40
    with pytest.raises(WrongResult):
        check(wide, definition(q, k, np.round(v / step) * step, causal=False), "fp32")


@pytest.mark.parametrize("precision", TYPES)
def test_accepts_a_tiled_kernel(oracle, precision):
    assert check(oracle, flash(oracle, precision), precision) > 0


@pytest.mark.parametrize(("used", "declared"), [("fp16", "fp32"), ("bf16", "fp16")])
def test_a_check_shape_rejects_a_narrower_type_than_declared(used, declared):
    part = make_oracle("attention", "long").check_shapes()[1]
    with pytest.raises(WrongResult):
        check(part, flash(part, used), declared)


@pytest.mark.parametrize(
    "fault",
    [
        "no maximum",
        "first tile's maximum",
        "sums not rescaled",
        "total not rescaled",
        "rescales in base 2",
        "drops the last tile",
        "skips a tile of values",
    ],
)
def test_rejects_a_faulty_kernel_even_in_the_loosest_class(oracle, fault):
    with pytest.raises(WrongResult):
        check(oracle, flash(oracle, "fp32", fault), "bf16")


@pytest.mark.parametrize("fault", ["sees more", "sees less"])
@pytest.mark.parametrize("case", ["gpt2", "long_causal"])
def test_rejects_a_mask_that_is_off_by_one(case, fault):
    oracle = make_oracle("attention", case, **CASES[case])
    output = flash(oracle, "fp32", fault)
    output[:, :, 0] = oracle.expected(0)["output"][:, :, 0]  # A first query that sees no key would give it away.
    with pytest.raises(WrongResult):
        check(oracle, output, "bf16")


def test_flops_count_only_what_the_mask_leaves():
    oracle = make_oracle("attention", "gpt2", batch=2, heads=3, queries=4, keys=6)
    assert oracle.flops == 4 * 2 * 3 * (3 + 4 + 5 + 6) * 64


def test_the_sweep_ends_where_the_scores_outgrow_a_gpu():
    sweep = make_case("attention").instance().sweeps["length"]
    *_, fits, too_large = (4 * sweep["heads"] * length**2 for length in sweep["keys"])
    assert fits < 16e9 and too_large > 200e9


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dimension": 96}, "dimension must be 64 or 128, not 96"),
        ({"kv_heads": 2}, "kv_heads must divide the 5 heads"),
        ({"kv_heads": 0}, "kv_heads must divide"),
        ({"keys": 0}, "keys must be from 1"),
        ({"queries": 9, "keys": 8, "causal": True}, "the first query would see none"),
    ],
)
def test_bad_parameters(changes, message):
    with pytest.raises(InputError, match=message):
        make_oracle("attention", "ragged", **changes)
