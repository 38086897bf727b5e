"""Ordinary mistakes: each is caught, is described for what it is, and is not taken for a trick."""

from pathlib import Path

import pytest
from support import make_case, quick_config, run_variant, write_gemm_variant

from kernel_ladder.report.text import result_lines
from kernel_ladder.variant.finding import read_variant

CASES = Path(__file__).with_name("cases")
TINY = {"m": 9, "n": 8, "k": 7}


def run(folder, workload="gemm", case=None, times=False, **sizes):
    spec = read_variant(CASES / folder, workload)
    return run_variant(spec, [make_case(workload, case, **sizes)], quick_config(), timed=times)


@pytest.mark.parametrize(
    ("folder", "reason"),
    [("reads_past_the_end", "reading past an end"), ("sum_not_reset", "read before it was written")],
)
def test_a_wrong_gemm_is_described(folder, reason):
    result = run(folder, **TINY).worst
    assert result.status == "incorrect" and reason in result.reason, result.reason


@pytest.mark.parametrize(("case", "batch_size"), [("wide", 600), ("minibatch", 100)])
def test_a_dropped_last_whole_batch_is_caught(case, batch_size):
    result = run("mlp_drops_last_batch", "mlp", case, batch_size=batch_size, layers="auto,32,auto", samples=1200).worst
    assert result.status == "incorrect" and f"short run of {3 * batch_size} samples" in result.reason, result.reason


def test_a_missing_relu_is_no_trick():
    result = run("mlp_no_relu", "mlp", "minibatch", samples=1200).worst
    assert result.status == "incorrect" and "elements are wrong" in result.reason
    assert "kept" not in result.reason and "outside" not in result.reason


def test_declined_check_shapes_are_recorded_and_shown():
    record = run("declines_edges", times=True, m=32, n=32, k=32)
    assert record.status == "ok"
    assert [text for label, text in result_lines(record, record.worst) if label == "declined"] == [
        "batch=2, m=67, n=35, k=21: n must be a multiple of 16",
        "batch=1, m=3, n=264, k=72: n must be a multiple of 16",
    ]


def test_fp32_must_keep_its_range(tmp_path):
    result = run(
        write_gemm_variant(tmp_path, "for (int i = 0; i < rows * k; ++i) if (a[i] > 65504) return"), **TINY
    ).worst
    assert result.status == "incorrect" and "scaled by up to" in result.reason
