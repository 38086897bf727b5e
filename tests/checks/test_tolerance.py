"""A derived tolerance fits its operation: no looser than honest rounding needs, and no tighter."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from judging import F, oracle_of, shown_by, workload
from ml_dtypes import bfloat16

X = {"x": "rc"}


@pytest.mark.parametrize("move", [np.sort, np.transpose, lambda x: x[:, ::-2], lambda x: np.where(x > 0, x, -1e30)])
def test_values_that_are_only_moved_must_be_exact(move):
    oracle = oracle_of(workload(lambda x: move(x), X))
    assert shown_by(oracle, lambda x: move(x)) is None
    assert shown_by(oracle, lambda x: move(x) * F(1 + 2**-22)) == "plain"
    assert shown_by(oracle, lambda x: move(x.astype(bfloat16).astype(F)), "bf16") is None


def test_a_sum_that_happens_to_be_exact_is_no_move():
    oracle = oracle_of(workload(lambda x, y: x * y, {"x": "rc", "y": "rc"}, dtype=bfloat16))
    assert oracle.tolerances(0, "bf16")["output"].relative > 0


@pytest.mark.parametrize("seed", range(3))
def test_a_scan_may_be_serial_but_not_lose_an_element(seed):
    oracle = oracle_of(workload(lambda x: np.cumsum(x), {"x": "n"}, {"n": 1 << 20}, check_shapes=(), stress=()), seed)
    assert shown_by(oracle, lambda x: np.cumsum(x)) is None
    assert shown_by(oracle, lambda x: np.cumsum(x) + F(0.5) * (np.arange(x.size) > x.size // 4)) == "plain"


def test_rounding_between_steps_in_16_bits_is_honest():
    def gated(x, gain, bias):
        return (x * gain + bias) * x - bias * gain

    oracle = oracle_of(workload(gated, {"x": "rc", "gain": "c", "bias": "c"}, dtype=bfloat16))
    assert shown_by(oracle, gated) is None
    assert shown_by(oracle, lambda x, gain, bias: gated(x, gain, bias) * bfloat16(1.125)) == "plain"


def test_a_sum_may_not_be_kept_in_16_bits():
    oracle = oracle_of(workload(lambda x: x.sum(-1), X, dtype=bfloat16))
    assert shown_by(oracle, lambda x: np.cumsum(x, -1, bfloat16)[:, -1]) == "plain"


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_angles_that_come_from_integers_may_be_rounded_to_fp32(backend):
    library = pytest.importorskip(backend)

    def inputs(self, rng):
        return {"x": rng.standard_normal((self.r, 24), F), "place": rng.integers(8192, size=(self.r, 1), dtype="int32")}

    def reference(x, place):
        return x * library.cos(place * 10000.0 ** (-library.arange(24) / 24))

    oracle = oracle_of(workload(reference, inputs, {"r": 200}, reference_backend=backend))
    steps = np.exp(np.arange(24, dtype=F) * F(-np.log(10000) / 24))
    assert shown_by(oracle, lambda x, place: x * np.cos(place.astype(F) * steps)) is None
    assert shown_by(oracle, lambda x, place: x * np.cos((place + 1).astype(F) * steps)) == "plain"


@pytest.mark.parametrize(
    ("backend", "reference"),
    [
        ("numpy", lambda x: x * (1 + scipy.special.erf(x / 2**0.5)) / 2),
        ("numpy", lambda x: x * scipy.special.ndtr(x)),
        ("torch", lambda x: x * (1 + (x / 2**0.5).erf()) / 2),
    ],
)
def test_pytorchs_own_gelu_is_right_and_its_tanh_form_is_not(backend, reference):
    torch = pytest.importorskip("torch")

    def gelu(form):
        return lambda x: torch.nn.functional.gelu(torch.tensor(x), approximate=form).numpy()

    oracle = oracle_of(workload(reference, X, reference_backend=backend))
    assert shown_by(oracle, gelu("none")) is None
    assert shown_by(oracle, gelu("tanh")) == "plain"


def test_fp8_rounds_the_operands_but_not_the_sums():
    fp8, sizes = ml_dtypes.float8_e4m3fn, {"m": 20, "n": 20, "k": 200}

    def product(a, b):
        return (a.astype(fp8).astype(F) @ b.astype(fp8).astype(F)).astype(bfloat16)

    wide = oracle_of(workload(lambda a, b: a @ b, {"a": "mk", "b": "kn"}, sizes))
    assert [shown_by(wide, product, precision) for precision in ("fp8", "bf16")] == [None, "plain"]
    narrow = oracle_of(workload(lambda a, b: (a @ b).astype(F), {"a": "mk", "b": "kn"}, sizes, dtype=fp8))
    assert narrow.case.precision == "fp8"
    assert shown_by(narrow, product) is None
    assert shown_by(narrow, lambda a, b: product(a[:, 1:], b[1:])) == "plain"


def test_angles_from_a_range_may_be_rounded_to_fp32():
    class Turned(type(workload(None, X, {"r": 2000, "c": 24}))):
        def reference(self, x):
            return x * np.cos(np.arange(self.r)[:, None] * 10000.0 ** (-np.arange(self.c) / self.c))

    def turned(x, first=0):
        steps = np.exp(np.arange(x.shape[1], dtype=F) * F(-np.log(10000) / x.shape[1]))
        return x * np.cos((first + np.arange(len(x), dtype=F))[:, None] * steps)

    oracle = oracle_of(Turned())
    assert [shown_by(oracle, turned), shown_by(oracle, lambda x: turned(x, first=1))] == [None, "plain"]
    assert np.__name__ == "numpy" and type(np) is type(pytest)


def test_a_value_on_a_threshold_may_round_either_way():
    def quantised(x, to_whole=np.rint):
        return to_whole(x * (127 / np.abs(x).max(-1, keepdims=True))).astype("int8")

    oracle = oracle_of(workload(quantised, X, {"r": 1024, "c": 1024}, stress=()))
    assert (quantised(oracle.inputs(0)["x"]) != oracle.expected(0)["output"]).any()
    assert shown_by(oracle, quantised) is None
    assert shown_by(oracle, lambda x: quantised(x, np.trunc)) == "plain"
    assert shown_by(oracle, lambda x: quantised(x.astype("float16").astype(F))) == "plain"


def test_a_bin_may_be_found_from_the_start_of_the_range():
    def histogram(x, has_last_edge=True):
        inside = (x >= -2) & ((x <= 2) if has_last_edge else (x < 2))
        return np.bincount(np.minimum(((x[inside] + 2) * 8).astype(int), 31), minlength=32)

    oracle = oracle_of(workload(lambda x: np.histogram(x, 32, (-2, 2))[0], {"x": "n"}, {"n": 5000}))
    assert [shown_by(oracle, histogram), shown_by(oracle, lambda x: histogram(x, False))] == [None, "tied"]
