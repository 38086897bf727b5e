from importlib.util import find_spec

import pytest
from one_file import DOUBLE, write_workload
from support import gpu_absence, quick_config

import kernel_ladder as kl

pytestmark = pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="Triton is not installed")

KERNEL = """# backend = "torch"
import torch, triton, triton.language as tl
from triton.language.extra import libdevice

@triton.autotune([triton.Config({{"BLOCK": 64}}), triton.Config({{"BLOCK": 128}})], ["count"], reset_to_zero=["zeros"])
@triton.jit
def double(x, output, empty, zeros, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    {extra}
    tl.store(output + at, 2 * tl.load(x + at, at < count), at < count)

def solve(x, count):
    assert x.is_cuda
    output, empty, zeros = torch.empty_like(x), torch.empty(4, device="cuda"), torch.zeros(4, device="cuda")
    double[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](x, output, empty, zeros, count)
    return output
"""
# The last program to arrive reads what another wrote before it.
ORDERED = (
    "tl.store(zeros + 1, 5.0, tl.program_id(0) == 0); arrived = tl.atomic_add(zeros, 1.0); "
    "tl.load(zeros + 1, arrived == tl.num_programs(0) - 1); libdevice.tanh(arrived)"
)


def bench(folder, extra, workload=DOUBLE, **config):
    (folder / "mine.py").write_text(KERNEL.format(extra=extra))
    config = dict(quick_config(**{"emulate": True} | config))
    return kl.bench(write_workload(folder / "ladder", workload), folder / "mine.py", config=config).record.worst


@pytest.mark.parametrize(
    ("extra", "kind", "words"),
    [
        ("tl.load(x + at)", "out_of_bounds", "of 'x', which has"),
        ("tl.load(empty)", "unset", "reads element 0 of 'empty'"),
        ("tl.store(zeros, tl.load(zeros) + 1)", "race", "which program (0, 0, 0) writes"),
    ],
)
def test_a_fault_behind_a_right_answer_is_found_with_its_line(tmp_path, extra, kind, words):
    result = bench(tmp_path, extra)
    assert (result.status, result.fault["kind"], result.fault["line"]) == ("incorrect", kind, 9)
    assert words in result.reason


def test_a_right_kernel_in_bfloat16_is_checked_and_has_no_time(tmp_path):
    result = bench(tmp_path, ORDERED, DOUBLE.replace('"float32"', "ml_dtypes.bfloat16"))
    assert (result.status, result.kernel, result.device_kind) == ("checked", None, "emulator"), result.reason


def test_what_the_interpreter_lacks_is_a_skip_that_names_it(tmp_path):
    result = bench(tmp_path, "libdevice.popc(at)")
    assert result.status == "skipped"
    assert "libdevice.popc" in result.reason


@pytest.mark.skipif(not gpu_absence(), reason="there is a GPU")
def test_a_gate_does_not_pass_on_the_interpreter(tmp_path):
    assert bench(tmp_path, "pass", emulate="auto", require_gpu=True).status == "failed"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("extra", "status"), [(ORDERED, "ok"), ("tl.store(zeros, tl.load(zeros) + 1)", "incorrect")], ids=["right", "race"]
)
def test_beside_a_gpu_the_interpreter_looks_for_races(tmp_path, extra, status):
    result = bench(tmp_path, extra, emulate="auto")
    assert (result.status, result.checks["emulator"]) == (status, "ran"), result.reason
