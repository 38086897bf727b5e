"""A user's workload: what the harness derives for it, and what it refuses."""

from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from support import QUICK, quick_config

import kernel_ladder as kl
from kernel_ladder.workload import memory
from kernel_ladder.workload.cases import Case, find_case
from kernel_ladder.workload.oracle import Oracle
from kernel_ladder.workload.precision import PRECISIONS, precision_of, satisfies


@dataclass(frozen=True)
class Softmax(kl.Workload):
    rows: int = 8
    columns: int = 50_000

    def inputs(self, rng):
        return {"x": rng.normal(0, 5, (self.rows, self.columns)).astype("float32")}

    def reference(self, x):
        return scipy.special.softmax(x, axis=-1)


@dataclass(frozen=True)
class Product(kl.Workload):
    m: int = 40
    k: int = 4096
    rectified: bool = False

    def inputs(self, rng):
        return {name: rng.uniform(-1, 1, (self.m, self.k)).astype("float32") for name in "ab"}

    def reference(self, a, b):
        return np.maximum(a @ b.T, 0) if self.rectified else a @ b.T


def task_of(workload):
    return Oracle(Case.of(workload), quick_config())


def accepts(oracle, output, precision="fp32"):
    try:
        oracle.check(0, {"output": np.asarray(output)}, precision)
    except kl.WrongResult:
        return False
    return True


def narrowed(array, dtype):
    return array.astype(dtype).astype(np.float32)


def test_a_wide_softmax_accepts_a_running_sum_and_rejects_small_faults():
    oracle = task_of(Softmax())
    x = oracle.inputs(0)["x"]
    powers = np.exp(x - x.max(-1, keepdims=True))
    right = powers / np.cumsum(powers, -1, dtype=np.float32)[:, -1:]
    assert accepts(oracle, right)
    assert not accepts(oracle, np.where(right < 1e-8, 0, right))
    assert not accepts(oracle, scipy.special.softmax(narrowed(x, np.float16), -1))
    for precision in ("fp32", "tf32", "fp16", "bf16"):
        assert not accepts(oracle, 0 * right, precision)
        assert oracle.self_test(precision) == []


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_narrow_arithmetic_passes_only_as_what_it_is(precision, dtype):
    softmax, product = task_of(Softmax(64, 1000)), task_of(Product())
    outputs = (
        scipy.special.softmax(narrowed(softmax.inputs(0)["x"], dtype), -1),
        narrowed(product.inputs(0)["a"], dtype) @ narrowed(product.inputs(0)["b"], dtype).T,
    )
    for oracle, output in zip((softmax, product), outputs, strict=True):
        assert accepts(oracle, output.astype(dtype), precision)
        assert not accepts(oracle, output, "fp32")
        assert accepts(oracle, output, "fp16") == (precision == "fp16")


@pytest.mark.parametrize("workload", [Product(), Product(rectified=True), Product(m=1, k=100_000)])
def test_a_product_accepts_a_running_sum_but_not_as_fp64(workload):
    oracle = task_of(workload)
    a, b = oracle.inputs(0).values()
    running = np.cumsum(a[:, None] * b, axis=-1, dtype=np.float32)[..., -1]
    output = np.maximum(running, 0) if workload.rectified else running
    assert accepts(oracle, output)
    assert not accepts(oracle, output, "fp64")
    assert accepts(oracle, oracle.expected(0)["output"] * (1 + 2e-16), "fp64")


@pytest.mark.parametrize(
    ("exact", "usual"),
    [
        (lambda x: x * scipy.special.ndtr(x), lambda x: x / 2 * (1 + scipy.special.erf(x * 0.5**0.5))),
        (np.exp, lambda x: np.exp2(x * np.float32(np.log2(np.e)))),
        (lambda x: (x * x).mean(), lambda x: np.cumsum(x * x)[-1] / np.float32(x.size)),
    ],
    ids=["gelu", "exp", "mean_square"],
)
def test_a_kernels_usual_formula_passes_where_the_reference_is_closer(exact, usual):
    class Operation(Softmax):
        def reference(self, x):
            return exact(x)

    oracle = task_of(Operation(200, 700))
    x = oracle.inputs(0)["x"]
    assert accepts(oracle, usual(x))
    assert not accepts(oracle, usual(x) * np.float32(1.0005))


def test_a_reference_that_needs_a_positive_definite_matrix_gets_a_tolerance():
    class Cholesky(Softmax):
        def inputs(self, rng):
            return {
                "x": (1 + np.diag(rng.uniform(0.01, 9, self.rows) * (np.arange(self.rows) == 0) + 0.01)).astype("f")
            }

        def reference(self, x):
            return np.linalg.cholesky(x)

    assert task_of(Cholesky(64)).self_test("fp32") == []


def test_check_shapes_fall_around_a_boundary_and_keep_the_cases_remainders():
    shapes = [tuple(part.shape.values()) for part in task_of(Softmax(4096 + 5, 50_257)).check_shapes()]
    assert shapes == [(3, 5), (44, 46), (127, 253), (128, 256), (128 + 5, 128 + 81), (7, 4097), (8193, 9), (7, 50_257)]


def test_check_shapes_of_a_square_case_are_both_wide_and_tall():
    shapes = [tuple(part.shape.values()) for part in task_of(Softmax(512, 512)).check_shapes()]
    assert {(3, 5), (127, 125)} <= set(shapes)


@dataclass(frozen=True)
class Largest(kl.Workload):
    rows: int = 256
    n: int = 4099
    k: int = 16

    def inputs(self, rng):
        return {"x": rng.normal(size=(self.rows, self.n)).astype("float32")}

    def reference(self, x):
        return np.sort(x)[:, -self.k :]


@pytest.mark.parametrize("k", [5, 8, 16, 1000])
def test_check_shapes_keep_the_order_of_the_cases_fields(k):
    parts = task_of(Largest(k=k)).check_shapes()
    assert len(parts) == (8 if k <= 8 else 7) and min(part.shape["n"] for part in parts) < 16
    assert all(part.shape["k"] <= part.shape["n"] for part in parts)


def test_a_failure_on_a_check_shape_names_it():
    with pytest.raises(AssertionError, match=r"failed: ValueError.* \[on rows=5, n=7, k=3\]"):
        kl.check(Largest(), lambda x, k: np.sort(np.partition(x, -16)[:, -k:]), config=QUICK)


def test_sizes_that_the_workload_refuses_are_no_check_shapes():
    class Even(Softmax):
        def reference(self, x):
            return x.reshape(self.rows, 2, -1).sum(1)

    assert {part.shape["columns"] for part in task_of(Even(16, 512)).check_shapes()} == {
        6,
        10,
        46,
        126,
        130,
        256,
        512,
        4098,
    }


class Constant(Softmax):
    def reference(self, x):
        return np.ones_like(x)


class Zeros(Softmax):
    def reference(self, x):
        return np.maximum(-np.abs(x), 0)


class Loose(Softmax):
    def tolerance(self, precision):
        return kl.Tolerance(1e-2, absolute=1.0)


class NotANumber(Softmax):
    def reference(self, x):
        return x * np.nan


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Constant, "does not depend on its inputs"),
        (Zeros, "is all zeros"),
        (Loose, "accepts all zeros"),
        (NotANumber, "gives NaN"),
    ],
)
def test_a_workload_that_cannot_judge_is_refused(kind, message):
    with pytest.raises(kl.InputError, match=message):
        task_of(kind(16, 64)).self_test("fp32")


@pytest.mark.parametrize("judge", [np.allclose, partial(np.testing.assert_allclose, rtol=1e-5)])
def test_a_check_may_be_written_as_a_test_is(judge):
    class Checked(Softmax):
        def check(self, outcome):
            return judge(outcome.outputs["output"], outcome.expected["output"])

    oracle = task_of(Checked(16, 64))
    assert oracle.self_test("fp32") == []
    assert accepts(oracle, oracle.expected(0)["output"]) and not accepts(oracle, oracle.expected(1)["output"])


def test_an_expected_infinity_must_be_met():
    class Masked(Softmax):
        def reference(self, x):
            return np.where(x > 0, x, -np.inf)

    oracle = task_of(Masked(16, 64))
    right = oracle.expected(0)["output"].astype(np.float32)
    assert accepts(oracle, right) and not accepts(oracle, np.nan_to_num(right))
    assert oracle.self_test("fp32") == []


@dataclass(frozen=True)
class Mixed(kl.Workload):
    count: int = 300

    def inputs(self, rng):
        values = rng.normal(size=self.count).astype(ml_dtypes.bfloat16)
        codes = rng.normal(size=self.count).astype(ml_dtypes.float8_e4m3fn)
        large = rng.integers(2**60, 2**61, self.count)
        return {"values": values, "codes": codes, "keep": rng.random(self.count) < 0.5, "large": large, "gain": 1.5}

    def reference(self, values, codes, keep, large, gain):
        scaled = np.where(keep, values * gain, codes)
        return {"scaled": scaled, "positive": values > 0, "next": large + 1, "total": np.abs(scaled).sum()}


def solve_mixed(values, codes, keep, large, gain):
    scaled = np.where(keep, values.astype("float32") * gain.astype("float32"), codes.astype("float32"))
    return {"scaled": scaled, "positive": values > 0, "next": large + 1, "total": np.abs(scaled).sum()}


def test_inputs_and_outputs_of_every_kind():
    kl.check(Mixed(), solve_mixed, config=QUICK)
    with pytest.raises(AssertionError, match=r"next\[0\] is \d+, expected"):
        kl.check(Mixed(), lambda **inputs: solve_mixed(**inputs) | {"next": inputs["large"]}, config=QUICK)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x", np.zeros(7), r"has the shape \(7,\)"),
        ("x", np.full((2, 2), 1e300), "cannot hold"),
        ("x", np.array([["a"]]), "holds <U1"),
        ("x", np.array([[None]]), "not a whole .npy file"),
        ("y", np.zeros((2, 2)), "unknown parameter or input 'y'"),
    ],
)
def test_a_bad_array_is_named(tmp_path, name, content, message):
    np.save(tmp_path / "given.npy", content)
    with pytest.raises(kl.InputError, match=message):
        Oracle(Case.of(Softmax()).changed({name: str(tmp_path / "given.npy")}), quick_config()).inputs(0)


def test_precision_is_a_partial_order():
    below = {name: {other for other in PRECISIONS if satisfies(name, other)} for name in PRECISIONS}
    assert below["tf32"] == {"tf32", "fp16", "bf16", "fp8"}
    assert (below["fp16"], below["bf16"]) == ({"fp16", "fp8"}, {"bf16", "fp8"})
    assert below["exact"] > below["fp64"] > below["fp32"] > below["tf32"]
    assert [precision_of("int8", dtype) for dtype in ("int32", "float64", "float16")] == ["exact", "fp64", "fp16"]


def test_a_cgroups_limit_refuses_a_large_case(tmp_path, monkeypatch):
    (tmp_path / "user" / "job").mkdir(parents=True)
    (tmp_path / "user" / "memory.max").write_text("500000000\n")
    (tmp_path / "user" / "job" / "memory.max").write_text("max\n")
    (tmp_path / "membership").write_text("0::/user/job\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    with pytest.raises(kl.InputError, match=r"half of the cgroup's 0\.5 GB"):
        Oracle(find_case(quick_config(), "gemm"), quick_config())


def test_ulimit_refuses_a_large_case(monkeypatch):
    monkeypatch.setattr(memory.resource, "getrlimit", lambda kind: (10**9, 10**9))
    with pytest.raises(kl.InputError, match="half of ulimit"):
        Oracle(find_case(quick_config(), "gemm"), quick_config())
