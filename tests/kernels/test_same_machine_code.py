import shutil

import pytest
from support import REPOSITORY, needs_nvcc

from scripts.same_machine_code import compare
from scripts.stand_in import H100, Problem, Rung

INPUTS = {"a": ((1, 50, 60), "float32"), "b": ((60, 70), "float32")}
CASES = {"small": Problem({"batch": 1, "m": 50, "n": 70, "k": 60}, INPUTS, {"output": ((1, 50, 70), "float32")}, {})}


@needs_nvcc
@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("gemm", "product", []),
        ("sum += a", "sum -= a", ["the code of gemm on small"]),
        ("a, b, c, rows", "b, a, c, rows", ["the launches on small"]),
    ],
)
def test_a_rename_is_no_difference_and_an_edit_is(tmp_path, old, new, found):
    before = REPOSITORY / "kernels/gemm/naive"
    after = shutil.copytree(before, tmp_path / "kernels/gemm/naive")
    for file in (after / "kernel.cu", after / "host.py"):
        file.write_text(file.read_text().replace(old, new))
    assert compare(Rung(before), Rung(after), H100, CASES) == found
