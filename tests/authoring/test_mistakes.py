"""Each usual mistake in a new folder gets a message that says what and where."""

import re

import pytest
from starters import C_WITH_HOST, write_starter
from support import run_bench

SMALL = [f"--set={name}=40" for name in "mnk"]
STORE = "c[row * n + column] = sum;"
VALUES = r"is \S+, expected -?\d\.\d+; "

ON_THE_CPU = {
    "syntax": (("kernel.c", "= 0;\n", "= zero;\n"), r"does not compile: kernel\.c:7:\d+: error: .*zero"),
    "edge": (("kernel.c", "row < m", "row < m - 1"), rf"output\[1, 66, 0\] {VALUES}.*never written.* last row only"),
    "type": (("kernel.c", "const float* restrict b", "const double* restrict b"), "argument 2 of gemm .*float32"),
    "host": (("host.py", "self.shape.n", "self.shape.width"), r"AttributeError: .*width.* \(host\.py, line 7\)"),
}
ON_THE_GPU = {
    "syntax": (("kernel.cu", "sum = 0;", "sum = zero;"), r"does not compile: kernel\.cu\(20\): error: .*zero"),
    "edge": (("kernel.cu", "column >= n", "column >= n - 1"), rf"output\[0, 0, 34\] {VALUES}.*last column only"),
    "transposed": (
        ("kernel.cu", STORE, "c[(row / 67 * n + column) * 67 + row % 67] = sum;"),
        rf"output\[0, 0, 1\] {VALUES}.*transposed",
    ),
    "type": (("host.py", "rows, n, k)\n", "rows, n, k / 1)\n"), "argument 6 of gemm is `int k`, .* the float 21.0"),
    "block": (("host.py", 'self.defines["THREADS"]', "(64, 32)"), "a block of 2048 threads is past its limit of 1024"),
    "grid": (("host.py", "bind(tiles,", "bind((1, 70000),"), r"the grid \(1, 70000\) must be .* 65535"),
    "access": (("kernel.cu", STORE, "c[row + (1ull << 40)] = sum;"), r"kernel\.cu, line 22: .*illegal memory access"),
}


@pytest.mark.parametrize(
    ("rung", "edit", "message"),
    [pytest.param(C_WITH_HOST, *entry, id=f"c-{name}") for name, entry in ON_THE_CPU.items()]
    + [pytest.param("naive", *entry, id=f"cuda-{name}", marks=pytest.mark.gpu) for name, entry in ON_THE_GPU.items()],
)
def test_a_mistake_gets_its_message_once(tmp_path, rung, edit, message):
    done = run_bench("gemm", write_starter(tmp_path / "mine", edit, rung=rung), *SMALL)
    assert done.returncode == 1 and re.search(message, done.stdout), done.stdout
    # At most the first error's own traceback, and no error from each object that is cleaned up.
    assert done.stderr.count("Error") <= 1 and "clean-up" not in done.stderr, done.stderr
