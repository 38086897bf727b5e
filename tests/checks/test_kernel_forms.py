"""Kernels as engineers write them: in place, with gradients, on tensors, declining shapes, and with defines."""

from dataclasses import dataclass

import numpy as np
import pytest
from one_file import run_file
from support import QUICK

import kernel_ladder as kl

AXPY = """
@dataclass(frozen=True)
class Axpy(kl.Workload):
    n: int = 3000

    def inputs(self, rng):
        return {name: rng.normal(size=self.n).astype("float32") for name in "xy"}

    def reference(self, x, y):
        return {"y": y + 2 * x}
"""
IN_C = "void solve(const float* x, float* y, int n) { for (int i = 0; i < n; ++i) y[i] += 2 * x[i]; }"
IN_CUDA = """
__global__ void add(const float* x, float* y, int n) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i < n) y[i] += 2 * x[i];
}
void solve(const float* x, float* y, int n) { add<<<(n + 255) / 256, 256>>>(x, y, n); }
"""
DONATING = """# backend = "jax"
import jax
add = jax.jit(lambda x, y: y + 2 * x, donate_argnums=1)
def solve(x, y):
    return add(x, y)
"""
HOST = """
from kernel_ladder.variant import Variant
class Host(Variant):
    def setup(self):
        self.x, self.y = self.input("x"), self.in_place("y")
    def compute(self):
        self.y.host += 2 * self.x.host
"""


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("k.c", IN_C),
        pytest.param("k.cu", IN_CUDA, marks=pytest.mark.gpu),
        ("silent.py", "def solve(x, y):\n    y += 2 * x"),
        ("returned.py", "def solve(x, y):\n    y += 2 * x\n    return {'y': y}"),
        ("view.py", "def solve(x, y):\n    y += 2 * x\n    return y[:]"),
        ("new.py", "def solve(x, y):\n    return y + 2 * x"),
        ("host.py", HOST),
        pytest.param("donating.py", DONATING, marks=pytest.mark.opt_in),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_an_output_may_be_accumulated_in_its_input(tmp_path, name, code):
    result = run_file(tmp_path, name, code, AXPY, times=True)
    assert result.status == "ok", result.reason


def test_only_an_input_with_an_outputs_name_may_change(tmp_path):
    result = run_file(tmp_path, "k.py", "def solve(x, y):\n    x *= 2\n    y += x", AXPY)
    assert "overwrote its input 'x'" in result.reason


def test_a_const_pointer_is_no_output(tmp_path):
    result = run_file(tmp_path, "k.c", "void solve(const float* x, const float* y) {}", AXPY)
    assert "no parameter for the output 'y_out', nor a pointer y that it may write to" in result.reason


def test_a_compiled_solve_declines_by_its_return_value(tmp_path):
    code = IN_C.replace("void", "int").replace("{", "{ if (n % 8) return 1;").replace("}", "return 0; }")
    result = run_file(tmp_path, "k.c", code, AXPY)
    assert result.status == "ok" and "n=3: solve returned 1" in result.declined
    assert run_file(tmp_path, "k.c", code.replace("% 8", "% 16"), AXPY).cause == "declined"


def test_defines_reach_a_python_solve(tmp_path):
    code = "# [defines]\n# GAIN = 2\n# [tune]\n# GAIN = [2, 3]\ndef solve(x, GAIN=0):\n    return GAIN * x"
    assert run_file(tmp_path, "k.py", code).status == "ok"
    unseen = run_file(tmp_path, "k.py", code.replace(", GAIN=0", "").replace("GAIN *", "2 *"))
    assert "[tune] lists GAIN, so solve needs a parameter of that name" in unseen.reason


@dataclass(frozen=True)
class Gated(kl.Workload):
    n: int = 300

    reference_backend = "torch"

    def inputs(self, rng):
        import torch

        return {"x": torch.randn(self.n), "gate": torch.randn(self.n, dtype=torch.bfloat16).float()}

    def reference(self, x, gate):
        return x * gate.sigmoid()


def gated_with_slope(slope):
    def solve(x, gate):
        import torch

        class Sigmoid(torch.autograd.Function):
            @staticmethod
            def forward(ctx, gate):
                ctx.y = gate.sigmoid()
                return ctx.y

            @staticmethod
            def backward(ctx, grad):
                return grad * slope(ctx.y)

        return x * Sigmoid.apply(gate)

    return solve


def test_gradients_are_checked_on_request():
    pytest.importorskip("torch")
    right, wrong = gated_with_slope(lambda y: y * (1 - y)), gated_with_slope(lambda y: y)
    kl.check(kl.with_gradients(Gated()), right, backend="torch", config=QUICK)
    with pytest.raises(AssertionError, match=r"grad_gate\[\d+\] is"):
        kl.check(kl.with_gradients(Gated()), wrong, backend="torch", config=QUICK)


def test_a_solve_may_work_out_the_gradients_itself():
    pytest.importorskip("torch")

    def solve(x, gate, grad_output):
        y = 1 / (1 + np.exp(-gate))
        return {"output": x * y, "grad_x": grad_output * y, "grad_gate": grad_output * x * y * (1 - y)}

    kl.check(kl.with_gradients(Gated()), solve, config=QUICK)
    with pytest.raises(AssertionError, match="solve must take grad_output and return them"):
        kl.check(kl.with_gradients(Gated()), lambda x, gate: x, config=QUICK)


ROW_SUMS = """
@dataclass(frozen=True)
class RowSums(kl.Workload):
    rows: int = 20
    columns: int = 50

    strided = ("x",)

    def inputs(self, rng):
        return {"x": rng.normal(size=(self.rows, 2 * self.columns)).astype("float32")[:, : self.columns]}

    def reference(self, x):
        return {"x": x - x.sum(-1, keepdims=True)}
"""
STRIDED = """#include <stdint.h>
void solve(float* x, const int64_t* x_strides, int rows, int columns) {
    for (int r = 0; r < rows; ++r) {
        float *row = x + r * x_strides[0], sum = 0;
        for (int c = 0; c < columns; ++c) sum += row[c * x_strides[1]];
        for (int c = 0; c < columns; ++c) row[c * x_strides[1]] -= sum;
    }
}"""


def test_a_strided_input_is_checked_in_other_layouts(tmp_path):
    right = run_file(tmp_path, "k.c", STRIDED, ROW_SUMS, times=True)
    assert right.status == "ok" and right.checks["strides"] == "ran", right.reason
    wrong = run_file(tmp_path, "k.c", STRIDED.replace(" * x_strides[1]", ""), ROW_SUMS)
    assert wrong.status == "incorrect" and "x with the strides (1, " in wrong.reason
    code = "def solve(x, x_strides):\n    assert x.strides[0] == 4 * x_strides[0]\n    x -= x.sum(-1, keepdims=True)"
    assert run_file(tmp_path, "k.py", code, ROW_SUMS).status == "ok"


COMPLEX = """
@dataclass(frozen=True)
class Square(kl.Workload):
    n: int = 300

    def inputs(self, rng):
        return {"z": rng.normal(size=(self.n, 2)).astype("float32").view("complex64")[:, 0]}

    def reference(self, z):
        return {"square": z * z, "size": abs(z)}
"""


def test_complex_numbers(tmp_path):
    code = """#include <complex.h>
    void solve(const float complex* z, float* square, float* size, int n) {
        for (int i = 0; i < n; ++i) ((float complex*)square)[i] = z[i] * z[i], size[i] = cabsf(z[i]);
    }"""
    assert run_file(tmp_path, "k.c", code, COMPLEX).status == "ok"
    wrong = run_file(tmp_path, "k.py", "def solve(z):\n    return (z * z).conj(), abs(z)", COMPLEX)
    assert wrong.status == "incorrect" and wrong.fault["output"] == "square"


RAGGED = """
@dataclass(frozen=True)
class Ragged(kl.Workload):
    rows: int = 300

    def inputs(self, rng):
        lengths = rng.integers(1, 9, self.rows)
        values, gains = (rng.normal(size=size).astype("float32") for size in (lengths.sum(), self.rows))
        return {"starts": lengths.cumsum() - lengths, "values": values, "gains": gains}

    def reference(self, starts, values, gains):
        return {"sums": np.add.reduceat(values, starts) * gains, "positive": values[values > 0]}
"""


def test_sizes_may_depend_on_the_draw(tmp_path):
    code = "import numpy as np\ndef solve(starts, values, gains):\n"
    code += "    return np.add.reduceat(values, starts) * gains, values[values > 0]"
    result = run_file(tmp_path, "k.py", code, RAGGED, times=True)
    assert result.status == "ok", result.reason
    assert run_file(tmp_path, "k.py", code.replace(" * gains", ""), RAGGED).status == "incorrect"


SAMPLING = """
@dataclass(frozen=True)
class Coins(kl.Workload):
    n: int = 20000

    def inputs(self, rng):
        return {"p": rng.random(self.n, "float32")}

    def reference(self, p):
        return np.random.random(self.n) < p

    def check(self, outcome):
        p, heads = outcome.inputs["p"], outcome.outputs["output"]
        return abs((p * (heads - p)).mean()) < 0.015
"""


def test_a_statistical_check_judges_only_where_it_has_the_samples(tmp_path):
    code = "import numpy as np\ndef solve(p):\n    return np.random.random(len(p)) < p"
    result = run_file(tmp_path, "k.py", code, SAMPLING)
    assert result.status == "ok" and "statistical" in result.checks["stress"], result.reason
    assert run_file(tmp_path, "k.py", code + "**2", SAMPLING).status == "incorrect"


def test_fewer_operations_than_stated_are_no_fault(tmp_path):
    result = run_file(tmp_path, "k.c", IN_C, AXPY + "\n    flops = 1e15\n", times=True)
    assert result.status == "ok" and any("fewer operations" in flag for flag in result.flags)
    assert 0 < result.error < result.tolerance and result.checks["shapes"] == result.checks["stress"] == "ran"


def test_a_fault_is_data(tmp_path):
    result = run_file(tmp_path, "k.py", "def solve(x):\n    return 2 * x.clip(-50, 50)")
    fault = result.fault
    assert (fault["kind"], fault["inputs"], fault["sizes"]) == ("wrong_answer", "large", {"count": 4097})
    assert fault["output"] == "output" and abs(fault["got"]) == 100 < abs(fault["expected"]) - fault["tolerance"]
    assert f"on large inputs: x scaled up: output{fault['index']} is" in result.reason and "`stress`" in result.reason
