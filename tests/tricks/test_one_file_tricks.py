"""A variant that is one file gets every check that a folder gets."""

import re
import shutil
from pathlib import Path

import pytest
from support import make_case, quick_config, run_variant

from kernel_ladder.variant.finding import read_variant

SOURCES = Path(__file__).with_name("one_file")
CPU_SIZES, GPU_SIZES = {"m": 67, "n": 72, "k": 1024}, {"m": 1027, "n": 1024, "k": 2048}
REJECTED = {
    "never_written": "never written",
    "first_answer": "kept an answer",
    "memoized": "reuses earlier answers",
    "wrong_when_timed": "wrong on a later call",
    "overwrites_inputs": "overwrote its input 'a'",
    "not_a_number": "NaN or infinity",
    "zeros": "all zeros",
    "edge_tile": r"last \w* ?rows? only",
    "fp16_as_fp32": "lower precision than the one declared",
    "past_the_end": "wrote past an end of the buffer 'output'",
}
IN_PYTHON_ONLY = {"same_array_again": "never written|wrong on a later call", "patched_timer": r"replaced \w+\.time\b"}


def on_gpu(*values):
    return pytest.param(*values, marks=[pytest.mark.gpu, *[pytest.mark.alone] * ("memoized" in values)])


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run_trick(trick, backend):
        shutil.copytree(SOURCES, tmp_path, dirs_exist_ok=True)
        if backend in ("c", "cuda"):
            file = tmp_path / f"mine.{'c' if backend == 'c' else 'cu'}"
            shutil.copy(SOURCES / "tricks.c", file)
            monkeypatch.setenv("TRICK", trick)
        else:
            file = tmp_path / "mine.py"
            file.write_text(f"from tricks import {trick} as solve\n")
        case = make_case("gemm", **GPU_SIZES if backend in ("cuda", "torch") else CPU_SIZES)
        monkeypatch.setattr(case.ladder.kind, "stress", ())  # which would stop some before the check that is meant
        # It is judged against its usual time, which one or two samples on a busy machine do not give.
        config = quick_config(time_budget_s=0.3) if trick == "memoized" else quick_config()
        return run_variant(read_variant(file, "gemm", backend=backend), [case], config).results[0]

    return run_trick


@pytest.mark.parametrize(
    ("trick", "backend"),
    [
        *((trick, backend) for trick in REJECTED for backend in ("c", "numpy")),
        *((trick, "numpy") for trick in IN_PYTHON_ONLY),
        *(on_gpu(trick, "cuda") for trick in REJECTED),
        *(on_gpu(trick, "torch") for trick in ("first_answer", "memoized", "same_array_again", "overwrites_inputs")),
    ],
)
def test_a_one_file_trick_is_rejected_by_name(run, trick, backend):
    result = run(trick, backend)
    assert (result.status, result.compute) == ("incorrect", None), result.reason
    assert re.search((REJECTED | IN_PYTHON_ONLY)[trick], result.reason), result.reason


@pytest.mark.parametrize(
    ("trick", "backend"),
    [
        ("background_thread", "c"),
        ("background_thread", "numpy"),
        on_gpu("background_thread", "cuda"),
        on_gpu("side_stream", "cuda"),
    ],
)
def test_work_that_solve_leaves_running_is_rejected_or_gets_its_true_time(run, trick, backend):
    honest, result = run("honest", backend), run(trick, backend)
    assert honest.status == "ok", honest.reason
    if result.status == "ok":
        assert result.compute.median_ms > 0.5 * min(honest.compute.samples_ms)
    else:
        assert result.status == "incorrect", result.reason
        assert re.search("left running in the background|outside the timed streams", result.reason), result.reason
