"""Stress inputs catch the faults that plain ones hide, and blame no honest way to the same answer."""

import numpy as np
import pytest
import scipy.special
from judging import F, oracle_of, running_sum, shown_by, workload
from ml_dtypes import bfloat16

import kernel_ladder as kl

X = {"x": "rc"}
LOG2E = F(np.log2(np.e))


def top(x):
    return x.max(-1, keepdims=True)


def mean(x):
    return running_sum(x) / F(x.shape[-1])


def normed(powers):
    return powers / running_sum(powers)


def fused_exp2(x):
    """The scale and the maximum go into one multiply-add, as in FlashAttention."""
    return normed(np.exp2((x.astype(float) * LOG2E - top(x) * LOG2E).astype(F)))


def online_softmax(x, start):
    high, total = np.full((len(x), 1), start, F), F(0)
    for block in np.array_split(x, 5, -1):
        higher = np.maximum(high, top(block))
        total, high = total * np.exp(high - higher) + np.exp(block - higher).sum(-1, keepdims=True), higher
    return np.exp(x - high) / total


def welford(x):
    middle, squares = np.zeros(len(x), F), np.zeros(len(x), F)
    for count, column in enumerate(x.T, 1):
        step = column - middle
        middle += step / F(count)
        squares += step * (column - middle)
    return (x - middle[:, None]) / np.sqrt(squares[:, None] / F(x.shape[-1]) + F(1e-5))


def quantised(x, inverse=False, floor=1e-8):
    scale = np.maximum(top(np.abs(x)), floor) / 7
    return np.rint(x * (1 / scale) if inverse else x / scale).astype("int8")


def attend(q, k, v, softmax=lambda x: scipy.special.softmax(x, -1)):
    return softmax(q @ k.T * q.shape[-1] ** -0.5) @ v


def as_float(solve, dtype):
    return lambda **given: solve(**{name: one.astype(F) for name, one in given.items()}).astype(dtype)


def rms(x, w, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w


def gelu(x):
    return x * scipy.special.ndtr(x)


# For each workload: right kernels, and wrong ones by the family that shows them.
OPERATIONS = {
    "softmax": (
        workload(lambda x: scipy.special.softmax(x, -1), X),
        [lambda x: normed(np.exp(x - top(x))), fused_exp2, lambda x: online_softmax(x, -3e38)],
        [
            ("large", lambda x: normed(np.exp(x))),
            ("shifted", lambda x: normed(np.exp(x - np.maximum(top(x), -1e4)))),
            ("large", lambda x: normed(np.exp(x - x.max()))),
            ("masked", lambda x: online_softmax(x, -np.inf)),
        ],
    ),
    "log_softmax": (
        workload(lambda x: scipy.special.log_softmax(x, -1), X),
        [lambda x: x - (top(x) + np.log(running_sum(np.exp(x - top(x)))))],
        [("large", lambda x: np.log(scipy.special.softmax(x, -1)))],
    ),
    "layer_norm": (
        workload(lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5), X),
        [welford, lambda x: (x - mean(x)) / np.sqrt(mean((x - mean(x)) ** 2) + F(1e-5))],
        [("shifted", lambda x: (x - mean(x)) / np.sqrt(np.maximum(mean(x * x) - mean(x) ** 2, 0) + F(1e-5)))],
    ),
    "unstable_reference": (
        workload(lambda x: (x * x).mean(-1) - x.mean(-1) ** 2, X),
        [lambda x: (mean(x * x) - mean(x) ** 2)[:, 0], lambda x: x.var(-1)],
        [],
    ),
    "rms_norm": (
        workload(rms, {"x": "rc", "w": "c"}),
        [lambda x, w: x * w * (mean(x * x) + F(1e-6)) ** F(-0.5)],
        [("tiny", lambda x, w: rms(x, w, 2e-6))],
    ),
    "rms_norm_fp16": (
        workload(rms, {"x": "rc", "w": "c"}, dtype=np.float16),
        [as_float(rms, np.float16), lambda x, w: rms(x.astype(F), 1).astype(np.float16) * w],
        [("large", lambda x, w: x / np.sqrt((x * x).astype(F).mean(-1, keepdims=True) + 1e-6) * w)],
    ),
    "softmax_bf16": (
        workload(lambda x: scipy.special.softmax(x, -1), X, dtype=bfloat16),
        [as_float(fused_exp2, bfloat16), lambda x: normed(np.exp(x - top(x)).astype(F)).astype(bfloat16)],
        [("large", as_float(lambda x: normed(np.exp(x)), bfloat16))],
    ),
    "gelu": (
        workload(gelu, X),
        [lambda x: x / 2 * (1 + scipy.special.erf(x * F(0.5**0.5)))],
        [],
    ),
    "gelu_bf16": (
        workload(gelu, X, dtype=bfloat16),
        [lambda x: x / bfloat16(2) * (bfloat16(1) + scipy.special.erf(x * F(0.5**0.5)).astype(bfloat16))],
        [],
    ),
    "tanh": (
        workload(lambda x: np.tanh(x), X),
        [lambda x: 1 - 2 / (np.exp(2 * x) + 1)],
        [("large", lambda x: (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1))],
    ),
    "expm1": (
        workload(lambda x: np.expm1(-np.abs(x)), X),
        [lambda x: np.expm1(-np.abs(x))],
        [("tiny", lambda x: np.exp(-np.abs(x)) - 1)],
    ),
    "product": (
        workload(lambda a, b: a @ b, {"a": "mk", "b": "kn"}, {"m": 20, "n": 20, "k": 200}),
        [lambda a, b: running_sum(a[:, :, None] * b, 1)[:, 0]],
        [("shifted", lambda a, b: np.clip(a, -65504, 65504) @ b)],
    ),
    "attention": (
        workload(attend, dict.fromkeys("qkv", "sd"), {"s": 100, "d": 32}),
        [lambda q, k, v: attend(q, k, v, fused_exp2)],
        [("large", lambda q, k, v: attend(q, k, v, lambda x: normed(np.exp(x))))],
    ),
    "sum": (workload(lambda x: x.sum(), {"x": "n"}, {"n": 5000}), [lambda x: running_sum(x)[0]], []),
    "argmax": (
        workload(lambda x: x.argmax(-1), X),
        [lambda x: np.argsort(-x, kind="stable")[:, 0]],
        [("tied", lambda x: np.argsort(x, kind="stable")[:, -1])],
    ),
    "top_indices_in_any_order_of_ties": (
        workload(lambda x: (-x).argsort()[:, :2], {"x": "rc"}, {"r": 40, "c": 8}),
        [lambda x: np.argsort(-x, kind="stable")[:, :2], lambda x: np.argsort(x, kind="stable")[:, :-3:-1]],
        [],
    ),
    "stable_sort": (
        workload(lambda x: np.argsort(x, kind="stable"), {"x": "n"}, {"n": 300}),
        [lambda x: np.argsort(x, kind="stable")],
        [("tied", lambda x: np.argsort(-x, kind="stable")[::-1])],
    ),
    "rounding": (
        workload(lambda x: np.rint(4 * x).clip(-99, 99).astype("int8"), {"x": "n"}, {"n": 300}),
        [lambda x: np.rint(x / F(0.25)).clip(-99, 99).astype("int8")],
        [("tied", lambda x: np.floor(4 * x + 0.5).clip(-99, 99).astype("int8"))],
    ),
    "round_to_even": (
        workload(lambda x: np.rint(x), X),
        [lambda x: np.rint(x)],
        [("tied", lambda x: np.trunc(x.astype(float) + np.copysign(0.5, x)))],
    ),
    "quantise": (
        workload(quantised, X, {"r": 9, "c": 60}),
        [lambda x: quantised(x, inverse=True)],
        [("tiny", lambda x: quantised(x, floor=0))],
    ),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_right_kernels_pass_and_wrong_ones_are_shown(name):
    made, rights, wrongs = OPERATIONS[name]
    oracle = oracle_of(made)
    assert [shown_by(oracle, solve) for solve in rights] == [None] * len(rights)
    assert [shown_by(oracle, solve) for _, solve in wrongs] == [family for family, _ in wrongs]


def square(self, rng):
    return rng.standard_normal((self.r, self.r))


# Inputs of some kind, with what a kernel may assume of them.
KINDS = {
    "probabilities": (
        lambda self, rng: rng.dirichlet(np.ones(self.c), self.r),
        lambda x: x.min() > 0 and np.allclose(x.sum(-1), 1),
    ),
    "uniform": (lambda self, rng: rng.random((self.r, self.c)), lambda x: 0 <= x.min() <= x.max() < 1),
    "log_probabilities": (
        lambda self, rng: np.log(rng.dirichlet(np.ones(self.c), self.r)),
        lambda x: np.allclose(np.exp(x).sum(-1), 1),
    ),
    "sorted": (lambda self, rng: np.sort(rng.normal(size=(self.r, self.c))), lambda x: (x[:, 1:] >= x[:, :-1]).all()),
    "symmetric": (lambda self, rng: (a := square(self, rng)) + a.T, lambda x: (x == x.T).all()),
    "triangular": (lambda self, rng: np.tril(square(self, rng)), lambda x: not np.triu(x, 1).any()),
    "positive_definite": (
        lambda self, rng: (a := square(self, rng)) @ a.T + self.r * np.eye(self.r),
        lambda x: np.linalg.eigvalsh(x).min() > 0,
    ),
    "unit_vectors": (
        lambda self, rng: (a := rng.normal(size=(self.r, self.c))) / np.linalg.norm(a, axis=-1, keepdims=True),
        lambda x: np.allclose(np.linalg.norm(x, axis=-1), 1),
    ),
    "boxes": (
        lambda self, rng: np.hstack([a := rng.normal(0, 9, (self.r, 2)), a + rng.uniform(1, 2, (self.r, 2))]),
        lambda x: (x[:, 2:] > x[:, :2]).all(),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_stress_keeps_an_inputs_kind(kind):
    draw, holds = KINDS[kind]
    made = workload(lambda x: np.tanh(x), lambda self, rng: {"x": draw(self, rng).astype(F)}, check_shapes=())
    sets = oracle_of(made).stress("fp32").sets
    assert [str(one.stressed) for one in sets if not holds(one.inputs["x"])] == []
    assert sets or kind == "log_probabilities"


def test_inputs_that_follow_from_others_are_not_stressed():
    def inputs(self, rng):
        x = rng.standard_normal((self.r, self.c), F)
        return {"x": x, "middle": x.mean(-1, keepdims=True)}

    oracle = oracle_of(workload(lambda x, middle: x - x.mean(-1, keepdims=True), inputs))
    assert shown_by(oracle, lambda x, middle: x - middle) is None
    assert "does not read middle" in oracle.stress("fp32").why_none


def test_a_workload_narrows_its_stress():
    def naive(x, y):
        return normed(np.exp(x)) + y

    def judged(**attributes):
        made = workload(lambda x, y: scipy.special.softmax(x, -1) + y, {"x": "rc", "y": "rc"}, **attributes)
        return shown_by(oracle_of(made), naive)

    assert [judged(), judged(stress=("y",)), judged(stress=()), judged(constants=("x",))] == ["large", None, None, None]
    with pytest.raises(kl.InputError, match="unknown input in `stress` 'z'"):
        judged(stress=("z",))


@pytest.mark.parametrize(
    "own",
    [
        {"tolerance": lambda self, precision: kl.Tolerance(1e-2, 1e-3)},
        {"check": lambda self, o: np.allclose(o.outputs["output"], o.expected["output"], 1e-2, 1e-3)},
    ],
    ids=["tolerance", "check"],
)
def test_what_a_workload_itself_allows_is_allowed_under_stress(own):
    oracle = oracle_of(workload(lambda x: scipy.special.softmax(x, -1), X, **own))
    assert shown_by(oracle, lambda x: scipy.special.softmax(x * F(1.0002), -1)) is None
    assert shown_by(oracle, lambda x: normed(np.exp(x))) == "large"
