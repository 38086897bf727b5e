"""A reference that would never end on made-up inputs, or in fp32, holds up no check."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from judging import oracle_of, shown_by, workload
from support import run_bench

from kernel_ladder.errors import InputError
from kernel_ladder.workload import endless

X = {"x": "rc"}
POLAR = """
from dataclasses import dataclass
import numpy as np
import kernel_ladder as kl

@dataclass(frozen=True)
class Polar(kl.Workload):
    n: int = 12

    def inputs(self, rng):
        return {"x": rng.standard_normal((2 * self.n, self.n), dtype="float32")}

    def check_shapes(self):
        return []

    def reference(self, x):
        u, _, v = np.linalg.svd(SCALED, full_matrices=False)
        return u @ v
"""


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setitem(endless.SPARE_S, "numpy", 0.3)


def root(x, share=1e-6):
    square = 1 + x * x
    guess = square
    while not (abs(guess * guess - square) <= share * square).all():
        guess = (guess + square / guess) / 2
    return guess


def test_only_the_stress_inputs_on_which_it_never_converges_are_left_out():
    oracle = oracle_of(workload(root, X, {"r": 4, "c": 8}))
    with ThreadPoolExecutor(1) as as_in_a_batch:
        sets = as_in_a_batch.submit(oracle.stress, "fp32").result().sets
    families = {one.stressed.family.name for one in sets}
    assert "large" in families
    assert "masked" not in families
    assert shown_by(oracle, lambda x: np.sqrt(1 + np.minimum(x * x, 1e3))) == "large"


def test_one_that_waits_for_float64s_accuracy_is_refused_with_its_line():
    oracle = oracle_of(workload(lambda x: root(x, 1e-13), X, {"r": 4, "c": 8}))
    with pytest.raises(InputError, match=r"line \d+: .*limit the number of iterations"):
        oracle.prefetch()


def test_a_size_at_which_it_never_ends_is_no_check_shape():
    def spin(x):
        while len(x) > 2000:
            pass
        return 2 * x

    assert max(part.shape["n"] for part in oracle_of(workload(spin, {"x": "n"}, {"n": 500})).check_shapes()) == 1025


def test_loops_over_single_elements_count_against_a_wide_shape(monkeypatch):
    monkeypatch.setitem(endless.SPARE_S, "numpy", 1000)

    def gram(x):
        each = range(len(x))
        return np.array([[sum(float(x[i, k]) * float(x[j, k]) for k in each) for j in each] for i in each])

    assert max(part.shape["n"] for part in oracle_of(workload(gram, {"x": "nn"}, {"n": 12})).check_shapes()) == 65


@pytest.mark.parametrize("scaled", ["np.asarray(x)", "x + 1 / (x * x).sum(1, keepdims=True)"])
def test_lapack_is_given_no_infinity(tmp_path, scaled):
    """In a process of its own, since nothing else could stop it."""
    (tmp_path / "polar.py").write_text(POLAR.replace("SCALED", scaled))
    done = run_bench("polar.py", "reference", "--no-peers", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "stress" in next(line for line in done.stdout.splitlines() if line.startswith("  checks"))
